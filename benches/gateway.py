"""Measures what a call through the gateway costs, beside nginx, and how many calls it saves in an outage."""

import json
import socket
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.request import Request, urlopen

from gateway_clients import TOKEN, Client, HttpClient, StdioClient
from rig import BINARY, Json, Rig, free_port, new_rig, percentile, row, run_parts, use_of, wait_for

SERVER = [sys.executable, "-B", str(Path(__file__).with_name("gateway_server.py").resolve())]
ROUNDS = 5
ROUND_S = 1.0
# So many copies of an order's lines make a result of 1 MB.
COPIES_IN_A_MEGABYTE = 2150
SEARCHES = 1000

STEP_S = 0.5
STEPS = 120
OUTAGE_STEPS = range(20, 80)
PROBE_INTERVAL_S = 5


@dataclass
class Target:
    """Clients that reach the server in one way. `pid` is the process in between, if there is one."""

    name: str
    clients: list[Client]
    pid: int | None = None


def wait_for_port(port: int) -> None:
    def is_open() -> bool:
        with socket.create_connection(("127.0.0.1", port)):
            return True

    wait_for(is_open)


def start_server(rig: Rig, *options: str) -> int:
    port = free_port()
    rig.start(*SERVER, "--port", str(port), *options, log=f"server-{port}.log")
    wait_for_port(port)
    return port


def entry_for(port: int) -> Json:
    return {"url": f"http://127.0.0.1:{port}/mcp"}


def start_nginx(rig: Rig, upstream: int) -> tuple[int, int]:
    """Gives the port and the process id."""
    port = free_port()
    lines = [
        "daemon off; master_process off; pid nginx.pid; events { worker_connections 2000; }",
        "http { access_log off; keepalive_requests 1000000000; proxy_max_temp_file_size 0;",
        "client_max_body_size 8m; client_body_buffer_size 8m;",
        *(f"{use}_temp_path .;" for use in ["client_body", "fastcgi", "proxy", "scgi", "uwsgi"]),
        f"upstream shop {{ server 127.0.0.1:{upstream}; keepalive 256; keepalive_requests 1000000000; }}",
        f"server {{ listen 127.0.0.1:{port}; proxy_http_version 1.1; proxy_set_header Connection '';",
        "location / { proxy_pass http://shop; } } }",
    ]
    (rig.folder / "nginx.conf").write_text("\n".join(lines))
    process = rig.start("nginx", "-p", str(rig.folder), "-c", "nginx.conf", "-e", "stderr")
    wait_for_port(port)
    return port, process.pid


def gateway_command(rig: Rig, servers: Json, **settings: object) -> list[str]:
    """Writes the config of a gateway that has no daemon, and no list of tools from an earlier run."""
    port = free_port()
    config = {"nats": {"port": port}, "servers": servers, "gateway": {"token": TOKEN} | settings}
    path = rig.folder / f"gateway-{port}.yaml"
    path.write_text(json.dumps(config))
    return command_for(path)


def command_for(config: Path) -> list[str]:
    folders = [f"XDG_{kind}_HOME={config.with_suffix('.cache')}" for kind in ("CACHE", "STATE")]
    return ["env", *folders, BINARY, "--config", str(config), "gateway"]


def start_gateway(rig: Rig, command: list[str]) -> tuple[int, int]:
    """Gives the port and the process id."""
    port = free_port()
    process = rig.start(*command, "--listen", str(port), log=f"gateway-{port}.log")
    wait_for_port(port)
    return port, process.pid


def over_http(name: str, port: int, pid: int | None = None, clients: int = 1) -> Target:
    return Target(name, [HttpClient(port) for _ in range(clients)], pid)


def start_on_stdio(rig: Rig, command: list[str]) -> subprocess.Popen[bytes]:
    with (rig.folder / "stdio.log").open("a") as log:
        process = subprocess.Popen(command, cwd=rig.folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log)
    return rig.stack.enter_context(process)


