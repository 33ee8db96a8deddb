"""Times commands, sources and the daemon's own work at one size and at ten times that size.

Seconds are of CPU, which other programs disturb less than they do the clock. The variable SIZE sets the larger size,
and ONLY picks the rows whose names hold its text.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from pathlib import Path

from growth_inputs import SERVER, SHAPES, manifest, openapi_document, tool_name, tools, write
from rig import BINARY, Json, Rig, fetch, free_port, http_skills, new_rig, row, run_parts, wait_for

SIZE = int(os.environ.get("SIZE", "10000"))
ONLY = os.environ.get("ONLY", "")
WITNESS_INTERVAL_S = 0.1
LIST_INTERVAL_S = 3
DELAY = "ms that another skill's probe was late, at most"
# A process inherits its parent's peak of memory, so commands are started by a small one, which reports on them.
LAUNCHER = """
import os, resource, sys
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
_, status, use = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(os.waitstatus_to_exitcode(status), use.ru_utime + use.ru_stime, use.ru_maxrss / 1024, file=sys.stderr)
"""


@dataclass
class Cost:
    cpu_s: float
    peak_mib: float
    # The most that it made the probe of another skill late.
    delay_ms: float | None = None


Costs = dict[str, Cost]


def compare(measure: Callable[[int], Costs], size: int = SIZE) -> None:
    """Prints a row for each thing that `measure` times."""
    small, large = measure(size // 10), measure(size)
    for name, cost in large.items():
        first = small[name]
        seconds = (first.cpu_s, cost.cpu_s, cost.cpu_s / first.cpu_s)
        memory = (first.peak_mib, cost.peak_mib, cost.peak_mib / first.peak_mib)
        row(name, *seconds, *memory, *([] if cost.delay_ms is None else [round(cost.delay_ms)]))


def heading(*more: str, size: int = SIZE) -> None:
    row("", f"seconds for {size // 10:,}", f"for {size:,}", "ratio", "peak MiB", "and", "ratio", *more)


def command(folder: Path, *arguments: str, exits: tuple[int, ...] = (0,), typed: str = "") -> Cost:
    """Runs a command, which must exit with one of `exits`. One that is stopped for its time counts as it is."""
    launch = [sys.executable, "-S", "-c", LAUNCHER, BINARY, *arguments]
    done = subprocess.run(launch, cwd=folder, input=typed, capture_output=True, text=True, check=True)
    code, cpu_s, peak_mib = done.stderr.split()[-3:]
    if int(code) not in (*exits, -signal.SIGKILL, -signal.SIGXCPU):
        sys.exit(f"{arguments} exited with {code}: {done.stdout[:1000]} {done.stderr[:1000]}")
    return Cost(float(cpu_s), float(peak_mib))


@contextmanager
def project(shape: str, count: int) -> Iterator[Path]:
    """A folder with a config of this shape, whose skills answer."""
    with new_rig() as rig:
        folder = rig.folder / "project"
        write(folder / "skillwatch.yaml", SHAPES[shape](folder, count, rig.serve_skills()))
        yield folder


def for_shapes(shapes: list[str], measure: Callable[[str, Path], Costs], size: int = SIZE) -> None:
    for shape in shapes:

        def at_size(count: int, shape: str = shape) -> Costs:
            with project(shape, count) as folder:
                return measure(shape, folder)

        if ONLY in shape:
            compare(at_size, size)


def validate() -> None:
    heading()
    for_shapes(
        list(SHAPES), lambda shape, at: {shape: command(at, "validate", exits=(2 if "misspelt" in shape else 0,))}
    )


def commands() -> None:
    def probe_and_pin(shape: str, folder: Path) -> Costs:
        return {
            f"`probe`, {shape}": command(folder, "probe", exits=(0, 3)),
            f"`pin`, {shape}": command(folder, "pin"),
            f"`probe` against the pins, {shape}": command(folder, "probe", "--json", "--junit", "junit", exits=(0, 3)),
        }

    def init(shape: str, folder: Path) -> Costs:
        (folder / "skillwatch.yaml").unlink()
        source = "api.json" if (folder / "api.json").exists() else "skills"
        return {f"`init`, {shape}": command(folder, "init", "--from", source)}

    def params(count: int) -> Costs:
        with new_rig() as rig:
            folder, base = rig.folder / "project", rig.serve_skills()
            locked = {"name": "locked", "call": {"http": {"url": f"{base}/{{api_key}}", "method": "GET"}}}
            write(folder / "probes/all.json", [locked, *(manifest(n, base) for n in range(count))])
            write(folder / "skillwatch.yaml", {})
            return {"`params`, for one of the skills": command(folder, "params", typed="k-1234\n")}

    heading(size=SIZE // 2)
    for_shapes(["one JSON file", "workflows", "OpenAPI in JSON", "an MCP server"], probe_and_pin, SIZE // 2)
    for_shapes(["OpenAPI in JSON", "SKILL.md folders"], init, SIZE // 2)
    if ONLY in "params":
        compare(params, SIZE // 2)


def cpu_of(pid: int) -> float:
    """Reads the process's CPU clock, which is finer than /proc."""
    return time.clock_gettime(~pid << 3 | 2)


