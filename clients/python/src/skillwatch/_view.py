"""What a router knows: the latest records and heartbeats, and the answers that follow from them.

A record counts only while a daemon is alive to correct it, so that a dead monitor leaves no `normal` standing. This
file does no I/O and reads no clock. One thread writes and any may read without a lock, so whatever a reader iterates
over is replaced and never changed.
"""

import hashlib
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from ._wire import Status

Name = TypeVar("Name", bound=str)

HEARTBEAT_TTL_S = 10
# After a cluster has lost a server, no heartbeat gets through until the others have elected new leaders.
TTL_DURING_ELECTIONS_S = 60
FIRST_TRIAL_GAP_S = 1
MAX_TRIAL_GAP_S = 60
# How many drops of one skill may wait for a call. It allows for that many requests at once.
MAX_WAITING_DROPS = 1000
_TIERS = {"normal": 0, "unknown": 1, "degraded": 2, "faulty": 3}
_NORMAL, _UNKNOWN, _DEGRADED, _FAULTY = _TIERS.values()


@dataclass(frozen=True, slots=True)
class Standing:
    """A skill's health as a router should take it now."""

    status: Status
    """It is `unknown` for a skill that nobody watches, and for one whose daemon is gone."""
    routable: bool
    """It is false for a disabled skill, and for a faulty one unless a trial call is due."""
    record: Mapping[str, Any] | None
    """The last record that was received, however old. Its own status may be out of date."""


_UNWATCHED = Standing("unknown", True, None)


@dataclass(slots=True)
class _Trial:
    """This client's part in one opening of a faulty skill for trial calls."""

    number: int
    next_grant: float = -math.inf
    gap_s: float = FIRST_TRIAL_GAP_S
    has_failed: bool = False
    has_succeeded: bool = False

    def grant(self, now: float) -> bool:
        if self.has_succeeded:
            return True
        if now < self.next_grant:
            return False
        self.next_grant = now + self.gap_s
        self.gap_s = min(2 * self.gap_s, MAX_TRIAL_GAP_S)
        return True


@dataclass(slots=True)
class _Entry:
    record: Mapping[str, Any]
    status: Status
    tier: int
    node: str
    routable: bool
    is_disabled: bool
    trial: _Trial | None


