"""What a test asks of the agent's transcript."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from acpsim._base.errors import shorten
from acpsim._rpc.messages import Json
from acpsim._transcript.transcript import Transcript


def responses(transcript: Transcript) -> Iterator[tuple[str, Json]]:
    """The client's responses to the agent's requests, each with the method that it answers."""
    asked: dict[tuple[int, Any], str] = {}
    for event in transcript.events[:]:
        message = event.message
        if message is None or "id" not in message:
            continue
        key = (event.process, message["id"])
        if event.side == "agent" and "method" in message:
            asked[key] = message["method"]
        elif event.side == "client" and "method" not in message and key in asked:
            yield asked.pop(key), message


class Arrivals:
    """The params of the client's calls, by method. Each event is decoded once."""

    def __init__(self, transcript: Transcript) -> None:
        self._events = transcript.events
        self._read = 0
        self._places: dict[str, list[int]] = {}

    def count(self, method: str) -> int:
        end = len(self._events)
        for place in range(self._read, end):
            event = self._events[place]
            if event.side == "client" and "method" in (message := event.message or {}):
                self._places.setdefault(message["method"], []).append(place)
        self._read = end
        return len(self._places.get(method, ()))

    def params(self, method: str, index: int) -> Any:
        return (self._events[self._places[method][index]].message or {}).get("params")

    def summary(self) -> str:
        counts = Counter({method: len(places) for method, places in self._places.items()})
        return ", ".join(f"{shorten(m)} ({n})" for m, n in counts.most_common(20)) or "nothing"