def peak_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def run_round(target: Target, tool: str, copies: int) -> list[float]:
    """Has every client make one call after another, and gives the milliseconds that each took."""
    end = time.perf_counter() + ROUND_S

    def keep_calling(client: Client) -> list[float]:
        times: list[float] = []
        while (started := time.perf_counter()) < end or not times:
            if not client.find_order(tool, copies):
                sys.exit(f"a call failed: {target.name}")
            times.append((time.perf_counter() - started) * 1e3)
        return times

    with ThreadPoolExecutor(len(target.clients)) as threads:
        return [ms for times in threads.map(keep_calling, target.clients) for ms in times]


def compare(targets: list[Target], copies: int = 1) -> None:
    """Runs the targets in turns, because a machine's speed drifts. The first round only warms up."""
    tools = [target.clients[0].tools()[-1] for target in targets]
    for target, tool in zip(targets, tools, strict=True):
        run_round(target, tool, copies)
    cpu_before = [use_of(target.pid).cpu_s if target.pid else 0 for target in targets]
    all_times: list[list[float]] = [[] for _ in targets]
    for _ in range(ROUNDS):
        for target, tool, times in zip(targets, tools, all_times, strict=True):
            times += run_round(target, tool, copies)
    row("", "calls", "median ms", "99th percentile", "µs of CPU a call", "peak MiB")
    for target, before, times in zip(targets, cpu_before, all_times, strict=True):
        cost: list[object] = ["", ""]
        if target.pid:
            cost = [round((use_of(target.pid).cpu_s - before) * 1e6 / len(times)), peak_mib(target.pid)]
        row(target.name, len(times), statistics.median(times), percentile(times, 0.99), *cost)


def http_targets(rig: Rig, server: int, clients: int = 1, **settings: object) -> list[Target]:
    command = gateway_command(rig, {"shop": entry_for(server)}, **settings)
    return [
        over_http("direct", server, None, clients),
        over_http("nginx", *start_nginx(rig, server), clients),
        over_http("gateway", *start_gateway(rig, command), clients),
    ]


def plain(clients: int = 1) -> None:
    with new_rig() as rig:
        compare(http_targets(rig, start_server(rig), clients))


def stdio() -> None:
    with new_rig() as rig:
        server = start_on_stdio(rig, SERVER)
        gateway = start_on_stdio(rig, gateway_command(rig, {"shop": {"command": SERVER[0], "args": SERVER[1:]}}))
        compare([Target("direct", [StdioClient(server)]), Target("gateway", [StdioClient(gateway)], gateway.pid)])


def large_results() -> None:
    with new_rig() as rig:
        server = start_server(rig)
        cutting = start_gateway(rig, gateway_command(rig, {"shop": entry_for(server)}))
        targets = [*http_targets(rig, server, max_result="2MiB"), over_http("gateway, cut to 100 KiB", *cutting)]
        compare(targets, COPIES_IN_A_MEGABYTE)


def many_tools(count: int = 5000) -> None:
    with new_rig() as rig:
        server = start_server(rig, "--tools", str(count))
        started = time.monotonic()
        port, pid = start_gateway(rig, gateway_command(rig, {"shop": entry_for(server)}, tools="all"))
        targets = [over_http("direct", server), over_http("gateway", port, pid)]
        wait_for(lambda: len(targets[1].clients[0].tools()) == count)
        row("seconds from the start to a full list", time.monotonic() - started, "of CPU", use_of(pid).cpu_s)
        for target in targets:
            times = [wait_for(target.clients[0].tools) * 1e3 for _ in range(11)]
            row(f"ms for a list, {target.name}", statistics.median(times))
        compare(targets)


