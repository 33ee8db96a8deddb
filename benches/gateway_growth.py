"""Measures the gateway and search at one size and at ten times that size.

Times are CPU times of the process under test, which a busy machine changes little.
"""

import ctypes
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from gateway_clients import Client, HttpClient, StdioClient
from gateway_shapes import EXPORT_TOOLS, SHAPES, prose, rows, varied_tools
from rig import BINARY, Json, Rig, fetch, new_rig, row, run_parts, wait_for

from gateway import (
    SERVER,
    Target,
    entry_for,
    gateway_command,
    over_http,
    peak_mib,
    start_gateway,
    start_nginx,
    start_on_stdio,
    start_server,
    wait_for_port,
)

SIZES = (200_000, 2_000_000)
MEASURED_S = 0.3
QUERY = "compare the invoice of a supplier"


def cpu_ms(pid: int | None) -> float:
    """/proc counts only in hundredths of a second."""
    clock = ctypes.c_int()
    ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock))
    return time.clock_gettime(clock.value) * 1e3


def cost_ms(pid: int | None, work: Callable[[], object]) -> float:
    """The CPU that the process takes each time that `work` is done. The first time only warms up."""
    work()
    before, end, times = cpu_ms(pid), time.monotonic() + MEASURED_S, 0
    while times < 3 or time.monotonic() < end:
        work()
        times += 1
    return (cpu_ms(pid) - before) / times


def growth_row(what: str, figures: list[float], *more: object) -> None:
    row(what, *(round(it) if it >= 100 else it for it in figures), figures[1] / figures[0], *more)


def ask(client: Client, method: str, **params: object) -> Json:
    result = client.request(method, **params)
    if result.get("isError"):
        sys.exit(f"{method} failed: {str(result)[:300]}")
    return result


def listing_of(rig: Rig, tools: list[Json]) -> list[str]:
    path = rig.folder / f"tools-{len(tools)}.json"
    path.write_text(json.dumps(tools))
    return ["--listing", str(path)]


def export_targets(rig: Rig) -> list[Target]:
    """nginx, a gateway that cuts no result, the same on stdio, and one with the default limit."""
    listing = listing_of(rig, [{"name": name} | tool for name, tool in EXPORT_TOOLS.items()])
    server = start_server(rig, *listing)
    whole = partial(gateway_command, rig, names="plain", max_result="8MiB")
    stdio = start_on_stdio(rig, whole({"shop": {"command": SERVER[0], "args": SERVER[1:] + listing}}))
    return [
        over_http("nginx", *start_nginx(rig, server)),
        over_http("gateway", *start_gateway(rig, whole({"shop": entry_for(server)}))),
        Target("on stdio", [StdioClient(stdio)], stdio.pid),
        over_http("cut", *start_gateway(rig, gateway_command(rig, {"shop": entry_for(server)}, names="plain"))),
    ]


def compare_calls(targets: list[Target], what: str, tool: str, arguments: list[Json]) -> None:
    nginx_ms = 0.0
    for target in targets:
        call = partial(ask, target.clients[0], "tools/call", name=tool)
        costs = [cost_ms(target.pid, partial(call, arguments=it)) for it in arguments]
        nginx_ms = nginx_ms or costs[1]
        growth_row(f"{what}: {target.name}", costs, costs[1] / nginx_ms)


def results() -> None:
    row("ms of CPU for a result", "200 kB", "2 MB", "growth", "times nginx's")
    with new_rig() as rig:
        targets = export_targets(rig)
        for shape in SHAPES:
            tool = "export_typed" if shape == "structuredContent" else "export"
            compare_calls(targets, shape, tool, [{"shape": shape, "size": size} for size in SIZES])
        row("peak MiB", *(f"{it.name}: {peak_mib(it.pid or 0):.0f}" for it in targets))


def arguments() -> None:
    row("ms of CPU for arguments", "200 kB", "2 MB", "growth", "times nginx's")
    with new_rig() as rig:
        targets = export_targets(rig)[:3]
        compare_calls(targets, "text", "export", [{"text": prose(size)} for size in SIZES])
        compare_calls(targets, "rows", "export", [{"rows": rows(size)} for size in SIZES])


def table(heading: str, sizes: tuple[int, int], measure: Callable[[Rig, int], dict[str, float]]) -> None:
    """Prints each figure that `measure` gives at both sizes."""
    row(heading, *(f"{size:,}" for size in sizes), "growth")
    figures = []
    for size in sizes:
        with new_rig() as rig:
            figures.append(measure(rig, size))
    for what in figures[0]:
        growth_row(what, [it[what] for it in figures])


def lists_all(client: Client, count: int) -> bool:
    return len(client.tools()) == count


def tools(rig: Rig, count: int) -> dict[str, float]:
    servers = {"shop": entry_for(start_server(rig, *listing_of(rig, varied_tools(count))))}
    command, figures = gateway_command(rig, servers, tools="all"), {}
    for start in ("first", "next"):
        port, pid = start_gateway(rig, command)
        client = HttpClient(port)
        wait_for(partial(lists_all, client, count))
        figures[f"ms of CPU to a full list, at the {start} start"] = cpu_ms(pid)
        wait_until_idle(pid)
        figures[f"peak MiB after the {start} start"] = peak_mib(pid)
    figures["ms of CPU a list"] = cost_ms(pid, client.tools)
    figures["ms of CPU an idle second"] = cost_ms(pid, partial(time.sleep, 0.6)) / 0.6

    port, pid = start_gateway(rig, gateway_command(rig, servers))
    search = partial(HttpClient(port).request, "tools/call", name="search_tools", arguments={"query": QUERY})
    wait_for(lambda: search().get("structuredContent", {}).get("tools"))
    figures["search mode: ms of CPU to the first result"] = cpu_ms(pid)
    figures["search mode: ms of CPU a search"] = cost_ms(pid, search)
    figures["search mode: peak MiB"] = peak_mib(pid)
    return figures


