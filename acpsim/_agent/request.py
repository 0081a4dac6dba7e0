"""A call from the client, and what a version of the protocol must supply to serve one."""

from __future__ import annotations

import ntpath
import posixpath
import re
from collections.abc import Callable
from typing import Any, Literal, Protocol

import msgspec

from acpsim._agent.connection import Connection
from acpsim._agent.options import Options
from acpsim._agent.scheduler import Signal, Work
from acpsim._agent.store import Session
from acpsim._agent.turns import Job
from acpsim._base.errors import AUTH_REQUIRED, InputError, RpcError
from acpsim._protocol.dialect import Dialect
from acpsim._protocol.events import Role
from acpsim._rpc.messages import Json
from acpsim._rpc.peer import Call
from acpsim.steps import Steps


class NoSession(InputError):
    pass


class Method(msgspec.Struct, frozen=True):
    """How the agent serves one of ACP's methods.

    It is offered if any option in `offered_by` is set. `admit` finds its session or refuses it,
    before any hook plays. `handle` gives the result, or a generator that will; a prompt has none,
    as the script answers it. Where the answer to a prompt only accepts it, `begin` does that
    before the first step, and `end` is given what the steps came to. `aliases` gives the names
    that other versions have for a call, so that hooks on those apply.
    """

    role: Literal["handshake", "login", "create", "reopen", "prompt", "cancel", None] = None
    handle: Callable[[Request], Any] | None = None
    admit: Callable[[Request], None] | None = None
    offered_by: tuple[str, ...] = ()
    unstable: bool = False
    begin: Callable[[Request], None] | None = None
    end: Callable[[Request, Any], None] | None = None
    aliases: Callable[[Request], tuple[str, ...]] | None = None


class Request(Job, eq=False):
    """One request or notification, from its arrival to its last hook.

    It is `in_turn` while its steps are the work of its session.
    """

    connection: Connection
    version: Version
    method: Method
    call: Call
    params: Any
    text: str = ""
    blocks: list[Json] = msgspec.field(default_factory=list)
    match: Any = None
    number: int = 0
    in_turn: bool = False
    message: tuple[Role, str] | None = None
    last_message: str | None = None
    said: int = 0  # characters
    known_session: Session | None = None
    make_session: Callable[[], Session] | None = None
    permissions: list[Signal] = msgspec.field(default_factory=list)

    @property
    def session(self) -> Session:
        if self.known_session is None:
            if self.make_session is None:
                raise NoSession(f"it needs a session, and this {self.call.method} has none")
            # Made on demand, so that a `session/new` which a hook fails uses up no id.
            self.known_session = self.make_session()
        return self.known_session

    @property
    def has_session(self) -> bool:
        return bool(self.known_session or self.make_session)

    def resolve(self, path: str) -> str:
        """A path made absolute against the session's `cwd`, in the style of that."""
        cwd = self.session.cwd
        if re.match(r"[A-Za-z]:[\\/]|\\\\", cwd):
            return ntpath.normpath(ntpath.join(cwd, path))
        return path if path.startswith("/") else posixpath.normpath(posixpath.join("/", cwd, path))

    def require_login(self) -> None:
        connection = self.connection
        locked_out = connection.options.require_auth and not connection.authenticated
        if locked_out and self.call.method.startswith("session/"):
            connection.faults.note_use_of("require_auth")
            raise RpcError(AUTH_REQUIRED, "Authentication required")


class Version(Protocol):
    """The agent's side of one version of ACP, for one process."""

    dialect: Dialect
    methods: dict[str, Method]
    steps: dict[str, Callable[..., Work[Any]]]
    names_messages: bool
    echoes_prompts: bool
    withdraws_permissions: bool
    cancelled: str  # the status of a tool call that a cancel has stopped

    def is_history(self, update: Json) -> bool:
        """Whether it is part of the conversation. Others describe a moment, and are not kept."""

    def chunk(self, role: Role, block: Json, message_id: str | None = None) -> Json: ...

    def tool_call(self, fields: Json, *, first: bool = False) -> Json: ...

    def permission(self, tool_call: Json, options: list[Json]) -> Json: ...

    def usage(self, used: int, size: int) -> Json: ...

    def update_message(self, session_id: str, update: Json) -> Json: ...

    def built_in(self, request: Request, name: str) -> Steps:
        """The steps of a built-in prompt that is about the wire."""

    def greet(self, request: Request, params: Json) -> None:
        """Take in what the client says of itself."""

    def auth_methods(self, connection: Connection) -> list[Json]: ...

    def config_options(self, connection: Connection, session: Session) -> list[Json]:
        """Those that the client is shown, with keys as in the agent's options."""

    def open_session(self, connection: Connection, session: Session) -> Json:
        """Open it, and give what the client is told of it."""

    def commands(self, options: Options) -> Json:
        """The update that lists the slash commands."""
