"""The client that a router holds, and the ways to get one."""

import asyncio
import concurrent.futures
import contextlib
import socket
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from time import monotonic
from typing import Any, Literal, TypeVar, overload

from nats.aio.client import Client as Nats

from ._connection import Connector
from ._function import ServedFunction
from ._threads import resolve, wait
from ._view import Name, Standing
from ._wire import Names, Outcome
from ._worker import CLOSE_TIMEOUT_S, FLUSH_TIMEOUT_S, Worker

Function = TypeVar("Function", bound=Callable[..., Any])

# How long a new client waits for all records before it starts with every skill unknown.
FIRST_VIEW_WAIT_S = 3
# Heartbeats expire without any message, so `changed` returns at least this often.
MAX_CHANGE_WAIT_S = 1


class Client:
    """The health of all skills, kept current in the background. Any thread, task or forked child may use it.

    Get one from `connect`, `connect_sync` or `over`. Without NATS or a daemon every skill is unknown, and no method
    raises for that. A method that waits is a coroutine, and has a twin ending in `_sync`. The others use only memory.
    """

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._view = worker.view
        self._batch = worker.batch
        self._changes_seen = 0
        self._home_loop = _running_loop()
        weakref.finalize(self, worker.release).atexit = False

    def rank(self, candidates: Iterable[Name]) -> list[Name]:
        """The candidates that are worth calling: normal, then unknown, then degraded, each group in the order given.

        Faulty and disabled skills are dropped. When no daemon is alive, those last seen faulty come last instead. A
        faulty skill that is due for a trial call now and then ranks as normal. One that is dropped counts as avoided
        once a call is reported.
        """
        if isinstance(candidates, str):
            raise TypeError("rank takes a list of names, not one name")
        return self._view.rank(candidates, monotonic())

    def lookup(self, skill: str) -> Standing:
        """A skill's status, whether it may be used, and its last record."""
        return self._view.lookup(skill, monotonic())

    def pick(self, skill: str, caller: str) -> str:
        """The name to rank, call and report for `caller`: `skill`, or the `skill@version` of a gray release."""
        return self._view.pick(skill, caller, monotonic())

    def skills(self) -> list[str]:
        """The names of all skills that have a record, sorted."""
        return self._view.skills()

    def is_live(self) -> bool:
        """Whether any daemon's heartbeat is current. If none is, every skill is unknown."""
        return self._view.is_live(monotonic())

    def report(
        self,
        skill: str,
        outcome: Outcome,
        latency_ms: float | None = None,
        *,
        error: str | BaseException | None = None,
        trace_id: str | None = None,
    ) -> None:
        """Reports one real call. `param_error` is for the caller's own mistake. `error` is redacted and cut short."""
        self._batch.add_call(skill, outcome, latency_ms, error, trace_id)
        self._view.note_outcome(skill, outcome)
        if avoided := self._view.take_avoided(skill):
            self._batch.add_avoided(avoided)

    def avoided(self, skills: Iterable[str]) -> None:
        """Reports one call or turn that was kept from these broken skills. Those that `rank` drops need no report."""
        if isinstance(skills, str):
            raise TypeError("avoided takes a list of names, not one name")
        self._batch.add_avoided(skills)

    def failed_over(self, skill: str) -> None:
        """Reports that a fallback answered a call which `skill` had failed. Report both calls too."""
        self._batch.add_failed_over(skill)

    def offered(self, skills: Iterable[str]) -> None:
        """Reports the skills that were candidates for one request, so that the daemon can tell which are chosen."""
        if isinstance(skills, str):
            raise TypeError("offered takes a list of names, not one name")
        self._batch.add_offers(skills)

    @overload
    def skill(self, function: Function, /) -> Function: ...

    @overload
    def skill(
        self,
        name: str | None = None,
        *,
        description: str | None = None,
        permission: Literal["read_only", "write"] | None = None,
        params: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
        timeout: float | str | None = None,
        max_concurrency: int = 8,
        **manifest: object,
    ) -> Callable[[Function], Function]: ...

    def skill(self, *given: Any, **options: Any) -> Any:
        """A decorator that announces a function as a skill, and leaves the function as it was.

        Its name, description and schemas come from the function. It is probed only with `permission="read_only"`, with
        `params` if given. `timeout` is in seconds. Other keywords, such as `checks` and `tags`, go into its manifest.
        """

        def announce(function: Function, local_names: Mapping[str, Any]) -> Function:
            loop = _running_loop() or self._home_loop
            self._worker.services.add(ServedFunction(function, local_names, loop, *given, **options))
            return function

        # Annotations that are strings may name classes which are local to the code that has the decorator.
        if given and not isinstance(given[0], str | None):
            function, given = given[0], given[1:]
            return announce(function, sys._getframe(1).f_locals)
        return lambda function: announce(function, sys._getframe(1).f_locals)

    @contextlib.contextmanager
    def _next_change(self) -> Iterator["Future[None]"]:
        change: Future[None] = Future()
        self._worker.waiters.add(change)
        if self._worker.changes != self._changes_seen:
            resolve(change)
        try:
            yield change
        finally:
            self._worker.waiters.discard(change)
            self._changes_seen = self._worker.changes

    async def changed(self) -> None:
        """Waits until a lookup may give a new answer, and for one second at most."""
        with self._next_change() as change:
            await wait(change, MAX_CHANGE_WAIT_S)

    def changed_sync(self) -> None:
        with self._next_change() as change:
            concurrent.futures.wait([change], MAX_CHANGE_WAIT_S)

    async def flush(self) -> None:
        """Sends what has been reported, and waits up to a second for it to leave. A normal exit does this too."""
        await wait(self._worker.flush(), FLUSH_TIMEOUT_S)

    def flush_sync(self) -> None:
        concurrent.futures.wait([self._worker.flush()], FLUSH_TIMEOUT_S)

    async def close(self) -> None:
        """Withdraws the functions, flushes, and stops following the daemon. It takes two seconds at most."""
        await wait(self._worker.close(), CLOSE_TIMEOUT_S)

    def close_sync(self) -> None:
        concurrent.futures.wait([self._worker.close()], CLOSE_TIMEOUT_S)

    async def __aenter__(self) -> "Client":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close_sync()


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def _program_name() -> str:
    script = Path(sys.argv[0] if sys.argv else "")
    program = script.parent.name if script.stem == "__main__" else script.stem
    return program if program and not program.startswith("-") else "python"


