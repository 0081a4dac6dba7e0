"""The transcript: everything that passed between a client and its agent's processes."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from acpsim._protocol.events import Event, Observer, ProcessLog, Side
from acpsim._rpc.messages import Json


class Transcript:
    """Everything that passed between a client and its agent's processes, in order.

    It stores bytes, and decodes and judges them only when asked. The `observer` is who wrote it
    down, which decides the orderings that the judge can be sure of.
    """

    def __init__(self, observer: Observer, events: Iterable[Event] = ()) -> None:
        self.observer = observer
        self.events = list(events)
        self._clock: Callable[[], float] | None = None
        self._origin = 0.0

    def _log(self, process: int, now: Callable[[], float]) -> ProcessLog:
        """A log for a process whose clock is `now`."""
        if now != self._clock:  # each event loop counts from a moment of its own
            self._clock = now
            self._origin = now() - (self.events[-1].at if self.events else 0.0)
        return ProcessLog(self.events.append, process, now, self._origin)

    def messages(self, side: Side) -> list[Json]:
        """The JSON-RPC messages that `side` wrote, as plain dicts."""
        found = (event.message for event in self.events[:] if event.side == side)
        return [message for message in found if message is not None]
