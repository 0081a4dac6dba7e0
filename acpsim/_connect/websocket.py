"""A client's side of ACP over a WebSocket."""

from contextlib import suppress

import anyio
from anyio.abc import ByteStream
from websockets.frames import Frame, Opcode
from websockets.protocol import Side

from acpsim._base.errors import printable
from acpsim._base.tasks import task_group
from acpsim._connect.process import Pipes
from acpsim._net.http import GONE, TIME_TO_HANG_UP
from acpsim._net.websocket import DROPPED, NO_CODE, NORMAL, WebSocket


class WebSocketLink:
    def __init__(self, stream: ByteStream, early: bytes) -> None:
        self._stream = stream
        self._early = early
        self._unsent: list[bytes] = []
        self._sending = anyio.Lock(fast_acquire=True)
        self._socket = WebSocket(Side.CLIENT, self._unsent.append)
        self._is_leaving = False

    async def run(self, pipes: Pipes) -> None:
        socket = self._socket
        async with self._stream, task_group() as self._tasks:
            self._tasks.start_soon(self._send_all, pipes)
            with suppress(*GONE):
                await self._receive_all(pipes)
                with anyio.move_on_after(TIME_TO_HANG_UP):
                    await self._flush()
            self._tasks.cancel_scope.cancel()
        if socket.code == DROPPED:
            raise ConnectionError("the WebSocket was dropped, with no close frame")
        if socket.code not in (NORMAL, NO_CODE):
            reason = f": {printable(socket.reason)}" if socket.reason else ""
            raise ConnectionError(f"the WebSocket was closed with code {socket.code}{reason}")

    async def _receive_all(self, pipes: Pipes) -> None:
        data = self._early
        while True:
            for message, is_text in self._socket.receive(data):
                if is_text:
                    await pipes.write(message)
            if self._socket.is_closed and not self._is_leaving:
                return
            if self._unsent:
                self._tasks.start_soon(self._flush)  # a pong; reading must not wait for it
            data = await self._stream.receive()

    async def _send_all(self, pipes: Pipes) -> None:
        while lines := await pipes.read():
            texts = (line.decode(errors="replace") for line in lines)
            self._socket.send(Frame(Opcode.TEXT, text.encode()) for text in texts)
            await self._flush()
        self._is_leaving = True  # the server now hangs up
        self._tasks.cancel_scope.deadline = anyio.current_time() + TIME_TO_HANG_UP
        self._socket.close()
        await self._flush()

    async def _flush(self) -> None:
        async with self._sending:
            with suppress(*GONE):
                while self._unsent:
                    await self._stream.send(self._unsent.pop(0))
