"""One process of the agent, as a connection uses it: in whole messages."""

from collections.abc import Callable

import anyio
import anyio.lowlevel

from acpsim._net.acp import on_one_line
from acpsim._net.http import HttpError
from acpsim._process.child import SIGKILL
from acpsim._process.pipe import CAPACITY
from acpsim._rpc.framing import LineSplitter
from acpsim._serve.agent import Process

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

    def admit(self, what: str) -> None:
        """Raises HttpError if a fault refuses this kind of request."""
        if status := self.wrap("on_request", lambda what: None)(what):
            raise HttpError(status, f"the {what} is refused on purpose, by a fault of acpsim")

    async def send(self, message: bytes) -> None:
        """Waits while the agent leaves its stdin unread."""
        child, stdin = self._child, self._child.stdin
        if len(stdin.buffer) >= CAPACITY:
            await child.changes.until(lambda: len(stdin.buffer) < CAPACITY or stdin.reader_closed)
        if not stdin.reader_closed:
            stdin.buffer += on_one_line(message) + b"\n"
            child.run()

    async def receive(self) -> list[bytes]:
        """The next lines of stdout, or none at its end. Its stderr is in the transcript."""
        child, stdout, stderr = self._child, self._child.stdout, self._child.stderr
        while True:
            await child.changes.until(
                lambda: stdout.buffer or stderr.buffer or stdout.writer_closed
            )
            with child.lock:
                was_full = len(stdout.buffer) >= CAPACITY or len(stderr.buffer) >= CAPACITY
                stderr.read()
                lines = self._splitter.feed(stdout.read())
                has_ended = stdout.writer_closed and not stdout.buffer
            if was_full:
                await anyio.lowlevel.checkpoint()  # an endless stream must not starve the others
                child.run()
            if lines or has_ended:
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
                self.note(f"the agent ended with an error: {child.error}")
