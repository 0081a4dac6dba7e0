"""The fake client, which drives any agent, fake or real."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping
from pathlib import PureWindowsPath
from typing import TYPE_CHECKING, Any, Self

import anyio
import msgspec

from acpsim._base.errors import AcpsimError, InputError, shorten, suggestion
from acpsim._base.names import camel_case
from acpsim._base.runtime import current_loop
from acpsim._base.tasks import Tasks
from acpsim._client.choices import Elicit, Permissions, check_choices
from acpsim._client.connection import Connection
from acpsim._client.handshake import calls_for, negotiate
from acpsim._client.responder import Responder, withdraw
from acpsim._client.session import ClientSession
from acpsim._client.transport import Transport
from acpsim._client.version import Request
from acpsim._host.contract import Host
from acpsim._process.spawn import HostProcess, StrPath
from acpsim._protocol.events import Opening, Subagent, Update
from acpsim._protocol.versions import VERSIONS, dialect_for
from acpsim._rpc.messages import Json
from acpsim._rpc.peer import Call
from acpsim._transcript.transcript import Transcript

if TYPE_CHECKING:
    from acpsim._judge.rules import Violation

_NULL = msgspec.Raw(b"null")


class FakeClient:
    """A client for the agent in `process`. `async with` initializes it, and later ends the process.

    - `host` serves files and terminals. Without one, those requests get -32601.
    - `permissions` is "allow", "reject", "cancel", or a function of the request's params that
      returns one of these, a bool, an option or an option's id.
    - `capabilities` is merged over what the client would advertise. None removes a key.
    - `auth` is None (never authenticate), True (by the first method offered, if any) or an id.
    - `elicit` is "accept", "decline", "cancel", a form's values, or a function that returns one.
    - `methods` adds or overrides methods that the agent can call.
    - `grace` is how many seconds the agent gets to end a cancelled turn, to exit after the end of
      its stdin, and to exit after SIGTERM.
    - `versions` are the versions of ACP that it speaks. It asks for the newest, and falls back.

    Functions may be sync or async. RpcError in one is the answer; any other exception is raised,
    once, from the client's call that is waiting, or its next one, or the end of the block.

    It opens once. `capabilities` is what it advertises, and `initialize_result` is the answer.
    `transcript`, `stderr` and `agent_violations` can still be read after the block.
    """

    def __init__(
        self,
        process: HostProcess,
        host: Host | None = None,
        permissions: Permissions = "allow",
        *,
        capabilities: Mapping[str, Any] | None = None,
        auth: bool | str | None = None,
        elicit: Elicit | None = None,
        methods: Mapping[str, Callable[..., Any]] | None = None,
        grace: float = 5,
        versions: Collection[int] = (1,),
    ) -> None:
        _check_options(process, host, capabilities, auth, methods, grace)
        check_choices(permissions, elicit)
        _check_versions(versions)
        self.process = process
        self.transcript = Transcript("client")
        wishes = host is not None, elicit is not None, dict(capabilities or {})
        self._offers = {number: calls_for(number).capabilities(*wishes) for number in versions}
        self.capabilities = self._offers[max(versions)]
        self.initialize_result: Json = {}
        self._host, self._permissions, self._elicit = host, permissions, elicit
        self._auth, self._methods, self._grace = auth, dict(methods or {}), grace
        self._sessions: dict[str, ClientSession] = {}
        self._opened: Connection | None = None

    async def __aenter__(self) -> Self:
        if self._opened:
            raise AcpsimError("a fake client opens once; make a new one for a new process")
        tasks, log = Tasks(), self.transcript._log(1, current_loop().now)
        self._opened = Connection(Transport(self.process, tasks, log, self._grace), calls_for(1))
        self._opened.transport.peer.on_call = self._take
        try:
            await self._initialize()
            await self._authenticate()
        except BaseException as error:
            await self.__aexit__(type(error), error, error.__traceback__)
            raise
        return self

    async def __aexit__(self, _type: object, error: BaseException | None, _trace: object) -> None:
        transport = self._connection.transport
        # asyncio's own cancellation strikes only once, and so would not cut the closing short.
        is_cancelled = isinstance(error, anyio.get_cancelled_exc_class() | KeyboardInterrupt)
        try:
            await transport.close(at_once=is_cancelled)
        finally:
            transport.tasks.raise_error()

    @property
    def stderr(self) -> str:
        """What has been read of the agent's stderr, or its first and last 1,048,576 characters.

        A line between those two parts says how much was dropped.
        """
        return self._opened.transport.stderr.text if self._opened else ""

    @property
    def _stderr_dropped(self) -> int:
        return self._opened.transport.stderr.dropped if self._opened else 0

    @property
    def agent_violations(self) -> list[Violation]:
        """The agent's breaches of the protocol so far."""
        return [found for found in self.transcript.violations if found.side == "agent"]

    async def new_session(self, cwd: StrPath, **params: Any) -> ClientSession:
        """Open a session. `params` are further fields, such as `mcp_servers`."""
        params = _opening(cwd, params)
        result = await self._call(*self._connection.version.open_session("new", params))
        session = self._session(result["sessionId"])
        session.cwd, session.result = params["cwd"], result
        session._note_options(result)
        return session

    async def load_session(self, session_id: str, cwd: StrPath, **params: Any) -> ClientSession:
        """Load a session. Its `updates` then begin with the history that the agent replayed."""
        return await self._reopen("load", session_id, _opening(cwd, params))

    async def resume_session(self, session_id: str, cwd: StrPath, **params: Any) -> ClientSession:
        """Go on with a session, with no replay."""
        return await self._reopen("resume", session_id, _opening(cwd, params))

    async def request(self, method: str, params: Any = None, *, null_params: bool = False) -> Any:
        """Send any request, legal or not, and give its result as it came, or raise RpcError.

        Params that are None are left out or, with `null_params`, sent as `null`.
        Cancelling the call sends `$/cancel_request`, or `session/cancel` for a prompt.
        """
        params = _NULL if null_params and params is None else params
        answer, _ = await self._connection.ask(method, params)
        return answer.result

    async def notify(self, method: str, params: Any = None, *, null_params: bool = False) -> None:
        """Send any notification, legal or not. `null_params` is as for `request`."""
        await self._connection.tell(method, _NULL if null_params and params is None else params)

    @property
    def _connection(self) -> Connection:
        if self._opened is None:
            raise AcpsimError("the client is not open; write `async with fake_client(…) as client`")
        return self._opened

    async def _initialize(self) -> None:
        def request_for(number: int) -> Request:
            self._speak(number, self._offers[number])
            return self._connection.version.handshake(self.capabilities)

        asked, agreed, self.initialize_result = await negotiate(
            self._connection, self._offers, request_for
        )
        self._speak(agreed, self._offers[asked])

    def _speak(self, number: int, capabilities: Json) -> None:
        version, tasks = calls_for(number), self._connection.transport.tasks
        self._connection.version, self.capabilities = version, capabilities
        served = version.serve(self._host, tasks, self._cwd_of) if self._host is not None else {}
        choices = self._permissions, self._elicit, self._methods
        self._responder = Responder(tasks, dialect_for(number), capabilities, *choices, served)

    async def _authenticate(self) -> None:
        usable = self._connection.version.logins(self.initialize_result)
        if isinstance(self._auth, str):
            if self._auth not in usable:
                hint = suggestion(self._auth, usable) or "; it offers none, so leave `auth` out"
                raise InputError(f"auth={self._auth!r}: the agent offers no such method{hint}")
            await self._call(*self._connection.version.login(self._auth))
        elif self._auth and usable:
            await self._call(*self._connection.version.login(usable[0]))

    async def _reopen(self, how: Opening, session_id: str, params: Json) -> ClientSession:
        request = self._connection.version.open_session(how, {"sessionId": session_id, **params})
        self._connection.check(*request)
        session = self._session(session_id)
        earlier = len(session.updates)
        session.result, session.cwd = await self._call(*request), params["cwd"]
        session._note_options(session.result)
        if how == "load":
            session.updates = session.updates[earlier:]
        return session

    async def _call(self, method: str, params: Json) -> Json:
        self._connection.check(method, params)
        return self._connection.accept(method, await self.request(method, params))

    def _take(self, call: Call) -> None:
        meaning = self._connection.hear(call)
        if isinstance(meaning, Update) and meaning.session is not None and not call.is_request:
            session = self._session(meaning.session)
            session._updates.recent.append(meaning.fields)
            if type(meaning) is Update:  # of no kind that has a type of its own
                session._note_options(meaning.fields)
            if isinstance(meaning, Subagent):
                self._connection.parents.setdefault(meaning.child, session.id)
                child = self._session(meaning.child)  # its terminals need a folder
                child.cwd = meaning.cwd or child.cwd or session.cwd
        elif call.is_request and self._connection.crosses_cancel(call):
            withdraw(call, meaning)
        if call.open or not call.is_request:
            self._responder.take(call, meaning)

    def _session(self, session_id: str) -> ClientSession:
        """Made at first mention, as an update may come before the result that names its session."""
        if session_id not in self._sessions:
            self._sessions[session_id] = ClientSession(self, session_id)
        return self._sessions[session_id]

    def _cwd_of(self, session_id: str) -> str | None:
        return self._session(session_id).cwd or None


