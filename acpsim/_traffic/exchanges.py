"""Pairs the requests of one connection with their answers, and gathers its turns."""

from typing import Any

import msgspec

from acpsim._protocol import events
from acpsim._protocol.events import Meaning
from acpsim._protocol.versions import dialect_for, dialect_shown_by
from acpsim._rpc.messages import Json, RequestId
from acpsim._traffic.events import OTHER, Side
from acpsim._traffic.turns import Turn as Turn
from acpsim._traffic.turns import Turns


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
        self.turns = Turns()
        self.running = self.turns.running
        self._agreed = False  # on a version

    def take(
        self, side: Side, message: Json, index: int = 0, *, clean: bool = True
    ) -> Exchange | None:
        """The exchange that the message begins, or that it answers; None for a stray answer."""
        if not self._agreed:
            self.dialect = dialect_shown_by(message, self.dialect)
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
            self._agreed = True
        elif exchange.turn and exchange.side == "client" and isinstance(asked, events.Prompt):
            self.turns.answer(exchange.turn, meaning, error, index)
        return exchange

    def _take_call(self, side: Side, message: Json, index: int, clean: bool) -> Exchange | None:
        method, params, asks = message["method"], message.get("params"), "id" in message
        meaning = self.dialect.read_call(method, params)
        if self._agreed and isinstance(meaning, events.Handshake):  # the client begins anew
            self._agreed = False
            return self.take(side, message, index, clean=clean)
        exchange = Exchange(
            index, self.process, side, method, params, asks, message.get("id"), meaning, clean
        )
        if asks:
            self.open.setdefault((side, exchange.id), []).append(exchange)
        exchange.turn = self.running(meaning.session if meaning else events.session_of(params))
        if isinstance(meaning, events.Update) and side == "agent":
            self.turns.update(meaning, index)
        elif isinstance(meaning, events.Prompt) and asks and side == "client":
            exchange.turn = self.turns.begin(meaning, index)
        elif isinstance(meaning, events.AskPermission) and side == "agent":
            if self.dialect.asking_updates and meaning.tool.id:
                self.turns.update(meaning.tool, index)
        elif exchange.turn and isinstance(meaning, events.Cancel | events.CloseSession):
            exchange.turn.cancelled = True
        return exchange
