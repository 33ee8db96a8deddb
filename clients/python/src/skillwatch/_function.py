"""A function as a skill: its manifest, and one call of it from JSON to JSON."""

import asyncio
import concurrent.futures
import contextlib
import difflib
import hashlib
import inspect
import json
import os
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ._errors import ParamError, error_line
from ._schema import to_json
from ._signature import Signature
from ._threads import in_thread, resolve, wait
from ._wire import MAX_NAME_BYTES

# The keys that the daemon takes from a manifest which is not the user's own file.
_MANIFEST_KEYS = [
    *("input_schema", "output_schema", "params", "checks", "fingerprint", "envelope", "max_latency"),
    *("version", "tags", "owner", "status", "enabled"),
    *("examples", "trigger_keywords", "trigger_pattern", "not_for", "excludes", "priority"),
]
_SECONDS_IN = {"ms": 0.001, "s": 1, "m": 60}
# A loop that takes no callback for this long is taken to be blocked.
_BLOCKED_AFTER_S = 1


@dataclass(frozen=True)
class Reply:
    """A result as JSON, or else an error with a code as in HTTP."""

    body: bytes = b""
    code: int = 0
    error: str = ""


def _failure(error: BaseException) -> Reply:
    if isinstance(error, ParamError):
        return Reply(code=400, error=error_line(str(error) or "bad parameters"))
    return Reply(code=500, error=error_line(error))


def _success(result: object) -> Reply:
    return Reply(json.dumps(to_json(result), ensure_ascii=False, allow_nan=False).encode(errors="replace"))


def _seconds(timeout: float | str) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(ms|s|m)?", str(timeout))
    if not match or not float(match[1]):
        raise ValueError(f"the timeout {timeout!r} must be a number of seconds, or like '500ms'")
    return float(match[1]) * _SECONDS_IN[match[2] or "s"]


def _source_of(function: Callable[..., Any]) -> str:
    function = inspect.unwrap(getattr(function, "func", function))
    with contextlib.suppress(OSError, TypeError, SyntaxError):
        return inspect.getsource(function if inspect.isroutine(function) else type(function))
    # What was typed at a prompt has no source. Other constants than these have no stable text.
    if code := getattr(function, "__code__", None):
        return repr((code.co_code, code.co_names, [c for c in code.co_consts if isinstance(c, str | int | float)]))
    return ""


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


