"""Measures what daemons on three NATS servers cost, and how long skills take to fail over."""

import asyncio
import json
import re
import time
from collections.abc import Callable
from pathlib import Path

import nats
from nats.aio.msg import Msg
from nats.js.api import AckPolicy, ConsumerConfig, DeliverPolicy
from rig import Daemon, Json, Rig, fetch, http_skills, new_rig, row, run_parts, use_of, wait_for

INTERVAL_S = 60


async def read_shares(url: str, nodes: str) -> list[int]:
    """How many skills each node owns, by its heartbeat. The API would list every skill to say so."""
    connection = await nats.connect(url)
    bucket = await connection.jetstream().key_value("skillwatch_fleet")
    heartbeats = [await bucket.get(f"member.{node}") for node in nodes]
    await connection.close()
    return [json.loads(heartbeat.value or b"")["data"]["owned"] for heartbeat in heartbeats]


def add_daemon(rig: Rig, daemons: dict[str, Daemon], node: str, skills: list[Json], urls: list[str]) -> float:
    """Starts one more daemon, and returns the seconds until all have about the same share."""

    def is_even() -> bool:
        shares = asyncio.run(read_shares(urls[0], "".join(daemons)))
        return sum(shares) == len(skills) and min(shares) > 0.8 * len(skills) / len(daemons)

    daemons[node] = rig.daemon(skills, node, nats={"url": urls})
    elapsed = wait_for(daemons[node].is_ready)
    return elapsed + (wait_for(is_even, every_s=1) if len(daemons) > 1 else 0)


async def time_to_move(url: str, daemon: Daemon, end: Callable[[], None]) -> float:
    """Calls `end` to stop `daemon`, and returns the seconds until a router has a record from another
    node for each of its skills. It follows the bucket with a bare consumer, because the library's own
    watch would take a good part of the machine.
    """
    left = set(re.findall(r'\nskillwatch_skill_info\{skill="(\w+)"', fetch(f"{daemon.url}/metrics")))
    signature, moved = f'"node":"{daemon.folder.name}"'.encode(), asyncio.Event()
    assert left, "the daemon has no skills"

    async def follow(message: Msg) -> None:
        if signature not in message.data:
            left.discard(message.subject.rpartition(".")[2])
            if not left:
                moved.set()

    connection = await nats.connect(url)
    inbox = connection.new_inbox()
    await connection.subscribe(inbox, cb=follow)
    config = ConsumerConfig(
        deliver_subject=inbox,
        deliver_policy=DeliverPolicy.NEW,
        ack_policy=AckPolicy.NONE,
        mem_storage=True,
        num_replicas=1,
    )
    await connection.jetstream().add_consumer("KV_skillwatch_status", config)
    end()
    started = time.monotonic()
    await asyncio.wait_for(moved.wait(), 120)
    elapsed = time.monotonic() - started
    await connection.close()
    return elapsed


def measure(count: int) -> None:
    row(
        "skills",
        "probes of each a minute",
        "a daemon's CPU",
        "MiB",
        "a server's CPU",
        "MiB",
        "s for the third to join",
        "after a stop",
        "after a kill",
    )
    with new_rig() as rig:
        skills, (servers, urls) = http_skills(rig.serve_skills(), count), rig.nats(3)
        daemons: dict[str, Daemon] = {}
        joins = [add_daemon(rig, daemons, node, skills, urls) for node in "abc"]
        # By then each skill has a baseline.
        time.sleep(INTERVAL_S)
        groups = [[daemon.process.pid for daemon in daemons.values()], [server.pid for server in servers]]
        before, requests = [use_of(*pids) for pids in groups], rig.requests()
        # A skill keeps its rhythm when it moves, so only a whole interval is sure to hold one probe of each.
        time.sleep(INTERVAL_S)
        after, probes = [use_of(*pids) for pids in groups], rig.requests() - requests
        spent = [end.cpu_s - start.cpu_s for start, end in zip(before, after, strict=True)]
        cores = [f"{seconds / 3 / INTERVAL_S:.1%}" for seconds in spent]
        memories = [use.memory_mib / 3 for use in after]
        stopped = asyncio.run(time_to_move(urls[0], daemons["a"], daemons["a"].process.terminate))
        daemons["a"].process.wait()
        killed = asyncio.run(time_to_move(urls[0], daemons["b"], daemons["b"].process.kill))
        row(count, round(probes / count, 2), cores[0], memories[0], cores[1], memories[1], joins[2], stopped, killed)


def heap_mib(daemon: Daemon) -> float:
    """Leaves out the program's own pages, of which each daemon's part falls as more share them."""
    return int(Path(f"/proc/{daemon.process.pid}/status").read_text().split("RssAnon:")[1].split()[0]) / 1024


def add_daemons(count: int) -> None:
    """Grows one fleet, and works out what a skill costs its owner and what it costs every daemon."""
    row("daemons", "skills of each", "heap of the first, MiB", "of the newest", "on average")
    with new_rig() as rig:
        skills, (_, urls) = http_skills(rig.serve_skills(), count), rig.nats()
        daemons: dict[str, Daemon] = {}
        newest = {}
        for node in "abcdef":
            add_daemon(rig, daemons, node, skills, urls)
            size = len(daemons)
            if size == 5:
                continue
            # The first learns the baselines, which then move with the skills.
            time.sleep(INTERVAL_S if size == 1 else 10)
            memories = [heap_mib(daemon) for daemon in daemons.values()]
            newest[size] = memories[-1]
            row(size, count // size, memories[0], memories[-1], sum(memories) / size)
        own_kib = (newest[2] - newest[6]) * 1024 / (count / 2 - count / 6)
        row("KiB for each skill of the fleet", "and for each of its own")
        row(newest[6] * 1024 / count - own_kib / 6, own_kib)


if __name__ == "__main__":
    run_parts(
        {
            "small": lambda: measure(3000),
            "large": lambda: measure(30_000),
            "huge": lambda: measure(100_000),
            "shares": lambda: add_daemons(30_000),
        }
    )