def _start(source: Connector | Nats, name: str | None, prefix: str, domain: str | None) -> Client:
    return Client(Worker(source, Names(prefix, domain), name or f"{_program_name()}@{socket.gethostname()}"))


async def connect(
    url: str | Sequence[str] | None = None,
    *,
    name: str | None = None,
    prefix: str = "skillwatch",
    domain: str | None = None,
    **nats_options: object,
) -> Client:
    """Connects to NATS, and waits up to three seconds for the records. A server that is down is no error.

    `url` is one URL or several, by default `$SKILLWATCH_URL` or the daemon's private server, where the client logs in
    by itself. `name` is this router's name in mail, by default `program@host`. `prefix` is the daemon's `nats.prefix`,
    and `domain` its JetStream domain across a leaf node. Other keywords, such as `tls`, go to `nats.connect`.
    """
    client = _start(Connector(url, nats_options), name, prefix, domain)
    await wait(client._worker.ready, FIRST_VIEW_WAIT_S)
    return client


def connect_sync(
    url: str | Sequence[str] | None = None,
    *,
    name: str | None = None,
    prefix: str = "skillwatch",
    domain: str | None = None,
    **nats_options: object,
) -> Client:
    """As `connect`, for a program that has no event loop, or not yet."""
    client = _start(Connector(url, nats_options), name, prefix, domain)
    concurrent.futures.wait([client._worker.ready], FIRST_VIEW_WAIT_S)
    return client


async def over(nats: Nats, *, name: str | None = None, prefix: str = "skillwatch", domain: str | None = None) -> Client:
    """As `connect`, over a connection of your own. The client then runs on this loop, so close it before that ends."""
    client = _start(nats, name, prefix, domain)
    await wait(client._worker.ready, FIRST_VIEW_WAIT_S)
    return client
