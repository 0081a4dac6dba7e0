"""Finds the messages in a log, each with what its logger wrote beside it."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any, Literal, TypeAlias

import msgspec

from acpsim._rpc.codec import encode
from acpsim._rpc.messages import Json, find_problem
from acpsim._transcript.logs.exports import read_export
from acpsim._transcript.logs.scanning import Piece, scan
from acpsim._transcript.logs.times import time_in_field, time_in_text

Mark: TypeAlias = tuple[str, ...]

BARE = "JSON-RPC messages"

_ENVELOPE = frozenset(("jsonrpc", "id", "method", "params", "result", "error"))
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_WORD = re.compile(r"[\w/$.]+|[^\w\s\[\](){}\"',;|]+")
_NUMBER = re.compile(r"0|(?=.*0).{4}")
_DIGITS = bytes.maketrans(b"123456789", b"000000000")
# These tell what a message is, and either side can send any kind.
_KINDS = re.compile(
    r"(?:json)?(?:rpc)?(?:req(?:uest)?|res(?:p|ponse|ult)?|notif\w*|call|reply|err(?:or)?)|.*[/].*"
    r"|initialize|authenticate|id"
)
_DAMAGED = re.compile(rb"""jsonrpc\\*["']\s*:""")
_LABEL_LINES = 2


class Record(msgspec.Struct, gc=False):
    """A message of the log. `mark` has the words beside it, which may tell who sent it.

    It is `whole` if it names JSON-RPC, and `rebuilt` if we added that to a message or to its parts.
    `loose` is rebuilt from a row that may only tell of a message. `damaged` cannot be read.
    """

    line: int
    kind: Literal["whole", "rebuilt", "loose", "damaged", "stderr"]
    data: bytes
    shape: str
    mark: Mark = ()
    at: float | None = None
    lines: int = 1


class _Context(msgspec.Struct, gc=False):
    line: int
    lines: int
    shape: str
    mark: Mark = ()
    at: float | None = None

    def record(self, kind: Any, data: bytes) -> Record:
        return Record(self.line, kind, data, self.shape, _same(self.mark), self.at, self.lines)


def in_lines(lines: Sequence[bytes]) -> Iterator[Record]:
    label: list[bytes] = []  # the lines of text that stand right above
    for index, piece in scan(lines):
        found = list(_in_piece(piece, index, label))
        yield from found
        is_text = not found and piece.value is None and piece.before
        label = [*label[1 - _LABEL_LINES :], piece.before] if is_text else []


def in_document(value: Any, shape: str, line: int, lines: int) -> Iterator[Record]:
    for record in _in_value(value, _Context(line, lines, shape)):
        record.shape = shape
        yield record


def _in_piece(piece: Piece, index: int, label: list[bytes]) -> Iterator[Record]:
    context = _Context(index, piece.lines, BARE)
    if piece.value is None:
        if damage := _DAMAGED.search(piece.before):
            start = max(piece.before.rfind(b"{", 0, damage.start()), 0)
            before = piece.before[:start] or b" ".join(label)
            yield _with_text(context, before[-300:]).record("damaged", piece.before[start:])
    elif piece.before or piece.after:
        context.shape = "messages within lines of text"
        context = _with_text(context, b"%b %b" % (piece.before[-300:], piece.after[:100]))
        yield from _in_value(piece.value, context, piece.source)
    else:
        context = _with_text(context, b" ".join(label)[-300:]) if label else context
        yield from _in_value(piece.value, context, piece.source)


def _in_value(value: Any, outer: _Context, source: bytes | None = None) -> Iterator[Record]:
    if type(value) is str:
        yield from _in_string(value, outer)
    elif type(value) is list:
        # A row such as [time, "in", message] has few plain items, and an array of rows none.
        context = _with_fields(outer, [("", item) for item in value[:4]])
        for item in value:
            yield from _in_value(item, context)
    elif type(value) is dict:
        yield from _in_object(value, outer, source)


