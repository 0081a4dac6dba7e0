"""What a test asks of the agent's transcript."""

import threading
from collections import Counter
from difflib import get_close_matches
from functools import lru_cache
from typing import Any, Self

from acpsim._base.errors import InputError, shorten
from acpsim._protocol.dialect import Dialect
from acpsim._protocol.events import Update
from acpsim._protocol.versions import dialect_for
from acpsim._traffic.events import OTHER, Side
from acpsim._traffic.exchanges import Exchange
from acpsim._transcript.transcript import Transcript

_OTHER_WAY = {
    "client": "goes to the client, so the agent never receives it; see `sent` and `wait_for_sent`",
    "agent": "goes to the agent, so it is never sent; see `received` and `wait_for`",
}


class Views:
    """Indexes the events that hold calls and answers. What it hands out is decoded afresh."""

    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript
        self._lock = threading.Lock()
        self._exchanges: object = None

    def catch_up(self) -> Self:
        with self._lock:
            exchanges = self._transcript._traffic.at
            if exchanges is not self._exchanges:  # it has been read anew
                self._exchanges, self._read = exchanges, 0
                self.calls: dict[Side, dict[str, list[int]]] = {"client": {}, "agent": {}}
                self._latest: dict[str, dict[str, int]] = {"result": {}, "error": {}}
            for index, exchange in enumerate(exchanges[self._read :], self._read):
                self._read += 1
                if exchange:
                    self._note(index, exchange)
        return self

    def latest(self, part: str) -> dict[str, Any]:
        """For each method that the agent called, the client's latest `result` or `error`."""
        return {name: self.part(index, part) for name, index in self._latest[part].copy().items()}

    def part(self, index: int, name: str) -> Any:
        return (self._transcript.events[index].message or {}).get(name)

    def summary(self, side: Side) -> str:
        counts = Counter({name: len(places) for name, places in self.calls[side].items()})
        return ", ".join(f"{shorten(m)} ({n})" for m, n in counts.most_common(20)) or "nothing"

    @staticmethod
    @lru_cache
    def check_name(side: Side, name: str, versions: tuple[int, ...]) -> None:
        """Refuse a method, or a kind of update, that this side cannot send in these versions."""
        spoken = list(map(dialect_for, versions))
        if any(name in _sent_by(side, dialect) for dialect in spoken):
            return
        if any(name in _sent_by(OTHER[side], dialect) for dialect in spoken):
            raise InputError(f"{name} {_OTHER_WAY[side]}")
        if name in _sent_by(side, dialect_for(1)):
            raise InputError(f"{name} is of ACP v1, which this agent does not speak")
        for dialect in spoken:
            dialect.check_spelling(name)
            kinds = sorted(dialect.update_kinds()) if side == "agent" else []
            if not name.startswith("_") and (near := get_close_matches(name, kinds, 1, 0.85)):
                raise InputError(f"unknown kind of update {name!r}; did you mean {near[0]!r}?")

    def _note(self, index: int, exchange: Exchange) -> None:
        last = exchange.answer
        if exchange.index == index:
            # A client may miss what follows noise, but the agent has sent it all the same.
            if exchange.clean or exchange.side == "agent":
                calls = self.calls[exchange.side]
                calls.setdefault(exchange.method, []).append(index)
                if exchange.side == "agent" and isinstance(exchange.meaning, Update):
                    calls.setdefault(exchange.meaning.kind, []).append(index)
        elif exchange.side == "agent" and last and last.index == index and last.clean:
            self._latest["error" if last.error else "result"][exchange.method] = index


def _sent_by(side: Side, dialect: Dialect) -> set[str]:
    methods = (dialect.methods | dialect.unstable).items()
    names = {name for name, method in methods if method.side != side}
    return names | dialect.update_kinds() if side == "agent" else names
