"""Redacts a process's events on their way to a file, with secrets that come in pieces."""

from collections import deque
from collections.abc import Callable
from typing import Any

from acpsim._base.match import REDACTED
from acpsim._protocol.events import Update, field, session_of
from acpsim._record.redact import Redactor
from acpsim._rpc.codec import encode
from acpsim._rpc.messages import Json, NoMessage, parse
from acpsim._traffic.events import Kind, Side
from acpsim._traffic.exchanges import Connection

# How many seconds a streamed chunk waits for those that may show it to be the start of a secret.
HOLD = 1.0

_CONTEXT = 8192  # room for a private key
_MAX_UNFINISHED = 1 << 20


class Stream:
    """A text that comes in pieces. A secret's mark goes into its first piece."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._before = ""
        self._in_secret = False

    def redact(self, pieces: list[str], ahead: str = "") -> list[str]:
        """The next pieces, seen between what came before them and the text that lies `ahead`."""
        text = "".join([self._before, *pieces, ahead])
        position = len(self._before)
        spans = deque(span for span in self._redactor.spans(text) if span[1] > position)
        clean = []
        for piece in pieces:
            stop, parts = position + len(piece), []
            while position < stop:
                start, end = spans[0] if spans else (stop, stop)
                if position < start:
                    parts.append(text[position : min(start, stop)])
                elif position == start or not self._in_secret:
                    parts.append(REDACTED)
                self._in_secret = position >= start
                position = min(end if self._in_secret else start, stop)
                if spans and position == end:
                    spans.popleft()
            clean.append("".join(parts))
        self._before = text[max(position - _CONTEXT, 0) : position]
        return clean


class Entry:
    """An event that waits for its turn. It is `ready` once `data` is redacted."""

    def __init__(self, at: float, side: Side, kind: Kind, data: Any) -> None:
        self.at, self.side, self.kind, self.data = at, side, kind, data
        self.ready = False


class RedactingLog:
    """Keeps events in their order, and gives each to `write(at, side, kind, data)` when it can.

    Call `release` from time to time, and `finish` at the end.
    """

    def __init__(self, redactor: Redactor, write: Callable[[float, Side, Kind, Any], None]) -> None:
        self._redactor = redactor
        self._write = write
        self._queue: deque[Entry] = deque()
        self._held: dict[tuple[str, str], list[tuple[Entry, Json]]] = {}
        self._streams: dict[tuple[str, str], Stream] = {}
        self._connection = Connection()
        self._stderr = Stream(redactor)
        self._unfinished: list[str] = []
        self._unfinished_size = 0

    def add(self, at: float, side: Side, kind: Kind, data: Any) -> None:
        if kind == "stderr":
            self._add_stderr(at, data)
            return
        if kind == "exit":
            self.finish(at)
        entry = Entry(at, side, kind, data)
        self._queue.append(entry)
        if kind == "spawn":
            entry.data = self._redactor.value(data)
        elif kind == "line" and self._holds(entry):
            return
        elif kind in ("line", "cut"):
            entry.data = self._redactor.line(data)
        entry.ready = True
        self._write_ready()

    def release(self, now: float) -> None:
        """Write what has waited long enough."""
        for key in list(self._held):
            self._settle(key, now - HOLD)
        self._write_ready()

    def finish(self, now: float) -> None:
        self.release(now + HOLD + 1)
        self._write_stderr(now)

    def _holds(self, entry: Entry) -> bool:
        """Hold a chunk of text back. A session's chunks go when it asks or answers something."""
        try:
            message = parse(entry.data)
        except NoMessage:
            return False
        exchange = self._connection.take(entry.side, message)
        if exchange is None or entry.side == "client":
            return False
        session, update = session_of(exchange.params), exchange.meaning
        if exchange.is_request:
            for key in [key for key in self._streams if key[0] == session]:
                self._settle(key, entry.at)
                del self._streams[key]
        elif (
            session and isinstance(update, Update) and field(str, update.fields, "content", "text")
        ):
            key = (session, update.kind)
            self._streams.setdefault(key, Stream(self._redactor))
            self._held.setdefault(key, []).append((entry, message))
            return True
        return False

    def _settle(self, key: tuple[str, str], until: float) -> None:
        held = self._held.pop(key, [])
        texts = [message["params"]["update"]["content"]["text"] for _, message in held]
        due = sum(entry.at <= until for entry, _ in held)
        if held[due:]:
            self._held[key] = held[due:]
        clean = self._streams[key].redact(texts[:due], "".join(texts[due:])) if due else []
        for (entry, message), text, clean_text in zip(held, texts, clean, strict=False):
            if clean_text != text:
                message["params"]["update"]["content"]["text"] = clean_text
                entry.data = encode(message)
            entry.data = self._redactor.line(entry.data)
            entry.ready = True

    def _add_stderr(self, at: float, text: str) -> None:
        """A line waits for its end. Messages pass it, as stderr has no order among them anyway."""
        ended, newline, rest = text.rpartition("\n")
        if newline:
            self._unfinished.append(ended + newline)
            self._write_stderr(at)
        self._unfinished.append(rest)
        self._unfinished_size += len(rest)
        if self._unfinished_size > _MAX_UNFINISHED:
            self._write_stderr(at, keep=_CONTEXT)

    def _write_stderr(self, at: float, keep: int = 0) -> None:
        text = "".join(self._unfinished)
        text, ahead = text[: len(text) - keep], text[len(text) - keep :]
        self._unfinished, self._unfinished_size = [ahead], len(ahead)
        if text and (clean := self._stderr.redact([text], ahead)[0]):
            entry = Entry(at, "agent", "stderr", clean)
            entry.ready = True
            self._queue.append(entry)
            self._write_ready()

    def _write_ready(self) -> None:
        while self._queue and self._queue[0].ready:
            entry = self._queue.popleft()
            self._write(entry.at, entry.side, entry.kind, entry.data)
