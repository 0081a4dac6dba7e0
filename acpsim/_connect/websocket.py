"""A client's side of ACP over a WebSocket."""

from contextlib import suppress

import anyio
from wsproto.events import TextMessage

from acpsim._base.errors import printable
from acpsim._base.tasks import task_group
from acpsim._connect.process import Pipes
from acpsim._net.http import GONE
from acpsim._net.websocket import DROPPED, NO_CODE, NORMAL, WebSocket

_TIME_TO_CLOSE = 1


class WebSocketLink:
    def __init__(self, socket: WebSocket) -> None:
        self._socket = socket

    async def run(self, pipes: Pipes) -> None:
        socket = self._socket
        async with socket.stream, task_group() as tasks:
            tasks.start_soon(self._send_all, pipes, tasks.cancel_scope)
            with suppress(*GONE):
                while True:
                    message, is_text = await socket.receive()
                    if is_text:
                        await pipes.write(message)
            tasks.cancel_scope.cancel()
        if socket.code == DROPPED:
            raise ConnectionError("the WebSocket was dropped, with no close frame")
        if socket.code not in (NORMAL, NO_CODE):
            reason = f": {printable(socket.reason)}" if socket.reason else ""
            raise ConnectionError(f"the WebSocket was closed with code {socket.code}{reason}")

    async def _send_all(self, pipes: Pipes, scope: anyio.CancelScope) -> None:
        with suppress(*GONE):
            while lines := await pipes.read():
                await self._socket.send(TextMessage(x.decode(errors="replace")) for x in lines)
            await self._socket.close()
        scope.deadline = anyio.current_time() + _TIME_TO_CLOSE
