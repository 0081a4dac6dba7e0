"""Finds the JSON in a text: on a line, within one, or printed over many."""

import ast
import json
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import msgspec

from acpsim._rpc.codec import MAX_DEPTH, encode, read_record
from acpsim._transcript.logs.words import without_numbers

# How a message looks, in a line where none could be read.
DAMAGED = re.compile(
    rb"""jsonrpc\\*["']+\s*:\s*\\*["']+2|\{[^{]{0,99}?"(?:method|result)\\*"\s*:\s*[\\"{]"""
)

_TRIES = 8  # places in a line where JSON may begin; more would take quadratic time
_ONLY_JSON = re.compile(rb"(?:[\s\d{}\[\],:.eE+-]|true|false|null)*+")
_OPENER = re.compile(rb'(?:\[\s*+)?\{\s*+(?:"|$)|\[$')
_IN_TEXT = re.compile(r"""\{\s*+(?:["']|\\")""")
_ESCAPED = re.compile(r'(?:[^"\\]|\\.)*+')
_DOUBLED = re.compile(r'(?:[^"]|"")*+')
_PYTHONS_STRING = re.compile(r"'(?:[^'\\]|\\.)*+'")
_LIKE_A_MESSAGE = re.compile("jsonrpc|method|result|error")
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
    """Objects amid other text. Those without a message count as a part of that text."""
    if line.startswith(b"[") and (value := read_record(line)) is not None:
        yield Piece(1, value)
        return
    text, end, failures = line.decode(errors="replace"), 0, 0
    found: list[tuple[int, int, Any]] = []
    while failures < _TRIES and (opener := _IN_TEXT.search(text, end)):
        value, end = _value_at(text, start := opener.start())
        if value is not None:
            found.append((start, end, value))
            failures += type(value) is str and read_record(value.encode(errors="replace")) is None
        elif DAMAGED.search(text[start : start + 200].encode()):
            break  # its parts are not messages
        else:
            failures, end = failures + 1, opener.end()
    messages = [one for one in found if _LIKE_A_MESSAGE.search(text, one[0], one[1])]
    if found := messages or ([] if DAMAGED.search(line) else found):
        before, after = text[: found[0][0]].encode(), text[found[-1][1] :].encode()
        is_cut = DAMAGED.search(after)
        yield from (Piece(1, value, before, b"" if is_cut else after) for *_, value in found)
        yield from [Piece(1, None, after)] * bool(is_cut)


def _value_at(text: str, start: int) -> tuple[Any, int]:
    """JSON; a string of it, as JSON, CSV or Python quotes one; or a dict as Python prints it."""
    for read in (_string_of_json, _json, _python_string, _python_dict):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            if found := read(text, start):
                return read_record(encode(found[0])), found[1]  # held to our limit of depth
    return None, start


def _string_of_json(text: str, start: int) -> tuple[Any, int] | None:
    head = text[start + 1 : start + 9].lstrip()
    if head.startswith('\\"') and (found := _ESCAPED.match(text, start)):
        return json.loads(f'"{found[0]}"', strict=False), found.end()
    if re.match(r'""\w', head) and (found := _DOUBLED.match(text, start)):
        return found[0].replace('""', '"'), found.end()
    return None


def _json(text: str, start: int) -> tuple[Any, int] | None:
    value, end = _decode_start(text, start)
    is_pythons = text.endswith("b'", 0, start) or text.startswith("\\n'", end)
    return None if is_pythons and text.endswith("'", 0, start) else (value, end)


def _python_string(text: str, start: int) -> tuple[Any, int] | None:
    if not (found := _PYTHONS_STRING.match(text, start - 1)):
        return None
    if text.endswith("b'", 0, start):
        return _literal(f"b{found[0]}").decode(), found.end()
    return _literal(found[0]), found.end()


def _python_dict(text: str, start: int) -> tuple[Any, int] | None:
    end = text.rfind("}") + 1
    return _literal(text[start:end]), end


def _literal(source: str) -> Any:
    with warnings.catch_warnings(action="ignore"):
        return ast.literal_eval(source)


class _Blocks:
    """JSON that is printed over several lines. Of a cut block, the whole parts are found."""

    def __init__(self, lines: Sequence[bytes]) -> None:
        self._lines = lines
        self._measured = 0
        self._margin = 0  # the width of a prefix that the logger puts on each line of a block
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
        if (end := self._ends.pop(index, index)) <= index:
            return None
        *middle, last = (self._line(n) for n in range(index + 1, end + 1))
        after = last[len(_closers(last)) :] if _depth_change(last) is None else b""
        text = b"\n".join([first, *middle, last.removesuffix(after)])
        value = read_record(text.removesuffix(b","))
        before = line[: opener.start()]
        return None if value is None else Piece(end + 1 - index, value, before, after)

    def _line(self, index: int) -> bytes:
        return self._lines[index][self._margin :].lstrip()

    def _measure(self, index: int, line: bytes) -> None:
        """Find where each line's brackets close, as far as there is nothing but JSON."""
        following = self._lines[index + 1] if index + 1 < len(self._lines) else b""
        prefix = without_numbers(re.split(rb'["{]', following, maxsplit=1)[0].rstrip())
        self._margin = len(prefix) * without_numbers(self._lines[index]).startswith(prefix)
        opened: list[int] = []
        while True:
            exact = _depth_change(line)
            change = -len(_closers(line)) if exact is None else exact
            if len(opened) + change > MAX_DEPTH:
                break
            opened += [index] * change
            for _ in range(min(-change, len(opened))):
                self._ends[opened.pop()] = index
            if exact is None or not opened or index + 1 == len(self._lines):
                break
            index += 1
            line = self._line(index)
        self._measured = index


def _closers(line: bytes) -> bytes:
    return line[: len(line) - len(line.lstrip(b"}]"))]


def _depth_change(line: bytes) -> int | None:
    """How many more brackets the line opens than it closes; None if it is no part of JSON."""
    parts = line.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')
    rest = b"".join(parts[::2])  # what is outside the strings
    if len(parts) % 2 == 0 or not _ONLY_JSON.fullmatch(rest):
        return None
    return rest.count(b"{") + rest.count(b"[") - rest.count(b"}") - rest.count(b"]")
