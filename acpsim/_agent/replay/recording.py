"""A transcript made ready for replay: a track of entries for each recorded process."""

import os
from typing import Any, Literal

import msgspec

from acpsim._agent.store import Store
from acpsim._base.errors import InputError, shorten
from acpsim._protocol.events import Meaning
from acpsim._rpc.codec import encode
from acpsim._rpc.messages import Json, salvage
from acpsim._rpc.peer import CANCEL_REQUEST
from acpsim._traffic.events import Event
from acpsim._traffic.exchanges import Connection
from acpsim._transcript.transcript import Transcript

_SHUTDOWN_CODES = (-2, -9, -15)

# The first three are the client's, and are waited for. The rest are the agent's, and are played.
Kind = Literal["call", "reply", "cancel", "send", "answer", "raw", "stderr", "eof", "exit"]


class Entry(msgspec.Struct, eq=False):
    """`call` is the request that this responds to or cancels; `response` answers this request."""

    kind: Kind
    at: float
    data: Any
    place: int
    key: str
    call: "Entry | None" = None
    response: "Entry | None" = None
    meaning: Meaning | None = None


class Recording:
    def __init__(self, source: object) -> None:
        if isinstance(source, str | os.PathLike):
            source = Transcript.load(source)
        if not isinstance(source, Transcript):
            raise InputError(f"replay takes a transcript or its path, not {shorten(repr(source))}")
        processes: dict[int, list[Event]] = {}
        for event in source.events:
            processes.setdefault(event.process, []).append(event)
        self.tracks = [_Reader(n).read(events) for n, events in enumerate(processes.values())]
        if not any(entry.kind == "call" for track in self.tracks for entry in track):
            raise InputError(
                "the recording holds no call from a client, so nothing can be replayed"
            )

    def unplayed(self, store: Store) -> list[str]:
        calls = (entry for track in self.tracks for entry in track if entry.kind == "call")
        return [
            f"{call.data['method']} {shorten(encode(call.data.get('params')).decode())}"
            for call in calls
            if not store.counted(call.key)
        ]


class _Reader:
    def __init__(self, number: int) -> None:
        self._number = number
        self._track: list[Entry] = []
        self._connection = Connection()
        self._shutting_down = False

    def read(self, events: list[Event]) -> list[Entry]:
        for event in events:
            if (message := event.message) is not None:
                self._read_message(event, message)
            elif event.side == "client":
                self._shutting_down |= event.kind == "eof"
            elif event.kind in ("line", "cut"):
                self._read_noise(event)
            elif event.kind == "stderr":
                self._add("stderr", event, event.data)
            elif event.kind == "eof" and self._is_owed():
                self._add("eof", event, None)
            elif event.kind == "exit" and not self._was_shut_down(event.data):
                self._add("exit", event, event.data)
        return self._track

    def _was_shut_down(self, code: int) -> bool:
        """Whether the client ended the process, which is then the live client's to do."""
        return self._shutting_down or (code in _SHUTDOWN_CODES and not self._is_owed())

    def _is_owed(self) -> bool:
        return any(side == "client" for side, _ in self._connection.open)

    def _read_noise(self, event: Event) -> None:
        if event.kind == "line" and (message := salvage(event.data)):
            self._add("raw", event, event.data[: event.data.find(b"{")])
            self._read_message(event, message)
        else:
            self._add("raw", event, bytes(event.data) + (b"\n" if event.kind == "line" else b""))

    def _read_message(self, event: Event, message: Json) -> None:
        from_client = event.side == "client"
        exchange = self._connection.take(event.side, message, len(self._track))
        if exchange is None:
            if not from_client and message["id"] is not None:
                self._add("raw", event, event.data + b"\n")
        elif exchange.answer:
            call = self._track[exchange.index]
            call.response = self._add("reply" if from_client else "answer", event, message, call)
        elif from_client and exchange.method == CANCEL_REQUEST and not exchange.is_request:
            named = exchange.params.get("requestId") if isinstance(exchange.params, dict) else None
            if isinstance(named, str | int) and (
                calls := self._connection.open.get(("client", named))
            ):
                self._add("cancel", event, message, self._track[calls[0].index])
        else:
            self._add("call" if from_client else "send", event, message).meaning = exchange.meaning

    def _add(self, kind: Kind, event: Event, data: Any, call: Entry | None = None) -> Entry:
        place = len(self._track)
        self._track.append(
            Entry(kind, event.at, data, place, f"replay/{self._number}/{place}", call)
        )
        return self._track[-1]
