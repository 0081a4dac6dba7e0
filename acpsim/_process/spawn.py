"""How a process is asked for, and what it is."""

import os
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import anyio.abc

from acpsim._base.errors import InputError

StrPath: TypeAlias = str | os.PathLike[str]

HostProcess: TypeAlias = anyio.abc.Process


class FrozenEnv(Mapping[str, str]):
    """Environment variables that cannot be changed. Equal to a dict with the same items."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self._variables = dict(variables)

    def __getitem__(self, name: str) -> str:
        return self._variables[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._variables)

    def __len__(self) -> int:
        return len(self._variables)

    def __hash__(self) -> int:
        return hash(frozenset(self._variables.items()))

    def __repr__(self) -> str:
        return repr(self._variables)


_NO_ENV = FrozenEnv({})


@dataclass(frozen=True, init=False)
class AgentSpawnSpec:
    """How to start an agent. `env` adds to the host's variables. Frozen, `args` and `env` too."""

    command: str
    args: tuple[str, ...]
    env: Mapping[str, str]
    cwd: str | None

    def __init__(
        self,
        command: StrPath,
        args: Sequence[StrPath] = (),
        env: Mapping[str, str] = _NO_ENV,
        cwd: StrPath | None = None,
    ) -> None:
        if not isinstance(command, str | os.PathLike):
            raise InputError(f"command is the program alone, not {command!r}; put the rest in args")
        if isinstance(args, str):
            raise InputError(f"args is a list of arguments; write args=[{args!r}]")
        object.__setattr__(self, "command", os.fspath(command))
        object.__setattr__(self, "args", tuple(map(os.fspath, args)))
        object.__setattr__(self, "env", FrozenEnv(env) if env else _NO_ENV)
        object.__setattr__(self, "cwd", None if cwd is None else os.fspath(cwd))


Spawn: TypeAlias = Callable[[AgentSpawnSpec], Awaitable[HostProcess]]
