"""Threads and event loops that never keep the process from exiting, and never print a traceback."""

import asyncio
import concurrent.futures
import contextlib
import logging
import os
import selectors
import threading
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")
log = logging.getLogger("skillwatch")


def in_thread(function: Callable[..., T], *arguments: object) -> "concurrent.futures.Future[T]":
    """Calls `function` in a new daemon thread. Python would wait for a pool's threads at exit."""
    future: concurrent.futures.Future[T] = concurrent.futures.Future()

    def call() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function(*arguments))
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=call, name="skillwatch call", daemon=True).start()
    return future


def resolve(future: "concurrent.futures.Future[None]") -> None:
    """Wakes whoever waits for `future`, unless that has been done or they have given up."""
    with contextlib.suppress(concurrent.futures.InvalidStateError):
        future.set_result(None)


async def wait(future: "concurrent.futures.Future[Any]", timeout_s: float) -> None:
    """Waits on any loop until `future` is done or the time is over, and leaves the future as it is."""
    loop = asyncio.get_running_loop()
    woken = asyncio.Event()

    def wake(_: object) -> None:
        # The loop may have been closed since.
        with contextlib.suppress(RuntimeError):
            loop.call_soon_threadsafe(woken.set)

    future.add_done_callback(wake)
    timer = loop.call_later(timeout_s, woken.set)
    try:
        await woken.wait()
    finally:
        timer.cancel()


class BackgroundLoop(asyncio.SelectorEventLoop):
    """An event loop that runs in a daemon thread of its own."""

    def __init__(self) -> None:
        # A forked child would share an epoll or a kqueue with its parent, and could unregister its sockets.
        self._watched = getattr(selectors, "PollSelector", selectors.SelectSelector)()
        super().__init__(self._watched)
        self.set_debug(False)
        self.set_exception_handler(lambda _, context: log.debug("%s", context["message"]))
        threading.Thread(target=self._run_until_stopped, name="skillwatch", daemon=True).start()

    def _run_until_stopped(self) -> None:
        self.run_forever()
        tasks = asyncio.all_tasks(self)
        for task in tasks:
            task.cancel()
        if tasks:
            self.run_until_complete(asyncio.wait(tasks, timeout=1))
        self.close()

    def run_in_executor(self, executor: Any, func: Callable[..., T], *args: Any) -> "asyncio.Future[T]":  # type: ignore[override]
        # Host names are looked up through this, which can hang for a long time.
        if executor is None:
            return asyncio.wrap_future(in_thread(func, *args), loop=self)
        return super().run_in_executor(executor, func, *args)

    def stop_soon(self) -> None:
        """Ends the loop and its thread. Any thread may call it, more than once."""
        with contextlib.suppress(RuntimeError):
            self.call_soon_threadsafe(self.stop)

    def release_sockets(self) -> None:
        """In a forked child, lets go of the parent's connections, so that they end when the parent does."""
        # The numbers stay taken, because the socket objects still own them.
        with open(os.devnull, "rb") as nothing:
            for key in list((self._watched.get_map() or {}).values()):
                os.dup2(nothing.fileno(), key.fd, inheritable=False)