class Watched:
    """A daemon that also probes a few witnesses ten times a second. Their server's log shows how late they were."""

    def __init__(self, rig: Rig, settings: Json, count: int = 0) -> None:
        self.rig, self.folder, self.count = rig, rig.folder / "bench", count
        # They are at a port of their own, since skills at one origin share a limit on probes at once.
        witnesses = http_skills(f"http://127.0.0.1:{rig.counter_port}/witness", 4, "x")
        self.witnesses = [skill | {"interval": WITNESS_INTERVAL_S, "output_schema": None} for skill in witnesses]
        self.settings = settings
        self.costs: Costs = {}
        self.periods: dict[str, tuple[float, float]] = {}
        self.start()

    def start(self) -> None:
        self.daemon = self.rig.daemon(self.witnesses, **self.settings)
        wait_for(self.daemon.is_ready)

    def memory_mib(self) -> float:
        return int(Path(f"/proc/{self.daemon.process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024

    def settle(self) -> None:
        """Waits until the daemon has nothing to do but to probe, or shows that it never will."""

        def is_quiet() -> bool:
            before = cpu_of(self.daemon.process.pid)
            time.sleep(0.25)
            # A few hundred probes a second must not pass for quiet, or the smaller size would be cut short.
            return cpu_of(self.daemon.process.pid) - before < 0.02

        with suppress(SystemExit):
            wait_for(is_quiet, limit_s=15)

    @contextmanager
    def timing(self, name: str, is_quiet: bool = False) -> Iterator[None]:
        """Times what follows, and the work that it leaves. `is_quiet` says not to wait before it."""
        if not is_quiet:
            self.settle()
        Path(f"/proc/{self.daemon.process.pid}/clear_refs").write_text("5")
        started, cpu_s = time.time(), cpu_of(self.daemon.process.pid)
        yield
        self.settle()
        self.costs[name] = Cost(cpu_of(self.daemon.process.pid) - cpu_s, self.memory_mib())
        self.periods[name] = (started, time.time())

    def run(self, name: str, *arguments: str, exits: tuple[int, ...] = (0,)) -> None:
        """Times a command together with the daemon's work for it."""
        with self.timing(name):
            own = command(self.folder, *arguments, exits=exits)
        self.costs[name].cpu_s += own.cpu_s

    def reload(self) -> None:
        def reloads() -> int:
            return (self.folder / "log").read_text().count("reloaded")

        before = reloads()
        self.daemon.process.send_signal(signal.SIGHUP)
        wait_for(lambda: reloads() > before)

    def probes(self) -> int:
        """How many calls nginx has logged, apart from those of the witnesses."""
        log = (self.rig.folder / "calls.log").read_text()
        return log.count("\n") - log.count("/witness/")

    def wait_for_status(self, name: str, status: str) -> None:
        url = f"{self.daemon.url}/api/v1/skills/{name}"
        wait_for(lambda: json.loads(fetch(url))["status"] == status, every_s=0.2)

    def finish(self) -> Costs:
        log = self.rig.folder / "calls.log"
        ended = time.time()
        wait_for(lambda: log.stat().st_mtime > ended)
        calls = defaultdict(list)
        for line in log.read_text().splitlines():
            if "/witness/" in line:
                calls[line.split()[1]].append(float(line.split()[0]))
        gaps = [gap for times in calls.values() for gap in pairwise(times[2:])]
        for name, (start, end) in self.periods.items():
            longest = max((b - a for a, b in gaps if start < b and a < end), default=0)
            self.costs[name].delay_ms = max(0, longest - WITNESS_INTERVAL_S) * 1e3
        return self.costs


def source_of(kind: str, rig: Rig, path: Path) -> Json:
    """The config of a source that lists what is in the file `path`."""
    keys = {"list_interval": LIST_INTERVAL_S}
    if kind == "OpenAPI":
        return {"sources": {"big": keys | {"openapi": str(path)}}}
    if kind == "MCP over stdio":
        return {"servers": {"big": keys | {"command": [*SERVER, str(path)]}}}
    port = free_port()
    rig.start(*SERVER, str(path), str(port))
    wait_for(lambda: rig.stack.enter_context(socket.create_connection(("127.0.0.1", port))))
    return {"servers": {"big": keys | {"url": f"http://127.0.0.1:{port}/mcp"}}}


def time_listings(kind: str, count: int) -> Costs:
    with new_rig() as rig:
        base, path = rig.serve_skills(logged=True), rig.folder / "list.json"

        def offer(is_strict: bool = False, verb: str = "get") -> str:
            """Changes the list, and gives the name of a skill that is near its end in any order."""
            is_api = kind == "OpenAPI"
            write(path, openapi_document(count, base, is_strict, verb) if is_api else tools(count, is_strict, verb))
            return "big/" + max(tool_name(n, verb) for n in range(count))

        last, watched = offer(), Watched(rig, {"defaults": {"interval": "24h"}})
        config = watched.folder / "skillwatch.yaml"
        write(config, json.loads(config.read_text()) | source_of(kind, rig, path))
        with watched.timing(f"{kind}: the first list, and a probe of each"):
            watched.reload()
            watched.wait_for_status(last, "normal")
        with watched.timing(f"{kind}: the same list"):
            time.sleep(LIST_INTERVAL_S)
        if kind != "MCP over HTTP":
            with watched.timing(f"{kind}: a reload"):
                watched.reload()
            offer(is_strict=True)
            with watched.timing(f"{kind}: every schema breaks", is_quiet=True):
                watched.wait_for_status(last, "degraded")
        if kind == "MCP over stdio":
            offer(is_strict=True, verb="read")
            with watched.timing(f"{kind}: every tool is renamed", is_quiet=True):
                watched.wait_for_status(last, "faulty")
            watched.run(f"{kind}: `accept` of the removals", "accept", "big/get_*")
        return watched.finish()


def listings() -> None:
    heading(DELAY, size=SIZE * 9 // 10)
    for kind in ["MCP over stdio", "MCP over HTTP", "OpenAPI"]:
        if ONLY in kind:
            compare(partial(time_listings, kind), SIZE * 9 // 10)


class Webhook(BaseHTTPRequestHandler):
    received = threading.Event()

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response_only(204)
        self.end_headers()
        self.received.set()


def time_reading(watched: Watched) -> None:
    """The commands and requests that only look."""
    url = watched.daemon.url
    watched.run("`status`", "status")
    watched.run("`status --all`", "status", "--all")
    watched.run("`status --json`", "status", "--json")
    watched.run("`history`", "history", "s1")
    series = "&".join(f"skill=s{n}" for n in range(100))
    for name, path in [("", "api/v1/skills"), ("", "metrics"), ("the page's strips", f"api/v1/series?{series}")]:
        with watched.timing(name or f"`/{path}`"):
            fetch(f"{url}/{path}")
    with watched.timing("the page's snapshot"), urllib.request.urlopen(f"{url}/api/v1/events") as events:
        next(line for line in events if line.startswith(b"data:"))
    with watched.timing("`watch`, until it has shown all"):
        process = watched.rig.start(BINARY, "watch", "--json", folder=watched.folder, log="watch.log")
        wait_for(lambda: (watched.folder / "watch.log").read_text().count("\n") >= watched.count, every_s=0.1)
        own_cpu_s = cpu_of(process.pid)
        process.kill()
    watched.costs["`watch`, until it has shown all"].cpu_s += own_cpu_s


def time_daemon(count: int) -> Costs:
    with new_rig() as rig:
        base, webhook = rig.serve_skills(logged=True), ThreadingHTTPServer(("127.0.0.1", 0), Webhook)
        threading.Thread(target=webhook.serve_forever, daemon=True).start()
        rig.stack.callback(webhook.shutdown)
        alerts = {"group_wait": "2s", "webhooks": {"ops": {"url": f"http://127.0.0.1:{webhook.server_port}/"}}}

        def define(**keys: object) -> None:
            write(rig.folder / "bench/probes/all.json", [manifest(n, base) | keys for n in range(count)])

        define()
        watched = Watched(rig, {"defaults": {"interval": "24h"}, "alerts": alerts}, count)
        watched.costs["start"] = Cost(cpu_of(watched.daemon.process.pid), watched.memory_mib())
        watched.run("`probe --daemon`", "probe", "--daemon")
        time_reading(watched)
        watched.run("`silence`", "silence", "s*", "--for", "1s")
        with watched.timing("a reload that changes nothing"):
            watched.reload()
        watched.run("`pin`, which the daemon then loads", "pin", "s*")
        (watched.folder / "skillwatch.lock").unlink()

        define(checks=["true"])
        with watched.timing("a reload that changes every skill, and a probe of each"):
            before = watched.probes()
            watched.reload()
            wait_for(lambda: watched.probes() >= before + count, every_s=0.2)
        Webhook.received.clear()
        define(checks=["false"], faulty_after=1)
        watched.reload()
        with watched.timing("every skill fails, until its alert", is_quiet=True):
            command(watched.folder, "probe", "--daemon", "s*", exits=(1,))
            wait_for(Webhook.received.is_set)
            time.sleep(3)
        watched.run("`status` in that outage", "status")

        costs = watched.finish()
        watched.daemon.process.terminate()
        watched.daemon.process.wait()
        watched.start()
        return costs | {"restart": Cost(cpu_of(watched.daemon.process.pid), watched.memory_mib())}


def daemon() -> None:
    heading(DELAY)
    compare(time_daemon)


if __name__ == "__main__":
    run_parts({"validate": validate, "commands": commands, "listings": listings, "daemon": daemon})
