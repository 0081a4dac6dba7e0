"""One direction of a connection: it reads ahead a little, and hands out frames in order."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

import anyio

from acpsim._base.runtime import Changes
from acpsim._process.pipe import CAPACITY, Pipe
from acpsim._rpc.messages import RequestId
from acpsim._rpc.peer import CANCEL_REQUEST
from acpsim.plugs._frames import Frame, Framer
from acpsim.plugs._types import Direction, Message
from acpsim.plugs._waiting import PATIENCE, briefly_until

CANCELS = ("session/cancel", CANCEL_REQUEST)


@dataclass(eq=False)
class Exchange:
    """A call from the wire, on its way through the plugs."""

    frame: Frame
    message: Message
    id: RequestId
    params: bytes  # as they came, to tell whether a plug has changed them
    forwarded: bool = False
    answer: Frame | None = None
    answer_body: bytes = b""
    cancels: list[Frame] = field(default_factory=list)
    open_ids: list[RequestId] = field(default_factory=list)


@dataclass(eq=False)
class Pending:
    """A request that was written for an exchange. Without `answer` once done, none can come."""

    exchange: Exchange
    done: anyio.Event = field(default_factory=anyio.Event)
    answer: Frame | None = None
    abandoned: bool = False


class Lane:
    """`exchanges` are the requests read from `source`; `pending`, those written to `sink`."""

    back: "Lane"

    def __init__(self, direction: Direction, source: Pipe, sink: Pipe, changes: Changes) -> None:
        self.direction = direction
        self.source, self.sink = source, sink
        self.exchanges: dict[Exchange, None] = {}
        self.pending: dict[RequestId, deque[Pending]] = {}
        self.gone = False  # no more answers can come to what is written
        self.holder: Exchange | None = None  # whose handler the next frame waits for
        self.stalled = 0  # answers that a notification's handler, and so its lane, waits for
        self.draining = False  # the agent has ended, so what is left of its output is bounded
        self._changes = changes
        self._queue: deque[Frame] = deque()
        self._queued_bytes = self._urgent = 0
        self._ended = self._mid_line = False

    async def read(self) -> None:
        framer, source = Framer(), self.source

        def ready() -> object:
            if not source.buffer:
                return source.writer_closed
            return self._queued_bytes < CAPACITY or self.stalled or self.draining

        while not self._ended:
            await self._changes.until(ready)
            data = source.read()
            for frame in framer.feed(data, source.at_split) if data else framer.finish():
                self._enqueue(frame)
            self._ended = not data
            if self._ended:
                self._give_up_on_stalled()
            self._changes.announce()

    async def next_frame(self) -> Frame | None:
        """The next frame once its turn has come and the sink has room, or None at the end."""
        until = self._changes.until
        await until(lambda: self.has_room() if self._queue else self._ended)
        if not self._queue:
            return None
        if self.holder:
            with anyio.move_on_after(PATIENCE):
                await until(lambda: not self.holder or self._urgent or self.draining)
            await briefly_until(self._changes, lambda: not self.holder)
            self.holder = None
        frame = self._queue.popleft()
        self._count(frame, -1)
        self._changes.announce()
        return frame

    def has_room(self) -> bool:
        return len(self.sink.buffer) < CAPACITY or self.sink.reader_closed or self.draining

    def write(self, frame: Frame) -> None:
        if self._mid_line and frame.message:
            Frame(b"\n").write_to(self.sink)
        self._mid_line = not frame.raw.endswith(b"\n")
        frame.write_to(self.sink)
        self._changes.announce()

    def release(self, exchange: Exchange) -> None:
        if self.holder is exchange:
            self.holder = None
            self._changes.announce()

    def settle(self, answer: Frame) -> Pending | None:
        """Hand an answer that this lane has read to the request that waits for it, if one does."""
        assert answer.message
        waiting = self.back.pending.get(answer.message["id"])
        if not waiting:
            return None
        pending = waiting.popleft()
        if not waiting:
            del self.back.pending[answer.message["id"]]
        pending.answer = answer
        pending.done.set()
        return pending

    def give_up(self) -> None:
        self.gone = True
        for waiting in self.pending.values():
            for pending in waiting:
                pending.done.set()
        self.pending.clear()

    def awaits_in_vain(self, exchange: Exchange) -> bool:
        """Whether this lane has ended, for a handler that cannot wait for its queue to empty."""
        return self._ended and bool(exchange.message.notification)

    def _give_up_on_stalled(self) -> None:
        for waiting in self.back.pending.values():
            for pending in waiting:
                if self.awaits_in_vain(pending.exchange):
                    pending.done.set()

    def _enqueue(self, frame: Frame) -> None:
        message: Any = frame.message
        if message and "method" not in message:
            waiting = self.back.pending.get(message["id"])
            # Out of turn: the handler that waits for it may be what this queue waits for.
            if waiting and waiting[0].exchange.message.notification:
                self.settle(frame)
                return
        self._queue.append(frame)
        self._count(frame, 1)

    def _count(self, frame: Frame, sign: int) -> None:
        self._queued_bytes += sign * len(frame.raw)
        if frame.message and frame.message.get("method") in (None, *CANCELS):
            self._urgent += sign
