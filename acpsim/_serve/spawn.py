"""One process of the agent, as a connection uses it: in whole messages."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import anyio
import anyio.lowlevel

from acpsim._net.acp import on_one_line
from acpsim._net.http import HttpError
from acpsim._process.child import SIGKILL
from acpsim._process.pipe import CAPACITY
from acpsim._rpc.framing import LineSplitter
from acpsim._serve.agent import Process

MAX_UNREAD = 16 << 20

_TIME_TO_EXIT = 2


class Spawn:
    """`wrap` gives an action as the faults have it. `note` tells the server's user something."""

    def __init__(self, process: Process, note: Callable[[str], None]) -> None:
        self.note = note
        self.wrap = process.faults.wrap
        self._child = process.child
        self._splitter = LineSplitter(limit=1 << 40)  # a fault may ask for a message of any size
        try:
            self.admit("connection")
        except HttpError:
            self.kill()
            raise
        self._child.run()

    @property
    def crashed(self) -> bool:
        return bool(self._child.returncode)

    @property
    def has_ended(self) -> bool:
        """Whether all of its stdout has been read."""
        return self._child.stdout.writer_closed and not self._child.stdout.buffer

    @property
    def has_room(self) -> bool:
        """False while the agent leaves its stdin unread."""
        return len(self._child.stdin.buffer) < CAPACITY or self._child.stdin.reader_closed

    def admit(self, what: str) -> None:
        """Raises HttpError if a fault refuses this kind of request."""
        if status := self.wrap("on_request", lambda what: None)(what):
            raise HttpError(status, f"the {what} is refused on purpose, by a fault of acpsim")

    def write(self, message: bytes) -> None:
        if not self._child.stdin.reader_closed:
            self._child.stdin.buffer += on_one_line(message) + b"\n"
            self._child.run()

    def read(self) -> list[bytes]:
        """The lines that are new on stdout. Its stderr is in the transcript."""
        child, stdout, stderr = self._child, self._child.stdout, self._child.stderr
        if not stdout.buffer and not stderr.buffer:
            return []
        with child.lock:
            if len(stdout.buffer) >= CAPACITY or len(stderr.buffer) >= CAPACITY:
                child.loop.call_soon(child.run)  # an endless stream must not starve the others
            stderr.read()
            return self._splitter.feed(b"".join(iter(stdout.read, b"")))

    @contextmanager
    def watched_by(self, callback: Callable[[], object]) -> Iterator[None]:
        """Calls back on the loop whenever the process may have read, written or ended."""
        waiters, wake = self._child.changes.waiters, partial(self._child.loop.call, callback)
        waiters[wake] = lambda: True
        try:
            yield
        finally:
            del waiters[wake]

    async def send(self, message: bytes) -> None:
        await self._child.changes.until(lambda: self.has_room)
        self.write(message)

    async def receive(self) -> list[bytes]:
        """The next lines, or none at the end of stdout."""
        child, stdout, stderr = self._child, self._child.stdout, self._child.stderr
        while not (lines := self.read()) and not self.has_ended:
            await child.changes.until(
                lambda: stdout.buffer or stderr.buffer or stdout.writer_closed
            )
        return lines

    def kill(self) -> None:
        self._child.exit(-SIGKILL)

    async def close(self) -> None:
        """The client has gone. End the process as closing its pipes does."""
        child = self._child
        try:
            await anyio.lowlevel.checkpoint_if_cancelled()
            child.stdin.writer_closed = True
            child.stdout.reader_closed = child.stderr.reader_closed = True
            child.run()
            with anyio.move_on_after(_TIME_TO_EXIT):
                await child.changes.until(lambda: child.returncode is not None)
        finally:
            self.kill()
            if child.error:
                self.note(f"the agent ended with an error: {str(child.error) or repr(child.error)}")
