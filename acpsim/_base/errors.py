"""Errors, and the wording that their messages share."""

import re
from collections.abc import Iterable
from typing import Any

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
REQUEST_CANCELLED = -32800
AUTH_REQUIRED = -32000
NOT_FOUND = -32002
UNSUPPORTED_VERSION = -32022


class AcpsimError(Exception):
    """The base of acpsim's own errors."""


class InputError(AcpsimError, ValueError):
    """A file, an option or an argument cannot be used. The message says how to fix it."""


class Mismatch(AcpsimError, AssertionError):
    """The code under test did something other than what the test laid down."""


class RpcError(AcpsimError):
    """A JSON-RPC error. Raise it in a handler to answer with it."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(code, message, data)
        self.code = code
        self.message = message
        self.data = data

    def __str__(self) -> str:
        detail = "" if self.data is None else f": {shorten(repr(self.data), 500)}"
        return f"{self.message} ({self.code}){detail}"


class AgentExited(AcpsimError):
    """The agent ended before it answered. `code` is None if it only closed its stdout."""

    def __init__(self, code: int | None, stderr: str = "") -> None:
        super().__init__(code, stderr)
        self.code = code
        self.stderr = stderr

    def __str__(self) -> str:
        what = "closed its stdout" if self.code is None else f"exited with code {self.code}"
        tail = printable(self.stderr.strip()[-2000:], keep_lines=True)
        return f"the agent {what}" + (f"; its stderr ends:\n{tail}" if tail else "")


def raise_first(errors: list[BaseException]) -> None:
    """Raise the first error as itself, with any others as notes."""
    for later in errors[1:]:
        if later is not errors[0]:
            errors[0].add_note(f"then also: {later!r}")
    if errors:
        raise errors[0]


def suggestion(name: object, choices: Iterable[str]) -> str:
    """What to append to a message about an unknown name: the nearest valid one, or them all."""
    from difflib import get_close_matches

    known = list(choices)
    if nearest := get_close_matches(str(name)[:100], known, n=1):
        return f"; did you mean {nearest[0]!r}?"
    return f"; choose from {', '.join(known)}" if known else ""


def shorten(text: str, limit: int = 80) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def printable(text: str, *, keep_lines: bool = False) -> str:
    """Escape what a terminal would act on or cannot encode: controls, bidi marks, surrogates."""

    def escape(match: re.Match[str]) -> str:
        return match[0] if keep_lines and match[0] == "\n" else ascii(match[0])[1:-1]

    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]", escape, text)
