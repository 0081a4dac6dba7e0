"""Works out who wrote each line of a log that does not say."""

from collections.abc import Iterable
from typing import Any

from acpsim._base.errors import INVALID_REQUEST, PARSE_ERROR
from acpsim._protocol.v1.methods import METHODS, is_spotless, load_shape
from acpsim._rpc.messages import Json, RequestId, is_id, salvage
from acpsim._traffic.events import OTHER, Event, Side


def direct(lines: Iterable[bytes]) -> list[Event]:
    """The lines as events. Each further `initialize` begins a process; noise is the agent's."""
    events = []
    process, speakers = 1, _Speakers()
    for line in lines:
        event = Event(0.0, process, "agent", "line", line)
        message = event.message or salvage(line)
        if message and _is_remark(message):
            event.kind, event.data = "stderr", line.decode(errors="replace")
        elif message:
            if message.get("method") == "initialize" and speakers.initialized:
                process, speakers = process + 1, _Speakers()
            event.process, event.side = process, speakers.of(message)
        events.append(event)
    return events


def begins_midway(first: Json) -> bool:
    """A client that keeps its agent between runs logs no handshake the second time."""
    return first.get("method") not in ("initialize", "authenticate", "session/new")


def _is_remark(message: Json) -> bool:
    """Whether it is the logger's own report of a failure, which acpx prints as an error."""
    if "method" in message or "error" not in message or message["id"] is not None:
        return False
    return message["error"]["code"] not in (PARSE_ERROR, INVALID_REQUEST)


class _Speakers:
    def __init__(self) -> None:
        self.initialized = False
        self._turns = 0
        # For each id, the method that each side awaits an answer to; the latest comes last.
        self._asked: dict[RequestId, dict[Side, str]] = {}
        self._answered_by: dict[RequestId, Side] = {}

    def of(self, message: Json) -> Side:
        if "method" not in message:
            return self._answerer(message)
        side = self._caller(message)
        self.initialized |= message["method"] == "initialize"
        if "id" in message:
            self._asked.setdefault(message["id"], {})[side] = message["method"]
            self._turns += message["method"] == "session/prompt"
        return side

    def _caller(self, message: Json) -> Side:
        method = METHODS.get(message["method"])
        if method and method.side != "both":
            return OTHER[method.side]
        params = message.get("params")
        cancelled = params.get("requestId") if method and type(params) is dict else None
        if is_id(cancelled) and (askers := self._asked.get(cancelled)):
            return next(reversed(askers))
        if "id" in message and (askers := self._asked.get(message["id"])):
            return OTHER[next(iter(askers))]  # a side does not use an id twice at once
        return "agent" if self._turns or "id" not in message else "client"

    def _answerer(self, message: Json) -> Side:
        askers = self._asked.get(message["id"])
        if not askers:
            return self._answered_by.get(message["id"], "agent")
        # Where both sides use the id, the result's shape tells; failing that, the latest asker.
        asker = max(reversed(askers), key=lambda side: _fits(askers[side], message.get("result")))
        self._turns -= askers.pop(asker) == "session/prompt"
        self._answered_by[message["id"]] = OTHER[asker]
        return OTHER[asker]


def _fits(name: str, result: Any) -> bool:
    if name == "session/prompt":  # agents add fields of their own to this one
        return type(result) is dict and "stopReason" in result
    method = METHODS.get(name)
    return bool(method and method.result and is_spotless(result, load_shape(method.result)))
