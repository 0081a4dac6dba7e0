"""ACP over a WebSocket: one line of the agent is one text message."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TypeAlias
from uuid import uuid4

import anyio
from wsproto.events import BytesMessage, Event, Ping, TextMessage

from acpsim._base.tasks import task_group
from acpsim._net.acp import CONNECTION_ID
from acpsim._net.http import GONE
from acpsim._net.request import Request
from acpsim._net.websocket import GOING_AWAY, WebSocket
from acpsim._serve.spawn import Spawn

# Text, binary, or text in fragments.
Message: TypeAlias = str | bytes | list[str]


async def serve_websocket(request: Request, start: Callable[[], Spawn]) -> None:
    handshake = request.check_websocket()
    spawn = start()
    try:
        socket = await request.accept_websocket(handshake, {CONNECTION_ID: uuid4().hex})
        try:
            await _carry(socket, spawn)
        except anyio.get_cancelled_exc_class():
            await socket.close(GOING_AWAY, "the server is closing")
            raise
    finally:
        await spawn.close()


async def _carry(socket: WebSocket, spawn: Spawn) -> None:
    async def to_client() -> None:
        with suppress(*GONE):
            await _to_client(socket, spawn)
        tasks.cancel_scope.cancel()

    async with task_group() as tasks:
        tasks.start_soon(to_client)
        with suppress(*GONE):
            await _to_agent(socket, spawn)
        tasks.cancel_scope.cancel()


async def _to_agent(socket: WebSocket, spawn: Spawn) -> None:
    while True:
        message, is_text = await socket.receive()
        if is_text:
            await spawn.send(message)
        else:
            spawn.note("a binary WebSocket message was ignored; ACP's messages are text")


async def _to_client(socket: WebSocket, spawn: Spawn) -> None:
    messages_for = spawn.wrap("on_frames", lambda line: [line.decode(errors="replace")])
    while lines := await spawn.receive():
        await socket.send(_events(each for line in lines for each in messages_for(line)))
    if not spawn.crashed:
        await socket.close()
    elif code := spawn.wrap("on_crash", lambda: None)():
        await socket.close(code, "closed on purpose, by a fault of acpsim")


def _events(messages: Iterable[Message]) -> Iterator[Event]:
    for message in messages:
        if isinstance(message, str):
            yield TextMessage(message)
        elif isinstance(message, bytes):
            yield BytesMessage(message)
        else:
            for fragment in message[:-1]:
                yield TextMessage(fragment, message_finished=False)
                yield Ping(b"acpsim")
            yield TextMessage(message[-1])
