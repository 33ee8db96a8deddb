"""Functions as skills, called over a real server."""

from __future__ import annotations

import asyncio
import contextlib
import enum
import json
import threading
from dataclasses import dataclass, field
from datetime import date
from typing import Annotated, Literal, Optional

import jsonschema
import nats
import pydantic
import pytest
from conftest import until
from typing_extensions import NotRequired, TypedDict

import skillwatch
from skillwatch._signature import read_docstring


class Colour(enum.Enum):
    RED = "red"


@dataclass
class Tree:
    value: int
    children: list[Tree] = field(default_factory=list)


class Filter(TypedDict):
    since: date
    limit: NotRequired[int]


class Address(pydantic.BaseModel):
    city: str


class Person(pydantic.BaseModel):
    home: Address


def info(server):
    async def ask(connection):
        with contextlib.suppress(nats.errors.Error):
            return json.loads((await connection.request("$SRV.INFO.skillwatch", timeout=2)).data)

    return server.use(ask)


def call(server, params):
    """The result of the one function on `server`, or its error code and text."""
    subject = until("the service", lambda: info(server))["endpoints"][0]["subject"]
    body = params if isinstance(params, bytes) else json.dumps(params).encode()
    reply = server.use(lambda connection: connection.request(subject, body, timeout=20))
    if reply.headers:
        return reply.headers["Nats-Service-Error-Code"], reply.headers["Nats-Service-Error"]
    return json.loads(reply.data)


def test_schemas_and_arguments_follow_the_types(rig):
    @dataclass
    class Local:
        pair: tuple[int, str]

    seen = []

    @rig.health.skill(permission="read_only", timeout=2, tags=["t"])
    def plant(
        tree: Tree,
        /,
        colour: Colour,
        where: Filter,
        who: Person,
        local: Local,
        sizes: dict[int, set[float]],
        mode: Literal["a", "b"] = "a",
        *,
        count: Annotated[Optional[int], pydantic.Field(ge=1, description="How many.")] = None,  # noqa: UP045
        lock: threading.Event = None,
    ) -> list[Tree]:
        """Plants a tree.

        Args:
            colour: Of its
                leaves.
        """
        seen.append((colour, where, who, local, sizes, mode, count))
        return [tree]

    manifest = json.loads(until("the service", lambda: info(rig.server))["metadata"]["skillwatch.manifest"])
    schema = manifest["input_schema"]
    assert [manifest[key] for key in ("name", "description", "timeout")] == ["plant", "Plants a tree.", "2000ms"]
    assert schema["required"] == ["tree", "colour", "where", "who", "local", "sizes"]
    assert schema["properties"]["colour"] == {"type": "string", "enum": ["red"], "description": "Of its leaves."}
    assert schema["properties"]["count"]["description"] == "How many."
    assert "lock" not in schema["properties"]

    good = {"tree": {"value": 1, "children": [{"value": 2.0}]}, "colour": "red", "where": {"since": "2027-01-05"}}
    good |= {"who": {"home": {"city": "Oslo"}}, "local": {"pair": [1, "x"]}, "sizes": {"3": [1]}}
    jsonschema.validate(good, schema)
    result = call(rig.server, good)
    assert result == [{"value": 1, "children": [{"value": 2, "children": []}]}]
    jsonschema.validate(result, manifest["output_schema"])
    person = Person(home=Address(city="Oslo"))
    assert seen == [(Colour.RED, {"since": date(2027, 1, 5)}, person, Local((1, "x")), {3: {1.0}}, "a", None)]

    for bad, problem in [
        ({"tree": {"value": 1, "children": [{"value": True}]}}, "tree.children[0].value must be of type integer"),
        ({"colour": "RED"}, 'colour must be one of ["red"]'),
        ({"where": {}}, "where.since is required"),
        ({"who": {"home": {"city": 5}}}, "who: home.city: Input should be a valid string"),
        ({"local": {"pair": [1]}}, "local.pair must be an array of 2 items"),
        ({"count": 0}, "count must be within its minimum of 1"),
        ({"lock": 1}, "lock is not a known parameter"),
    ]:
        assert call(rig.server, good | bad) == ("400", problem)
        assert not jsonschema.Draft202012Validator(schema).is_valid(good | bad)
    assert [call(rig.server, body)[0] for body in [b"{", b"[]", b"\xff", b"[" * 100_000, b""]] == ["400"] * 5
    assert len(seen) == 1


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    a (int): The first\n        one.\n    b: Second: yes.\n\nReturns:\n    c: No.",
        "Parameters\n----------\na : int\n    The first\n    one.\nb\n    Second: yes.\n\nReturns\n-------\nint",
        ":param int a: The first\n    one.\n:param b: Second: yes.\n:type b: int\n:returns: No.",
    ],
)
def test_docstring_styles(section):
    assert read_docstring(f"Adds.\n\n{section}") == ("Adds.", {"a": "The first one.", "b": "Second: yes."})


