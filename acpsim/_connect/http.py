"""A client's side of ACP over streamable HTTP, in the way that both SDKs' servers take."""

from contextlib import suppress

import anyio
from anyio.abc import TaskStatus

from acpsim._base.errors import INVALID_REQUEST
from acpsim._base.runtime import Changes
from acpsim._base.tasks import task_group
from acpsim._connect.process import Pipes
from acpsim._net.acp import CONNECTION_ID, SESSION_ID, follow
from acpsim._net.client import Client
from acpsim._net.events import EventReader
from acpsim._net.http import EVENT_STREAM, JSON
from acpsim._protocol.events import Handshake, OpenSession, Subagent, session_of
from acpsim._rpc.codec import encode
from acpsim._traffic.exchanges import Connection, Exchange

_TIME_TO_CLOSE = 2
_TIME_FOR_LAST_WORDS = 0.2
_QUIET = 0.1


class HttpLink:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._traffic = Connection()
        self._connection: dict[str, str] = {}
        self._sessions: dict[str, int] = {}  # those whose stream is open, and its bytes so far
        self._changes = Changes()
        self._opening = anyio.Lock()

    async def run(self, pipes: Pipes) -> None:
        self._pipes = pipes
        try:
            async with task_group() as self._tasks:
                while lines := await pipes.read():
                    for line in lines:
                        await (self._send(line) if self._connection else self._begin(line))
                self._tasks.cancel_scope.cancel()
        finally:
            with anyio.move_on_after(_TIME_TO_CLOSE, shield=True), suppress(ConnectionError):
                if self._connection:
                    async with self._client.request("DELETE", self._connection):
                        pass

    async def _begin(self, line: bytes) -> None:
        follow(self._traffic, "client", line)
        async with self._client.request("POST", {"Content-Type": JSON}, line) as response:
            if response.status != 200:
                raise await response.refusal(self._client.name)
            if CONNECTION_ID not in response.headers:
                raise ConnectionError(f"{self._client.name} answered with no Acp-Connection-Id")
            self._connection = {CONNECTION_ID: response.headers[CONNECTION_ID]}
            await self._deliver(await response.read())
        await self._tasks.start(self._read_stream, None)

    async def _send(self, line: bytes) -> None:
        """An answer goes with the session of its request."""
        exchange = follow(self._traffic, "client", line)
        if exchange and isinstance(exchange.meaning, Handshake) and not exchange.answer:
            await self._begin_again(line, exchange)
            return
        session = session_of(exchange.params) if exchange else None
        refused = await self._listen(session)
        if not await self._post(line, session):
            await self._post(line, None)  # the Python SDK knows no session before it is loaded
        elif refused and await self._listen(session):
            raise refused

    async def _begin_again(self, line: bytes, handshake: Exchange) -> None:
        """A client that falls back to an older version goes on if this is refused, as on stdio."""
        try:
            await self._post(line, None)
        except ConnectionError as refusal:
            error = {"code": INVALID_REQUEST, "message": str(refusal)}
            await self._deliver(encode({"jsonrpc": "2.0", "id": handshake.id, "error": error}))

    async def _post(self, line: bytes, session: str | None) -> bool:
        """Whether the server knows the session."""
        headers = {"Content-Type": JSON, **self._headers(session)}
        async with self._client.request("POST", headers, line) as response:
            if response.status not in (200, 202) and not (session and response.status == 404):
                raise await response.refusal("a POST")
            if response.status == 200 and (answer := await response.read()):
                await self._deliver(answer)
            return response.status != 404

    async def _listen(self, session: str | None) -> ConnectionError | None:
        """Open a session's stream. Gives the refusal of a server that does not know it."""
        async with self._opening:
            if session is None or session in self._sessions:
                return None
            refused: ConnectionError | None = await self._tasks.start(self._read_stream, session)
            return refused

    async def _read_stream(
        self, session: str | None, task_status: TaskStatus[ConnectionError | None]
    ) -> None:
        name = "the connection's stream" if session is None else f"the stream of {session!r}"
        headers = {"Accept": EVENT_STREAM, **self._headers(session)}
        async with self._client.request("GET", headers) as response:
            if response.status != 200:
                refused = await response.refusal(name)
                if session is None or response.status != 404:
                    raise refused
                task_status.started(refused)
                return
            if session is not None:
                self._sessions[session] = 0
            task_status.started(None)
            reader = EventReader()
            while data := await response.read_some():
                if session is not None:
                    self._sessions[session] += len(data)
                for message in reader.feed(data):
                    await self._deliver(message)
        if session is None:
            with anyio.move_on_after(_TIME_FOR_LAST_WORDS):
                await self._changes.until(lambda: not self._sessions)
        else:
            del self._sessions[session]
            self._changes.announce()
        if session is None or self._awaits(session):
            raise ConnectionError(f"{name} ended")

    async def _deliver(self, message: bytes) -> None:
        exchange = follow(self._traffic, "agent", message)
        news = exchange and (exchange.answer.meaning if exchange.answer else exchange.meaning)
        if isinstance(news, OpenSession) and news.how == "load" and news.session:
            await self._let_history_arrive(news.session)
        await self._pipes.write(message)
        if isinstance(news, OpenSession | Subagent):
            opened = news.child if isinstance(news, Subagent) else news.session
            self._tasks.start_soon(self._listen, opened)

    async def _let_history_arrive(self, session: str) -> None:
        """The TypeScript SDK sends it on the session's stream, where the result overtakes it."""
        for _ in range(100):
            before = self._sessions.get(session)
            await anyio.sleep(0 if before is None else _QUIET)
            if self._sessions.get(session) == before:
                return

    def _awaits(self, session: str) -> bool:
        waiting = (each for same in self._traffic.open.values() for each in same)
        asked = any(session_of(each.params) == session for each in waiting)
        return asked or self._traffic.running(session) is not None

    def _headers(self, session: str | None) -> dict[str, str]:
        return self._connection | ({SESSION_ID: session} if session else {})
