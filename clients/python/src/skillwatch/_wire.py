"""The names and words that a client shares with the daemon."""

import re
from dataclasses import dataclass
from typing import Literal
from urllib.parse import unquote

Status = Literal["normal", "unknown", "degraded", "faulty"]
Outcome = Literal["ok", "error", "param_error"]

MAX_NAME_BYTES = 256
_ESCAPED = re.compile(r"[^A-Za-z0-9_/-]")


@dataclass(frozen=True)
class Names:
    """The daemon's `nats.prefix`, and the JetStream domain of its buckets."""

    prefix: str
    domain: str | None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]+", self.prefix):
            raise ValueError(f"the prefix {self.prefix!r} must be letters, digits, `_` and `-`")
        if self.domain is not None and not re.fullmatch(r"[^\s.*>]+", self.domain):
            raise ValueError(f"{self.domain!r} is not the name of a JetStream domain")

    @property
    def api_prefix(self) -> str:
        return f"$JS.{self.domain}.API" if self.domain else "$JS.API"


def encode_key(name: str) -> str:
    """A name as one token of a subject."""
    return _ESCAPED.sub(lambda match: "".join(f"={byte:02X}" for byte in match[0].encode()), name)


def decode_key(key: str) -> str | None:
    """The name behind a key, or None if `encode_key` cannot have written it."""
    name = unquote(key.replace("=", "%"))
    # Other spellings are refused, so that no two keys stand for the same name.
    return name if encode_key(name) == key else None