def wait_until_idle(pid: int) -> None:
    def is_idle() -> bool:
        before = cpu_ms(pid)
        time.sleep(0.3)
        return cpu_ms(pid) - before < 20

    wait_for(is_idle)


def servers(rig: Rig, count: int) -> dict[str, float]:
    """Each is the same server under another name, with 20 tools and 20 resources."""
    entry = entry_for(start_server(rig, "--resources", "20"))
    port, pid = start_gateway(rig, gateway_command(rig, {f"shop{n}": entry for n in range(count)}, tools="all"))
    client = HttpClient(port)
    wait_for(partial(lists_all, client, 20 * count))
    return {
        "ms of CPU to a full list": cpu_ms(pid),
        "ms of CPU a call": cost_ms(pid, partial(client.find_order, f"shop{count - 1}__find_order_0")),
        "ms of CPU a list of resources": cost_ms(pid, partial(ask, client, "resources/list")),
        "peak MiB": peak_mib(pid),
    }


def clients(rig: Rig, count: int) -> dict[str, float]:
    port, pid = start_gateway(rig, gateway_command(rig, {"shop": entry_for(start_server(rig))}, max_clients=2000))
    HttpClient(port).tools()
    before = cpu_ms(pid)
    connected = [HttpClient(port) for _ in range(count)]
    return {
        "ms of CPU to connect all": cpu_ms(pid) - before,
        "ms of CPU for a call of each": cost_ms(pid, lambda: [it.find_order("shop__find_order_0") for it in connected]),
        "peak MiB": peak_mib(pid),
    }


def resources(rig: Rig, count: int) -> dict[str, float]:
    """With a second server, a read has to find out which one has the resource."""
    ports = {"small": start_server(rig, "--resources", "1"), "shop": start_server(rig, "--resources", str(count))}
    port, pid = start_gateway(rig, gateway_command(rig, {name: entry_for(it) for name, it in ports.items()}))
    client = HttpClient(port)
    return {
        "ms of CPU a list": cost_ms(pid, partial(ask, client, "resources/list")),
        "ms of CPU a read": cost_ms(pid, partial(ask, client, "resources/read", uri=f"shop://orders/{count - 1}")),
        "peak MiB": peak_mib(pid),
    }


def command_ms(folder: Path, *words: str) -> float:
    """The CPU that one run of skillwatch takes, in a home of its own."""
    environment = {"HOME": str(folder), "PATH": os.environ["PATH"]}
    process = subprocess.Popen([BINARY, *words], cwd=folder, env=environment, stdout=subprocess.DEVNULL)
    _, status, used = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"`{' '.join(words)}` failed")
    return (used.ru_utime + used.ru_stime) * 1e3


def install(rig: Rig, count: int) -> dict[str, float]:
    """An install starts no server."""
    entries = {f"shop{n}": {"command": SERVER[0], "args": [*SERVER[1:], "--tools", str(n)]} for n in range(count)}
    (rig.folder / "mcp.json").write_text(json.dumps({"mcpServers": entries}, indent=2))
    return {f"ms of CPU to {it}": command_ms(rig.folder, "gateway", it, "mcp.json") for it in ("install", "uninstall")}


def search(rig: Rig, count: int) -> dict[str, float]:
    """No tool is marked as one that only reads, so the daemon spends no time on probes."""
    port = start_server(rig, *listing_of(rig, [tool | {"annotations": {}} for tool in varied_tools(count)]))
    daemon = rig.daemon([], servers={"shop": entry_for(port)})
    wait_for_port(int(daemon.url.rsplit(":", 1)[1]))
    find = partial(fetch, f"{daemon.url}/api/v1/search?q={QUERY.replace(' ', '+')}")
    wait_for(lambda: json.loads(find())["matches"], every_s=0.3)
    pid = daemon.process.pid
    wait_until_idle(pid)
    figures = {"ms of CPU a search of the API": cost_ms(pid, find)}
    before, started = cpu_ms(pid), time.monotonic()
    figures["ms of CPU for the command"] = command_ms(daemon.folder, "search", QUERY)
    after = cpu_ms(pid)
    time.sleep(time.monotonic() - started)
    figures["ms of the daemon's CPU meanwhile"] = after - before
    figures["ms of its CPU in as long a time with no search"] = cpu_ms(pid) - after
    return figures


if __name__ == "__main__":
    run_parts(
        {
            "results": results,
            "arguments": arguments,
            "tools": partial(table, "tools", (1000, 10_000), tools),
            "servers": partial(table, "servers", (20, 200), servers),
            "clients": partial(table, "clients", (100, 1000), clients),
            "resources": partial(table, "resources", (2000, 20_000), resources),
            "install": partial(table, "servers to move", (50, 500), install),
            "search": partial(table, "skills", (1000, 10_000), search),
        }
    )
