"""Runs plugs' handlers inside one another, and holds them to the contract.

The chain and the harness differ only in what they put at the centre.
"""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Any, TypeAlias

import anyio

from acpsim._base.errors import AgentExited, InputError, RpcError
from acpsim._base.tasks import is_interruption, settled
from acpsim._host.contract import Host
from acpsim._host.memory import memory_host
from acpsim._process.spawn import AgentSpawnSpec
from acpsim._rpc.codec import encode
from acpsim.plugs._context import AgentDraft, PlugContext, Surroundings
from acpsim.plugs._plug import ChainedPlug, Use
from acpsim.plugs._stores import PlugStateStore, memory_state_store
from acpsim.plugs._types import (
    Message,
    PauseInfo,
    PlugError,
    RunInfo,
    SessionInfo,
    T,
    TeardownInfo,
    is_notification,
    overridden,
)

Contexts: TypeAlias = list[PlugContext]
Deliver: TypeAlias = Callable[[Message], Awaitable[Any]]
Fields: TypeAlias = Mapping[str, Any]


class Stack:
    """The plugs of a chain. `contexts` are those of the latest agent process, or of the load."""

    def __init__(
        self,
        uses: Iterable[Use],
        host: Host | None,
        store: PlugStateStore | None,
        session: SessionInfo | Fields | None,
        run: RunInfo | Fields | None,
        agent: AgentSpawnSpec | Fields | None,
        env: Mapping[str, str] | None,
        setup: Mapping[str, Mapping[str, str]] | None,
        index: int = 0,
    ) -> None:
        if host is not None and not _is_host(host):
            raise InputError(f"host is a Host, such as memory_host(), not {host!r}")
        if store is not None and not hasattr(store, "save"):
            raise InputError(f"store is a state store, such as file_state_store(…), not {store!r}")
        if not all(isinstance(outputs, Mapping) for outputs in (setup or {}).values()):
            raise InputError(f"setup is like {{'db': {{'url': '…'}}}}, not {setup!r}")
        self.host = memory_host() if host is None else host
        self.store = memory_state_store() if store is None else store
        self.agent = overridden("agent", AgentSpawnSpec("agent"), agent)
        self.plugs = [ChainedPlug(used, at, self.store) for at, used in enumerate(uses, index)]
        run, env = overridden("run", RunInfo(), run), MappingProxyType(dict(env or {}))
        self.chain = Surroundings(run, env, setup or {}, self.plugs)
        self._session = overridden("session", SessionInfo(), session)
        self.contexts = [self._first_context(plug) for plug in self.plugs]
        self._loaded = 0
        self._load_began = self._torn_down = False
        self._loading = anyio.Lock(fast_acquire=True)
        self._load_error: BaseException | None = None

    async def load(self) -> None:
        """Load once. Later callers wait for that, and get its error too."""
        if self._torn_down:
            raise InputError("the plugs have been torn down; make a new chain or harness")
        async with self._loading:
            if self._load_error:
                raise self._load_error
            if self._load_began:
                return
            self._load_began = True
            try:
                await self._load()
            except BaseException as error:
                cancelled = InputError("loading was cancelled; make a new chain or harness")
                self._load_error = cancelled if is_interruption(error) else error
                raise

    async def session(
        self,
        spec: AgentSpawnSpec,
        centre: Callable[[Host, AgentSpawnSpec, Contexts], Awaitable[PauseInfo]],
    ) -> PauseInfo:
        session, self._session = self._session, replace(self._session, resumed=True)

        async def enter(outer: Contexts, host: Host, spec: AgentSpawnSpec) -> PauseInfo:
            if len(outer) == len(self.plugs):
                self.contexts = outer
                return await centre(host, spec, outer)
            plug = self.plugs[len(outer)]
            ctx = PlugContext(self.chain, host, AgentDraft(spec, plug), session)

            async def inward(host: Host) -> PauseInfo:
                edited = ctx.agent._freeze()
                await plug.save()  # the agent may run for hours, and the runner may not last
                return await enter([*outer, ctx], host, edited)

            return await _around(ctx, "on_session", PauseInfo, inward)

        return await enter([], self.host, spec)

    async def teardown(
        self, centre: Callable[[Host], Awaitable[TeardownInfo]]
    ) -> tuple[TeardownInfo, list[BaseException]]:
        """Tear down every plug that loaded, whatever the others do. Errors are returned."""
        self._torn_down = True
        errors: list[BaseException] = []

        async def enter(depth: int, host: Host) -> TeardownInfo:
            entered = False

            async def inward(host: Host) -> TeardownInfo:
                nonlocal entered
                entered = True
                return await enter(depth + 1, host)

            try:
                if depth == self._loaded:
                    return await centre(host)
                last = self.contexts[depth]
                ctx = PlugContext(self.chain, host, last.agent, last.session)
                return await _around(ctx, "on_teardown", TeardownInfo, inward)
            except BaseException as error:  # pytest.fail raises one
                if is_interruption(error):
                    raise
                errors.append(error)
            if depth < self._loaded and not entered:
                await inward(host)
            return TeardownInfo("failed")

        return await enter(0, self.host), errors

    async def _load(self) -> None:
        ids = [plug.id for plug in self.plugs]
        for plug in self.plugs:
            if plug.id and ids.count(plug.id) > 1:
                raise plug.breach("id", "two plugs have this id; give each its own")
            await plug.prepare()
        for ctx in self.contexts:
            await _call(ctx, "on_load")
            self._loaded += 1
            await ctx._plug.save()

    def _first_context(self, plug: ChainedPlug) -> PlugContext:
        draft = AgentDraft(self.agent, plug)
        draft._freeze()
        return PlugContext(self.chain, self.host, draft, self._session)


