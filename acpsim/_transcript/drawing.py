"""Draws events as a ladder of text, or as a Mermaid diagram."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, Literal

import msgspec

from acpsim._base.errors import printable, shorten
from acpsim._protocol.events import Prompt, Update, text_of
from acpsim._protocol.v1 import UPDATE_KEY
from acpsim._rpc.codec import encode
from acpsim._traffic.events import Event, Side
from acpsim._traffic.exchanges import Exchange
from acpsim._traffic.traffic import Follower

_WIDTH = 110
_LONGEST_UNFOLDED = 3


class _Row(msgspec.Struct, gc=False):
    """Neighbours with the same `run` can be folded into one row, of their `piece`s joined."""

    index: int
    event: Event
    style: Literal["call", "answer", "noise", "note"]
    head: str
    detail: str = ""
    run: object = None
    piece: str = ""

    def text(self, width: int) -> str:
        return shorten(printable(f"{self.head} {self.detail[:width]}".rstrip()[: width + 1]), width)


def ladder(events: Sequence[Event]) -> str:
    """One row an event: its index, its time, its process if there are several, and what it was."""
    if not events:
        return "(no events)"
    digits = len(str(len(events) - 1))
    timed = any(event.at for event in events)
    several = any(event.process != events[0].process for event in events)
    lines = []
    for row in _rows(events):
        event = row.event
        if row.style == "note":
            who = "client         " if event.side == "client" else "          agent"
        else:
            who = "client -> agent" if event.side == "client" else "client <- agent"
        time = f" {event.at:7.3f}" if timed else ""
        process = f" {event.process}" if several else ""
        lines.append(f"{row.index:>{digits}}{time}  {who}{process}  {row.text(_WIDTH)}")
    return "\n".join(lines)


def mermaid(events: Sequence[Event]) -> str:
    processes = {p: f"A{n}" for n, p in enumerate(dict.fromkeys(e.process for e in events), 1)}
    lines = ["participant C as Client"]
    for process, agent in processes.items():
        lines.append(f"participant {agent} as Agent{f' {process}' if len(processes) > 1 else ''}")
    for row in _rows(events):
        ends = "C", processes[row.event.process]
        source, target = ends if row.event.side == "client" else ends[::-1]
        # Mermaid gives meaning to most punctuation. Its entities keep that as text.
        text = re.sub(r"""[^\w "'(),./=?!\[\]{}…×-]""", lambda m: f"#{ord(m[0])};", row.text(80))
        if row.style == "note":
            lines.append(f"Note over {source}: {text}")
        else:
            arrow = {"call": "->>", "answer": "-->>", "noise": "-x"}[row.style]
            lines.append(f"{source}{arrow}{target}: {text}")
    return "sequenceDiagram\n" + "".join(f"    {line}\n" for line in lines)


def _rows(events: Sequence[Event]) -> Iterator[_Row]:
    take = Follower().take
    rows = (_row(index, event, take(index, event)) for index, event in enumerate(events))
    for (run, _, _), group in groupby(rows, lambda r: (r.run, r.event.process, r.event.side)):
        found = list(group)
        if run is None or len(found) <= _LONGEST_UNFOLDED:
            yield from found
        else:
            first = found[0]
            first.head += f" ×{len(found)}"
            first.detail = _json("".join(row.piece for row in found[:_WIDTH]))
            yield first


def _row(index: int, event: Event, exchange: Exchange | None) -> _Row:
    if (message := event.message) is None:
        return _other_row(index, event)
    head = shorten(exchange.method) if exchange else "nothing asked"
    head += f" ({_json(message['id'])})" if "id" in message else ""
    if not exchange or exchange.answer:
        if error := message.get("error"):
            extra = f" {_json(error['data'])}" if "data" in error else ""
            detail = f"{error['code']} {error['message'][:_WIDTH]}{extra}"
            return _Row(index, event, "answer", f"{head} error", detail)
        return _Row(index, event, "answer", f"{head} result", _fields(message["result"]))
    params = exchange.params
    match exchange.meaning:
        case Update(session, kind, fields) if kind and not exchange.is_request:
            row = _Row(index, event, "call", shorten(kind))
            if kind.endswith("_chunk") and (text := text_of(fields.get("content"))) is not None:
                row.run, row.piece = (kind, session), text[:_WIDTH]
            rest = {key: value for key, value in fields.items() if key != UPDATE_KEY}
            row.detail = _json(row.piece) if row.run else _fields(rest)
            return row
        case Prompt(blocks=[block]) if (text := text_of(block)) is not None:
            params = {**params, "prompt": text}
    return _Row(index, event, "call", head, "" if params is None else _fields(params))


def _other_row(index: int, event: Event) -> _Row:
    data = event.data
    match event.kind:
        case "line" | "cut":
            head = "cut off:" if event.kind == "cut" else "no message:"
            start = data[: 4 * _WIDTH].decode(errors="backslashreplace")
            return _Row(index, event, "noise", "too long:" if event.overlong else head, start)
        case "stderr":
            return _Row(index, event, "note", "stderr", _json(data), "stderr", data[:_WIDTH])
        case "spawn":
            given = {key: value for key, value in (data or {}).items() if value}
            return _Row(index, event, "note", "spawn", _fields(given) if given else "")
        case "eof":
            return _Row(index, event, "note", f"closes {_OUTPUTS[event.side]}")
    killed = data is not None and data < 0
    return _Row(index, event, "note", f"killed by signal {-data}" if killed else f"exit {data}")


_OUTPUTS: dict[Side, str] = {"agent": "its stdout", "client": "the agent's stdin"}


def _fields(value: Any) -> str:
    """An object as `key=value` pairs, with the session's id last, as it tells the least."""
    if type(value) is not dict or not value:
        return _json(value)
    keys = sorted(value, key=lambda key: key == "sessionId")[:_WIDTH]
    return " ".join(f"{key}={_json(value[key])}" for key in keys)


def _json(value: Any) -> str:
    short = value[:_WIDTH] if type(value) is str else value
    return encode(short)[: 4 * _WIDTH].decode(errors="ignore")
