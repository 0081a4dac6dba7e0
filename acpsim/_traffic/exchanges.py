"""Pairs the requests of one connection with their answers, and gathers its turns."""

from collections import deque
from typing import Any

import msgspec

from acpsim._protocol import events
from acpsim._protocol.events import Meaning
from acpsim._protocol.versions import dialect_for
from acpsim._rpc.messages import Json, RequestId
from acpsim._traffic.content import Content
from acpsim._traffic.events import OTHER, Side


class Turn(msgspec.Struct, eq=False):
    """A prompt with its updates and its ending. `began` and `ended` are indexes of events."""

    session: str | None
    blocks: list[Any]
    began: int
    updates: list[events.Update] = []
    ended: int | None = None
    stop_reason: str | None = None
    error: Json | None = None

    def content(self) -> Content:
        return Content(self.updates)


class Answer(msgspec.Struct, gc=False):
    index: int
    result: Any
    error: Json | None
    meaning: Meaning | None
    clean: bool


class Exchange(msgspec.Struct, eq=False):
    """A request with its answer, or a notification.

    It is not `clean` if noise stood before it on its line, so that its receiver may have missed
    it. `turn` is the one that it began, or else the one that was running in its session.
    """

    index: int
    process: int
    side: Side
    method: str
    params: Any
    is_request: bool
    id: RequestId
    meaning: Meaning | None
    clean: bool
    turn: Turn | None = None
    answer: Answer | None = None


class Connection:
    """Follows the messages of one process, and keeps only what is still open."""

    def __init__(self, process: int = 1) -> None:
        self.process = process
        self.dialect = dialect_for()
        # Requests that share an id are answered in their order.
        self.open: dict[tuple[Side, RequestId], list[Exchange]] = {}
        # For each session, the first turn runs and the rest wait.
        self.turns: dict[str | None, deque[Turn]] = {}

    def take(
        self, side: Side, message: Json, index: int = 0, *, clean: bool = True
    ) -> Exchange | None:
        """The exchange that the message begins, or that it answers; None for a stray answer."""
        if "method" in message:
            return self._take_call(side, message, index, clean)
        key = OTHER[side], message["id"]
        if key not in self.open:
            return None
        exchange = self.open[key].pop(0)
        if not self.open[key]:
            del self.open[key]
        result, error, asked = message.get("result"), message.get("error"), exchange.meaning
        meaning = self.dialect.read_result(asked, result) if asked and not error else None
        exchange.answer = Answer(index, result, error, meaning, clean)
        if isinstance(meaning, events.Handshake):
            self.dialect = dialect_for(meaning.version)
        elif exchange.turn and exchange.side == "client" and isinstance(asked, events.Prompt):
            self._end_turn(exchange.turn, index, meaning, error)
        return exchange

    def running(self, session: str | None) -> Turn | None:
        return self.turns[session][0] if session in self.turns else None

    def _take_call(self, side: Side, message: Json, index: int, clean: bool) -> Exchange:
        method, params, asks = message["method"], message.get("params"), "id" in message
        meaning = self.dialect.read_call(method, params)
        exchange = Exchange(
            index, self.process, side, method, params, asks, message.get("id"), meaning, clean
        )
        if asks:
            self.open.setdefault((side, exchange.id), []).append(exchange)
        if isinstance(meaning, events.Prompt) and asks and side == "client":
            exchange.turn = Turn(meaning.session, meaning.blocks, index)
            self.turns.setdefault(meaning.session, deque()).append(exchange.turn)
        else:
            exchange.turn = self.running(events.session_of(params))
            if exchange.turn and isinstance(meaning, events.Update) and side == "agent":
                exchange.turn.updates.append(meaning)
        return exchange

    def _end_turn(self, turn: Turn, index: int, how: Meaning | None, error: Json | None) -> None:
        turn.ended, turn.error = index, error
        turn.stop_reason = how.stop_reason if isinstance(how, events.TurnEnded) else None
        self.turns[turn.session].remove(turn)
        if not self.turns[turn.session]:
            del self.turns[turn.session]
