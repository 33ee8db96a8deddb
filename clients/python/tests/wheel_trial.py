"""Uses the installed package as a newcomer would: a function becomes a skill, breaks, and is avoided."""

import json
import os
import socket
import subprocess
import time
from pathlib import Path

import skillwatch

with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
    port, http_port = first.getsockname()[1], second.getsockname()[1]
config = {
    "listen": f"127.0.0.1:{http_port}",
    "nats": {"port": port},
    "defaults": {"interval": "200ms"},
    "sources": {"functions": {"nats_services": True}},
}
Path("skillwatch.yaml").write_text(json.dumps(config))
health = skillwatch.connect_sync(f"nats://127.0.0.1:{port}")
is_broken = False


@health.skill(permission="read_only")
def add(a: int, b: int) -> int:
    """Adds two numbers."""
    if is_broken:
        raise ConnectionError("the database is unreachable")
    return a + b


def until_ranked(expected: list[str]) -> None:
    deadline = time.monotonic() + 60
    while health.rank(["other", "add"]) != expected:
        assert time.monotonic() < deadline, health.lookup("add")
        health.changed_sync()


with subprocess.Popen([os.environ["SKILLWATCH"], "run"], stderr=subprocess.DEVNULL) as daemon:
    try:
        until_ranked(["add", "other"])
        is_broken = True
        until_ranked(["other"])
    finally:
        daemon.terminate()
