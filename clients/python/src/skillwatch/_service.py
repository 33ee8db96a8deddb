"""Announces functions in the NATS service API, and carries their calls. Each function is one instance of a service."""

import asyncio
import contextlib
import json
import os
import secrets
from datetime import datetime, timezone
from time import monotonic_ns
from typing import Any

from nats.aio.client import Client as Nats
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.errors import Error as NatsError

from ._function import Reply, ServedFunction
from ._threads import BackgroundLoop, log
from ._wire import encode_key

_QUEUE_GROUP = "q"
_VERBS = ("PING", "INFO", "STATS")
# How often a forked child looks whether its parent is gone.
_PARENT_CHECK_S = 0.5
# Calls past these limits are refused, since their callers will have given up before they run.
MAX_WAITING_CALLS = 1000
MAX_WAIT_S = 10
_FINISH_WAIT_S = 1


class _Instance:
    """One function on one connection."""

    def __init__(self, services: "Services", nats: Nats, function: ServedFunction) -> None:
        self.function = function
        self.calls: set[asyncio.Task[None]] = set()
        self._services = services
        self._nats = nats
        self._id = secrets.token_hex(11)
        self._subject = f"{services.prefix}.skill.{encode_key(function.name)}.{function.revision}"
        self._subscriptions: list[Subscription] = []
        self._started = datetime.now(timezone.utc).isoformat().replace("+00:00", "Z")
        self._requests = self._errors = self._processing_ns = 0
        self._last_error = ""

    async def subscribe(self) -> None:
        self._subscriptions.append(await self._nats.subscribe(self._subject, _QUEUE_GROUP, self._accept))
        for verb in _VERBS:
            for scope in ("", f".{self._services.prefix}", f".{self._services.prefix}.{self._id}"):
                self._subscriptions.append(await self._nats.subscribe(f"$SRV.{verb}{scope}", cb=self._describe))

    async def unsubscribe(self) -> None:
        while self._subscriptions:
            with contextlib.suppress(NatsError, OSError):
                await self._subscriptions.pop().unsubscribe()

    async def _describe(self, request: Msg) -> None:
        verb = request.subject.split(".")[1]
        endpoint: dict[str, Any] = {"name": "call", "subject": self._subject, "queue_group": _QUEUE_GROUP}
        answer: dict[str, Any] = {
            "type": f"io.nats.micro.v1.{verb.lower()}_response",
            "name": self._services.prefix,
            "id": self._id,
            "version": "1.0.0",
            "metadata": {
                "skillwatch.v": "1",
                "skillwatch.owner": self._services.owner,
                "skillwatch.manifest": self.function.manifest,
            },
        }
        if verb == "INFO":
            answer |= {"description": self.function.description, "endpoints": [endpoint | {"metadata": {}}]}
        elif verb == "STATS":
            endpoint |= {
                "num_requests": self._requests,
                "num_errors": self._errors,
                "last_error": self._last_error,
                "processing_time": self._processing_ns,
                "average_processing_time": self._processing_ns // max(self._requests, 1),
            }
            answer |= {"started": self._started, "endpoints": [endpoint]}
        if request.reply:
            await self._nats.publish(request.reply, json.dumps(answer).encode())

    async def _accept(self, request: Msg) -> None:
        if len(self.calls) >= self.function.max_concurrency + MAX_WAITING_CALLS:
            await self._respond(request, self._busy())
            return
        call = asyncio.create_task(self._answer(request))
        self.calls.add(call)
        call.add_done_callback(self.calls.discard)

    def _busy(self) -> Reply:
        return Reply(code=503, error=f"it is busy, and takes {self.function.max_concurrency} calls at a time")

    async def _answer(self, request: Msg) -> None:
        slots = self.function.slots
        try:
            await asyncio.wait_for(slots.acquire(), self.function.timeout_s or MAX_WAIT_S)
        except asyncio.TimeoutError:
            await self._respond(request, self._busy())
            return
        began = monotonic_ns()
        try:
            reply = await self.function.call(request.data, self._services.spare_loop)
        finally:
            slots.release()
        self._processing_ns += monotonic_ns() - began
        if len(reply.body) > self._nats.max_payload:
            reply = Reply(code=500, error=f"its result is over the {self._nats.max_payload} bytes that NATS carries")
        await self._respond(request, reply)

    async def _respond(self, request: Msg, reply: Reply) -> None:
        self._requests += 1
        headers = None
        if reply.code:
            self._errors += 1
            self._last_error = reply.error
            headers = {"Nats-Service-Error-Code": str(reply.code), "Nats-Service-Error": reply.error}
        with contextlib.suppress(NatsError, OSError):
            if request.reply:
                await self._nats.publish(request.reply, reply.body, headers=headers)


class Services:
    """The functions of one client. Any thread may `add` one, and the rest runs on the connection's loop."""

    def __init__(self, prefix: str, owner: str) -> None:
        self.prefix = prefix
        self.owner = owner
        self.functions: dict[str, ServedFunction] = {}
        self._reset()

    def _reset(self) -> None:
        self._instances: dict[str, _Instance] = {}
        self._loop: asyncio.AbstractEventLoop | None = None
        self._spare_loop: BackgroundLoop | None = None
        self._has_news = asyncio.Event()

    def restart_in_child(self) -> None:
        self._reset()
        for function in self.functions.values():
            function.slots = asyncio.Semaphore(function.max_concurrency)

    def add(self, function: ServedFunction) -> None:
        """A function replaces an earlier one of its name, as when a notebook's cell is run again."""
        self.functions[function.name] = function
        if self._loop:
            with contextlib.suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._has_news.set)

    def spare_loop(self) -> asyncio.AbstractEventLoop:
        """For coroutines whose own loop does not run. On the connection's loop, they could stall the client."""
        self._spare_loop = self._spare_loop or BackgroundLoop()
        return self._spare_loop

    async def run(self, nats: Nats) -> None:
        """Serves the functions on `nats`, until that is closed."""
        self._loop = asyncio.get_running_loop()
        self._instances = {}
        while not nats.is_closed:
            self._has_news.clear()
            # A forked child leaves inherited functions to its parent while that lives. It may be a worker of a pool,
            # with a stale copy of their state, and be killed in the middle of a call.
            is_standing_by = False
            for function in self.functions.copy().values():
                if function.pid == os.getppid():
                    is_standing_by = True
                else:
                    function.pid = os.getpid()
                    await self._announce(nats, function)
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._has_news.wait(), _PARENT_CHECK_S if is_standing_by else None)

    async def _announce(self, nats: Nats, function: ServedFunction) -> None:
        before = self._instances.get(function.name)
        if before and before.function is function:
            return
        instance = self._instances[function.name] = _Instance(self, nats, function)
        try:
            await instance.subscribe()
        except (NatsError, OSError) as error:
            log.debug("%s was not announced: %r", function.name, error)
        if before:
            await before.unsubscribe()

    async def withdraw(self) -> None:
        """Takes no more calls, and gives those that are running a moment to finish."""
        self.functions = {}
        instances = list(self._instances.values())
        for instance in instances:
            await instance.unsubscribe()
        if calls := [call for instance in instances for call in instance.calls]:
            await asyncio.wait(calls, timeout=_FINISH_WAIT_S)

    def stop(self) -> None:
        if self._spare_loop:
            self._spare_loop.stop_soon()
