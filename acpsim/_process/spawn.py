"""How a process is asked for, and what it is."""

import os
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self, TypeAlias

import anyio.abc
from anyio.abc import ByteReceiveStream, ByteSendStream

from acpsim._base.errors import InputError

StrPath: TypeAlias = str | os.PathLike[str]

HostProcess: TypeAlias = anyio.abc.Process

GONE = (anyio.BrokenResourceError, anyio.ClosedResourceError)


def pipes_of(process: HostProcess) -> tuple[ByteSendStream, ByteReceiveStream, ByteReceiveStream]:
    if not (process.stdin and process.stdout and process.stderr):
        process.kill()
        raise InputError("spawn= must give a process with pipes for stdin, stdout and stderr")
    return process.stdin, process.stdout, process.stderr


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
    """How to start an agent. `env` adds to the host's variables. Frozen, `args` and `env` too.

    `environ` is the whole environment that the agent would get, inherited variables included. It
    is known for a client's own subprocess, and is None otherwise.
    """

    command: str
    args: tuple[str, ...]
    env: Mapping[str, str]
    cwd: str | None
    environ: Mapping[str, str] | None = field(compare=False, repr=False, kw_only=True)

    def __init__(
        self,
        command: StrPath,
        args: Sequence[StrPath] = (),
        env: Mapping[str, str] = _NO_ENV,
        cwd: StrPath | None = None,
        *,
        environ: Mapping[str, str] | None = None,
    ) -> None:
        if not isinstance(command, str | os.PathLike):
            raise InputError(f"command is the program alone, not {command!r}; put the rest in args")
        if isinstance(args, str):
            raise InputError(f"args is a list of arguments; write args=[{args!r}]")
        object.__setattr__(self, "command", os.fspath(command))
        object.__setattr__(self, "args", tuple(map(os.fspath, args)))
        object.__setattr__(self, "env", FrozenEnv(env) if env else _NO_ENV)
        object.__setattr__(self, "cwd", None if cwd is None else os.fspath(cwd))
        whole = None if environ is None else FrozenEnv({**environ, **self.env})
        object.__setattr__(self, "environ", whole)

    @classmethod
    def _started(cls, argv: Sequence[str], environ: Mapping[str, str], cwd: str | None) -> Self:
        """Of a subprocess that a client has started."""
        changed = {name: value for name, value in environ.items() if os.getenv(name) != value}
        return cls(argv[0], argv[1:], changed, cwd, environ=environ)


Spawn: TypeAlias = Callable[[AgentSpawnSpec], Awaitable[HostProcess]]
