"""A transcript made ready for replay: a track of entries for each recorded process."""

import os
from collections.abc import Iterator
from typing import Any, Literal

import msgspec

from acpsim._agent.replay.guessing import with_guessed_calls
from acpsim._agent.store import Store
from acpsim._base.errors import InputError, shorten
from acpsim._protocol.events import Cancel, Meaning, Prompt, field, session_of
from acpsim._rpc.codec import encode
from acpsim._rpc.messages import Json, salvage
from acpsim._rpc.peer import CANCEL_REQUEST
from acpsim._traffic.events import Event
from acpsim._traffic.exchanges import Connection, Exchange, Turn
from acpsim._transcript.transcript import Transcript

LOOSE = "replay/loose"  # counts the processes that played loosely

_SHUTDOWN_CODES = (-2, -9, -15)

# The first three are the client's, and are waited for. The rest are the agent's, and are played.
Kind = Literal["call", "reply", "cancel", "send", "answer", "raw", "stderr", "eof", "exit"]


class Entry(msgspec.Struct, eq=False):
    """`call` is the request that this responds to or cancels; `response` answers this request.

    A client's request has a `scene`: what the agent did about it, with the client's replies and
    cancels. The entry that `ends` it, its `end`, is its answer, or a later end of its turn.
    """

    kind: Kind
    event: Event
    gap: float  # seconds since the entry before
    data: Any
    place: int
    key: str
    call: "Entry | None" = None
    response: "Entry | None" = None
    meaning: Meaning | None = None
    turn: Turn | None = None
    scene: "list[Entry]" = []
    end: "Entry | None" = None
    ends: "tuple[Entry, ...]" = ()

    @property
    def is_prompt(self) -> bool:
        return self.kind == "call" and "id" in self.data and isinstance(self.meaning, Prompt)


class Track(msgspec.Struct):
    """One process. The `prologue` is what came before the first request."""

    entries: list[Entry] = []
    prologue: list[Entry] = []
    version: int = 1

    def requests(self) -> Iterator[Entry]:
        return (entry for entry in self.entries if entry.kind == "call" and "id" in entry.data)


class Recording:
    """One that `has_gaps` lacks messages, and so cannot be followed step by step.

    With `from_the_start`, a turn that the log begins in the middle of gets a prompt too.
    """

    def __init__(self, source: object, *, from_the_start: bool = False) -> None:
        if isinstance(source, str | os.PathLike):
            source = Transcript.load(source)
        if not isinstance(source, Transcript):
            raise InputError(f"replay takes a transcript or its path, not {shorten(repr(source))}")
        if "agent" in source._unseen and all(event.side == "client" for event in source.events):
            raise InputError("the log has only the client's side, so nothing can be replayed")
        processes: dict[int, list[Event]] = {}
        for event in source.events:
            # Where a logger has cut a message short, the client got all of it.
            if event.kind != "cut" or event.side not in source._unseen:
                processes.setdefault(event.process, []).append(event)
        self.has_gaps = not source._unseen.isdisjoint(("agent", "client"))
        self.tracks = _tracks(processes, guess="client" in source._unseen)
        if "start" in source._unseen and (from_the_start or not any(self._calls())):
            self.has_gaps, self.tracks = True, _tracks(processes, guess=True)
        if not any(self._calls()):
            raise InputError(
                "the recording holds no call from a client, nor a turn, so nothing can be replayed"
            )

    def unplayed(self, store: Store) -> list[str]:
        return [
            f"{call.data['method']} {shorten(encode(call.data.get('params')).decode())}"
            for call in self._calls()
            if not store.counted(call.key) and (call.is_prompt or not store.counted(LOOSE))
        ]

    def _calls(self) -> Iterator[Entry]:
        return (entry for track in self.tracks for entry in track.entries if entry.kind == "call")


def _tracks(processes: dict[int, list[Event]], *, guess: bool) -> list[Track]:
    return [
        _Reader(n).read(with_guessed_calls(events) if guess else events)
        for n, events in enumerate(processes.values())
    ]


