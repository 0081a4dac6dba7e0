"""ACP over a WebSocket: one line of the agent is one text message."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, TypeAlias
from uuid import uuid4

import anyio
from websockets.frames import Frame, Opcode
from websockets.protocol import Side

from acpsim._net.acp import CONNECTION_ID
from acpsim._net.http import TIME_TO_HANG_UP, HttpError
from acpsim._net.request import Request
from acpsim._net.websocket import DROPPED, GOING_AWAY, WebSocket, accept
from acpsim._serve.spawn import MAX_UNREAD, Spawn

# Text, binary, or text in fragments.
Message: TypeAlias = str | bytes | list[str]


async def serve_websocket(request: Request, start: Callable[[], Spawn]) -> None:
    if request.method != "GET" or request.body:
        raise HttpError(400, "a WebSocket begins with a GET that has no body")
    granted = accept(request.headers)
    spawn = start()
    try:
        early = await request.switch_protocols(granted, {CONNECTION_ID: uuid4().hex})
        async with request.handed_over(bridge := _Bridge(spawn)):
            try:
                with spawn.watched_by(bridge.move):
                    bridge.data_received(early)
                    await bridge.gone.wait()
            finally:
                bridge.socket.close(GOING_AWAY, "the server is closing")
    finally:
        await spawn.close()


class _Bridge(asyncio.Protocol):
    """Answers within the call that brought the message. With tasks, a turn costs twice as much."""

    def __init__(self, spawn: Spawn) -> None:
        self.gone = anyio.Event()
        self._spawn = spawn
        self._messages_for = spawn.wrap("on_frames", lambda line: [line.decode(errors="replace")])
        self._is_stalled = False
        self._taken_in_stall = 0
        self._hanging_up: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        self._transport: asyncio.Transport = transport
        self._transport.set_write_buffer_limits(0)
        self.socket = WebSocket(Side.SERVER, transport.write)

    def connection_lost(self, error: Exception | None) -> None:
        self.socket.close(DROPPED)
        self.gone.set()
        if self._hanging_up:
            self._hanging_up.cancel()

    def data_received(self, data: bytes) -> None:
        self._taken_in_stall += self._is_stalled and len(data)
        for message, is_text in self.socket.receive(data):
            if is_text:
                self._spawn.write(message)
            else:
                self._spawn.note("a binary WebSocket message was ignored; ACP's messages are text")
        self.move()

    def eof_received(self) -> None:
        self._transport.abort()

    def pause_writing(self) -> None:
        self._is_stalled = True

    def resume_writing(self) -> None:
        self._is_stalled, self._taken_in_stall = False, 0
        asyncio.get_running_loop().call_soon(self.move)  # the transport is in mid-write

    def move(self) -> None:
        """Pass on what the agent has written, and hold back whichever end is too quick."""
        spawn, socket, transport = self._spawn, self.socket, self._transport
        if transport.is_closing():
            return
        if not self._is_stalled and not socket.is_closed:
            if lines := spawn.read():
                socket.send(_frames(each for line in lines for each in self._messages_for(line)))
            if spawn.has_ended and not self._is_stalled:
                self._close()
        if socket.is_closed and not self._hanging_up:
            self._hanging_up = asyncio.get_running_loop().call_later(TIME_TO_HANG_UP, self.gone.set)
            with suppress(OSError):
                transport.write_eof()
        if socket.is_closed or (spawn.has_room and self._taken_in_stall <= MAX_UNREAD):
            transport.resume_reading()
        else:
            transport.pause_reading()

    def _close(self) -> None:
        if self._spawn.crashed:
            code = self._spawn.wrap("on_crash", lambda: DROPPED)()
            self.socket.close(code, "closed on purpose, by a fault of acpsim")
        else:
            self.socket.close()


def _frames(messages: Iterable[Message]) -> Iterator[Frame]:
    for message in messages:
        if isinstance(message, str):
            yield Frame(Opcode.TEXT, message.encode())
        elif isinstance(message, bytes):
            yield Frame(Opcode.BINARY, message)
        else:
            yield Frame(Opcode.TEXT, message[0].encode(), fin=False)
            for number, fragment in enumerate(message[1:], 2):
                yield Frame(Opcode.PING, b"acpsim")
                yield Frame(Opcode.CONT, fragment.encode(), fin=number == len(message))
