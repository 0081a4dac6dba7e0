"""Several plugs around real or fake agents."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Self

import anyio

from acpsim._base.errors import InputError, raise_first
from acpsim._base.runtime import Changes, current_loop
from acpsim._host.commands import check_spec
from acpsim._host.contract import Host
from acpsim._process.spawn import AgentSpawnSpec, HostProcess
from acpsim.plugs._relay import Relay
from acpsim.plugs._slot import Use, use
from acpsim.plugs._stack import Contexts, Fields, Stack, route
from acpsim.plugs._stores import PlugStateStore
from acpsim.plugs._types import PauseInfo, RunInfo, SessionInfo, TeardownInfo

TIME_TO_EXIT = 2.0
TIME_AFTER_CANCEL = 10.0


class _Session:
    """The `on_session` handlers around one agent process.

    Its task is detached: a task group would tie the chain to one task and one event loop, and
    under `intercept` a spawn may come from any.
    """

    def __init__(self, chain: "PlugChain", spec: AgentSpawnSpec) -> None:
        self.relay: Relay | None = None
        self.error: BaseException | None = None
        self.ended = False
        self._chain, self._spec = chain, spec
        self._loop = current_loop()
        self._scope = anyio.CancelScope()
        self._loop.start(self._run, lambda *_: None)

    def ask_to_end(self) -> None:
        if self.relay:
            self._loop.call(self.relay.process.stdin.close)
        else:
            self.cancel()

    def cancel(self) -> None:
        self._loop.call(self._scope.cancel)

    async def _run(self) -> None:
        try:
            with self._scope:
                self._chain.pauses.append(await self._chain._stack.session(self._spec, self._agent))
        except (anyio.get_cancelled_exc_class(), GeneratorExit):
            raise
        except BaseException as error:  # pytest.fail raises one
            self.error = error
        finally:
            if self.relay:
                self.relay.finish(self.error)
                self._chain._errors += filter(None, (self.relay.plug_error, self.error))
            self.ended = True
            self._chain._sessions.remove(self)
            self._chain._changes.announce()

    async def _agent(self, host: Host, spec: AgentSpawnSpec, contexts: Contexts) -> PauseInfo:
        try:
            self.relay = Relay(await host.spawn(spec), partial(route, contexts))
        except Exception as error:
            self.error = error  # the client needs to know, even if a plug catches it
            raise
        self._chain._changes.announce()
        return await self.relay.run()


class PlugChain:
    """What `plug_chain` returns.

    `outputs` maps a plug's id to its outputs, and `logs` holds every plug's entries. `pauses` has
    what the outermost `on_session` returned for each agent process, and `teardown_info`, after
    the block, what `on_teardown` did.
    """

    def __init__(self, stack: Stack) -> None:
        self.host = stack.host
        self.store = stack.store
        self.outputs = {slot.id: slot.outputs for slot in stack.slots if slot.id}
        self.logs = stack.shared.logs
        self.pauses: list[PauseInfo] = []
        self.teardown_info: TeardownInfo | None = None
        self._stack = stack
        self._sessions: list[_Session] = []
        self._errors: list[BaseException] = []
        self._changes = Changes()
        self._entered = self._open = False

    async def spawn(self, spec: AgentSpawnSpec | None = None) -> HostProcess:
        """Start an agent inside the `on_session` handlers; by default, the chain's `agent`.

        The process's messages pass through `on_message`. It exits with the agent's code, once the
        handlers have returned. A handler's exception kills the agent, and is raised from the
        process's `wait` and stdout, and at the end of the chain's block.
        """
        if not self._open:
            raise InputError("call spawn inside `async with plug_chain(…) as chain`")
        spec = self._stack.agent if spec is None else spec
        check_spec(spec)
        session = _Session(self, spec)
        self._sessions.append(session)
        try:
            await self._changes.until(lambda: session.relay or session.ended)
        except BaseException:
            session.cancel()
            raise
        if session.relay is None:
            raise session.error or InputError("on_session ended before the agent had started")
        return session.relay.process

    async def __aenter__(self) -> Self:
        if self._entered:
            raise InputError("a chain runs once; call plug_chain again")
        self._entered = True
        try:
            await self._stack.load()
        except BaseException as error:
            if not isinstance(error, anyio.get_cancelled_exc_class()):
                self._errors.append(error)
            await self.__aexit__(None, error, None)
            raise
        self._open = True
        return self

    async def __aexit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        self._open = False
        cancelled = isinstance(error, anyio.get_cancelled_exc_class() | KeyboardInterrupt)

        async def centre(_host: Host) -> TeardownInfo:
            if cancelled:
                return TeardownInfo("cancelled")
            return TeardownInfo("failed" if error or self._errors else "finished")

        async def wind_down() -> None:
            await self._end_sessions()
            self.teardown_info, errors = await self._stack.teardown(centre)
            self._errors += errors

        torn_down = False
        try:
            if not cancelled:
                await self._end_sessions()
                torn_down = True
                await wind_down()
        finally:
            if not torn_down:  # cancelled in the block, or while the agents were ending
                cancelled = True
                with anyio.move_on_after(TIME_AFTER_CANCEL, shield=True):
                    await wind_down()
                for session in list(self._sessions):
                    session.cancel()
        raise_first(self._errors)

    async def _end_sessions(self) -> None:
        for session in list(self._sessions):
            session.ask_to_end()
        with anyio.move_on_after(TIME_TO_EXIT):
            await self._changes.until(lambda: not self._sessions)
        for session in list(self._sessions):
            if session.relay:
                session.relay.process.kill()
        await self._changes.until(lambda: not self._sessions)


def plug_chain(
    plugs: Iterable[object],
    *,
    host: Host | None = None,
    store: PlugStateStore | None = None,
    session: SessionInfo | Fields | None = None,
    run: RunInfo | Fields | None = None,
    agent: AgentSpawnSpec | Fields | None = None,
    env: Mapping[str, str] | None = None,
    setup: Mapping[str, Mapping[str, str]] | None = None,
) -> PlugChain:
    """Plugs, outermost first, for `async with`. Each is `use(plug, …)` or a bare plug.

    Entry loads them. Exit closes the stdin of every agent that still runs, kills it after two
    seconds, and tears down every plug that loaded. After a cancel, all that gets ten seconds.
    The options are those of `create_plug_harness`.
    """
    if not isinstance(plugs, Iterable):
        raise InputError("plug_chain takes a list, as in plug_chain([use(plug, id='db')])")
    uses = [plug if isinstance(plug, Use) else use(plug) for plug in plugs]
    return PlugChain(
        Stack(
            uses,
            host=host,
            store=store,
            session=session,
            run=run,
            agent=agent,
            env=env,
            setup=setup,
        )
    )
