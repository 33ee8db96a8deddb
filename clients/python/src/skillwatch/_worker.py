"""The background work of a client: its connection, the feed of its view, its reports and its functions.

It runs on a loop in a thread of its own, so that it goes on whatever the agent's threads do. Only over a connection of
the user's does it run on that connection's loop.
"""

import asyncio
import atexit
import concurrent.futures
import contextlib
import os
import sys
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import Future
from time import monotonic
from typing import Any

from nats.aio.client import Client as Nats

from ._connection import Connector
from ._feed import RETRY_WAIT_S, Feed
from ._reports import Batch, presence_message
from ._service import Services
from ._threads import BackgroundLoop, log, resolve, wait
from ._view import View
from ._wire import Names

BATCH_PERIOD_S = 0.2
PRESENCE_PERIOD_S = 3
FLUSH_TIMEOUT_S = 1
# A close lets running calls finish, and then flushes.
CLOSE_TIMEOUT_S = 2

_running: set["Worker"] = set()
# What a forked child has inherited. It is never freed, as that would run the cleanup of the parent's tasks.
_inherited: list[object] = []


class Worker:
    """Starts at once. Any thread may call the methods that are not coroutines."""

    def __init__(self, source: Connector | Nats, names: Names, router: str) -> None:
        self.view = View()
        self.batch = Batch()
        self.services = Services(names.prefix, router)
        self.changes = 0
        self._source = source
        self._names = names
        self._router = router
        self._start(BackgroundLoop() if isinstance(source, Connector) else asyncio.get_running_loop())
        _running.add(self)

    def _start(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._instance = os.urandom(8).hex()
        self._nats: Nats | None = None
        self._closing: Future[None] | None = None
        self.ready: Future[None] = Future()
        self.waiters: set[Future[None]] = set()
        self._feed = Feed(self.view, self._names, self._note_change, lambda: resolve(self.ready))
        self._work: asyncio.Task[None] | None = None
        self._submit(self._run)

    def _submit(self, work: Callable[[], Coroutine[Any, Any, None]]) -> "Future[None]":
        coroutine = work()
        try:
            return asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        except RuntimeError:
            # The loop is closed, so there is nothing left to do.
            coroutine.close()
            done: Future[None] = Future()
            resolve(done)
            return done

    def _note_change(self) -> None:
        self.changes += 1
        for waiter in self.waiters.copy():
            resolve(waiter)

    async def _run(self) -> None:
        self._work = asyncio.current_task()
        sending = asyncio.create_task(self._send_batches())
        try:
            if isinstance(self._source, Connector):
                while True:
                    await self._connect_and_use(self._source)
                    await asyncio.sleep(RETRY_WAIT_S)
            else:
                while not (self._source.is_connected or self._source.is_closed):
                    await asyncio.sleep(RETRY_WAIT_S)
                await self._use(self._source)
        finally:
            sending.cancel()
            resolve(self.ready)

    async def _connect_and_use(self, connector: Connector) -> None:
        nats = Nats()
        try:
            await connector.connect(nats, lambda: resolve(self.ready))
            await self._use(nats)
        except Exception as error:
            connector.note_failure(error)
            resolve(self.ready)
        finally:
            with contextlib.suppress(Exception):
                await asyncio.wait_for(nats.close(), FLUSH_TIMEOUT_S)

    async def _use(self, nats: Nats) -> None:
        self._nats = nats
        serving = asyncio.create_task(self.services.run(nats))
        try:
            await self._feed.run(nats)
        finally:
            serving.cancel()

    async def _send_batches(self) -> None:
        next_presence = monotonic()
        while True:
            await asyncio.sleep(BATCH_PERIOD_S)
            # What is reported while the first connection is being made waits for it.
            if self._nats or self.ready.done():
                await self._send_batch()
            if monotonic() >= next_presence and self._nats and self._nats.is_connected and not self._closing:
                next_presence = monotonic() + PRESENCE_PERIOD_S
                await self._send([presence_message(self._router, self._instance, False)])

    async def _send_batch(self) -> None:
        await self._send(self.batch.take().messages(self._router))

    async def _send(self, messages: Iterable[bytes]) -> None:
        try:
            # They are dropped, because old failures that were sent later would pass for new ones.
            if self._nats and self._nats.is_connected:
                for message in messages:
                    await self._nats.publish(f"{self._names.prefix}.report", message)
        except Exception as error:
            log.debug("a report was not sent: %r", error)

    async def _flush(self, is_leaving: bool = False) -> None:
        if self._nats is None:
            await wait(self.ready, FLUSH_TIMEOUT_S)
        await self._send_batch()
        if is_leaving:
            await self._send([presence_message(self._router, self._instance, True)])
        with contextlib.suppress(Exception):
            if self._nats and self._nats.is_connected:
                # nats-py writes its ping ahead of what it has buffered, so only a second one follows the reports.
                await self._nats.flush(FLUSH_TIMEOUT_S)
                await self._nats.flush(FLUSH_TIMEOUT_S)

    def flush(self) -> "Future[None]":
        return self._closing or self._submit(self._flush)

    async def _close(self) -> None:
        try:
            await asyncio.wait_for(self.services.withdraw(), CLOSE_TIMEOUT_S)
            await asyncio.wait_for(self._flush(is_leaving=True), FLUSH_TIMEOUT_S)
        except Exception as error:
            log.debug("the client did not close in good order: %r", error)
        self.services.stop()
        # nats-py swallows a cancellation that arrives at the wrong moment.
        while self._work and self._work.cancel():
            await asyncio.wait([self._work], timeout=RETRY_WAIT_S)

    def close(self) -> "Future[None]":
        if self._closing is None:
            _running.discard(self)
            loop = self._loop
            self._closing = self._submit(self._close)
            if isinstance(loop, BackgroundLoop):
                self._closing.add_done_callback(lambda _: loop.stop_soon())
        return self._closing

    def release(self) -> None:
        """Called when the program has dropped its client. Functions are served until the process ends."""
        if not self.services.functions:
            self.close()

    @property
    def has_own_thread(self) -> bool:
        return isinstance(self._loop, BackgroundLoop)

    def restart_in_child(self) -> None:
        """A fork copies no thread, so the child gets a new one, with a connection of its own."""
        _inherited.append((self._loop, asyncio.all_tasks(self._loop), vars(self).copy(), vars(self.services).copy()))
        # The parent sends what was reported before the fork.
        self.batch.reset()
        if isinstance(self._loop, BackgroundLoop):
            self._loop.release_sockets()
            self.services.restart_in_child()
            self._start(BackgroundLoop())


def _close_all() -> None:
    closing = [worker.close() for worker in _running.copy() if worker.has_own_thread]
    with contextlib.suppress(KeyboardInterrupt):
        concurrent.futures.wait(closing, CLOSE_TIMEOUT_S)


def _after_fork() -> None:
    for worker in _running.copy():
        worker.restart_in_child()
    # A process of `multiprocessing` ends without running `atexit`, and clears its finalizers when it starts.
    if _running and (util := sys.modules.get("multiprocessing.util")):
        util.register_after_fork(_close_all, lambda close: util.Finalize(None, close, exitpriority=0))


atexit.register(_close_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
