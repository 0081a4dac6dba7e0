"""Whole messages over a process's pipes."""

from collections import deque

import anyio

from acpsim._base.errors import AcpsimError, InputError, shorten
from acpsim._process.spawn import HostProcess
from acpsim._rpc.codec import encode
from acpsim._rpc.framing import LineSplitter
from acpsim._rpc.messages import InvalidLine, Json, parse


class MessageStream:
    """What `message_stream` returns."""

    def __init__(self, process: HostProcess) -> None:
        if process.stdin is None or process.stdout is None:
            raise InputError("message_stream needs a process with pipes for stdin and stdout")
        self._process = process
        self._stdin, self._stdout = process.stdin, process.stdout
        self._sending = anyio.Lock(fast_acquire=True)
        self._splitter = LineSplitter()
        self._lines: deque[bytes] = deque()

    async def send(self, message: Json) -> None:
        """Write one message. Raises BrokenPipeError if the process can no longer read it."""
        line = encode(message) + b"\n"
        try:
            async with self._sending:
                await self._stdin.send(line)
        except (anyio.BrokenResourceError, anyio.ClosedResourceError) as error:
            raise BrokenPipeError(32, "the agent's stdin is closed") from error

    async def receive(self) -> Json | None:
        """The next message, or None at the end of stdout.

        A line that is not a message raises AcpsimError; the next call goes on after it. Half a
        message that the process died in is dropped.
        """
        while not self._lines:
            try:
                self._lines += self._splitter.feed(await self._stdout.receive())
            except (anyio.EndOfStream, anyio.ClosedResourceError):
                return self._last_message()
        line = self._lines.popleft()
        try:
            return parse(line)
        except InvalidLine as error:
            shown = shorten(repr(line[:200]), 200)
            raise AcpsimError(f"the agent wrote {shown}: {error.message}") from None

    async def close(self) -> None:
        """Close the pipes, and wait for the process to end."""
        await self._process.aclose()

    def _last_message(self) -> Json | None:
        try:
            return next(map(parse, self._splitter.finish()), None)
        except InvalidLine:
            return None


def message_stream(process: HostProcess) -> MessageStream:
    """Talk to a process in dicts, through async `send`, `receive` and `close`.

    This is the transport that the official Python SDK's `connect_to_agent` takes, from
    agent-client-protocol 0.12 on.
    """
    return MessageStream(process)