def _in_object(value: Json, outer: _Context, source: bytes | None) -> Iterator[Record]:
    keys = value.keys()
    if keys <= _ENVELOPE and "jsonrpc" in value and len(value) > 1:
        yield outer.record("whole", source or encode(value))
        return
    context = _with_fields(outer, [(k, v) for k, v in value.items() if k not in _ENVELOPE])
    if export := read_export(value):
        context.shape, direction, message = export
        context.mark = (direction,)
        if type(message) is str:
            yield context.record("stderr", message.encode(errors="replace"))
        elif message is not None:
            yield context.record("whole", encode(message))
        return
    if "jsonrpc" in value and keys & {"method", "result", "error"}:
        yield context.record("whole", source or encode(value))
        return
    # What a message holds is its content, even if that looks like a message.
    message = _rebuild(value)
    around = {k: v for k, v in value.items() if k not in _ENVELOPE} if message else value
    if inner := _in_fields(around, context):
        yield from inner
    elif message and keys <= _ENVELOPE:
        yield context.record("rebuilt", encode(message))
    elif message and message.keys() & {"params", "result", "error"}:
        yield context.record("loose", encode(message))


def _in_fields(value: Json, context: _Context) -> list[Record]:
    found: list[Record] = []
    for key, item in value.items():
        if type(item) in (dict, list) or (type(item) is str and "{" in item):
            shape = f'JSON records, with messages under "{key[:40]}"'
            mark = (*context.mark, *_field_words("", key))
            inner = _Context(context.line, context.lines, shape, mark, context.at)
            records = list(_in_value(item, inner))
            # A logger may keep one message both as it came and parsed.
            if len(found) != 1 or len(records) != 1 or _differ(found[0], records[0]):
                found += records
            elif found[0].kind != "whole":
                found = records
    return found


def _in_string(text: str, outer: _Context) -> Iterator[Record]:
    if "jsonrpc" in text or text.startswith("{"):
        lines = [line.strip() for line in text.encode(errors="replace").split(b"\n")]
        for record in in_lines(lines):
            record.line, record.lines, record.shape = outer.line, outer.lines, outer.shape
            record.mark = _same(outer.mark + record.mark)
            record.at = record.at if outer.at is None else outer.at
            yield record


def _differ(one: Record, other: Record) -> bool:
    if one.kind != "whole" or other.kind != "whole":
        return False
    return one.data != other.data and json.loads(one.data) != json.loads(other.data)


def _rebuild(value: Json) -> Json | None:
    """The message that lacks only its "jsonrpc", which many loggers leave out."""
    message = {"jsonrpc": "2.0"} | {k: v for k, v in value.items() if k in _ENVELOPE}
    if "result" in message or message.get("error") is not None:
        message.pop("method", None)  # which the logger looked up
        message.pop("params", None)
        message.pop("error" if message.get("error") is None else "result", None)
    elif message.get("id") is None:
        message.pop("id", None)
    return None if find_problem(message) else message


def _with_text(context: _Context, text: bytes) -> _Context:
    at = time_in_text(_COLOUR.sub("", text.decode(errors="replace")))
    return _Context(context.line, context.lines, context.shape, _words(text.translate(_DIGITS)), at)


def _with_fields(outer: _Context, fields: list[tuple[str, Any]]) -> _Context:
    mark, at = outer.mark, None
    for key, value in fields[:30]:
        if (time := time_in_field(key, value)) is not None:
            at = time if at is None else at
        elif type(value) is bool or (type(value) is str and len(value) < 100 and "{" not in value):
            mark += _field_words(key, value)
    return _Context(
        outer.line, outer.lines, outer.shape, mark[-60:], outer.at if at is None else at
    )


@lru_cache(maxsize=1024)
def _field_words(key: str, value: str | bool) -> Mark:
    words = _words(str(value).encode(errors="replace").translate(_DIGITS))
    return tuple(f"{key}={word}" for word in words) if key else words


@lru_cache(maxsize=1024)
def _words(text: bytes) -> Mark:
    """The words and arrows of a text, and each pair of them: "a to b" is not "b to a"."""
    found = _WORD.findall(_COLOUR.sub("", text.decode(errors="replace")).lower())
    # Times, counters and ids say nothing of direction, and would make each mark a new one.
    words = ["#" if _NUMBER.match(w) else w for w in found if w != ":" and not _KINDS.fullmatch(w)]
    return (*words, *map(" ".join, pairwise(words)))


@lru_cache(maxsize=1024)
def _same(mark: Mark) -> Mark:
    """One object for equal marks, as a log has few of them and many messages."""
    return mark
