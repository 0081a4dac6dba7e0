"""One plug on its own, with the test in the place of everything inside it."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

from acpsim._base.errors import InputError, raise_first
from acpsim._base.tasks import settled
from acpsim._host.contract import Host
from acpsim._process.spawn import AgentSpawnSpec
from acpsim.plugs._context import PlugContext
from acpsim.plugs._plug import use
from acpsim.plugs._stack import Contexts, Fields, Stack, route
from acpsim.plugs._stores import PlugStateStore
from acpsim.plugs._types import (
    Message,
    PauseInfo,
    RunInfo,
    SessionInfo,
    TeardownInfo,
    is_notification,
    overridden,
)


@dataclass(frozen=True)
class SessionResult:
    """What `on_session` returned, the other host that it chose (or None), and the spec it made."""

    pause: PauseInfo
    switched_host: Host | None
    agent: AgentSpawnSpec


@dataclass(frozen=True)
class TeardownResult:
    """What `on_teardown` returned, and the other host that it chose (or None)."""

    info: TeardownInfo
    switched_host: Host | None


@dataclass(frozen=True)
class MessageResult:
    """What `on_message` returned, and what it passed to `next()`: nothing if it answered itself."""

    result: Any
    forwarded: list[Message]


class PlugHarness:
    """What `create_plug_harness` returns. Each call loads the plug first, if nothing has yet.

    `host` and `store` are the plug's; `outputs` and `logs` hold what it has set and logged.
    """

    def __init__(self, stack: Stack) -> None:
        self._stack = stack
        self.host: Any = stack.host  # Any, so that a memory host's `calls` passes a type checker
        self.store = stack.store
        self.outputs = stack.plugs[0].outputs
        self.logs = stack.chain.logs

    async def load(self) -> PlugContext:
        """Check the inputs, load and migrate the state, and run `on_load`, all only once."""
        await self._stack.load()
        return self._stack.contexts[0]

    async def session(
        self,
        pause: PauseInfo | Fields | None = None,
        inner: Callable[[Any], object] | None = None,
    ) -> SessionResult:
        """Run `on_session`. Its `next()` runs `inner(host)`, sync or async, and returns `pause`."""
        paused = overridden("pause", PauseInfo(), pause)
        reached: list[tuple[Host | None, AgentSpawnSpec]] = []

        async def centre(host: Host, spec: AgentSpawnSpec, _: Contexts) -> PauseInfo:
            reached.append((self._if_switched(host), spec))
            await settled(inner and inner(host))
            return paused

        await self.load()
        returned = await self._stack.session(self._stack.agent, centre)
        return SessionResult(returned, *(reached[0] if reached else (None, self._stack.agent)))

    async def teardown(
        self,
        info: TeardownInfo | Fields | None = None,
        inner: Callable[[Any], object] | None = None,
    ) -> TeardownResult:
        """Run `on_teardown`, after which the harness is spent. As `session`, with `info`.

        If `inner` raises, `next()` returns "failed" and the error is raised here, as in a chain.
        """
        given = overridden("info", TeardownInfo(), info)
        switched = None

        async def centre(host: Host) -> TeardownInfo:
            nonlocal switched
            switched = self._if_switched(host)
            await settled(inner and inner(host))
            return given

        await self.load()
        returned, errors = await self._stack.teardown(centre)
        raise_first(errors)
        return TeardownResult(returned, switched)

    async def message(
        self, message: Message, reply: Callable[[Message], Any] | None = None
    ) -> MessageResult:
        """Run `on_message`. Its `next()` gives `reply(message)`, sync or async, or else None.

        An RpcError from the plug, which a chain would send as the answer, is raised here.
        """
        if not isinstance(message, Message):
            raise InputError(f"give a Message(method, params), not {message!r}")
        if reply is not None and not callable(reply):
            raise InputError(f"reply is a function of the message; write lambda message: {reply!r}")
        forwarded = []

        async def deliver(sent: Message) -> Any:
            forwarded.append(deepcopy(sent))
            return await settled(reply and reply(sent))

        await self.load()
        arrived = replace(deepcopy(message), notification=is_notification(message))
        return MessageResult(await route(self._stack.contexts, arrived, deliver), forwarded)

    def _if_switched(self, host: Host) -> Host | None:
        return None if host is self.host else host


def create_plug_harness(
    plug: object,
    *,
    inputs: Any = None,
    id: str | None = None,
    index: int = 0,
    session: SessionInfo | Fields | None = None,
    run: RunInfo | Fields | None = None,
    agent: AgentSpawnSpec | Fields | None = None,
    env: Mapping[str, str] | None = None,
    setup: Mapping[str, Mapping[str, str]] | None = None,
    host: Host | None = None,
    store: PlugStateStore | None = None,
) -> PlugHarness:
    """Run one plug through the code that `plug_chain` uses, one handler at a time.

    `session`, `run` and `agent` are dicts of the fields to override. `setup` stands for earlier
    plugs' outputs, as in `{"db": {"url": "…"}}`. The host and the store are fresh ones in memory
    unless given.
    """
    uses = [use(plug, id=id, inputs=inputs)]
    return PlugHarness(Stack(uses, host, store, session, run, agent, env, setup, index))
