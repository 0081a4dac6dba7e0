"""One agent behind a WebSocket, streamable HTTP, an executable, and its controls."""

import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import anyio.from_thread

from acpsim._base.errors import printable, shorten
from acpsim._base.runtime import current_loop
from acpsim._fault import Transport
from acpsim._net.acp import PATH
from acpsim._net.http import HttpError
from acpsim._net.request import Request
from acpsim._net.server import Server
from acpsim._process.child import Child
from acpsim._process.installation import Installation
from acpsim._process.memory import MemoryProcess
from acpsim._process.spawn import AgentSpawnSpec, HostProcess
from acpsim._serve.agent import Agent, Process, Supervisor
from acpsim._serve.controls import Controls
from acpsim._serve.http import HttpEndpoint
from acpsim._serve.spawn import Spawn
from acpsim._serve.websocket import serve_websocket

# So few fit in a pipe, should nobody read our stderr.
_MOST_NOTES, _LONGEST_NOTE = 50, 600


class AgentServer(Server):
    """A fake agent on the network. Each connection, and each process of `agent`, is one spawn.

    `agent` is the path of an executable for clients on stdio, or None on Windows. The server works
    while the test's own thread is blocked. Use it in `with` or `async with`, or close it.
    """

    def __init__(
        self, agent: Agent, supervisor: Supervisor, host: str, port: int, origins: Iterable[str]
    ) -> None:
        self._supervisor = supervisor
        self._secret = secrets.token_urlsafe(24)
        self._controls = Controls(agent, supervisor)
        self._endpoint = HttpEndpoint(partial(self._start, "http"))
        self._notes: set[str] = set()
        self.agent: Path | None = None
        with ExitStack() as stack:
            if os.name == "posix":
                folder = tempfile.mkdtemp(prefix="acpsim-serve-")
                stack.callback(shutil.rmtree, folder, ignore_errors=True)
                installation = Installation(folder, "agent", self._spawn)
                stack.callback(installation.close)
                self.agent = installation.path
            super().__init__(host, port, [origins] if isinstance(origins, str) else origins)
            self._clean_up = stack.pop_all()

    @property
    def ws(self) -> str:
        """The URL for clients over WebSocket."""
        return "ws" + self.http.removeprefix("http")

    @property
    def http(self) -> str:
        """The URL for clients over streamable HTTP."""
        return self.url + PATH

    @property
    def control(self) -> str:
        """The URL of the controls, with its random token."""
        return f"{self.url}/control/{self._secret}"

    def close(self) -> None:
        """Stop listening, end this server's spawns, and remove the executable."""
        self._clean_up.close()
        super().close()

    async def _handle(self, request: Request) -> None:
        if request.path.startswith("/control/"):
            token, _, control = request.path.removeprefix("/control/").partition("/")
            if not secrets.compare_digest(token, self._secret):
                raise HttpError(403, "the token is wrong; use the whole `control` URL")
            await self._controls.handle(request, control)
        elif request.path.removesuffix("/") != PATH:
            raise HttpError(404, f"nothing is at {shorten(request.path)}; the agent is at {PATH}")
        elif request.wants_websocket:
            await serve_websocket(request, partial(self._start, "websocket"))
        else:
            await self._endpoint.handle(request, self._tasks)

    def _start(self, transport: Transport) -> Spawn:
        spec = AgentSpawnSpec(self.ws if transport == "websocket" else self.http)
        return Spawn(self._prepare(spec, transport), self._note)

    async def _spawn(self, spec: AgentSpawnSpec) -> HostProcess:
        """The executable's processes run on our loop too, as all of them share the sessions."""

        def start() -> Child:
            child = self._prepare(spec, "stdio").child
            child.run()
            return child

        return MemoryProcess(anyio.from_thread.run_sync(start, token=self._token), current_loop())

    def _prepare(self, spec: AgentSpawnSpec, transport: Transport) -> Process:
        for reason in self._supervisor.skipped_on(transport):
            self._note(reason)
        return self._supervisor.prepare(self._loop, spec, transport)

    def _note(self, text: str) -> None:
        text = shorten(printable(text, keep_lines=True), _LONGEST_NOTE)
        if text not in self._notes and len(self._notes) < _MOST_NOTES:
            self._notes.add(text)
            with suppress(OSError, ValueError):
                print(f"acpsim serve: {text}", file=sys.stderr, flush=True)
