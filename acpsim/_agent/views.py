"""What a test asks of the agent's transcript."""

import threading
from collections import Counter
from typing import Any, Self

from acpsim._base.errors import shorten
from acpsim._transcript.transcript import Transcript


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
                self.calls: dict[str, list[int]] = {}
                self._latest: dict[str, dict[str, int]] = {"result": {}, "error": {}}
            for index, exchange in enumerate(exchanges[self._read :], self._read):
                self._read += 1
                if exchange and exchange.side == "client":
                    if exchange.index == index and exchange.clean:
                        self.calls.setdefault(exchange.method, []).append(index)
                elif exchange and (last := exchange.answer) and last.index == index and last.clean:
                    self._latest["error" if last.error else "result"][exchange.method] = index
        return self

    def latest(self, part: str) -> dict[str, Any]:
        """For each method that the agent called, the client's latest `result` or `error`."""
        return {name: self.part(index, part) for name, index in self._latest[part].copy().items()}

    def part(self, index: int, name: str) -> Any:
        return (self._transcript.events[index].message or {}).get(name)

    def summary(self) -> str:
        counts = Counter({method: len(places) for method, places in self.calls.items()})
        return ", ".join(f"{shorten(m)} ({n})" for m, n in counts.most_common(20)) or "nothing"
