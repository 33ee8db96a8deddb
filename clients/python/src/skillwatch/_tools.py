"""What the adapters share: which skill a tool is, whether to offer it, and who is to blame when a call fails."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from time import perf_counter
from typing import TypeVar

from ._client import Client
from ._errors import ParamError, error_text
from ._threads import log
from ._wire import Outcome

Tool = TypeVar("Tool")
SkillNames = Mapping[str, str | None] | Callable[[str], str | None]
"""The skill for a tool's name. A tool that maps to None is left alone."""

_INVALID_PARAMS_CODE = -32602
_CALLER_STATUSES = {400, 404, 409, 413, 414, 416, 422}
_MAX_READ_CHARS = 4000
_MIN_ECHO_CHARS = 2
# How MCP's SDKs, and servers that check by hand, refuse arguments.
_BAD_ARGUMENTS = re.compile(
    r"-32602|\bParamError\b|input validation error|validation errors? for (\w+Arguments|call\[)"
    r"|invalid (arguments?|param(eter)?s?)\b|missing required (argument|param)|is a required property",
    re.I,
)
_REFUSAL = re.compile(r"not found|no such|(not|n't) exist|unknown|invalid|not (a )?valid|already exists|ENOENT", re.I)
_OUTAGE = re.compile(
    r"timed? ?out|connect(ion|error)|ECONN|unreachable|unavailable|\bis down|rate.?limit|quota|unauthori[sz]ed"
    r"|forbidden|expired|api.?key|credential|authenticat|(invalid|bad) token|server error|bad gateway"
    r"|(HTTP|status|code)\W{0,3}(5\d\d|40[13]|429)\b",
    re.I,
)


def _scalars(value: object) -> Iterator[str]:
    if isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _scalars(item)
    elif isinstance(value, str | int) and _MIN_ECHO_CHARS <= len(str(value)) <= _MAX_READ_CHARS:
        yield str(value)


def _causes(error: BaseException | None) -> list[BaseException]:
    causes: list[BaseException] = []
    while error is not None and not any(error is seen for seen in causes):
        causes.append(error)
        error = error.__cause__ or error.__context__
    return causes


def blame(error: str | BaseException, arguments: object, otherwise: Outcome = "error") -> Outcome:
    """Whether `error` is the skill's failure or its caller's mistake. `otherwise` is for one that shows neither."""
    text = error_text(error)[:_MAX_READ_CHARS]
    is_echoed = False
    # The caller's own words say nothing of the skill: "no such page: timeout" is no timeout.
    for value in _scalars(arguments):
        if value in text:
            text, count = re.subn(rf"(?<!\w){re.escape(value)}(?!\w)", "x", text)
            is_echoed |= count > 0
    for cause in _causes(error if isinstance(error, BaseException) else None):
        if isinstance(cause, ParamError) or getattr(cause, "code", None) == _INVALID_PARAMS_CODE:
            return "param_error"
        if isinstance(cause, ConnectionError | TimeoutError):
            return "error"
        # These are where httpx, requests, aiohttp and urllib keep the status.
        status = getattr(getattr(cause, "response", cause), "status_code", None) or getattr(cause, "status", None)
        if isinstance(status, int) and 400 <= status < 600:
            # Some APIs answer an expired key with 400.
            return "param_error" if status in _CALLER_STATUSES and not _OUTAGE.search(text) else "error"
    if _BAD_ARGUMENTS.search(text):
        return "param_error"
    if _OUTAGE.search(text):
        return "error"
    return "param_error" if is_echoed and _REFUSAL.search(text) else otherwise


class Call:
    """One call of a tool, timed from now. A call that is never ended is not counted."""

    def __init__(self, tools: "ToolWatch", skill: str | None, trace_id: str | None) -> None:
        self._tools = tools
        self._skill = skill
        self._trace_id = trace_id
        self._began = perf_counter()

    @property
    def elapsed_s(self) -> float:
        return perf_counter() - self._began

    def end(self, outcome: Outcome, error: str | BaseException | None = None) -> None:
        if self._skill is not None:
            self._tools.health.report(self._skill, outcome, self.elapsed_s * 1000, error=error, trace_id=self._trace_id)
            if outcome == "error":
                self._tools.warn_if_unwatched(self._skill)


class ToolWatch:
    """A client, with the names of an agent's tools as skills."""

    def __init__(self, health: Client, skills: SkillNames | None) -> None:
        if not isinstance(health, Client):
            raise TypeError("pass the client from `await skillwatch.connect()` or `skillwatch.connect_sync()`")
        self.health = health
        self._skills = {} if skills is None else skills
        self._unwatched: set[str] = set()

    def skill_of(self, tool: str, on_server: str | None = None) -> str | None:
        """`on_server` is `server/tool` for an MCP tool. It is used if the daemon watches a skill of that name."""
        if callable(self._skills):
            return self._skills(tool)
        if tool in self._skills:
            return self._skills[tool]
        return on_server if on_server and self.health.lookup(on_server).record else tool

    def is_usable(self, skill: str | None) -> bool:
        # Unlike `rank`, this uses up no trial, so a tool is offered until it has been called.
        return skill is None or self.health.lookup(skill).routable

    def _is_broken(self, skill: str) -> bool:
        standing = self.health.lookup(skill)
        return standing.status == "faulty" and not standing.routable

    def offer(self, tools: Iterable[Tool], skill_of: Callable[[Tool], str | None]) -> list[Tool]:
        """The tools for one turn. Their order stays, since a change would spoil the model's cache of the prompt."""
        named = [(tool, skill_of(tool)) for tool in tools]
        usable = [(tool, skill) for tool, skill in named if self.is_usable(skill)]
        self.health.offered(skill for _, skill in usable if skill is not None)
        if len(usable) < len(named):
            self.health.avoided(skill for _, skill in named if skill is not None and self._is_broken(skill))
        return [tool for tool, _ in usable]

    def warn_if_unwatched(self, skill: str) -> None:
        """The daemon drops the reports of a skill that it does not know, which nothing else would show."""
        if skill not in self._unwatched and self.health.is_live() and not self.health.lookup(skill).record:
            self._unwatched.add(skill)
            log.warning("skillwatch does not watch %r, so its failures do not count: name it in a probe file", skill)

    def begin(self, skill: str | None, trace_id: str | None = None) -> Call:
        return Call(self, skill, trace_id)
