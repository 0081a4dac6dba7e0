"""The requests of ACP's streamable HTTP. Where the SDKs disagree, it takes what either sends."""

from collections.abc import Callable
from uuid import uuid4

from anyio.abc import TaskGroup

from acpsim._base.errors import RpcError, shorten
from acpsim._net.acp import CONNECTION_ID, SESSION_ID
from acpsim._net.http import EVENT_STREAM, JSON, HttpError, media_type
from acpsim._net.request import Request
from acpsim._protocol.dialect import Dialect
from acpsim._protocol.events import Handshake, Meaning, Prompt
from acpsim._protocol.versions import dialect_for
from acpsim._rpc.messages import Json, parse
from acpsim._serve.spawn import Spawn
from acpsim._serve.streams import HttpConnection


class HttpEndpoint:
    def __init__(self, start: Callable[[], Spawn]) -> None:
        self._start = start
        self._connections: dict[str, HttpConnection] = {}

    async def handle(self, request: Request, tasks: TaskGroup) -> None:
        if request.method == "POST":
            await self._post(request, tasks)
        elif request.method == "GET":
            if EVENT_STREAM not in request.headers.get("accept", "").lower():
                raise HttpError(406, f"a GET accepts {EVENT_STREAM}, or upgrades to a WebSocket")
            connection, session = self._find(request), request.headers.get(SESSION_ID)
            if session:
                connection.spawn.admit("session stream")
            await connection.serve_stream(request, session)
        elif request.method == "DELETE":
            self._find(request).end()
            await request.answer(202)
        else:
            raise HttpError(405, "use GET, POST or DELETE", {"Allow": "GET, POST, DELETE"})

    async def _post(self, request: Request, tasks: TaskGroup) -> None:
        if media_type(request.headers) != JSON:
            raise HttpError(415, f"the Content-Type of a message is {JSON}")
        try:
            message = parse(request.body)
        except RpcError as error:
            raise HttpError(400, error.message) from None
        opens = isinstance(_meaning(dialect_for(), message), Handshake)
        if opens and CONNECTION_ID not in request.headers:
            await self._open(request, tasks)
            return
        connection = self._find(request)
        if isinstance(_meaning(connection.traffic.dialect, message), Prompt):
            connection.spawn.admit("prompt")
        await connection.send(request.body)
        await request.answer(202)

    async def _open(self, request: Request, tasks: TaskGroup) -> None:
        connection, name = HttpConnection(self._start()), uuid4().hex
        self._connections[name] = connection
        tasks.start_soon(self._keep, name, connection)
        answer = b""
        async with request.while_connected():
            answer = await connection.begin(request.body)
        if not answer:
            connection.end()
            return
        told = connection.spawn.wrap("on_connection_id", lambda name: name)(name)
        named = {CONNECTION_ID: told} if told else {}
        await request.answer(200, answer, {"Content-Type": JSON, **named})

    async def _keep(self, name: str, connection: HttpConnection) -> None:
        try:
            await connection.run()
        finally:
            del self._connections[name]

    def _find(self, request: Request) -> HttpConnection:
        name = request.headers.get(CONNECTION_ID)
        if not name:
            raise HttpError(400, "Acp-Connection-Id is missing; the first POST's answer has it")
        connection = self._connections.get(name)
        if connection is None or connection.has_ended:
            raise HttpError(404, f"the connection {shorten(name)!r} is unknown, or has ended")
        return connection


def _meaning(dialect: Dialect, message: Json) -> Meaning | None:
    is_request = "method" in message and "id" in message
    return dialect.read_call(message["method"], message.get("params")) if is_request else None
