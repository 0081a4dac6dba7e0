"""Reads a transcript's file, or a log."""

import os
import re
from base64 import b64decode
from codecs import BOM_UTF8
from collections.abc import Callable
from itertools import islice
from typing import Any

from acpsim._base.errors import InputError
from acpsim._files import decode_text, read_bytes
from acpsim._rpc.codec import encode, read_record
from acpsim._rpc.framing import Overlong
from acpsim._rpc.messages import Json
from acpsim._traffic.events import Event
from acpsim._transcript.contents import Contents
from acpsim._transcript.writer import STAMP, read_header

_FIELDS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "at": ("a number of seconds", lambda v: type(v) in (int, float) and abs(v) < 1e15),
    "process": ("an integer", lambda v: type(v) is int),
    "from": ('"agent" or "client"', lambda v: v in ("agent", "client")),
}
_KINDS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "message": ("JSON", lambda v: True),
    "raw": ("base64", lambda v: type(v) is str),
    "stderr": ("a string", lambda v: type(v) is str),
    "spawn": ("an object", lambda v: v is None or type(v) is dict),
    "eof": ("true", lambda v: v is True),
    "exit": ("an integer", lambda v: v is None or type(v) is int),
}


def read_transcript(path: str | os.PathLike[str]) -> Contents:
    return parse_transcript(read_bytes(path), os.fspath(path))


def parse_transcript(data: bytes, name: str) -> Contents:
    lines = _split(data, name)
    filled = ((number, line) for number, line in enumerate(lines, 1) if line)
    if (first := next(filled, None)) is None:
        raise InputError(f"{name} is empty; it should hold a transcript or JSON-RPC messages")
    header = read_header(first[1], name)
    if header is None:
        from acpsim._transcript.logs.reader import read_log

        return read_log(lines, name)
    contents = Contents(header["observer"], set(header.get("unseen", ())))
    last_lines: dict[int, int] = {}  # of the processes that were killed while they wrote
    for number, line in filled:
        record = read_record(line)
        if record is None and line.startswith(b"{"):
            contents.notes.append(f"line {number} is cut off or damaged, and was skipped")
            contents.unseen.add("end")
            if stamp := re.match(STAMP, line):
                last_lines[int(stamp[2])] = number
            line, record = _event_after_cut(line)
            if record is None:
                continue
        try:
            contents.events.append(_event(record, line))
        except ValueError as error:
            raise InputError(f"{name}, line {number}: {error}") from None
        if damaged := last_lines.get(record["process"]):
            # No kill explains that, and the judge would blame someone for the missing event.
            raise InputError(f"{name}, line {damaged}: this event is no valid JSON; fix it")
    return contents


def _split(data: bytes, name: str) -> list[bytes]:
    # UTF-8 is left as bytes: a kill can cut a character in two, and a log can hold any noise.
    if b"\0" in data[:4]:
        data = decode_text(data, name).encode()
    lines = data.split(b"\n" if b"\n" in data else b"\r")
    return [line.removeprefix(BOM_UTF8).strip() for line in lines]


def _event_after_cut(line: bytes) -> tuple[bytes, Any]:
    """The event that one writer appended to the line that another was killed in."""
    for stamp in islice(re.finditer(STAMP, line), 4):
        if (record := read_record(line[stamp.start() :])) is not None:
            return line[stamp.start() :], record
    return line, None


def _event(record: Any, line: bytes) -> Event:
    if type(record) is not dict:
        raise ValueError("an event is a JSON object on one line; fix or remove this line")
    if "format" in record:
        raise ValueError("a second transcript begins here; keep each in a file of its own")
    kinds = [kind for kind in _KINDS if kind in record]
    if len(kinds) != 1:
        raise ValueError(f"an event has exactly one of {', '.join(_KINDS)}")
    for key, (wanted, fits) in (*_FIELDS.items(), (kinds[0], _KINDS[kinds[0]])):
        if key not in record or not fits(record[key]):
            raise ValueError(f'"{key}" must be {wanted}')
    return Event(float(record["at"]), record["process"], record["from"], *_body(record, line))


def _body(record: Json, line: bytes) -> tuple[Any, Any]:
    """An event's kind and data."""
    if "message" in record:
        _, found, rest = line.partition(b'"message":')
        as_written = found and list(record) == ["at", "process", "from", "message"]
        return "line", rest[:-1].strip() if as_written else encode(record["message"])
    if "raw" in record:
        try:
            data = b64decode(record["raw"], validate=True)
        except ValueError:
            raise ValueError('"raw" must be base64') from None
        kind = "cut" if record.get("cut") else "line"
        return kind, Overlong(data) if record.get("overlong") else data
    kind = next(kind for kind in _KINDS if kind in record)
    return kind, None if kind == "eof" else record[kind]