def test_what_cannot_be_announced_is_refused_at_once(rig):
    def takes_a_handle(handle: threading.Event): ...

    def generates():
        yield

    for function, options, problem in [
        (takes_a_handle, {}, "the parameter 'handle' of takes_a_handle"),
        (generates, {}, "is a generator"),
        (lambda: 1, {}, "give one with name="),
        (generates, {"permision": "read_only"}, "did you mean 'permission'"),
        (generates, {"permission": "readonly"}, "'read_only' or 'write'"),
    ]:
        with pytest.raises((TypeError, ValueError), match=problem):
            rig.health.skill(**options)(function)


def test_failures_are_one_redacted_line(rig):
    @rig.health.skill
    async def fail(how: str):
        if how == "exit":
            raise SystemExit(3)
        if how == "raise":
            raise OSError("no\r\npassword=abc")
        if how == "refuse":
            raise skillwatch.ParamError("no such order")
        return {"object": object(), "large": "x" * (2 << 20), "text": "fine"}[how]

    assert asyncio.run(fail("text")) == "fine"
    assert [call(rig.server, {"how": how}) for how in ["exit", "raise", "refuse", "object", "large", "text"]] == [
        ("500", "SystemExit: 3"),
        ("500", "OSError: no password=[redacted]"),
        ("400", "no such order"),
        ("500", "TypeError: JSON cannot carry a object"),
        ("500", "its result is over the 1048576 bytes that NATS carries"),
        "fine",
    ]


def test_slow_calls_are_bounded_and_block_nothing(rig):
    running, most, release = [], [], threading.Event()

    @rig.health.skill(max_concurrency=2)
    def slow() -> None:
        running.append(1)
        most.append(len(running))
        release.wait(30)
        running.pop()

    subject = until("the service", lambda: info(rig.server))["endpoints"][0]["subject"]

    async def run(connection):
        calls = asyncio.gather(*(connection.request(subject, b"{}", timeout=30) for _ in range(6)))
        await asyncio.to_thread(until, "two calls", lambda: len(running) >= 2)
        await asyncio.to_thread(rig.set, {"a": "faulty"})
        release.set()
        assert [reply.data for reply in await calls] == [b"null"] * 6
        return json.loads((await connection.request("$SRV.STATS", timeout=30)).data)

    assert rig.server.use(run)["endpoints"][0]["num_requests"] == 6
    assert max(most) == 2


SERVING = """
import asyncio, os, sys, threading, skillwatch
async def main():
    health = await skillwatch.connect()
    @health.skill()
    async def where() -> str:
        return threading.current_thread().name
    print("announced")
    %s
asyncio.run(main())
sys.stdin.read()
"""


@pytest.mark.parametrize(
    "then, thread",
    [
        ("await asyncio.Event().wait()", "MainThread"),
        ("sys.stdin.read()", "skillwatch"),
        ("return", "skillwatch"),
        ("await asyncio.to_thread(input); os.fork() and os._exit(0); print('forked'); sys.stdin.read()", "skillwatch"),
    ],
)
def test_it_is_served_whatever_the_script_does_next_and_whenever_nats_starts(server, script, then, thread):
    process = script(SERVING % then, server.url)
    assert process.stdout.readline() == "announced\n"
    server.start()
    if "fork" in then:
        until("the parent's service", lambda: info(server))
        print(file=process.stdin, flush=True)
        assert (process.stdout.readline(), process.wait(30)) == ("forked\n", 0)
    assert call(server, {}) == thread
    server.stop()
    assert call(server.start(), {}) == thread


def test_a_call_that_hangs_does_not_keep_the_process(server, script):
    text = """
import threading, skillwatch
called = threading.Event()
@skillwatch.connect_sync().skill
def hang():
    called.set()
    threading.Event().wait()
called.wait()
"""
    process = script(text, server.start().url)
    subject = until("the service", lambda: info(server))["endpoints"][0]["subject"]
    server.use(lambda connection: connection.publish(subject, b"{}"))
    assert (process.communicate(timeout=15), process.returncode) == (("", ""), 0)


def test_the_daemon_probes_a_function_and_misses_it(daemon):
    daemon.configure(sources={"functions": {"nats_services": True}}, defaults={"interval": "200ms"}).start()
    with skillwatch.connect_sync(daemon.url) as router:
        with skillwatch.connect_sync(daemon.url) as health:

            @health.skill(permission="read_only", params={"a": 1, "b": 2}, checks=["output == 3"])
            def add(a: int, b: int) -> int:
                """Adds two numbers."""
                return a + b

            until("a probe", lambda: router.lookup("add").status == "normal")
        until("the fault", lambda: router.rank(["add"]) == [])
        assert router.lookup("add").record["reason"] == "unreachable"