class _Reader:
    def __init__(self, number: int) -> None:
        self._number = number
        self._track = Track()
        self._entries = self._track.entries
        self._connection = Connection()
        self._shutting_down = False
        self._unended: dict[Entry, None] = {}
        self._last_scene = self._track.prologue
        self._last_of_session: dict[str | None, list[Entry]] = {}
        self._scene_of: dict[Entry, list[Entry]] = {}  # the agent's open requests

    def read(self, events: list[Event]) -> Track:
        for event in events:
            if (message := event.message) is not None:
                self._read_message(event, message)
            elif event.side == "client":
                self._shutting_down |= event.kind == "eof"
            elif event.kind in ("line", "cut"):
                self._read_noise(event)
            elif event.kind == "stderr":
                self._scene().append(self._add("stderr", event, event.data))
            elif event.kind == "eof" and self._unended:
                self._scene().append(self._add("eof", event, None))
            elif event.kind == "exit" and not self._was_shut_down(event.data):
                self._scene().append(self._add("exit", event, event.data))
        self._track.version = self._connection.dialect.version
        return self._track

    def _was_shut_down(self, code: int) -> bool:
        """Whether the client ended the process, which is then the live client's to do."""
        return self._shutting_down or (code in _SHUTDOWN_CODES and not self._unended)

    def _read_noise(self, event: Event) -> None:
        if event.kind == "line" and (message := salvage(event.data)):
            self._scene().append(self._add("raw", event, event.data[: event.data.find(b"{")]))
            self._read_message(event, message)
        else:
            data = bytes(event.data) + (b"\n" if event.kind == "line" else b"")
            self._scene().append(self._add("raw", event, data))

    def _read_message(self, event: Event, message: Json) -> None:
        exchange = self._connection.take(event.side, message, len(self._entries))
        if exchange is None:
            if event.side == "agent" and message["id"] is not None:
                self._scene().append(self._add("raw", event, event.data + b"\n"))
        elif exchange.answer:
            call = self._entries[exchange.index]
            kind: Kind = "reply" if event.side == "client" else "answer"
            call.response = self._add(kind, event, message, call)
            call.response.meaning = exchange.answer.meaning
            self._scene_of.pop(call, call.scene).append(call.response)
            self._note_ends(call.response)
            if kind == "answer" and (session := session_of(message.get("result"))):
                self._last_of_session[session] = call.scene
        elif event.side == "client":
            self._read_call(event, message, exchange)
        else:
            entry = self._add("send", event, message)
            entry.meaning, entry.turn = exchange.meaning, exchange.turn
            (scene := self._scene(exchange.turn, session_of(exchange.params))).append(entry)
            if exchange.is_request:
                self._scene_of[entry] = scene
            elif exchange.turn and exchange.turn.ended is not None:
                self._note_ends(entry)

    def _read_call(self, event: Event, message: Json, exchange: Exchange) -> None:
        if exchange.method == CANCEL_REQUEST and not exchange.is_request:
            named = field(dict, exchange.params).get("requestId")
            if isinstance(named, str | int) and (
                calls := self._connection.open.get(("client", named))
            ):
                call = self._entries[calls[0].index]
                call.scene.append(self._add("cancel", event, message, call))
            return
        (entry := self._add("call", event, message)).meaning = exchange.meaning
        if exchange.is_request:
            entry.turn = exchange.turn if entry.is_prompt else None
            self._unended[entry] = None
            if session := session_of(exchange.params):
                self._last_of_session[session] = entry.scene
        elif exchange.turn and isinstance(exchange.meaning, Cancel):
            self._scene(exchange.turn).append(entry)

    def _note_ends(self, entry: Entry) -> None:
        """Which requests are over with this answer or update."""
        calls = list(self._unended) if entry.kind == "send" else [entry.call]
        for call in calls:
            is_answered = call in self._unended and call and call.response
            if call and is_answered and (not call.turn or call.turn.ended is not None):
                del self._unended[call]
                call.end, entry.ends = entry, (*entry.ends, call)
                self._last_scene = call.scene

    def _scene(self, turn: Turn | None = None, session: str | None = None) -> list[Entry]:
        """That of the turn; or of the session's latest request; or of any, an open one first."""
        if turn:
            return self._entries[turn.began].scene
        if session in self._last_of_session:
            return self._last_of_session[session]
        return next(reversed(self._unended)).scene if self._unended else self._last_scene

    def _add(self, kind: Kind, event: Event, data: Any, call: Entry | None = None) -> Entry:
        place = len(self._entries)
        gap = event.at - self._entries[-1].event.at if place else 0
        key = f"replay/{self._number}/{place}" if kind == "call" else ""
        self._entries.append(Entry(kind, event, gap, data, place, key, call))
        return self._entries[-1]
