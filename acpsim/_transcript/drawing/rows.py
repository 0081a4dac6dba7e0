"""What each drawing says of an event: one row, with what matters first."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, Literal

import msgspec

from acpsim._base.errors import printable, shorten
from acpsim._judge.rules import Violation
from acpsim._protocol.events import AskPermission, Prompt, ToolChange, Update, field, text_of
from acpsim._rpc.codec import encode
from acpsim._rpc.messages import Json
from acpsim._traffic.content import Content, ToolCall
from acpsim._traffic.events import Event, Side
from acpsim._traffic.exchanges import Exchange
from acpsim._traffic.traffic import Follower

WIDTH = 110
WHOLE = 1 << 40

_LONGEST_UNFOLDED = 3
_OUTPUTS: dict[Side, str] = {"agent": "its stdout", "client": "the agent's stdin"}
_LAST = {"sessionId": 1, "_meta": 2}  # they tell the least


class Row(msgspec.Struct, gc=False):
    """Neighbours with the same `run` can be folded into one row, of their `piece`s joined."""

    style: Literal["call", "answer", "noise", "note"]
    head: str
    detail: str = ""
    run: object = None
    piece: str = ""
    index: int = 0
    events: list[Event] = []
    findings: Sequence[Violation] = ()

    def text(self, width: int) -> str:
        return shorten(printable(f"{self.head} {self.detail[:width]}".rstrip()[: width + 1]), width)


def rows(
    events: Sequence[Event],
    findings: Iterable[Violation] = (),
    only: Container[int] | None = None,
    width: int = WIDTH,
) -> Iterator[Row]:
    """The rows of the events, or `only` of those indexes. Nothing is folded if `width` is WHOLE."""
    writer = _Writer(width)

    def by_run(row: Row) -> object:
        return row.run and not row.findings and (row.run, row.events[0].process)

    for run, group in groupby(writer.rows(events, findings, only), by_run):
        if not run or width == WHOLE:
            yield from group
        elif len(found := list(group)) <= _LONGEST_UNFOLDED:
            yield from found
        else:
            first = found[0]
            first.head += f" ×{len(found)}"
            first.piece = "".join(row.piece for row in found)
            first.detail = writer.json(first.piece)
            first.events = [row.events[0] for row in found]
            yield first


def summary_of(call: ToolCall) -> str:
    """A tool call's status, kind and title."""
    title = field(str, call.fields, "title")
    words = call.status, field(str, call.fields, "kind"), title and encode(title).decode()
    return " ".join(filter(None, words))


class _Writer:
    def __init__(self, width: int) -> None:
        self._width = width
        self._tools: dict[tuple[int, str | None], Content] = defaultdict(Content)

    def rows(
        self, events: Sequence[Event], findings: Iterable[Violation], only: Container[int] | None
    ) -> Iterator[Row]:
        found = defaultdict(list)
        for finding in findings:
            found[finding.event].append(finding)
        follower = Follower()
        for index, event in enumerate(events):
            row = self._row(event, follower.take(index, event))
            if only is None or index in only:
                row.index, row.events, row.findings = index, [event], found.get(index, ())
                yield row

    def json(self, value: Any) -> str:
        data = encode(value[: self._width] if type(value) is str else value)
        if type(value) is not str and b'"_meta":' in data:
            data = encode(_in_order(value))
        return data[: 4 * self._width].decode(errors="ignore")

    def _row(self, event: Event, exchange: Exchange | None) -> Row:
        if exchange and exchange.clean and not exchange.answer:
            return self._call(exchange)
        if (message := event.message) is None:
            return self._other(event)
        head = f"{shorten(exchange.method) if exchange else 'answer'} ({self.json(message['id'])})"
        if error := message.get("error"):
            extra = f" {self.json(error['data'])}" if "data" in error else ""
            detail = f"{error['code']} {error['message'][: self._width]}{extra}"
            return Row("answer", f"{head} error", detail)
        return Row("answer", f"{head} result", self._fields(message["result"]))

    def _call(self, call: Exchange) -> Row:
        head = shorten(call.method) + (f" ({self.json(call.id)})" if call.is_request else "")
        params = call.params
        match call.meaning:
            case ToolChange(kind=kind) as change if not call.is_request:
                return Row("call", kind, self._tool(call, change, {}))
            case Update(session, kind, fields) if kind and not call.is_request:
                if kind.endswith("_chunk") and (text := text_of(fields.get("content"))) is not None:
                    run = kind, session, call.side, field(str, fields, "messageId")
                    return Row("call", shorten(kind), self.json(text), run, text)
                return Row("call", shorten(kind), self._fields(_without_kind(call.meaning)))
            case AskPermission(tool=change, options=options) if change.id:
                offered = [field(str, option, "optionId") for option in options]
                return Row("call", head, self._tool(call, change, {"options": offered}))
            case Prompt(blocks=[block]) if (text := text_of(block)) is not None:
                params = {**params, "prompt": text}
        return Row("call", head, "" if params is None else self._fields(params))

    def _tool(self, call: Exchange, change: ToolChange, first: Json) -> str:
        """The call as it stands now, and then what this message adds."""
        summary = summary_of(self._tools[call.process, change.session].change_call(change))
        rest = first | _without_kind(change)
        rest["toolCallId"] = rest.pop("toolCallId", None)
        return f"{summary} {self._fields(rest, 'status', 'kind', 'title')}"

    def _other(self, event: Event) -> Row:
        data = event.data
        match event.kind:
            case "line" | "cut":
                head = "cut off:" if event.kind == "cut" else "not JSON-RPC:"
                start = data[: 4 * self._width].decode(errors="backslashreplace")
                return Row("noise", "too long:" if event.overlong else head, start)
            case "stderr":
                return Row("note", "stderr", self.json(data), "stderr", data)
            case "spawn":
                given = {key: value for key, value in (data or {}).items() if value}
                return Row("note", "spawn", self._fields(given) if given else "")
            case "eof":
                return Row("note", f"closes {_OUTPUTS[event.side]}")
        killed = data is not None and data < 0
        return Row("note", f"killed by signal {-data}" if killed else f"exit {data}")

    def _fields(self, value: Any, *without: str) -> str:
        """An object as `key=value` pairs."""
        if type(value) is not dict or not value:
            return self.json(value)
        keys = sorted((key for key in value if key not in without), key=lambda k: _LAST.get(k, 0))
        return " ".join(f"{key}={self.json(value[key])}" for key in keys[: self._width])


def _without_kind(update: Update) -> Json:
    return {key: value for key, value in update.fields.items() if value != update.kind}


def _in_order(value: Any) -> Any:
    """The value with each `_meta` last."""
    if type(value) is dict:
        return {key: _in_order(value[key]) for key in sorted(value, key="_meta".__eq__)}
    return [_in_order(item) for item in value] if type(value) is list else value
