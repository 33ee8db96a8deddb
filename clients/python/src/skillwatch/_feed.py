"""Keeps a view current from the bucket of records and the bucket of heartbeats.

It starts over whenever a watch may have missed something. It only carries entries into the view, which decides what
they mean.
"""

import asyncio
import json
import math
from collections.abc import Callable
from time import monotonic

from nats.aio.client import Client as Nats
from nats.errors import NoRespondersError

from ._bucket import AUDIT_PERIOD_S, BucketWatch, NoBucketError, WatchError
from ._threads import log
from ._view import View
from ._wire import Names, decode_key

RETRY_WAIT_S = 0.25
# After a bucket is lost, every daemon notices within this time, and writes no heartbeat until it has put all its
# records back. So a later heartbeat shows that the bucket is complete again.
REFILL_WAIT_S = 5


class Feed:
    """`on_change` follows each entry. `on_ready` is called once the view is loaded, or there is nothing to load."""

    def __init__(self, view: View, names: Names, on_change: Callable[[], None], on_ready: Callable[[], None]) -> None:
        self._view = view
        self._names = names
        self._on_change = on_change
        self._on_ready = on_ready
        self._is_replicated = False
        self._refilled_at = math.inf

    async def run(self, nats: Nats) -> None:
        """Returns once the connection is closed."""
        while not nats.is_closed:
            try:
                if nats.is_connected:
                    await self._follow(nats)
            except Exception as error:
                log.debug("starting the status watch afresh: %r", error)
                if isinstance(error, NoBucketError | NoRespondersError):
                    self._on_ready()
            # On a cluster, a broken watch most likely means that a server was lost.
            if self._is_replicated:
                self._view.expect_elections(monotonic())
            await asyncio.sleep(RETRY_WAIT_S)

    async def _follow(self, nats: Nats) -> None:
        reconnects = nats.stats["reconnects"]
        statuses = BucketWatch(nats, self._names.api_prefix, f"{self._names.prefix}_status", self._take_record)
        nodes = BucketWatch(nats, self._names.api_prefix, f"{self._names.prefix}_nodes", self._take_heartbeat)
        try:
            self._view.begin_new_watch()
            # Records are read before any heartbeat, which would otherwise make outdated ones valid.
            await statuses.load()
            self._is_replicated = statuses.is_replicated
            self._refilled_at = monotonic() + REFILL_WAIT_S
            await nodes.load()
            self._on_ready()
            while True:
                if nodes.is_missing_a_replica:
                    self._view.expect_elections(monotonic())
                for _ in range(int(AUDIT_PERIOD_S / RETRY_WAIT_S)):
                    await asyncio.sleep(RETRY_WAIT_S)
                    # After a server's restart an old watch can replay or skip entries.
                    if not nats.is_connected or nats.stats["reconnects"] != reconnects:
                        raise WatchError("the connection was lost")
                await statuses.audit()
                await nodes.audit()
        finally:
            await nodes.close()
            await statuses.close()

    def _take_record(self, key: str, value: bytes | None) -> None:
        skill = decode_key(key)
        if skill is None:
            return
        if value is None:
            self._view.remove(skill)
        else:
            try:
                record = json.loads(value)
                if record["skill"] != skill:
                    raise ValueError("it names another skill")
                self._view.put(record)
            except (ValueError, KeyError, TypeError, RecursionError):
                log.warning("skillwatch ignored the entry %s, which is not that skill's record", key)
        self._on_change()

    def _take_heartbeat(self, key: str, value: bytes | None) -> None:
        node, now = decode_key(key), monotonic()
        if node is None:
            return
        if value is None:
            self._view.node_left(node)
        else:
            self._view.heartbeat(node, now)
            if now > self._refilled_at:
                self._view.drop_unconfirmed()
        self._on_change()
