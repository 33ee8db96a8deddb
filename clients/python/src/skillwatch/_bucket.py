"""A watch on a NATS key-value bucket that can tell when it has stopped following that bucket.

The watch of nats-py goes quiet without an error if the bucket is recreated or its server restarts. So this one is
audited against the bucket's own figures, and its owner starts a new one if the audit fails. It does not read values.
"""

import asyncio
import contextlib
import json
from collections.abc import Callable
from typing import Any

from nats.aio.client import Client as Nats
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.errors import Error as NatsError

AUDIT_PERIOD_S = 2
_AUDIT_PERIOD_NS = AUDIT_PERIOD_S * 10**9
# A cluster may place the watch on a server that is down, and then never answers. So more attempts start after a delay,
# and the first to succeed is used.
_HEDGED_ATTEMPTS = 4
_HEDGE_DELAY_S = 0.4
_CONSUMER = {
    "deliver_policy": "last_per_subject",
    "ack_policy": "none",
    "max_deliver": 1,
    "flow_control": True,
    "idle_heartbeat": 5 * 10**9,
    "num_replicas": 1,
    "mem_storage": True,
}


class WatchError(Exception):
    """The watch cannot start, or may have missed something."""


class NoBucketError(WatchError):
    """No daemon has made the bucket yet."""


class BucketWatch:
    """A watch on all keys of a bucket. `take` gets each key with its value, or with None for a delete."""

    def __init__(self, nats: Nats, api_prefix: str, bucket: str, take: Callable[[str, bytes | None], None]) -> None:
        self._nats = nats
        self._api_prefix = api_prefix
        self._stream = f"KV_{bucket}"
        self._key_prefix = f"$KV.{bucket}."
        self._take = take
        self._subscriptions: dict[str, Subscription] = {}
        self._inbox = ""
        self._started = asyncio.Event()
        self._caught_up = asyncio.Event()
        self._audited: dict[str, Any] = {}
        self._received = 0
        self._revision = 0
        self._has_gap = False
        # What the revision was at the last audit, if the bucket had later entries then.
        self._lagging_at: int | None = None

    async def load(self) -> None:
        """Starts the watch, and returns once it has passed on all the values that the bucket holds."""
        self._audited = await self._request("STREAM.INFO")
        count = _HEDGED_ATTEMPTS if self.is_replicated else 1
        attempts = [asyncio.create_task(self._make_consumer(number * _HEDGE_DELAY_S)) for number in range(count)]
        try:
            for attempt in asyncio.as_completed(attempts):
                with contextlib.suppress(WatchError, NatsError):
                    consumer = await attempt
                    break
            else:
                raise WatchError("no server made a consumer")
        finally:
            for task in attempts:
                task.cancel()
            await asyncio.gather(*attempts, return_exceptions=True)
        self._inbox = consumer["config"]["deliver_subject"]
        await self.close(keep=self._inbox)
        self._started.set()
        if consumer["num_pending"] + consumer["delivered"]["consumer_seq"] == 0:
            self._caught_up.set()
        while not self._caught_up.is_set():
            received = self._received
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._caught_up.wait(), AUDIT_PERIOD_S)
            if self._received == received:
                raise WatchError("the watch is stuck")

    async def close(self, keep: str | None = None) -> None:
        """Ends the subscriptions, after which the server removes their consumers."""
        for inbox in list(self._subscriptions):
            if inbox != keep:
                with contextlib.suppress(NatsError, OSError):
                    await self._subscriptions.pop(inbox).unsubscribe()

    async def _request(self, verb: str, body: object = None) -> dict[str, Any]:
        payload = b"" if body is None else json.dumps(body).encode()
        reply = await self._nats.request(f"{self._api_prefix}.{verb}.{self._stream}", payload, AUDIT_PERIOD_S)
        answer: dict[str, Any] = json.loads(reply.data)
        if error := answer.get("error"):
            raise (NoBucketError if error.get("code") == 404 else WatchError)(error.get("description"))
        return answer

    async def _make_consumer(self, delay_s: float) -> dict[str, Any]:
        await asyncio.sleep(delay_s)
        inbox = self._nats.new_inbox()

        async def receive(message: Msg) -> None:
            await self._started.wait()
            if inbox == self._inbox:
                await self._receive(message)

        self._subscriptions[inbox] = await self._nats.subscribe(inbox, cb=receive)
        config = {**_CONSUMER, "deliver_subject": inbox, "filter_subject": f"{self._key_prefix}>"}
        return await self._request("CONSUMER.CREATE", {"stream_name": self._stream, "config": config})

    async def _receive(self, message: Msg) -> None:
        headers = message.headers or {}
        if not message.subject.startswith(self._key_prefix):
            # The server sends no more until its flow control is answered.
            if subject := message.reply or headers.get("Nats-Consumer-Stalled"):
                await self._nats.publish(subject)
            return
        # The reply subject ends in the revision, the consumer's count, a time, and how many entries are still to come.
        tokens = message.reply.split(".")
        revision, number, _, pending = tokens[5:9] if len(tokens) == 9 else tokens[7:11]
        self._received += 1
        self._has_gap |= int(number) != self._received
        self._revision = int(revision)
        is_put = "KV-Operation" not in headers and "Nats-Marker-Reason" not in headers
        self._take(message.subject.removeprefix(self._key_prefix), message.data if is_put else None)
        if pending == "0":
            self._caught_up.set()

    @property
    def is_replicated(self) -> bool:
        return bool(self._audited and self._audited["config"]["num_replicas"] > 1)

    @property
    def is_missing_a_replica(self) -> bool:
        """Whether one of the bucket's replicas was offline or silent at the last audit."""
        followers = self._audited.get("cluster", {}).get("replicas") or []
        live = [one for one in followers if not one.get("offline") and one["active"] <= _AUDIT_PERIOD_NS]
        # The leader is not listed among them.
        return bool(1 + len(live) < self._audited["config"]["num_replicas"])

    async def audit(self) -> None:
        """Fails if the bucket was replaced, or if the watch has lost an entry or stays behind."""
        before, now = self._audited, await self._request("STREAM.INFO")
        # A delete leaves a marker, so only a purge or an expiry lowers the count of messages.
        was_purged = not now["config"]["max_age"] and now["state"]["messages"] < before["state"]["messages"]
        if now["created"] != before["created"] or was_purged or self._has_gap or self._lagging_at == self._revision:
            raise WatchError("the bucket was replaced, or the watch is stuck")
        is_lagging = now["state"]["messages"] > 0 and self._revision < now["state"]["last_seq"]
        self._lagging_at = self._revision if is_lagging else None
        self._audited = now