class View:
    """A router's copy of the bucket of records and the bucket of heartbeats."""

    def __init__(self) -> None:
        self._entries: dict[str, _Entry] = {}
        # For each skill, the share of callers of each gray version that has not been rolled back, sorted by name.
        self._grays: dict[str, dict[str, float]] = {}
        self._heard_at: dict[str, float] = {}
        self._expiries: dict[str, float] = {}
        self._live_until = -math.inf
        # The skills that were known before the current watch began, and have not appeared in it.
        self._unconfirmed: set[str] = set()
        # How often `rank` has dropped each faulty skill, less the calls that were reported since. Any thread changes
        # it, and a race can only miscount a drop, never add a call.
        self._drops: dict[str, int] = {}

    def put(self, record: Mapping[str, Any]) -> None:
        """Adds or replaces a record. One that is malformed raises KeyError or TypeError, and changes nothing."""
        skill, status, node, gray = record["skill"], record["status"], record["node"], record.get("gray")
        if not isinstance(node, str):
            raise TypeError("a node's name is text")
        is_disabled = record.get("lifecycle") == "disabled"
        entry = _Entry(record, status, _TIERS[status], node, bool(record["routable"]), is_disabled, None)
        is_gray = gray and skill.startswith(f"{gray['of']}@") and gray["verdict"] != "roll_back"
        share = gray["traffic"] * 1.0 if gray and is_gray else None
        before = self._entries.get(skill)
        if status == "faulty" and (number := record.get("trial")):
            is_same = before and before.trial and before.trial.number == number
            entry.trial = before.trial if before and is_same else _Trial(number)
        self._unconfirmed.discard(skill)
        self._entries[skill] = entry
        if status != "faulty":
            self._drops.pop(skill, None)
        if before and (old := before.record.get("gray")) and not (gray and is_gray and gray["of"] == old["of"]):
            self._set_share(str(old["of"]), skill, None)
        if gray and share is not None:
            self._set_share(gray["of"], skill, share)

    def remove(self, skill: str) -> None:
        entry = self._entries.pop(skill, None)
        self._drops.pop(skill, None)
        if entry and (gray := entry.record.get("gray")):
            self._set_share(str(gray["of"]), skill, None)

    def _set_share(self, skill: str, version: str, share: float | None) -> None:
        shares = {name: other for name, other in self._grays.get(skill, {}).items() if name != version}
        if share is not None:
            shares[version] = share
        if shares:
            self._grays[skill] = dict(sorted(shares.items()))
        else:
            self._grays.pop(skill, None)

    def heartbeat(self, node: str, now: float) -> None:
        """Notes a heartbeat, and forgets the daemons that are gone."""
        expiries = {name: expiry for name, expiry in self._expiries.items() if now < expiry}
        self._heard_at = {name: self._heard_at[name] for name in expiries} | {node: now}
        self._set_expiries(expiries | {node: now + HEARTBEAT_TTL_S})

    def expect_elections(self, now: float) -> None:
        """Extends the heartbeats that are still fresh, because the NATS cluster is short of a server."""
        fresh = [node for node, expiry in self._expiries.items() if now < expiry]
        self._set_expiries({node: self._heard_at[node] + TTL_DURING_ELECTIONS_S for node in fresh})

    def node_left(self, node: str) -> None:
        self._set_expiries({name: expiry for name, expiry in self._expiries.items() if name != node})

    def _set_expiries(self, expiries: dict[str, float]) -> None:
        self._expiries = expiries
        self._live_until = max(expiries.values(), default=-math.inf)

    def begin_new_watch(self) -> None:
        """Marks all records as unconfirmed. They stay, because a lost bucket must not make a faulty skill routable."""
        self._unconfirmed = set(self._entries)

    def drop_unconfirmed(self) -> None:
        """Drops the records that the current watch has not delivered, once the bucket is known to be complete."""
        while self._unconfirmed:
            self.remove(self._unconfirmed.pop())

    def is_live(self, now: float) -> bool:
        return now < self._live_until

    def skills(self) -> list[str]:
        return sorted(self._entries.copy())

    def note_outcome(self, skill: str, outcome: str) -> None:
        """Notes a reported call, which settles an open trial for this client before the daemon has answered."""
        entry = self._entries.get(skill)
        if entry is not None and entry.trial is not None and outcome != "param_error":
            entry.trial.has_failed |= outcome == "error"
            entry.trial.has_succeeded |= outcome == "ok"

    def take_avoided(self, called: str) -> list[str]:
        """The skills that a call has avoided, sorted. A drop counts only now, so that polling `rank` saves nothing."""
        if not self._drops:
            return []
        drops = self._drops.copy()
        for skill, waiting in drops.items():
            if waiting > 1:
                self._drops[skill] = waiting - 1
            else:
                self._drops.pop(skill, None)
        return sorted(skill for skill in drops if skill != called)

    def lookup(self, skill: str, now: float) -> Standing:
        entry = self._entries.get(skill)
        if entry is None:
            return _UNWATCHED
        # A record holds while the daemon that wrote it lives. A faulty one holds while any daemon does, since another
        # will take the skill over and it should not be used meanwhile.
        expiry = self._live_until if entry.tier == _FAULTY else self._expiries.get(entry.node, now)
        if now >= expiry:
            return Standing("unknown", not entry.is_disabled, entry.record)
        return Standing(entry.status, entry.routable and not (entry.trial and entry.trial.has_failed), entry.record)

    def rank(self, candidates: Iterable[Name], now: float) -> list[Name]:
        # This runs for every request, so it applies the rules of `lookup` without making a `Standing`.
        tiers: tuple[list[Name], ...] = ([], [], [], [])
        entries, expiries = self._entries, self._expiries
        for skill in candidates:
            entry = entries.get(skill)
            if entry is None:
                tiers[_UNKNOWN].append(skill)
            elif entry.tier != _FAULTY:
                if now < expiries.get(entry.node, now):
                    if entry.routable:
                        tiers[entry.tier].append(skill)
                elif not entry.is_disabled:
                    tiers[_UNKNOWN].append(skill)
            elif now >= self._live_until:
                if not entry.is_disabled:
                    tiers[_FAULTY].append(skill)
            elif entry.routable and not (entry.trial and entry.trial.has_failed):
                tiers[_NORMAL if entry.trial and entry.trial.grant(now) else _FAULTY].append(skill)
            elif (waiting := self._drops.get(skill, 0)) < MAX_WAITING_DROPS:
                self._drops[skill] = waiting + 1
        return [*tiers[_NORMAL], *tiers[_UNKNOWN], *tiers[_DEGRADED], *tiers[_FAULTY]]

    def pick(self, skill: str, caller: str, now: float) -> str:
        for version, share in self._grays.get(skill, {}).items():
            digest = hashlib.sha256(f"{version}\n{caller}".encode(errors="replace")).digest()
            if int.from_bytes(digest[:4], "big") < share * 2**32 and self.lookup(version, now).status == "normal":
                return version
        return skill
