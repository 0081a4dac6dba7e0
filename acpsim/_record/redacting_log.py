"""Redacts a process's events on their way to a file, with secrets that come in pieces."""

from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from acpsim._protocol.events import TurnEnded, WorkState, session_of
from acpsim._record.finder import Edit, Finder, edited, merged
from acpsim._record.pieces import Growth, Piece, Source, pieces_in
from acpsim._record.redact import Redactor
from acpsim._record.streams import Settle, Stream
from acpsim._rpc.codec import encode, read_record
from acpsim._rpc.messages import InvalidLine, Json, parse, salvage
from acpsim._traffic.events import Event, Kind, Side
from acpsim._traffic.exchanges import Connection, Exchange

# A piece that begins with the whole of the last one, if that is so long, repeats it by no chance.
_NO_CHANCE = 8


def redacted(events: Iterable[Event], redactor: Redactor) -> list[Event]:
    """A copy of each event. A secret that shows only later is hidden in the earlier ones too."""
    events = list(events)
    by_process: dict[int, list[Event]] = {}
    for event in events:
        by_process.setdefault(event.process, []).append(event)

    def clean(own: list[Event]) -> deque[Any]:
        data: deque[Any] = deque()
        log = RedactingLog(redactor, lambda *event: data.append(event[-1]))
        for event in own:
            log.add(event.at, event.side, event.kind, event.data)
        log.finish()
        return data

    known = len(redactor.finder)
    done = {process: clean(own) for process, own in by_process.items()}
    if len(redactor.finder) > known:
        done = {process: clean(own) for process, own in by_process.items()}
    return [Event(e.at, e.process, e.side, e.kind, done[e.process].popleft()) for e in events]


class _Entry:
    """An event that waits for its turn, and for the edits of as many pieces as it `awaits`."""

    def __init__(self, at: float, side: Side, kind: Kind, data: Any) -> None:
        self.at, self.side, self.kind, self.data = at, side, kind, data
        self.awaits = 0
        self.message: Json | None = None
        self.noise = b""  # before the message, on its line
        self.edits: list[tuple[Piece, list[Edit]]] = []

    def await_edits(self, edits: list[Edit]) -> Settle:
        def settle(more: list[Edit]) -> None:
            edits.extend(more)
            self.awaits -= 1

        self.awaits += 1
        return settle


class _Text:
    """Reads pieces both as joined and as replacing each other, where either may be meant."""

    def __init__(self, finder: Finder) -> None:
        self.streams = self._joined, self._whole = Stream(finder), Stream(finder)
        self._last = ""

    def add(self, entry: _Entry, text: str, growth: Growth, edits: list[Edit]) -> None:
        if growth != "appends":
            self._whole.replace(entry.at, text, entry.await_edits(edits))
            if len(self._last) >= _NO_CHANCE and text.startswith(self._last):
                self._joined.end()
            self._last = text
        if growth != "replaces":
            self._joined.append(entry.at, text, entry.await_edits(edits))