def search() -> None:
    """Every tool has most words of each request, which is the most work that a search can be."""
    row("tools", "s to the first result", "median ms", "99th percentile", "µs of CPU a search", "peak MiB")
    for count in (4000, 10000):
        with new_rig() as rig:
            server = start_server(rig, "--tools", str(count))
            started = time.monotonic()
            port, pid = start_gateway(rig, gateway_command(rig, {"shop": entry_for(server)}))
            client = HttpClient(port)
            wait_for(partial(finds_and_calls, client, 0))
            first_s, cpu_before = time.monotonic() - started, use_of(pid).cpu_s
            times = []
            for branch in range(0, count, count // SEARCHES):
                began = time.perf_counter()
                name = best_match(client, branch)
                times.append((time.perf_counter() - began) * 1e3)
                if name != f"shop__find_order_{branch}":
                    sys.exit(f"{name} was found for branch {branch}")
            cpu_us = round((use_of(pid).cpu_s - cpu_before) * 1e6 / len(times))
            row(count, first_s, statistics.median(times), percentile(times, 0.99), cpu_us, peak_mib(pid))


def best_match(client: Client, branch: int) -> str:
    result = client.request("tools/call", name="search_tools", arguments={"query": f"find an order at branch {branch}"})
    tools = result.get("structuredContent", {}).get("tools")
    return str(tools[0]["name"]) if tools else ""


def finds_and_calls(client: Client, branch: int) -> bool:
    """The call leaves a learned path, so that later searches have a file to read."""
    name = best_match(client, branch)
    return bool(name) and client.find_order(name)


@dataclass
class Agent:
    """Needs one order at each step, makes one call for it, and never tries again.

    Unless it `reads_list`, it always calls the main server's tool. Otherwise it lists the tools at
    each step, and calls the replica's if the main one is not there.
    """

    client: Client
    reads_list: bool
    main_tool: str
    failures: int = 0

    def step(self) -> None:
        is_hidden = self.reads_list and self.main_tool not in self.client.tools()
        self.failures += not self.client.find_order("replica__find_order_0" if is_hidden else self.main_tool)


def start_guarded(rig: Rig, main: int, replica: int, *, has_daemon: bool, has_fallback: bool) -> int:
    """Starts a gateway in front of both servers, and gives its port."""
    probe: Json = {"params": {"number": 1}}
    fallback = {"fallbacks": ["replica/find_order_0"]} if has_fallback else {}
    servers = {
        "main": entry_for(main) | {"tools": {"find_order_0": probe | fallback}},
        "replica": entry_for(replica) | {"tools": {"find_order_0": probe}},
    }
    if not has_daemon:
        return start_gateway(rig, gateway_command(rig, servers))[0]
    defaults = {"interval": PROBE_INTERVAL_S}
    daemon = rig.daemon([], f"node-{free_port()}", servers=servers, defaults=defaults, gateway={"token": TOKEN})
    wait_for(daemon.is_ready)
    port, _ = start_gateway(rig, command_for(daemon.folder / "skillwatch.yaml"))
    metrics = Request(f"http://127.0.0.1:{port}/metrics", headers={"authorization": f"Bearer {TOKEN}"})
    wait_for(lambda: b"skillwatch_gateway_daemon_up 1" in urlopen(metrics, timeout=30).read())
    return port


def outage() -> None:
    """All the agents go through the same outage. Each has a gateway and a daemon to itself."""
    with new_rig() as rig:
        switch = rig.folder / "outage"
        main, replica = start_server(rig, "--tools", "1", "--outage", str(switch)), start_server(rig, "--tools", "1")
        setups = {"direct": [Agent(HttpClient(main), reads, "find_order_0") for reads in (False, True)]}
        for name, has_daemon, has_fallback in [
            ("gateway", False, False),
            ("gateway and daemon", True, False),
            ("gateway with a fallback", False, True),
            ("gateway with a fallback, and daemon", True, True),
        ]:
            setups[name] = []
            for reads_list in (False, True):
                port = start_guarded(rig, main, replica, has_daemon=has_daemon, has_fallback=has_fallback)
                setups[name].append(Agent(HttpClient(port), reads_list, "main__find_order_0"))
        started = time.monotonic()
        for step in range(STEPS):
            time.sleep(max(0, started + step * STEP_S - time.monotonic()))
            if step == OUTAGE_STEPS.start:
                switch.touch()
            elif step == OUTAGE_STEPS.stop:
                switch.unlink()
            for agents in setups.values():
                for agent in agents:
                    agent.step()
        row(f"failed calls, of {STEPS}", "always the same tool", "chooses from the list")
        for name, agents in setups.items():
            row(name, *(f"{agent.failures} ({agent.failures / STEPS:.1%})" for agent in agents))


if __name__ == "__main__":
    run_parts(
        {
            "plain": plain,
            "stdio": stdio,
            "large": large_results,
            "clients": lambda: plain(clients=200),
            "tools": many_tools,
            "search": search,
            "outage": outage,
        }
    )
