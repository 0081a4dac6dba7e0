"""What a handler is given."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partialmethod
from types import MappingProxyType
from typing import Any

from acpsim._host.contract import Host
from acpsim._process.spawn import AgentSpawnSpec
from acpsim.plugs._plug import ChainedPlug
from acpsim.plugs._types import LogEntry, RunInfo, SessionInfo


def _guarded(base: type, mutators: str) -> Any:
    """A list or a dict that asks its `check` before any change, even through an old reference."""

    def guard(name: str) -> Callable[..., Any]:
        def method(self: Any, *args: Any, **kwargs: Any) -> Any:
            self.check()
            return getattr(base, name)(self, *args, **kwargs)

        return method

    def init(self: Any, items: Any, check: Callable[[], None]) -> None:
        base.__init__(self, items)  # type: ignore[misc]
        self.check = check

    methods = {name: guard(name) for name in f"__setitem__ __delitem__ {mutators}".split()}
    plain = {"__init__": init, "__reduce_ex__": lambda self, _: (base, (base(self),))}
    return type(base.__name__, (base,), methods | plain)


_Args = _guarded(list, "__iadd__ __imul__ append clear extend insert pop remove reverse sort")
_Env = _guarded(dict, "__ior__ clear pop popitem setdefault update")


class AgentDraft:
    """The spawn spec as `ctx.agent`. `on_session` may edit it until it calls `next()`.

    At any other time a change, to `args` and `env` too, raises PlugError.
    """

    __slots__ = ("_frozen", "_plug", "args", "command", "cwd", "env")

    command: str
    args: list[str]
    env: dict[str, str]
    cwd: str | None

    def __init__(self, spec: AgentSpawnSpec, plug: ChainedPlug) -> None:
        self._frozen = False
        self._plug = plug
        self.command, self.cwd = spec.command, spec.cwd
        self.args, self.env = list(spec.args), dict(spec.env)

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            self._check()
        if name == "args":
            if isinstance(value, str):
                raise self._plug.breach("agent", f"args is a list; write [{value!r}]")
            value = _Args(value, self._check)
        elif name == "env":
            value = _Env(value, self._check)
        object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        return f"AgentDraft({self.command!r}, {self.args}, {self.env}, {self.cwd!r})"

    def _check(self) -> None:
        if self._frozen:
            detail = "ctx.agent is frozen; change it in on_session, before next()"
            raise self._plug.breach("frozen-agent", detail)

    def _freeze(self) -> AgentSpawnSpec:
        self._frozen = True
        try:
            for text in (*self.env, *self.env.values()):
                if not isinstance(text, str):
                    raise TypeError(f"env holds text, not {text!r}")
            return AgentSpawnSpec(self.command, self.args, self.env, self.cwd)
        except (TypeError, ValueError) as error:
            raise self._plug.breach("agent", f"ctx.agent cannot be spawned: {error}") from None


@dataclass
class Surroundings:
    """What all the plugs of a chain have in common."""

    run: RunInfo
    env: Mapping[str, str]
    setup: Mapping[str, Mapping[str, str]]
    plugs: list[ChainedPlug]
    logs: list[LogEntry] = field(default_factory=list)


class Log:
    """`ctx.log`. Entries go to the `logs` of the chain or the harness."""

    def __init__(self, entries: list[LogEntry], plug: str) -> None:
        self._entries, self._plug = entries, plug

    def _add(self, level: str, message: str, /, **fields: Any) -> None:
        self._entries.append(LogEntry(level, message, fields, self._plug))

    debug, info = partialmethod(_add, "debug"), partialmethod(_add, "info")
    warn, error = partialmethod(_add, "warn"), partialmethod(_add, "error")


class PlugContext:
    """A handler's `ctx`. Only `state` can be assigned, and all of a plug's contexts share it."""

    __slots__ = ("_agent", "_chain", "_host", "_plug", "_session")

    def __init__(self, chain: Surroundings, host: Host, agent: AgentDraft, session: SessionInfo):
        self._chain, self._plug = chain, agent._plug
        self._host, self._agent, self._session = host, agent, session

    @property
    def id(self) -> str | None:
        """The plug's id, if it has one."""
        return self._plug.id

    @property
    def index(self) -> int:
        """The plug's place in the chain; 0 is the outermost, next to the client."""
        return self._plug.index

    @property
    def inputs(self) -> Any:
        """The inputs, converted to the plug's `inputs` type."""
        return self._plug.inputs

    @property
    def state(self) -> Any:
        """With nothing stored, the type's defaults, or None if it has a required field."""
        return self._plug.state

    @state.setter
    def state(self, state: Any) -> None:
        if self._plug.state_type is None:
            raise self._plug.breach("state", "it sets ctx.state, so give it a `state` type")
        self._plug.state = state

    @property
    def host(self) -> Host:
        """The chain's host, or the one that an outer plug passed to `next(host=…)`."""
        return self._host

    @property
    def agent(self) -> AgentDraft:
        """The draft of the spawn spec."""
        return self._agent

    @property
    def session(self) -> SessionInfo:
        """The runner's session."""
        return self._session

    @property
    def run(self) -> RunInfo:
        """The run that the chain belongs to."""
        return self._chain.run

    @property
    def env(self) -> Mapping[str, str]:
        """The run's variables. The agent's are in `agent.env`."""
        return self._chain.env

    @property
    def setup(self) -> Mapping[str, Mapping[str, str]]:
        """The outputs of earlier plugs so far, by id."""
        earlier = {p.id: p.outputs for p in self._chain.plugs if p.id and p.index < self.index}
        every = {**self._chain.setup, **earlier}
        return MappingProxyType({id: MappingProxyType(each) for id, each in every.items()})

    @property
    def log(self) -> Log:
        """Has `debug`, `info`, `warn` and `error`, each taking `(message, **fields)`."""
        return Log(self._chain.logs, self._plug.name)

    def set_output(self, name: str, text: str) -> None:
        """Publish a text for later plugs, and for the `outputs` of the chain or the harness."""
        if not isinstance(name, str) or not isinstance(text, str):
            raise self._plug.breach("output", f"an output is text, not {name!r}: {text!r}")
        self._plug.outputs[name] = text
