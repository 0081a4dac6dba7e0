"""A connection over streamable HTTP: the agent's lines, sorted into streams of events."""

from collections import deque
from collections.abc import Callable

import anyio

from acpsim._base.runtime import Changes
from acpsim._base.tasks import task_group
from acpsim._net.acp import follow, on_one_line
from acpsim._net.http import HttpError
from acpsim._net.request import Request
from acpsim._process.pipe import CAPACITY
from acpsim._protocol.events import OpenSession, session_of
from acpsim._serve.spawn import MAX_UNREAD, Spawn
from acpsim._traffic.exchanges import Connection, Exchange

MAX_STREAMS = 1000
# Seconds that a connection lasts with nobody on its own stream: at first, and once it was left.
TIME_TO_COME, TIME_TO_RETURN = 60, 5

_KEEP_ALIVE = 15
_TIME_TO_OPEN = 2
_TIME_TO_LEAVE = 0.1  # a client may be back before we have seen it go


class _Stream:
    """What is yet to be written. An empty write ends the response that is reading it."""

    def __init__(self) -> None:
        self.writes: deque[bytes] = deque()
        self.size = 0
        self.has_reader = False


class HttpConnection:
    def __init__(self, spawn: Spawn) -> None:
        self.spawn = spawn
        self.traffic = Connection()
        self.has_ended = False
        self._scope = anyio.CancelScope()
        self._changes = Changes()
        self._own = self._last_used = _Stream()
        self._sessions: dict[str, _Stream] = {}
        self._unread: set[_Stream] = set()
        self._loading: list[Exchange] = []
        self._first: Exchange | None = None
        self._first_answer = b""
        self._writes_for = spawn.wrap("on_event", _as_event)

    async def run(self) -> None:
        try:
            with self._scope:
                async with task_group() as tasks:
                    tasks.start_soon(self._end_when_abandoned)
                    await self._sort_output()
                    self.end()
        finally:
            self.has_ended = True
            self._changes.announce()
            await self.spawn.close()

    def end(self) -> None:
        self._scope.cancel()

    async def begin(self, message: bytes) -> bytes:
        """The answer to the first request, or nothing if the agent ended first."""
        self._first = follow(self.traffic, "client", message)
        await self.spawn.send(message)
        await self._changes.until(lambda: self._first_answer or self.has_ended)
        return self._first_answer

    async def send(self, message: bytes) -> None:
        exchange = follow(self.traffic, "client", message)
        if exchange and isinstance(exchange.meaning, OpenSession) and exchange.is_request:
            self._loading.append(exchange)
        await self.spawn.send(message)

    async def serve_stream(self, request: Request, session: str | None) -> None:
        """Any session may be named: the TypeScript SDK opens its stream before it loads it."""
        if session and session not in self._sessions and len(self._sessions) >= MAX_STREAMS:
            raise HttpError(429, f"a connection may have {MAX_STREAMS} sessions' streams")
        stream = self._sessions.setdefault(session, _Stream()) if session else self._own
        await self._within(_TIME_TO_LEAVE, lambda: not stream.has_reader)
        if stream.has_reader:
            raise HttpError(409, "another request is reading this stream")
        stream.has_reader = True
        try:
            self._changes.announce()
            await request.begin_events()
            async with request.while_connected():
                await self._write_events(request, stream)
        finally:
            stream.has_reader = False
            self._changes.announce()

    async def _write_events(self, request: Request, stream: _Stream) -> None:
        while stream.writes or not self.has_ended:
            if not stream.writes:
                if not await self._within(_KEEP_ALIVE, lambda: stream.writes or self.has_ended):
                    await request.write(b": keep-alive\n\n")
                continue
            writes: list[bytes] = []
            while stream.writes and (not writes or writes[-1]):
                writes.append(stream.writes.popleft())
            try:
                await request.write(*filter(None, writes))
            finally:
                stream.size -= sum(map(len, writes))
                if not stream.size:
                    self._unread.discard(stream)
                self._changes.announce()
            if not writes[-1]:
                await request.end()
                return
        if not self.spawn.crashed:
            await request.end()

    async def _sort_output(self) -> None:
        while lines := await self.spawn.receive():
            for line in lines:
                exchange = follow(self.traffic, "agent", line)
                if exchange and exchange is self._first:
                    self._first_answer = line
                    continue
                stream = self._last_used = self._choose_stream(exchange)
                stream.writes += (writes := self._writes_for(line))
                stream.size += sum(map(len, writes))
                self._unread.add(stream)
            self._changes.announce()
            if not await self._make_room():
                self.spawn.note(f"a connection was dropped with over {MAX_UNREAD >> 20} MiB unread")
                self.spawn.kill()
                return
        # The end of the connection's stream must not overtake the agent's last words.
        await self._within(_TIME_TO_OPEN, lambda: not self._unread)
        if self.spawn.crashed and not self.spawn.wrap("on_crash_of_streams", lambda: True)():
            self._own.writes.append(b"")
            self._changes.announce()
            await self._changes.until(
                lambda: not any(s.has_reader for s in self._sessions.values())
            )

    def _choose_stream(self, exchange: Exchange | None) -> _Stream:
        """Two streams have no common order, so what belongs together takes the same one."""
        if exchange is None:
            return self._last_used
        self._loading = [each for each in self._loading if not each.answer]
        session = session_of(exchange.params)
        if answer := exchange.answer:
            opened = answer.meaning.session if isinstance(answer.meaning, OpenSession) else None
            if opened := opened or session_of(answer.result):
                self._sessions.setdefault(opened, _Stream())  # the client will come for it
        if isinstance(exchange.meaning, OpenSession) or session is None:
            return self._own
        if any(session_of(each.params) == session for each in self._loading):
            return self._own
        return self._sessions.get(session, self._own)

    async def _make_room(self) -> bool:
        """A slow reader holds the agent back, as a pipe does. Without a reader there is a limit."""
        streams = self._unread
        await self._changes.until(lambda: all(s.size < CAPACITY for s in streams if s.has_reader))
        return await self._within(
            _TIME_TO_OPEN, lambda: sum(s.size for s in streams if not s.has_reader) <= MAX_UNREAD
        )

    async def _end_when_abandoned(self) -> None:
        await self._changes.until(lambda: self._first_answer)
        patience = TIME_TO_COME
        while await self._within(patience, lambda: self._own.has_reader):
            await self._changes.until(lambda: not self._own.has_reader)
            patience = TIME_TO_RETURN
        self.end()

    async def _within(self, seconds: float, condition: Callable[[], object]) -> bool:
        if not condition():
            with anyio.move_on_after(seconds):
                await self._changes.until(condition)
        return bool(condition())


def _as_event(line: bytes) -> list[bytes]:
    return [b"data: %s\n\n" % on_one_line(line)]
