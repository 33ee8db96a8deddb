"""Turns an error into one short line without credentials, which is all of it that leaves the process."""

import re
from typing import Any

MAX_ERROR_CHARS = 200
_MAX_READ_CHARS = 4096
_REDACTED = "[redacted]"
_BLANK = re.compile(r"[\x00-\x20\x7f-\xa0\u2028\u2029]+")
# All clients use these, in this order. What a first group matches is kept.
_CREDENTIALS = [
    (re.compile(pattern, re.IGNORECASE), replacement)
    for pattern, replacement in [
        (r"-----BEGIN [A-Z ]*PRIVATE KEY-----.*", _REDACTED),
        (r"://[^ /?#]*@", f"://{_REDACTED}@"),
        (
            r"""(authorization\\?["']? ?[:=] ?\\?["']?)(?:(?:basic|bearer|digest|token|apikey) )?[^ "',;\\]+""",
            rf"\1{_REDACTED}",
        ),
        (r"""(cookie\\?["']? ?[:=] ?\\?["']?)[^"'\\]+""", rf"\1{_REDACTED}"),
        (r"(bearer )[A-Z0-9._~+/=-]{8,}", rf"\1{_REDACTED}"),
        (
            r"((?:password|passwd|passphrase|pwd|secret|token|signature|(?:api|access|secret|private)[_-]?key"
            r"""|[?&](?:key|sig|code))\\?["']? ?[:=] ?)(?:\\?"[^"]*"|'[^']*'|[^ &,;)}"']+)""",
            rf"\1{_REDACTED}",
        ),
        (r"eyJ[A-Z0-9_-]{8,}\.[A-Z0-9_-]+\.[A-Z0-9_-]*", _REDACTED),
        (
            r"(^|[^A-Z0-9])(?:(?:sk|rk|gh[opsu]|github_pat|glpat|xox[abps])[_-][A-Z0-9_-]{12,}|AKIA[A-Z0-9]{16})",
            rf"\1{_REDACTED}",
        ),
    ]
]
_LONG_WORD = re.compile(r"[A-Za-z0-9_+-]{16,}")
_LONG_RUN = re.compile(r"[A-Za-z0-9]{16,}")


class ParamError(ValueError):
    """Raise this in a skill or a watched tool for its caller's mistake, which never counts against its status."""


def validation_problems(error: Any) -> str:
    """The problems in a ValidationError of pydantic without the values that it quotes, or any other error's text."""
    if type(error).__name__ != "ValidationError" or not callable(getattr(error, "errors", None)):
        return str(error)
    return "; ".join(f"{'.'.join(map(str, one['loc']))}: {one['msg']}".lstrip(": ") for one in error.errors())


def error_text(error: object) -> str:
    """The whole text of an error. An exception's starts with its type."""
    # A task group's own text only counts its errors.
    while isinstance(inner := getattr(error, "exceptions", None), tuple) and inner:
        error = inner[0]
    try:
        text = validation_problems(error)
    except Exception:
        text = ""
    if isinstance(error, BaseException):
        return f"{type(error).__name__}: {text}" if text else type(error).__name__
    return text


def _hide_if_random(word: re.Match[str]) -> str:
    is_random = any(not run.isalpha() and not run.isdigit() for run in _LONG_RUN.findall(word[0]))
    return _REDACTED if is_random else word[0]


def error_line(error: object) -> str:
    """It is redacted before it is cut, so that the cut leaves no part of a credential."""
    # Half of a surrogate pair cannot be sent as UTF-8.
    text = error_text(error)[:_MAX_READ_CHARS].encode(errors="replace").decode()
    text = _BLANK.sub(" ", text).strip(" ")
    for pattern, replacement in _CREDENTIALS:
        text = pattern.sub(replacement, text)
    text = _LONG_WORD.sub(_hide_if_random, text)
    return text if len(text) <= MAX_ERROR_CHARS else f"{text[: MAX_ERROR_CHARS - 1]}…"
