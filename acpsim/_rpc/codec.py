"""JSON to and from bytes: msgspec, with the standard library for what msgspec refuses."""

import math
import re
from itertools import accumulate
from typing import Any

import msgspec

from acpsim._base.errors import INVALID_REQUEST, PARSE_ERROR, RpcError

MAX_DEPTH = 200

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode

_PIECE = 1 << 16
_NO_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_DEPTH_CHANGE = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


def encode(value: Any) -> bytes:
    """Compact UTF-8 JSON. A lone surrogate becomes an escape, as it does in JavaScript."""
    try:
        return _encode(value)
    except UnicodeEncodeError:
        import json

        # msgspec writes null for a number that is not finite, and json would write NaN.
        text = json.dumps(value, default=msgspec.to_builtins)
        value = json.loads(text, parse_constant=lambda _: None)
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        return text.encode("utf-8", "backslashreplace")


def decode(data: bytes, max_depth: int = MAX_DEPTH) -> Any:
    """Parse JSON, or raise the RpcError that the sender is owed."""
    # Checked first, as a deep enough document overflows the decoder's stack.
    if len(data) > max_depth and _too_deep(data, max_depth):
        raise RpcError(INVALID_REQUEST, f"Invalid request: nested deeper than {max_depth} levels")
    try:
        return _decode(data)
    except (ValueError, msgspec.DecodeError) as error:
        reason = error
    if re.search(rb"\\u[dD][89a-fA-F]", data):
        import json

        try:
            return json.loads(data.decode(), parse_float=_finite, parse_constant=_finite)
        except ValueError as error:
            reason = error
    raise RpcError(PARSE_ERROR, f"Parse error: {reason}")


def read_record(line: bytes) -> Any:
    """The JSON on a line of one of our files, which may wrap a message; None if it has none."""
    try:
        return decode(line, MAX_DEPTH + 1)
    except RpcError:
        return None


def _finite(text: str) -> float:
    """As msgspec refuses `NaN` and `1e400`."""
    if not math.isfinite(number := float(text)):
        raise ValueError("Number out of range")
    return number


def _too_deep(data: bytes, limit: int) -> bool:
    if data.count(b"[") + data.count(b"{") <= limit:
        return False
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    depth, in_string = 0, 0
    for start in range(0, len(unescaped), _PIECE):
        parts = (
            unescaped[start : start + _PIECE].translate(_DEPTH_CHANGE, _NO_STRUCTURE).split(b'"')
        )
        changes = memoryview(b"".join(parts[in_string::2])).cast("b")
        depths = list(accumulate(changes, initial=depth))
        if max(depths) > limit:
            return True
        depth, in_string = depths[-1], (in_string + len(parts) - 1) % 2
    return False
