"""The exchanges and turns of a whole transcript."""

import threading

from acpsim._rpc.messages import salvage
from acpsim._traffic.events import Event, Side
from acpsim._traffic.exchanges import Connection, Exchange, Turn


class Follower:
    """Follows the events of any number of processes, and keeps only what is still open."""

    def __init__(self) -> None:
        self.connections: dict[int, Connection] = {}

    def take(self, index: int, event: Event) -> Exchange | None:
        """The exchange that the event begins or answers, if it does."""
        if event.process not in self.connections:
            self.connections[event.process] = Connection(event.process)
        if event.kind != "line":
            return None
        whole = event.message
        if (message := whole or salvage(event.data)) is None:
            return None
        return self.connections[event.process].take(event.side, message, index, clean=bool(whole))


class Traffic(Follower):
    """Keeps all that it has read. `at` holds, for each event, the exchange that it belongs to."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._forget()

    def calls(self, side: Side, method: str) -> list[Exchange]:
        return self.by_method[side].get(method, [])

    def catch_up(self, events: list[Event]) -> None:
        """Read the events that are new."""
        with self._lock:
            if self._is_outdated(events):
                self._forget()
            for index in range(len(self.at), len(events)):
                self._add(index, events[index])

    def _forget(self) -> None:
        self.connections = {}
        self.at: list[Exchange | None] = []
        self.exchanges: list[Exchange] = []
        self.turns: list[Turn] = []
        self.by_method: dict[Side, dict[str, list[Exchange]]] = {"agent": {}, "client": {}}
        self._last: Event | None = None
        self._last_output: dict[int, Event] = {}

    def _is_outdated(self, events: list[Event]) -> bool:
        """A user may edit the list, and a crash cuts the last lines that its agent had written."""
        if self._last and (
            len(events) < len(self.at) or events[len(self.at) - 1] is not self._last
        ):
            return True
        return any(event.kind == "cut" for event in self._last_output.values())

    def _add(self, index: int, event: Event) -> None:
        self._last = event
        self.at.append(exchange := self.take(index, event))
        if event.kind == "exit":
            self._last_output.pop(event.process, None)
        elif event.kind == "line" and event.side == "agent":
            self._last_output[event.process] = event
        if exchange and not exchange.answer:
            self.exchanges.append(exchange)
            self.by_method[exchange.side].setdefault(exchange.method, []).append(exchange)
            if exchange.turn and exchange.turn.began == index:
                self.turns.append(exchange.turn)
