"""An open WebSocket, for both roles."""

from collections.abc import Iterable
from contextlib import suppress

import anyio
import wsproto
from anyio.abc import ByteStream
from wsproto.connection import ConnectionState
from wsproto.events import CloseConnection, Event, Message, Ping

from acpsim._net.http import GONE, MAX_BODY, TOO_LARGE

NORMAL, GOING_AWAY, NO_CODE, DROPPED, TOO_BIG = 1000, 1001, 1005, 1006, 1009


class WebSocket:
    """Once it has ended, `code` and `reason` say why."""

    def __init__(self, stream: ByteStream, protocol: wsproto.WSConnection) -> None:
        assert protocol.connection
        self.stream = stream
        self.code, self.reason = DROPPED, ""
        self._protocol = protocol.connection
        self._sending = anyio.Lock(fast_acquire=True)
        self._pieces = bytearray()

    async def receive(self) -> tuple[bytes, bool]:
        """The next message, and whether it is text. Raises one of GONE at the end."""
        while True:
            for event in self._protocol.events():
                if isinstance(event, Message):
                    is_text = isinstance(event.data, str)
                    self._pieces += event.data.encode() if is_text else event.data
                    if len(self._pieces) > MAX_BODY:
                        await self.close(TOO_BIG, f"a message {TOO_LARGE}")
                        raise anyio.EndOfStream
                    if event.message_finished:
                        message, self._pieces = bytes(self._pieces), bytearray()
                        return message, is_text
                elif isinstance(event, Ping):
                    await self.send([event.response()])
                elif isinstance(event, CloseConnection):  # wsproto reports a broken frame so too
                    await self.close(int(event.code), event.reason or "")
                    raise anyio.EndOfStream
            self._protocol.receive_data(await self.stream.receive())

    async def send(self, events: Iterable[Event]) -> None:
        """Send events in one write. After a close, they are dropped."""
        async with self._sending:
            if self._protocol.state is ConnectionState.OPEN:
                await self.stream.send(b"".join(map(self._protocol.send, events)))

    async def close(self, code: int = NORMAL, reason: str = "") -> None:
        """Send a close frame, unless one was sent, or the peer has stopped reading."""
        if self._protocol.state not in (ConnectionState.OPEN, ConnectionState.REMOTE_CLOSING):
            return
        self.code, self.reason = code, reason
        frame = self._protocol.send(CloseConnection(code, None if code == NO_CODE else reason))
        with anyio.move_on_after(1, shield=True), suppress(*GONE):
            async with self._sending:
                await self.stream.send(frame)