class RedactingLog:
    """Keeps events in their order, and gives each to `write(at, side, kind, data)` when it can.

    Call `release` from time to time, and `finish` at the end.
    """

    def __init__(self, redactor: Redactor, write: Callable[[float, Side, Kind, Any], None]) -> None:
        self._redactor = redactor
        self._write = write
        self._queue: deque[_Entry] = deque()
        self._connection = Connection()
        self._texts: dict[Source, dict[str, _Text]] = {}
        self._waiting: set[Source] = set()  # those that may hold a piece
        self._stderr = Stream(redactor.finder)
        self._noise = {side: Stream(redactor.finder) for side in ("agent", "client")}

    def add(self, at: float, side: Side, kind: Kind, data: Any) -> None:
        if kind == "exit":
            self.finish()
        self._queue.append(entry := _Entry(at, side, kind, data))
        if kind == "spawn":
            entry.data = self._redactor.value(data)
        elif kind == "stderr":
            self._add_stderr(entry)
        elif kind in ("line", "cut"):
            self._add_line(entry)
        self._write_ready()

    def release(self, now: float) -> None:
        """Write what has waited long enough."""
        self._stderr.release(now)
        self._visit(self._waiting, lambda stream: stream.release(now))
        self._write_ready()

    def finish(self) -> None:
        self._stderr.end()
        self._end(self._texts)
        self._write_ready()

    def _add_stderr(self, entry: _Entry) -> None:
        def settle(edits: list[Edit]) -> None:
            entry.data, entry.awaits = edited([entry.data], edits)[0], 0

        entry.awaits = 1
        self._stderr.append(entry.at, text := entry.data, settle)
        if text.endswith("\n"):
            self._stderr.hurry()

    def _add_line(self, entry: _Entry) -> None:
        try:
            entry.message = parse(entry.data)
        except InvalidLine:
            if not (message := salvage(entry.data)):
                self._add_noise(entry)
                return
            start = entry.data.index(b"{")
            entry.message, entry.noise, entry.data = message, entry.data[:start], entry.data[start:]
        if exchange := self._connection.take(entry.side, entry.message):
            self._add_pieces(entry, exchange)
            self._note_pause(exchange)

    def _add_noise(self, entry: _Entry) -> None:
        """A line does not wait, but is seen after the earlier ones, as a key has many lines."""
        if type(read_record(entry.data)) in (dict, list):
            entry.data = self._redactor.line(entry.data)
            return

        def settle(edits: list[Edit]) -> None:
            clean = edited([text], edits)[0].encode(errors="surrogateescape")
            entry.data = type(entry.data)(clean)

        stream, text = self._noise[entry.side], entry.data.decode(errors="surrogateescape")
        stream.append(entry.at, text, settle)
        stream.append(entry.at, "\n", lambda _: None)
        stream.flush()

    def _add_pieces(self, entry: _Entry, exchange: Exchange) -> None:
        if (found := pieces_in(exchange)) is None:
            return
        source, pieces, are_last = found
        for piece in pieces:
            texts = self._texts.setdefault(source, {})
            if piece.name not in texts:
                texts[piece.name] = _Text(self._redactor.finder)
            entry.edits.append((piece, []))
            texts[piece.name].add(entry, "".join(piece.texts), piece.growth, entry.edits[-1][1])
            self._waiting.add(source)
        if are_last and source in self._texts:
            self._end([source])

    def _note_pause(self, exchange: Exchange) -> None:
        """The file should be up to date when the agent waits for its client."""
        said = exchange.answer.meaning if exchange.answer else exchange.meaning
        turn_ended = exchange.answer and exchange.turn and exchange.turn.ended is not None
        work_ended = isinstance(said, WorkState) and not said.works
        is_agents = exchange.is_request and (exchange.side == "agent") != bool(exchange.answer)
        if not (work_ended or is_agents):
            return
        session = session_of(exchange.params)
        if turn_ended or work_ended:  # in v2, tools and terminals may go on in the background
            ends_all = isinstance(said, TurnEnded)
            own = (source for source in self._texts if source.session == session)
            self._end(source for source in own if ends_all or source.kind == "message")
        self._visit((s for s in self._waiting if s.session == session), Stream.hurry)
        self._stderr.hurry()

    def _visit(self, sources: Iterable[Source], act: Callable[[Stream], None]) -> None:
        for source in list(sources):
            streams = [stream for text in self._texts[source].values() for stream in text.streams]
            for stream in streams:
                act(stream)
            if not any(stream.holds for stream in streams):
                self._waiting.discard(source)

    def _end(self, sources: Iterable[Source]) -> None:
        self._visit(ended := list(sources), Stream.end)
        for source in ended:
            del self._texts[source]

    def _write_ready(self) -> None:
        while self._queue and not self._queue[0].awaits:
            entry = self._queue.popleft()
            data = entry.data if entry.message is None else self._line_of(entry)
            self._write(entry.at, entry.side, entry.kind, data)

    def _line_of(self, entry: _Entry) -> bytes:
        changes = [(piece, edits) for piece, edits in entry.edits if edits]
        for piece, edits in changes:
            piece.put(edited(piece.texts, merged(edits)))
        line = self._redactor.line(encode(entry.message) if changes else entry.data)
        return self._redactor.line(entry.noise) + line if entry.noise else line
