"""What a logger wrote beside a message, as words that may tell who sent it, and a time."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import islice, pairwise
from typing import Any, TypeAlias

from acpsim._transcript.logs.times import time_in_field, time_in_text

Mark: TypeAlias = tuple[str, ...]

ENVELOPE = frozenset(("jsonrpc", "id", "method", "params", "result", "error"))

_COLOUR = re.compile(rb"\x1b\[[\d;]*m")
_WORD = re.compile(r"[A-Z]?[a-z]+(?![\da-z])|[^\W_]+|[^\w\s\[\](){}\"',;|./:]+")
_NUMBER = re.compile(r"0|(?=.*0).{4}")
_DIGITS = bytes.maketrans(b"123456789", b"000000000")
_CODED_DIRECTION = re.compile(r"(?i)_?(?:d|dir\w*|fd|side|stream|from|src|source|sender|role)")


def read_text(text: bytes) -> tuple[Mark, float | None]:
    text = _COLOUR.sub(b"", text) if b"\x1b" in text else text
    return _words(without_numbers(text)), time_in_text(text.decode(errors="replace"))


def read_fields(fields: Iterable[tuple[str, Any]], depth: int = 1) -> tuple[Mark, float | None]:
    mark: Mark = ()
    at = None
    for key, value in islice(fields, 30):
        kind, time = type(value), None
        if kind is dict:
            if depth and len(value) < 10 and ENVELOPE.isdisjoint(value):
                inner, time = read_fields(value.items(), depth - 1)
                mark += inner
        elif (time := time_in_field(key, value)) is not None:
            pass
        elif kind is bool or (kind is str and len(value) < 100 and "{" not in value):
            mark += field_words(key, value)
        elif kind is int and abs(value) < 10 and _CODED_DIRECTION.fullmatch(key):
            mark += (f"{key}={value}",)
        at = time if at is None else at
    return mark, at


@lru_cache(maxsize=1024)
def field_words(key: str, value: str | bool) -> Mark:
    words = _words(without_numbers(str(value).encode(errors="replace")))
    return tuple(f"{key}={word}" for word in words) if key else words


def without_numbers(text: bytes) -> bytes:
    return text.translate(_DIGITS)


@lru_cache(maxsize=1024)
def shared(mark: Mark) -> Mark:
    """One object for equal marks, as a log has few of them and many messages."""
    return mark


@lru_cache(maxsize=1024)
def _words(text: bytes) -> Mark:
    """The words and arrows of a text, and each pair of them: "a to b" is not "b to a"."""
    # Times, counters and ids say nothing of direction, and would make each mark a new one.
    found = _WORD.findall(text.decode(errors="replace"))
    words = ["#" if _NUMBER.match(word) else word.lower() for word in found]
    return tuple(dict.fromkeys((*words, *map(" ".join, pairwise(words)))))
