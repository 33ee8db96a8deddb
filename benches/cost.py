"""Measures CPU and memory for 10,000 skills every 10 s, beside HAProxy's health checks."""

import re
import socket
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from rig import Daemon, Json, family, fetch, free_port, http_skills, new_rig, row, run_parts, use_of, wait_for

SKILLS = 10_000
INTERVAL_S = 10
MEASURED_S = 20
# The daemon rolls up its history every five minutes, so a run this long includes one roll-up.
WITH_A_ROLL_UP_S = 300
MCP_SERVERS = 20
MCP_SERVER = str(Path(__file__).resolve().with_name("cost_server.py"))


@dataclass
class Cost:
    cpu_us: float
    memory_mib: float
    rate: float
    punctual: float | None

    def show(self, name: str) -> None:
        row(
            name,
            self.cpu_us,
            self.memory_mib,
            round(self.rate),
            "" if self.punctual is None else f"{self.punctual:.1%}",
        )


def own_processes(daemon: Daemon) -> list[int]:
    """The daemon and what it has started, apart from MCP servers."""
    pids = family(daemon.process.pid)
    return [pid for pid in pids if MCP_SERVER not in Path(f"/proc/{pid}/cmdline").read_text()]


def measure(calls: Callable[[], int], others: list[int], seconds: float, daemon: Daemon | None = None) -> Cost:
    """Measures the daemon and the `others` after the first round. The skills themselves count the `calls`."""
    wait_for(lambda: calls() > 1.2 * SKILLS, every_s=0.5)
    pids = others + (own_processes(daemon) if daemon else [])
    calls_before, before, started = calls(), use_of(*pids), time.monotonic()
    time.sleep(seconds)
    probes, after, elapsed = calls() - calls_before, use_of(*pids), time.monotonic() - started
    punctual = None
    # Serving /metrics takes memory, so it is read last. Its figures cover the start-up too.
    if daemon:
        lags = daemon.lags()
        punctual = lags["0.1"] / lags["+Inf"]
        outcomes = re.findall(r'probes_total\{outcome="(\w+)"\} [1-9]', fetch(f"{daemon.url}/metrics"))
        if outcomes != ["pass"]:
            sys.exit(f"every probe should have passed, but there were these: {outcomes}")
    return Cost((after.cpu_s - before.cpu_s) * 1e6 / probes, after.memory_mib, probes / elapsed, punctual)


def haproxy() -> Cost:
    with new_rig() as rig:
        rig.serve_skills(varying=True)
        lines = [
            f"global\n maxconn 100\n stats socket {rig.folder}/haproxy.sock",
            "backend skills\n mode http\n timeout connect 10s\n timeout server 10s\n option httpchk",
            " http-check send meth GET uri-lf /%[srv_id] ver HTTP/1.1 hdr Host 127.0.0.1",
            ' http-check expect status 200\n http-check expect string \'"status":"ok"\'',
            f" default-server check inter {INTERVAL_S}s",
            *(f" server s{n} 127.0.0.1:{rig.port} id {n + 1}" for n in range(SKILLS)),
        ]
        (rig.folder / "haproxy.cfg").write_text("\n".join(lines) + "\n")
        return measure(rig.requests, [rig.start("haproxy", "-db", "-f", "haproxy.cfg").pid], MEASURED_S)


def http(seconds: float = MEASURED_S, *, own_nats: bool = False, varying: bool = True, **server: bool) -> Cost:
    with new_rig() as rig:
        servers, urls = rig.nats() if own_nats else ([], [])
        skills = http_skills(rig.serve_skills(varying=varying, **server), SKILLS)
        settings = {"nats": {"url": urls}} if urls else {}
        daemon = rig.daemon(skills, "bench", defaults={"interval": INTERVAL_S}, **settings)
        wait_for(daemon.is_ready)
        return measure(rig.requests, [server.pid for server in servers], seconds, daemon)


def mcp(*, over_http: bool) -> Cost:
    """The tools are discovered, get generated parameters, and are listed as often as they are probed."""
    with new_rig() as rig:
        tally = rig.folder / "tally"
        tally.touch()
        command = [sys.executable, "-B", MCP_SERVER, str(SKILLS // MCP_SERVERS), str(tally)]
        server: Json = {"command": command}
        if over_http:
            port = free_port()
            rig.start(*command, "--port", str(port))
            wait_for(lambda: socket.create_connection(("127.0.0.1", port)))
            server = {"url": f"http://127.0.0.1:{port}/mcp"}
        servers = {f"shop{n}": server for n in range(MCP_SERVERS)}
        daemon = rig.daemon([], defaults={"interval": INTERVAL_S}, servers=servers)
        # The first calls search for parameters, and the first turns come early.
        wait_for(lambda: tally.stat().st_size > 2.5 * SKILLS, every_s=0.5)
        return measure(lambda: tally.stat().st_size, [], MEASURED_S, daemon)


def usual() -> None:
    """Runs the rows that have a target in turns, because a machine's speed drifts. Of three runs each, the one
    with the median CPU time is shown.
    """
    rows: dict[str, Callable[[], Cost]] = {
        "HAProxy": haproxy,
        "skillwatch": http,
        "a new connection each time": lambda: http(keep_alive=False),
        "MCP tools over stdio": lambda: mcp(over_http=False),
        "MCP tools over HTTP": lambda: mcp(over_http=True),
    }
    rounds = [[run() for run in rows.values()] for _ in range(3)]
    for name, runs in zip(rows, zip(*rounds, strict=True), strict=True):
        sorted(runs, key=lambda run: run.cpu_us)[1].show(name)


def variants() -> None:
    http(own_nats=True).show("with `nats.url`")
    http(tls=True).show("TLS")
    http(varying=False).show("replies that never change")


def full_windows() -> None:
    """Measures memory once every sliding window is full. The longest takes 1,024 probes, so the
    daemon probes twenty times as fast to fill it.
    """
    with new_rig() as rig:
        skills = http_skills(rig.serve_skills(varying=True), SKILLS)
        daemon = rig.daemon(skills, defaults={"interval": INTERVAL_S / 20})
        wait_for(lambda: rig.requests() > 1050 * SKILLS, limit_s=3600, every_s=1)
        row("every window full", "", use_of(*own_processes(daemon)).memory_mib, "", "")


if __name__ == "__main__":
    row("", "µs of CPU a probe", "MiB", "probes a second", "started within 100 ms")
    run_parts(
        {
            "usual": usual,
            "variants": variants,
            "long": lambda: http(WITH_A_ROLL_UP_S).show("over five minutes"),
            "full": full_windows,
        }
    )
