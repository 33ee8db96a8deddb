"""Adds up a router's real calls in memory, and writes the sums as messages.

Reports are best effort: they are dropped when memory is full. Whatever can wait, such as redaction, is left to the
thread that sends them.
"""

import json
import math
import re
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, get_args

from ._errors import error_line
from ._wire import MAX_NAME_BYTES, Outcome

# A batch holds at most this many entries for calls, and as many for each kind of count.
MAX_BATCH_ENTRIES = 20_000
# The daemon drops a message over 256 KiB, or with a count over a million. The rest is room for the router's name.
_MAX_ENTRY_BYTES_IN_A_MESSAGE = 240 << 10
_MAX_COUNT = 1_000_000
# Latencies are grouped in a logarithmic histogram, so that calls within about a tenth of each other share an entry.
_BINS_PER_LN = 10
# No call takes a year. NaN and infinity, which are not JSON, fail this test too.
_MAX_LATENCY_MS = 3e10
_OUTCOMES = get_args(Outcome)
_TRACE_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")


@dataclass(slots=True)
class _Totals:
    count: int = 0
    latency_ms: float = 0
    error: object = None
    trace_id: object = None


def _is_name(skill: object) -> bool:
    return isinstance(skill, str) and len(skill.encode(errors="replace")) <= MAX_NAME_BYTES


def _encode(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


@dataclass
class Pending:
    """What has been reported since the last batch was sent."""

    calls: dict[tuple[str, str, int | None], _Totals] = field(default_factory=dict)
    # By a report's field, such as `offered`, and then by skill.
    counts: dict[str, dict[str, int]] = field(default_factory=dict)

    def add_counts(self, key: str, skills: Iterable[str]) -> None:
        counts = self.counts.setdefault(key, {})
        for skill in skills:
            if len(counts) < MAX_BATCH_ENTRIES or skill in counts:
                counts[skill] = counts.get(skill, 0) + 1

    def _entries(self) -> Iterator[tuple[str, bytes]]:
        """Each entry's field in a report, and its JSON."""
        for (skill, outcome, latency_bin), totals in self.calls.items():
            entry: dict[str, Any] = {"skill": skill, "outcome": outcome, "count": min(totals.count, _MAX_COUNT)}
            if latency_bin is not None:
                entry["latency_ms"] = math.floor(totals.latency_ms / totals.count * 100 + 0.5) / 100
            if outcome != "ok" and totals.error is not None and (line := error_line(totals.error)):
                entry["error"] = line
            if isinstance(totals.trace_id, str) and _TRACE_ID.fullmatch(totals.trace_id):
                entry["trace_id"] = totals.trace_id
            if _is_name(skill):
                yield "calls", _encode(entry)
        for key, counts in self.counts.items():
            for skill, count in counts.items():
                if _is_name(skill):
                    yield key, b"%s:%d" % (_encode(skill), min(count, _MAX_COUNT))

    def messages(self, router: str) -> Iterator[bytes]:
        fields: dict[str, list[bytes]] = {}
        size = 0
        for key, entry in self._entries():
            if size + len(entry) > _MAX_ENTRY_BYTES_IN_A_MESSAGE:
                yield _message(router, fields)
                fields, size = {}, 0
            fields.setdefault(key, []).append(entry)
            size += len(entry) + 1
        if size:
            yield _message(router, fields)


def _message(router: str, fields: dict[str, list[bytes]]) -> bytes:
    parts = [b'"router":%s' % _encode(router[:MAX_NAME_BYTES])]
    for key, entries in {"calls": [], "offered": [], **fields}.items():
        form = b'"%s":[%s]' if key == "calls" else b'"%s":{%s}'
        parts.append(form % (key.encode(), b",".join(entries)))
    return b"{%s}" % b",".join(parts)


def presence_message(router: str, instance: str, is_leaving: bool) -> bytes:
    """Says that the router is there, or is leaving. `instance` tells it from others with the same name."""
    return _message(router, {"presence": [b'"instance":%s' % _encode(instance), b'"leaving":%s' % _encode(is_leaving)]})


class Batch:
    """Any thread may add to it."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        # It is reentrant, since a signal's handler may report while its thread holds the lock.
        self._lock = threading.RLock()
        self._pending = Pending()

    def add_call(self, skill: str, outcome: str, latency_ms: float | None, error: object, trace_id: object) -> None:
        if outcome not in _OUTCOMES:
            raise ValueError(f"an outcome is 'ok', 'error' or 'param_error', not {outcome!r}")
        if latency_ms is None or not 0 <= latency_ms < _MAX_LATENCY_MS:
            latency_ms, latency_bin = 0, None
        else:
            latency_bin = int(_BINS_PER_LN * math.log(latency_ms)) if latency_ms > 1 else 0
        group = (skill, outcome, latency_bin)
        with self._lock:
            calls = self._pending.calls
            totals = calls.get(group)
            if totals is None:
                if len(calls) >= MAX_BATCH_ENTRIES:
                    return
                totals = calls[group] = _Totals()
            totals.count += 1
            totals.latency_ms += float(latency_ms)
            totals.error = error
            totals.trace_id = trace_id

    def add_offers(self, skills: Iterable[str]) -> None:
        # The caller's iterator may be slow, so it is read before the lock is taken.
        skills = list(skills)
        with self._lock:
            self._pending.add_counts("offered", skills)

    def add_avoided(self, skills: Iterable[str]) -> None:
        """Adds one call or turn that was kept from all of these skills."""
        if skills := list(dict.fromkeys(skills)):
            with self._lock:
                self._pending.add_counts("avoided", skills[:1])
                self._pending.add_counts("also_avoided", skills[1:])

    def add_failed_over(self, skill: str) -> None:
        with self._lock:
            self._pending.add_counts("failed_over", [skill])

    def take(self) -> Pending:
        with self._lock:
            pending, self._pending = self._pending, Pending()
        return pending