class ServedFunction:
    """Raises TypeError or ValueError for a function or an option that cannot be announced."""

    def __init__(
        self,
        function: Callable[..., Any],
        local_names: Mapping[str, Any],
        home_loop: asyncio.AbstractEventLoop | None,
        /,
        name: str | None = None,
        *,
        description: str | None = None,
        permission: str | None = None,
        timeout: float | str | None = None,
        max_concurrency: int = 8,
        **keys: object,
    ) -> None:
        if not callable(function) or hasattr(function, "args_schema") or hasattr(function, "on_invoke_tool"):
            raise TypeError("@health.skill takes a plain function, so put it below a framework's own decorator")
        self.name: str = name if name is not None else getattr(getattr(function, "func", function), "__name__", "")
        if self.name in ("", "<lambda>") or self.name != self.name.strip() or not self.name.isprintable():
            raise ValueError(f"{self.name!r} cannot be a skill's name: give one with name=")
        if len(self.name.encode()) > MAX_NAME_BYTES:
            raise ValueError(f"a skill's name has at most {MAX_NAME_BYTES} bytes")
        if permission not in (None, "read_only", "write"):
            raise ValueError(f"permission is 'read_only' or 'write', not {permission!r}")
        if max_concurrency < 1:
            raise ValueError("max_concurrency must be at least 1")
        for key in keys.keys() - _MANIFEST_KEYS:
            close = difflib.get_close_matches(key, [*_MANIFEST_KEYS, "permission", "description", "timeout"], 1)
            raise TypeError(f"a skill has no option {key!r}" + "".join(f"; did you mean {one!r}?" for one in close))

        self._function = function
        self._signature = Signature(function, self.name, local_names)
        self._home_loop = home_loop
        self._home_pid = os.getpid()
        self._home_turn: concurrent.futures.Future[None] | None = None
        self._is_home_blocked = False
        # The process that serves it.
        self.pid = os.getpid()
        self.description = description if description is not None else self._signature.description
        self.timeout_s = None if timeout is None else _seconds(timeout)
        self.max_concurrency = max_concurrency
        self.slots = asyncio.Semaphore(max_concurrency)

        manifest = {
            "name": self.name,
            "description": self.description or None,
            "input_schema": self._signature.input_schema,
            "output_schema": self._signature.output_schema,
            "permission": permission,
            "timeout": self.timeout_s and f"{max(round(self.timeout_s * 1000), 1)}ms",
            **to_json(keys),
        }
        if isinstance(manifest.get("params"), dict):
            manifest["params"] = [manifest["params"]]
        self.manifest = json.dumps({key: one for key, one in manifest.items() if one is not None}, allow_nan=False)
        # Replicas share a subject, and a different function of the same name gets none of their calls.
        self.revision = hashlib.sha256(f"{self.manifest}\n{_source_of(function)}".encode()).hexdigest()[:16]

    async def call(self, request: bytes, spare_loop: Callable[[], asyncio.AbstractEventLoop]) -> Reply:
        """Calls the function away from the loop that runs this. Whatever it raises becomes a reply."""
        try:
            started = await asyncio.wrap_future(in_thread(self._start, request))
            if isinstance(started, Reply):
                return started
            loop = await self._responsive_home_loop() or spare_loop()
            finishing = asyncio.run_coroutine_threadsafe(self._finish(started), loop)
            # A loop that is stopped leaves its tasks pending for ever.
            while not finishing.done() and not loop.is_closed():
                await wait(finishing, _BLOCKED_AFTER_S)
            return finishing.result(0)
        except Exception as error:
            return _failure(error)

    def _start(self, request: bytes) -> Reply | Awaitable[Any]:
        try:
            try:
                params = json.loads(request, parse_constant=_refuse_constant) if request.strip() else {}
                arguments = self._signature.bind(params)
            except (json.JSONDecodeError, UnicodeError, RecursionError):
                raise ParamError("the parameters are not valid JSON") from None
            except ValueError as error:
                raise ParamError(str(error)) from None
            result = self._function(*arguments.args, **arguments.kwargs)
            return result if inspect.isawaitable(result) else _success(result)
        except BaseException as error:
            return _failure(error)

    async def _finish(self, started: Awaitable[Any]) -> Reply:
        async def finish() -> Reply:
            # A SystemExit that left a task would stop its loop.
            try:
                return _success(await started)
            except (Exception, SystemExit) as error:
                return _failure(error)

        try:
            return await asyncio.wait_for(finish(), self.timeout_s)
        except asyncio.TimeoutError:
            return Reply(code=500, error=f"it timed out after {self.timeout_s:g} s")
        except asyncio.CancelledError:
            return Reply(code=500, error="it was cancelled")

    async def _responsive_home_loop(self) -> asyncio.AbstractEventLoop | None:
        """The user's loop, to which a coroutine's sessions and pools may belong, unless that is over or blocked."""
        loop = self._home_loop
        if loop is None or not loop.is_running() or self._home_pid != os.getpid():
            return None
        if self._home_turn is None or self._home_turn.done():
            self._home_turn, self._is_home_blocked = concurrent.futures.Future(), False
            loop.call_soon_threadsafe(resolve, self._home_turn)
        turn = self._home_turn
        if not self._is_home_blocked:
            await wait(turn, _BLOCKED_AFTER_S)
            self._is_home_blocked = not turn.done()
        return loop if turn.done() else None
