"""Reads a transcript's file, or a plain log."""

import os
import re
from base64 import b64decode
from codecs import BOM_UTF8
from collections.abc import Callable
from itertools import islice
from typing import Any

import msgspec

from acpsim._base.errors import InputError
from acpsim._files import decode_text
from acpsim._rpc.codec import encode, read_record
from acpsim._rpc.framing import Overlong
from acpsim._rpc.messages import Json
from acpsim._traffic.events import Event, Observer
from acpsim._transcript.plain_log import begins_midway, direct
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


class Contents(msgspec.Struct):
    observer: Observer
    unseen: set[str]
    events: list[Event] = msgspec.field(default_factory=list)
    notes: list[str] = msgspec.field(default_factory=list)


def read_transcript(path: str | os.PathLike[str]) -> Contents:
    name = os.fspath(path)
    lines = _read_lines(name)
    if not lines:
        raise InputError(f"{name} is empty; it should hold a transcript or JSON-RPC messages")
    header = read_header(lines[0][1], name)
    if header is None:
        return _read_plain_log(lines, name)
    contents = Contents(header["observer"], set(header.get("unseen", ())))
    last_lines: dict[int, int] = {}  # of the processes that were killed while they wrote
    for number, line in lines[1:]:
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
            raise InputError(f"{name}, line {damaged}: this event is no valid JSON; mend it")
    return contents


def _read_lines(name: str) -> list[tuple[int, bytes]]:
    """The lines that are not blank, in UTF-8, with their numbers."""
    try:
        with open(name, "rb") as file:
            data = file.read()
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from None
    # UTF-8 is left as bytes: a kill can cut a character in two, and a log can hold any noise.
    if b"\0" in data[:4]:
        data = decode_text(data, name).encode()
    lines = data.split(b"\n" if b"\n" in data else b"\r")
    stripped = (line.removeprefix(BOM_UTF8).strip() for line in lines)
    return [(number, line) for number, line in enumerate(stripped, 1) if line]


def _event_after_cut(line: bytes) -> tuple[bytes, Any]:
    """The event that one writer appended to the line that another was killed in."""
    for stamp in islice(re.finditer(STAMP, line), 4):
        if (record := read_record(line[stamp.start() :])) is not None:
            return line[stamp.start() :], record
    return line, None


def _event(record: Any, line: bytes) -> Event:
    if type(record) is not dict:
        raise ValueError("an event is a JSON object on one line; mend or remove this line")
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


def _read_plain_log(lines: list[tuple[int, bytes]], name: str) -> Contents:
    contents = Contents("proxy", {"end"})
    number, last = lines[-1]
    if last.startswith(b"{") and read_record(last) is None:
        contents.notes.append(f"line {number} is cut off or damaged, and was skipped")
        lines = lines[:-1]
    contents.events = direct(line for _, line in lines)
    first = next(filter(None, (event.message for event in contents.events)), None)
    if first is None:
        raise InputError(
            f"{name} has neither a transcript's header on its first line nor any JSON-RPC message; "
            "both hold one JSON object a line"
        )
    if begins_midway(first):
        contents.notes.append("the log begins in mid-connection, so some rules cannot be checked")
        contents.unseen.add("start")
    return contents
