"""Several plugs around real or fake agents."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Self

import anyio

from acpsim._base.errors import InputError, raise_first
from acpsim._base.runtime import Cancel
from acpsim._base.tasks import Tasks, is_interruption
from acpsim._host.commands import check_spec
from acpsim._host.contract import Host
from acpsim._process.spawn import AgentSpawnSpec, HostProcess
from acpsim.plugs._plug import Use, use
from acpsim.plugs._relay import Relay
from acpsim.plugs._stack import Contexts, Fields, Stack, route
from acpsim.plugs._stores import PlugStateStore
from acpsim.plugs._types import PauseInfo, RunInfo, SessionInfo, TeardownInfo

TIME_TO_EXIT = 2.0
TIME_AFTER_CANCEL = 10.0


class PlugChain:
    """What `plug_chain` returns.

    `outputs` maps a plug's id to its outputs, and `logs` holds every plug's entries. `pauses` has
    what the outermost `on_session` returned for each agent process, and `teardown_info`, after
    the block, what `on_teardown` did.
    """

    def __init__(self, stack: Stack) -> None:
        self.host = stack.host
        self.store = stack.store
        self.outputs = {plug.id: plug.outputs for plug in stack.plugs if plug.id}
        self.logs = stack.chain.logs
        self.pauses: list[PauseInfo] = []
        self.teardown_info: TeardownInfo | None = None
        self._stack = stack
        self._tasks = Tasks()  # one for each agent process; under `intercept`, on any event loop
        self._relays: list[Relay] = []
        self._starting: set[Cancel] = set()
        self._errors: list[BaseException] = []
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
        relay: Relay | None = None
        failure: BaseException | None = None
        ended = False

        async def run_agent(host: Host, spec: AgentSpawnSpec, contexts: Contexts) -> PauseInfo:
            nonlocal relay, failure
            try:
                relay = Relay(await host.spawn(spec), partial(route, contexts))
            except Exception as error:
                failure = error  # the client needs to know, even if a plug catches it
                raise
            self._starting.discard(cancel)
            self._relays.append(relay)
            self._tasks.changes.announce()
            return await relay.run()

        async def run_handlers() -> None:
            nonlocal failure, ended
            try:
                self.pauses.append(await self._stack.session(spec, run_agent))
            except BaseException as error:  # pytest.fail raises one
                if is_interruption(error):
                    raise
                failure = error
            finally:
                ended = True
                self._starting.discard(cancel)
                if relay:
                    self._relays.remove(relay)
                    relay.finish(failure)
                    self._errors += filter(None, (relay.plug_error, failure))

        self._starting.add(cancel := self._tasks.start(run_handlers))
        try:
            await self._tasks.changes.until(lambda: relay or ended)
        except BaseException:
            cancel()
            raise
        if relay is None:
            raise failure or InputError("on_session ended before the agent had started")
        return relay.process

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
                self._tasks.cancel()
        raise_first(self._errors)

    async def _end_sessions(self) -> None:
        for end in [*self._starting, *(relay.process.close_stdin for relay in self._relays)]:
            end()
        if not await self._tasks.within(TIME_TO_EXIT, self._tasks.idle):
            for relay in list(self._relays):
                relay.process.kill()
        await self._tasks.changes.until(self._tasks.idle)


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
    return PlugChain(Stack(uses, host, store, session, run, agent, env, setup))
