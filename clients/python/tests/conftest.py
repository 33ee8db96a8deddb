"""Real parts for the tests: the daemon that `$SKILLWATCH` names, and the nats-server on PATH."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import nats
import pytest

import skillwatch
from skillwatch._wire import encode_key

SOURCE = Path(__file__).parents[1] / "src"
VECTORS = json.loads((Path(__file__).parents[2] / "vectors.json").read_text())


def until(what, condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return value


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Server:
    """A process that serves NATS on a port of its own."""

    def __init__(self, folder):
        self.folder = folder
        self.port = free_port()
        self.url = f"nats://127.0.0.1:{self.port}"
        self.process = None

    def start(self):
        self.process = subprocess.Popen(self.command(), cwd=self.folder)
        until("the server", lambda: is_listening(self.port) or self.process.poll() is not None)
        assert self.process.poll() is None
        return self

    def stop(self):
        if self.process:
            self.process.terminate()
            self.process.wait()
            until("the port", lambda: not is_listening(self.port))

    def use(self, work):
        """Runs `work` with a connection of its own."""

        async def run():
            async with await nats.connect(self.url) as connection:
                return await work(connection)

        return asyncio.run(run())


class NatsServer(Server):
    """A plain server, in whose buckets a test plays the daemon."""

    options = ()

    def command(self):
        return ["nats-server", "-a", "127.0.0.1", "-p", str(self.port), "-js", "-sd", str(self.port), *self.options]

    def publish(self, statuses, prefix="skillwatch", replicas=1):
        async def put(connection):
            jetstream = connection.jetstream()
            records = await jetstream.create_key_value(bucket=f"{prefix}_status", replicas=replicas)
            nodes = await jetstream.create_key_value(bucket=f"{prefix}_nodes", ttl=10, replicas=replicas)
            for skill, status in statuses.items():
                await records.put(encode_key(skill), json.dumps(record(skill, status)).encode())
            await nodes.put("a", b"{}")

        self.use(put)


class Daemon(Server):
    def configure(self, **keys):
        config = {"state_dir": "state", "nats": {"port": self.port}, "listen": f"127.0.0.1:{free_port()}"}
        (self.folder / "skillwatch.yaml").write_text(json.dumps(config | keys))
        return self

    def command(self):
        return [os.environ["SKILLWATCH"], "run"]

    def start(self):
        super().start()
        # Its NATS server listens before the daemon takes commands.
        until("the daemon", lambda: self.output_of("status"))
        return self

    def output_of(self, *words):
        command = [os.environ["SKILLWATCH"], *words, "--json"]
        return subprocess.run(command, cwd=self.folder, capture_output=True).stdout

    def ask(self, *words):
        return json.loads(self.output_of(*words))


def record(skill, status):
    return VECTORS["views"]["record"] | {"skill": skill, "status": status, "routable": status != "faulty"}


@pytest.fixture
def server(tmp_path):
    server = NatsServer(tmp_path)
    yield server
    server.stop()


@pytest.fixture
def daemon(tmp_path):
    daemon = Daemon(tmp_path)
    yield daemon
    daemon.stop()


@pytest.fixture
def script(tmp_path):
    """Starts a Python program that can import the package."""
    started = []

    def start(text, url):
        file = tmp_path / f"agent{len(started)}.py"
        file.write_text(text)
        environment = os.environ | {"PYTHONPATH": str(SOURCE), "SKILLWATCH_URL": url}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(subprocess.Popen([sys.executable, "-u", file], env=environment, text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


class Listener:
    """Collects the reports on a server, over a plain socket."""

    def __init__(self, server):
        self.socket = socket.create_connection(("127.0.0.1", server.port), timeout=30)
        self.lines = self.socket.makefile("rb")
        self.socket.sendall(b'CONNECT {"verbose":false}\r\nSUB skillwatch.report 1\r\n')
        self.take()

    def take(self):
        """The reports that the server has passed on since the last call."""
        self.socket.sendall(b"PING\r\n")
        reports = []
        while (line := self.lines.readline()) != b"PONG\r\n":
            assert line
            if line.startswith(b"MSG"):
                reports.append(json.loads(self.lines.readline()))
            elif line == b"PING\r\n":
                self.socket.sendall(b"PONG\r\n")
        return reports


class Rig:
    """A client on a plain server, and what it has reported."""

    def __init__(self, server):
        self.server = server
        server.publish({})
        self.listener = Listener(server)
        self.health = skillwatch.connect_sync(server.url)

    def set(self, statuses):
        self.server.publish(statuses)
        until(statuses, lambda: all(self.health.lookup(skill).status == to for skill, to in statuses.items()))

    def calls(self):
        """The calls since the last time, as a sorted list of skill, outcome and error."""
        self.health.flush_sync()
        calls = [call for report in self.listener.take() for call in report["calls"] for _ in range(call["count"])]
        return sorted((call["skill"], call["outcome"], call.get("error", "")) for call in calls)


@pytest.fixture
def rig(server):
    rig = Rig(server.start())
    yield rig
    rig.health.close_sync()
