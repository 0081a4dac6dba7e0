"""Works out who wrote each line of a log that does not say."""

from collections.abc import Iterable
from typing import Any

from acpsim._base.errors import INVALID_REQUEST, PARSE_ERROR
from acpsim._protocol.dialect import fits
from acpsim._protocol.events import Handshake, OpenSession, TurnEnded, field
from acpsim._rpc.messages import Json, RequestId, is_id, salvage
from acpsim._traffic.events import OTHER, Event, Side
from acpsim._traffic.exchanges import Connection, Exchange


def direct(lines: Iterable[bytes]) -> list[Event]:
    """The lines as events. Each further handshake begins a process; noise is the agent's."""
    events: list[Event] = []
    link, greeted = _Speakers(1), False
    for line in lines:
        event = Event(0.0, link.process, "agent", "line", line)
        message = event.message or salvage(line)
        if message and _is_remark(message):
            event.kind, event.data = "stderr", line.decode(errors="replace")
        elif message:
            if isinstance(link.dialect.read_call(message.get("method", ""), None), Handshake):
                link, greeted = _Speakers(link.process + 1) if greeted else link, True
            event.process, event.side = link.process, link.hear(message, len(events))
        events.append(event)
    return events


def begins_midway(first: Json) -> bool:
    """A client that keeps its agent between runs logs no handshake the second time."""
    dialect, name = Connection().dialect, first.get("method", "")
    if isinstance(meaning := dialect.read_call(name, None), OpenSession):
        return meaning.how != "new"
    method = dialect.methods.get(name)
    return not method or method.page not in ("initialization", "authentication")


def _is_remark(message: Json) -> bool:
    """Whether it is the logger's own report of a failure, which acpx prints as an error."""
    if "method" in message or "error" not in message or message["id"] is not None:
        return False
    return message["error"]["code"] not in (PARSE_ERROR, INVALID_REQUEST)


class _Speakers(Connection):
    def __init__(self, process: int) -> None:
        super().__init__(process)
        self._answered_by: dict[RequestId, Side] = {}

    def hear(self, message: Json, index: int) -> Side:
        side = self._caller(message) if "method" in message else self._answerer(message)
        self.take(side, message, index)
        return side

    def _asked(self, id: RequestId) -> list[Exchange]:
        """Each side's open request with this id, the latest first."""
        found = (self.open[side, id][-1] for side in OTHER.values() if (side, id) in self.open)
        return sorted(found, key=lambda exchange: -exchange.index)

    def _caller(self, message: Json) -> Side:
        method = self.dialect.methods.get(message["method"])
        if method and method.side != "both":
            return OTHER[method.side]
        cancelled = field(dict, message, "params").get("requestId")
        if method and is_id(cancelled) and (asked := self._asked(cancelled)):
            return asked[0].side
        if "id" in message and (asked := self._asked(message["id"])):
            return OTHER[asked[-1].side]  # a side does not use an id twice at once
        return "agent" if self.turns or "id" not in message else "client"

    def _answerer(self, message: Json) -> Side:
        # Where both sides use the id, the result's shape tells; failing that, the latest asker.
        if asked := self._asked(message["id"]):
            best = max(asked, key=lambda exchange: self._fits(exchange, message.get("result")))
            self._answered_by[message["id"]] = OTHER[best.side]
        return self._answered_by.get(message["id"], "agent")

    def _fits(self, asked: Exchange, result: Any) -> bool:
        meaning = asked.meaning and self.dialect.read_result(asked.meaning, result)
        if isinstance(meaning, TurnEnded):  # agents add fields of their own to this one
            return meaning.stop_reason is not None
        method = self.dialect.methods.get(asked.method)
        return bool(method and method.result and fits(result, self.dialect.shape(method.result)))
