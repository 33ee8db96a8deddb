"""Connects to NATS, and finds the login with which a router's reports count on a daemon's private server.

The daemon writes the login to a file in its `state_dir`, and encodes the path of that folder in the server's name,
which NATS sends to every client before it logs in. The password must never be sent to any server but that one.
"""

import asyncio
import contextlib
import inspect
import json
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, urlsplit

from nats.aio.client import Client as Nats

from ._errors import error_line
from ._threads import log

DEFAULT_URL = "nats://127.0.0.1:14222"
_SERVER_NAME_PREFIX = "skillwatch-"
_GREETING_WAIT_S = 2
_CREDENTIAL_OPTIONS = {"user", "token", "user_credentials", "nkeys_seed", "nkeys_seed_str", "user_jwt_cb"}
_DEFAULT_OPTIONS = {
    "name": "skillwatch client",
    # A server whose machine has died closes no connection, and is left only after pings go unanswered.
    "ping_interval": 2,
    "max_outstanding_pings": 3,
    "max_reconnect_attempts": -1,
    "reconnect_time_wait": 0.5,
}


def _parse(url: str) -> SplitResult:
    # The URL is not quoted, since it may hold a password.
    problem = "a NATS URL is not valid: write it as nats://HOST:PORT, or with tls, ws or wss"
    try:
        address = urlsplit(url if "://" in url else f"nats://{url}")
        is_valid = address.scheme in ("nats", "tls", "ws", "wss") and address.hostname and address.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or any(character.isspace() for character in url):
        raise ValueError(problem)
    if address.port is None and address.scheme in ("nats", "tls"):
        return address._replace(netloc=f"{address.netloc.rstrip(':')}:4222")
    return address


async def _state_dir_of(address: SplitResult) -> Path | None:
    """Connects to a server only to read its name. Any server but a private one has no folder in that."""
    reader, writer = await asyncio.open_connection(address.hostname, address.port)
    with contextlib.closing(writer), contextlib.suppress(ValueError, KeyError, TypeError, AttributeError):
        # The private server listens only on IPv4, so the same port on IPv6 belongs to someone else.
        if writer.get_extra_info("peername")[0] == "127.0.0.1":
            name = json.loads((await reader.readline()).removeprefix(b"INFO "))["server_name"]
            if name.startswith(_SERVER_NAME_PREFIX):
                return Path(bytes.fromhex(name.removeprefix(_SERVER_NAME_PREFIX)).decode())
    return None


def _read_login(state_dir: Path, port: int | None) -> dict[str, str]:
    file = state_dir / "router.url"
    with contextlib.suppress(OSError, ValueError):
        # Reading a pipe or a device might never end.
        if file.is_file():
            with file.open() as text:
                login = urlsplit(text.read(4096).strip())
            # A server on another port could name that folder in order to be sent the password.
            if login.port == port and login.username and login.password:
                return {"user": login.username, "password": login.password}
    return {}


class Connector:
    """Makes connections to one of `urls`. A URL or an option that is not valid is refused at once."""

    def __init__(self, urls: str | Sequence[str] | None, options: Mapping[str, Any]) -> None:
        urls = urls or os.environ.get("SKILLWATCH_URL", "").strip() or DEFAULT_URL
        self._addresses = [_parse(url.strip()) for url in (urls.split(",") if isinstance(urls, str) else urls)]
        if len({address.scheme in ("ws", "wss") for address in self._addresses}) > 1:
            raise ValueError("WebSocket URLs cannot be mixed with other NATS URLs")
        inspect.signature(Nats.connect).bind(None, servers=[], **options)
        self._options = options
        self._warned: set[str] = set()

    def _may_be_private(self) -> bool:
        address, *others = self._addresses
        has_credentials = address.username or _CREDENTIAL_OPTIONS & self._options.keys()
        is_local = address.scheme == "nats" and address.hostname in ("127.0.0.1", "localhost")
        return is_local and not others and not has_credentials

    def _warn_once(self, message: str, *arguments: object) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning(message, *arguments)

    def note_failure(self, error: BaseException) -> None:
        hosts = ",".join(address.netloc.rpartition("@")[2] for address in self._addresses)
        self._warn_once("skillwatch cannot use NATS at %s, and keeps trying: %s", hosts, error_line(error))

    async def connect(self, nats: Nats, on_unreachable: Callable[[], None]) -> None:
        """Connects `nats`. This may raise, or keep trying after it has called `on_unreachable`."""
        failures = 0

        async def on_error(error: Exception) -> None:
            nonlocal failures
            log.debug("NATS: %r", error)
            if "permissions violation" in str(error).lower():
                self._warn_once("skillwatch's NATS user lacks a permission: %s", error_line(error))
            elif not nats.is_connected:
                failures += 1
                if failures == len(self._addresses):
                    self.note_failure(error)
                    on_unreachable()

        urls = [address.geturl() for address in self._addresses]
        options: dict[str, Any] = {**_DEFAULT_OPTIONS, "error_cb": on_error, **self._options}
        address = self._addresses[0]
        if self._may_be_private() and (state_dir := await asyncio.wait_for(_state_dir_of(address), _GREETING_WAIT_S)):
            login = _read_login(state_dir, address.port)
            if not login:
                self._warn_once(
                    "skillwatch could not log in with %r, so its reports do not count and its functions are not found",
                    str(state_dir / "router.url"),
                )
            # Whatever listens there after a restart must show its name again before it is sent the password.
            urls = [f"nats://127.0.0.1:{address.port}"]
            options |= {**login, "allow_reconnect": False, "max_reconnect_attempts": 1}
        await nats.connect(urls, **options)
