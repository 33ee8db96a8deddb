"""Times the Python package: `rank`, `report`, and loading a large view from a real nats-server.

Each figure is given by the clock and in CPU time, which a busy machine changes less.
"""

import asyncio
import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import nats
from rig import new_rig, row

REPOSITORY = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(REPOSITORY / "clients/python/src"))
import skillwatch  # noqa: E402

SIZES = (1000, 10_000)
ROUNDS = 7
CALLS = 50_000
STATUSES = ["normal"] * 7 + ["unknown", "degraded", "faulty"]
METRICS = {"samples": 60, "success_rate": 0.95, "latency_p50_ms": 120, "latency_p95_ms": 310, "latency_cv": 0.4}
FACTORS = {"success": 0.9, "speed": 0.77, "steadiness": 0.86, "valid_params": None}


async def publish(url: str, skills: int) -> None:
    """Plays the daemon: writes that many records, and a heartbeat."""
    record = json.loads((REPOSITORY / "clients/vectors.json").read_text())["views"]["record"]
    record |= {"metrics": record["metrics"] | METRICS, "factors": FACTORS}

    async def keep_trying(_: Exception) -> None:
        """The server may still be starting."""

    async with await nats.connect(url, reconnect_time_wait=1, error_cb=keep_trying) as connection:
        records = await connection.jetstream().create_key_value(bucket="skillwatch_status")
        nodes = await connection.jetstream().create_key_value(bucket="skillwatch_nodes")
        for number in range(skills):
            skill, status = f"server/tool_{number}", STATUSES[number % len(STATUSES)]
            fields = {"skill": skill, "status": status, "routable": status != "faulty"}
            await records.put(skill, json.dumps(record | fields).encode())
        await nodes.put("a", b"{}")


def measure(what: str, work: Callable[[], object], times: int, units_per_s: float, url: str) -> None:
    clock, cpu = [], []
    for _ in range(ROUNDS):
        asyncio.run(publish(url, 0))
        began, began_cpu = time.perf_counter(), time.process_time()
        for _ in range(times):
            work()
        clock.append((time.perf_counter() - began) / times * units_per_s)
        cpu.append((time.process_time() - began_cpu) / times * units_per_s)
    row(what, statistics.median(clock), statistics.median(cpu))


def main(skills: int) -> None:
    with new_rig() as rig:
        _, [url] = rig.nats()
        asyncio.run(publish(url, skills))

        def load() -> None:
            with skillwatch.connect_sync(url) as health:
                assert health.is_live() and len(health.skills()) == skills

        row(f"{skills:,} skills, median of {ROUNDS} rounds", "clock", "CPU")
        row("---", "---", "---")
        measure(f"connect, load {skills:,} skills and close (ms)", load, 1, 1e3, url)
        with skillwatch.connect_sync(url) as health:
            every = health.skills()
            measure("`rank` of all (ms)", lambda: health.rank(every), 20, 1e3, url)
            ten = [f"server/tool_{number}" for number in range(10)]
            error = OSError("HTTP 503 from shop.example.com")
            measure("`rank` of ten (µs)", lambda: health.rank(ten), CALLS, 1e6, url)
            assert health.is_live() and len(health.rank(ten)) == 9
            measure("`lookup` (µs)", lambda: health.lookup(ten[0]), CALLS, 1e6, url)
            measure("`report` (µs)", lambda: health.report(ten[0], "ok", 130), CALLS, 1e6, url)
            failure = "`report` with an error (µs)"
            measure(failure, lambda: health.report(ten[0], "error", 130, error=error, trace_id="t1"), CALLS, 1e6, url)


if __name__ == "__main__":
    for size in SIZES:
        main(size)
