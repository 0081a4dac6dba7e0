"""Finds the messages in a log, each with what its logger wrote beside it."""

import re
from base64 import b64decode
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

import msgspec

from acpsim._rpc.codec import encode, read_record
from acpsim._rpc.messages import InvalidLine, Json, find_problem, parse
from acpsim._transcript.logs.exports import read_export
from acpsim._transcript.logs.scanning import DAMAGED, Piece, scan
from acpsim._transcript.logs.words import (
    ENVELOPE,
    Mark,
    field_words,
    read_fields,
    read_text,
    shared,
)

BARE = "JSON-RPC messages"

_BASE64_OF_JSON = re.compile(r"eyJ[A-Za-z\d+/]{13}(?:[A-Za-z\d+/=]{4})*+")
_LABEL_LINES = 4

Kind = Literal["whole", "rebuilt", "loose", "damaged", "stderr"]


class Record(msgspec.Struct, gc=False):
    """A message of the log. `mark` has the words beside it, and `above` those of its heading.

    It is `rebuilt` and not `whole` if it lacked only its "jsonrpc", which we added.
    `loose` is rebuilt from a row that may only tell of a message. `damaged` cannot be read.
    """

    line: int
    lines: int
    shape: str
    mark: Mark = ()
    above: Mark = ()
    at: float | None = None
    kind: Kind = "whole"
    data: bytes = b""

    def holding(self, kind: Kind, data: bytes) -> "Record":
        """The record of a message in this place."""
        mark = shared(self.mark)
        return Record(self.line, self.lines, self.shape, mark, self.above, self.at, kind, data)

    def beside(self, mark: Mark, at: float | None, shape: str = "") -> "Record":
        """This place, with more words."""
        at = self.at if at is None else at
        mark = (self.mark + mark)[-80:]
        return Record(self.line, self.lines, shape or self.shape, mark, self.above, at)


def messages_of(records: Iterable[Record]) -> Iterator[tuple[Record, Json]]:
    for record in records:
        try:
            yield record, parse(record.data)
        except InvalidLine:
            continue


def in_lines(lines: Sequence[bytes]) -> Iterator[Record]:
    label: list[bytes] = []  # the last lines without a message
    above: Mark = ()  # a heading holds until the next one
    for index, piece in scan(lines):
        found = list(_in_piece(piece, place_of(piece, index)))
        if not found:
            text = lines[index] if piece.lines == 1 else b""
            label = [*label[1 - _LABEL_LINES :], text[:200]] if text else label
            continue
        at = None
        if label:
            (above, at), label = read_text(b" ".join(label)), []
        for record in found:
            record.above, record.at = above, at if record.at is None else record.at
        yield from found


def in_document(value: Any, shape: str, line: int, lines: int) -> Iterator[Record]:
    for record in _in_value(value, Record(line, lines, shape)):
        record.shape = shape
        yield record


def place_of(piece: Piece, index: int) -> Record:
    if piece.value is None or not (piece.before or piece.after):
        return Record(index, piece.lines, BARE)
    mark, at = read_text(b"%b %b" % (piece.before[-300:], piece.after[:100]))
    return Record(index, piece.lines, "messages within lines of text", mark, (), at)


def _in_piece(piece: Piece, place: Record) -> Iterator[Record]:
    if piece.value is not None:
        return _in_value(piece.value, place, piece.source)
    if not (damage := DAMAGED.search(piece.before)):
        return iter(())
    start = max(piece.before.rfind(b"{", 0, damage.start() + 1), 0)
    place = place.beside(*read_text(piece.before[:start][-300:]))
    return iter([place.holding("damaged", piece.before[start:])])


def _in_value(value: Any, place: Record, source: bytes | None = None) -> Iterator[Record]:
    if type(value) is dict:
        yield from _in_object(value, place, source)
    elif type(value) is str:
        yield from _in_string(value, place)
    elif type(value) is list:
        # A row such as [time, "in", message] has few plain items, and an array of rows none.
        plain = [item for item in value[:4] if type(item) is not dict]
        inner = place.beside(*read_fields(("t" * (type(i) is float), i) for i in plain))
        for item in value:
            yield from _in_value(item, inner)


def _in_object(value: Json, outer: Record, source: bytes | None) -> Iterator[Record]:
    keys = value.keys()
    if keys <= ENVELOPE and "jsonrpc" in value and len(value) > 1:
        yield outer.holding("whole", source or encode(value))
        return
    place = outer.beside(*read_fields((k, v) for k, v in value.items() if k not in ENVELOPE))
    if export := read_export(value):
        place.shape, direction, message = export
        place.mark = (direction,)
        if type(message) is str:
            yield place.holding("stderr", message.encode(errors="replace"))
        elif message is not None:
            yield place.holding("whole", encode(message))
        return
    if "jsonrpc" in value and keys & {"method", "result", "error"}:
        yield place.holding("whole", source or encode(value))
        return
    # What a message holds is its content, unless that is a whole message.
    message = _rebuild(value) if not ENVELOPE.isdisjoint(keys) else None
    around = value
    if message:
        around = {k: v for k, v in value.items() if k not in ENVELOPE or _is_whole(v)}
    if inner := _in_fields(around, place):
        yield from inner
    elif message and keys <= ENVELOPE:
        yield place.holding("rebuilt", encode(message))
    elif message and message.keys() & {"params", "result", "error"}:
        yield place.holding("loose", encode(message))


def _is_whole(value: Any) -> bool:
    return type(value) is dict and "jsonrpc" in value


def _in_fields(value: Json, place: Record) -> list[Record]:
    found: list[Record] = []
    for key, item in value.items():
        if type(item) is str and item[:3] == "eyJ" and _BASE64_OF_JSON.fullmatch(item):
            item = b64decode(item + "==").decode(errors="replace")
        if type(item) in (dict, list) or (type(item) is str and "{" in item):
            shape = f'JSON records, with messages under "{key[:40]}"'
            records = list(_in_value(item, place.beside(field_words("", key), None, shape)))
            # A logger may keep one message both as it came and parsed.
            if len(found) != 1 or len(records) != 1 or _differ(found[0], records[0]):
                found += records
            elif found[0].kind != "whole":
                found = records
    return found


def _in_string(text: str, outer: Record) -> Iterator[Record]:
    if "jsonrpc" in text or text.startswith("{"):
        lines = [line.strip() for line in text.encode(errors="replace").split(b"\n")]
        for record in in_lines(lines):
            place = outer.beside(
                record.above + record.mark, record.at if outer.at is None else None
            )
            yield place.holding(record.kind, record.data)


def _differ(one: Record, other: Record) -> bool:
    if one.kind != "whole" or other.kind != "whole":
        return False
    return one.data != other.data and read_record(one.data) != read_record(other.data)


def _rebuild(value: Json) -> Json | None:
    """The message that lacks only its "jsonrpc", which many loggers leave out."""
    message = {"jsonrpc": "2.0"} | {k: v for k, v in value.items() if k in ENVELOPE}
    if "result" in message or message.get("error") is not None:
        message.pop("method", None)  # which the logger looked up
        message.pop("params", None)
        message.pop("error" if message.get("error") is None else "result", None)
    elif message.get("id") is None:
        message.pop("id", None)
    return None if find_problem(message) else message
