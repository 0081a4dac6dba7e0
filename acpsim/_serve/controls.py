"""The members of the agent, as HTTP and JSON."""

from copy import copy
from typing import Annotated, Literal, TypeVar
from urllib.parse import unquote

import anyio
import msgspec
from anyio.to_thread import run_sync

from acpsim._base.errors import InputError, shorten, suggestion
from acpsim._files import decode_text
from acpsim._files.document import Node, data_document, parse_document
from acpsim._net.http import HttpError
from acpsim._net.request import Request
from acpsim._rpc.codec import encode
from acpsim._serve.agent import Agent, Supervisor
from acpsim._transcript.writer import event_line, header_line

T = TypeVar("T")

_VIEWS = {
    "received": "received",
    "sent": "sent",
    "violations": "client_violations",
    "fired": "fired",
}
_METHODS = {
    **dict.fromkeys([*_VIEWS, "transcript", "wait"], "GET"),
    **dict.fromkeys(["release", "crash", "configure", "reset"], "POST"),
}


class _Nothing(msgspec.Struct):
    pass


class _Wait(msgspec.Struct):
    method: str
    count: Annotated[int, msgspec.Meta(ge=1)] = 1
    timeout: Annotated[float, msgspec.Meta(ge=0, le=3600)] = 10


class _Crash(msgspec.Struct):
    code: Annotated[int, msgspec.Meta(ge=-255, le=255)] = 1


class _Transcript(msgspec.Struct):
    format: Literal["json", "jsonl", "text"] = "json"


class Controls:
    """Reading and judging may take long, so they run in a thread while the connections go on."""

    def __init__(self, agent: Agent, supervisor: Supervisor) -> None:
        self._agent = agent
        self._supervisor = supervisor
        self._first_behaviour = copy(supervisor.behaviour)
        self._viewing = anyio.Lock()

    async def handle(self, request: Request, path: str) -> None:
        name, _, gate = path.removesuffix("/").partition("/")
        if name not in _METHODS or (gate and name != "release"):
            raise HttpError(404, f"unknown control {shorten(path)!r}{suggestion(name, _METHODS)}")
        if request.method != (method := _METHODS[name]):
            raise HttpError(405, f"{name} is a {method}", {"Allow": method})
        try:
            if name == "wait":
                await self._wait(request, _arguments(request, _Wait))
            elif method == "GET":
                async with self._viewing:
                    kind, body = await run_sync(self._view, request, name)
                await request.answer(200, body, {"Content-Type": f"{kind}; charset=utf-8"})
            else:
                await self._act(request, name, unquote(gate))
                await request.answer_json(200, {})
        except InputError as error:
            raise HttpError(400, str(error)) from None

    def _view(self, request: Request, name: str) -> tuple[str, bytes]:
        if name in _VIEWS:
            _arguments(request, _Nothing)
            return "application/json", encode(getattr(self._agent, _VIEWS[name]))
        transcript, form = self._agent.transcript, _arguments(request, _Transcript).format
        if form == "text":
            return "text/plain", f"{transcript}\n".encode(errors="backslashreplace")
        lines = list(map(event_line, transcript.events[:]))
        if form == "jsonl":
            return "application/jsonl", b"".join(
                [header_line(transcript.observer, ["end"]), *lines]
            )
        return "application/json", b"[%s]" % b",".join(lines)

    async def _act(self, request: Request, name: str, gate: str) -> None:
        if name == "crash":
            self._agent.crash(_arguments(request, _Crash).code)
        elif name == "configure":
            _query(request).read(_Nothing)
            options = await run_sync(lambda: self._supervisor.read_options(_body(request)))
            self._supervisor.configure(options)
        elif name == "reset":
            _arguments(request, _Nothing)
            async with self._viewing:
                self._supervisor.reset()
                self._supervisor.behaviour = copy(self._first_behaviour)
        elif gate:
            _arguments(request, _Nothing)
            self._agent.release(gate)
        else:
            raise InputError("name the gate, as in release/GATE")

    async def _wait(self, request: Request, wait: _Wait) -> None:
        async with request.while_connected():
            try:
                params = await self._agent.wait_for(wait.method, wait.count, wait.timeout)
            except TimeoutError as error:
                raise HttpError(408, str(error)) from None
            except InputError:
                raise
            except Exception as error:
                raise HttpError(500, f"the agent ended with an error: {error}") from None
            await request.answer_json(200, params)


def _arguments(request: Request, kind: type[T]) -> T:
    """From the query, or from the body."""
    if request.body.strip() and request.query:
        raise InputError("give the arguments in the query or in the body, not in both")
    read: T = (_body(request) if request.body.strip() else _query(request)).read(kind)
    return read


def _query(request: Request) -> Node:
    return data_document(request.query, "the query")


def _body(request: Request) -> Node:
    return parse_document(decode_text(request.body, "the body"), "the body")