fake_client = FakeClient


def _check_options(
    process: Any, host: Any, capabilities: Any, auth: Any, methods: Any, grace: Any
) -> None:
    if getattr(process, "stdin", None) is None or getattr(process, "stdout", None) is None:
        raise InputError(
            f"fake_client needs a process with pipes for stdin and stdout, not "
            f"{shorten(repr(process))}; pass what `await host.spawn(spec)` returns"
        )
    if host is not None and not hasattr(host, "fs"):
        raise InputError(f"host={shorten(repr(host))} is no Host; use memory_host or local_host")
    if not isinstance(capabilities, Mapping | None):
        raise InputError('capabilities is a dict, as in {"fs": {"writeTextFile": False}}')
    if not isinstance(auth, bool | str | None):
        raise InputError(f"auth={shorten(repr(auth))}: use None, True or a method's id")
    if not isinstance(grace, int | float) or not grace > 0:
        raise InputError(f"grace={grace!r}: use a number of seconds above 0")
    if methods is not None:
        from acpsim._rpc.methods import check_methods

        check_methods(methods)


def _check_versions(versions: Any) -> None:
    is_list = isinstance(versions, Collection) and len(versions) > 0
    if not is_list or not all(type(number) is int and number in VERSIONS for number in versions):
        raise InputError(f"versions={shorten(repr(versions))}: use [1], [2] or [1, 2]")


def _opening(cwd: StrPath, params: Json) -> Json:
    """The params that the ways to open a session share."""
    fields = {"mcpServers": [], **{camel_case(key): value for key, value in params.items()}}
    if isinstance(fields.get("additionalDirectories"), list | tuple):
        fields["additionalDirectories"] = list(map(_folder, fields["additionalDirectories"]))
    return {"cwd": _folder(cwd), **fields}


def _folder(path: StrPath) -> str:
    text = os.fspath(path) if isinstance(path, str | os.PathLike) else ""
    if not text.startswith("/") and not PureWindowsPath(text).is_absolute():
        raise InputError(f"a session's folder is an absolute path, not {path!r}")
    return text