async def route(contexts: Contexts, message: Message, deliver: Deliver) -> Any:
    """Pass a message through `on_message`: inward to the agent, outward to the client."""
    listening = [ctx for ctx in contexts if getattr(ctx._plug.plug, "on_message", None)]

    async def onward(position: int, message: Message) -> Any:
        position += 1 if message.direction == "to_agent" else -1
        if not 0 <= position < len(listening):
            return await deliver(message)
        ctx, running = listening[position], True

        async def next(sent: Message = message) -> Any:
            if not running:
                raise ctx._plug.breach("next", "next() was called after on_message had returned")
            if not isinstance(sent, Message):
                raise ctx._plug.breach("next", f"on_message's next() takes a Message: {sent!r}")
            _check_json(ctx, sent.params, f"the params of {sent.method}")
            if sent.notification is not (kind := is_notification(sent, message)):
                sent = replace(sent, notification=kind)
            return await onward(position, sent)

        try:
            result = await _call(ctx, "on_message", message, next)
        except RpcError:  # a refusal is an answer, and no failure of the plug
            await ctx._plug.save()
            raise
        finally:
            running = False
        _check_json(ctx, result, f"its result for {message.method}")
        await ctx._plug.save()
        return result

    return await onward(-1 if message.direction == "to_agent" else len(listening), message)


async def _around(
    ctx: PlugContext, handler: str, kind: type[T], inward: Callable[[Host], Awaitable[T]]
) -> T:
    """Run a handler that must call `next()` once. If it returns None, `next()`'s result stands."""
    plug = ctx._plug
    if getattr(plug.plug, handler, None) is None:
        return await inward(ctx.host)
    called = False
    breach: PlugError | None = None
    inner_result = kind()

    async def next(host: Host | None = None) -> T:
        nonlocal called, breach, inner_result
        if called:
            breach = plug.breach("next", f"{handler} called next() twice; call it exactly once")
            raise breach
        if host is not None and not _is_host(host):
            raise plug.breach("next", f"next(host=…) takes a Host, not {host!r}")
        called = True
        inner_result = await inward(ctx.host if host is None else host)
        return inner_result

    try:
        result = await _call(ctx, handler, next)
    finally:
        was_called, called = called, True
    if breach:  # the handler caught it
        raise breach
    if not was_called:
        raise plug.breach("next", f"{handler} never called next(); await it exactly once")
    if result is not None and not isinstance(result, kind):
        raise plug.breach("result", f"{handler} returned {result!r}; return a {kind.__name__}")
    await plug.save()
    return inner_result if result is None else result


async def _call(ctx: PlugContext, handler: str, *args: Any) -> Any:
    function = getattr(ctx._plug.plug, handler, None)
    try:
        return await settled(function(ctx, *args)) if function else None
    except (PlugError, RpcError, AgentExited):
        raise
    except Exception as error:
        error.add_note(f"in {handler} of plug {ctx._plug.name!r}")
        raise


def _check_json(ctx: PlugContext, value: Any, subject: str) -> None:
    try:
        encode(value)
    except (TypeError, RecursionError) as error:
        raise ctx._plug.breach("json", f"{subject} cannot be sent as JSON: {error}") from None


def _is_host(host: object) -> bool:
    return all(hasattr(host, member) for member in ("info", "fs", "exec", "spawn"))
