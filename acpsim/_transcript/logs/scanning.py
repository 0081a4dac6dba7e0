"""Finds the JSON in a text: on a line, within one, or printed over many."""

import ast
import json
import re
import warnings
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import msgspec

from acpsim._rpc.codec import MAX_DEPTH, encode, read_record

_TRIES = 8  # places in a line where JSON may begin; more would take quadratic time
_ONLY_JSON = re.compile(rb"(?:[\s\d{}\[\],:.eE+-]|true|false|null)*+")
_OPENER = re.compile(rb'(?:\[\s*+)?\{\s*+(?:"|$)|\[$')
_IN_TEXT = re.compile(r"""\{\s*+["']|"\{\s*+\\"|(?<=b)'\{\s*+\"""")
_decode_start = json.JSONDecoder().raw_decode


class Piece(msgspec.Struct, gc=False):
    """A JSON value that takes up `lines` lines, with the text around it. None is a line of text.

    `source` is the value as it was written, if that is JSON on one line.
    """

    lines: int
    value: Any
    before: bytes = b""
    after: bytes = b""
    source: bytes | None = None


def scan(lines: Sequence[bytes]) -> Iterator[tuple[int, Piece]]:
    """Each piece, with the index of its first line. The lines have no space around them."""
    blocks = _Blocks(lines)
    index = 0
    while index < len(lines):
        line = lines[index]
        if whole := _to_the_end(line) or blocks.at(index):
            yield index, whole
            index += whole.lines
        else:
            for piece in list(_within(line)) or [Piece(1, None, line)]:
                yield index, piece
            index += 1


def _to_the_end(line: bytes) -> Piece | None:
    """The usual case, and the quick one: an object that ends its line."""
    start = line.find(b"{") if line.endswith(b"}") else -1
    value = read_record(source := line[start:]) if start >= 0 else None
    return None if value is None else Piece(1, value, line[:start], b"", source)


def _within(line: bytes) -> Iterator[Piece]:
    """Objects amid other text: as JSON, as a quoted string of JSON, or as Python prints them."""
    if line.startswith(b"[") and (value := read_record(line)) is not None:
        yield Piece(1, value)
        return
    text, end, failures = line.decode(errors="replace"), 0, 0
    before: bytes | None = None
    while failures < _TRIES and (found := _IN_TEXT.search(text, end)):
        value, stop = _value_at(text, found.start())
        if value is None:
            if "jsonrpc" in text[found.start() : found.end() + 200]:
                return  # a damaged message, whose parts are no messages
            failures, end = failures + 1, found.end()
            continue
        before, end = text[: found.start()].encode() if before is None else before, stop
        after = b"" if _IN_TEXT.search(text, end) else text[end:].encode()
        yield Piece(1, value, before, after)


def _value_at(text: str, start: int) -> tuple[Any, int]:
    try:
        value, end = _decode_start(text, start)
        return read_record(encode(value)), end  # which holds it to our limit of depth
    except (ValueError, RecursionError):
        pass
    end = text.rfind("'" if text[start] == "'" else "}") + 1
    try:
        with warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(text[start - (text[start] == "'") : end])
        return value.decode() if type(value) is bytes else read_record(encode(value)), end
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None, start


class _Blocks:
    """JSON that is printed over several lines. Of a cut block, the whole parts are found."""

    def __init__(self, lines: Sequence[bytes]) -> None:
        self._lines = lines
        self._measured = 0
        self._ends: dict[int, int] = {}

    def at(self, index: int) -> Piece | None:
        line = self._lines[index]
        if not line.endswith((b"{", b"[", b",", b":")) and line.count(b"{") <= line.count(b"}"):
            return None
        for opener in islice(_OPENER.finditer(line), _TRIES):
            if _depth_change(first := line[opener.start() :]):
                break
        else:
            return None
        if index >= self._measured:
            self._measure(index, first)
        if (end := self._ends.pop(index, None)) is None:
            return None
        text = b"\n".join([first, *self._lines[index + 1 : end + 1]])
        value = read_record(text.removesuffix(b","))
        return None if value is None else Piece(end + 1 - index, value, line[: opener.start()])

    def _measure(self, index: int, line: bytes) -> None:
        """Find where each line's brackets close, as far as there is nothing but JSON."""
        opened: list[int] = []
        while (change := _depth_change(line)) is not None and len(opened) + change <= MAX_DEPTH:
            opened += [index] * change
            for _ in range(min(-change, len(opened))):
                self._ends[opened.pop()] = index
            index += 1
            if not opened or index == len(self._lines):
                break
            line = self._lines[index]
        self._measured = index


def _depth_change(line: bytes) -> int | None:
    """How many more brackets the line opens than it closes; None if it is no part of JSON."""
    parts = line.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')
    rest = b"".join(parts[::2])  # what is outside the strings
    if len(parts) % 2 == 0 or not _ONLY_JSON.fullmatch(rest):
        return None
    return rest.count(b"{") + rest.count(b"[") - rest.count(b"}") - rest.count(b"]")
