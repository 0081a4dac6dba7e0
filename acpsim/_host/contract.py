"""What a host is: a file system, commands, and long-lived agent processes."""

import os
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, TypeAlias

import anyio.abc

from acpsim._errors import InputError

StrPath: TypeAlias = str | os.PathLike[str]

HostProcess: TypeAlias = anyio.abc.Process

OnOutput: TypeAlias = Callable[[Literal["stdout", "stderr"], str], object]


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


@dataclass(frozen=True)
class HostInfo:
    """What a host says of itself."""

    name: str = "memory"
    os: str = "linux"
    home: str = "/home/user"


@dataclass(frozen=True)
class ExecResult:
    """How a command ended. `code` is negative if a signal ended it."""

    code: int = 0
    stdout: str = ""
    stderr: str = ""


@dataclass(frozen=True)
class ExecOptions:
    """The options that a command was run with."""

    cwd: str | None = None
    env: Mapping[str, str] | None = None
    stdin: str | bytes | None = None
    timeout: float | None = None


@dataclass(frozen=True)
class ExecCall:
    """One command that a memory host was asked to run. `options` is None if none were given."""

    argv: tuple[str, ...]
    options: ExecOptions | None = None


@dataclass(frozen=True)
class FileStat:
    """What is at a path. A folder's `size` is 0."""

    is_dir: bool
    size: int


class FileSystem(Protocol):
    """A host's files, by absolute path. Failures are the OSError subclasses that a disk raises.

    Text is UTF-8, and its line ends are kept as they are.
    """

    async def read_text(self, path: StrPath) -> str:
        """A file's text."""

    async def read_bytes(self, path: StrPath) -> bytes:
        """A file's bytes."""

    async def write_text(self, path: StrPath, text: str) -> None:
        """Create or replace a file. Its folder must exist."""

    async def write_bytes(self, path: StrPath, data: bytes) -> None:
        """As `write_text`, with bytes."""

    async def mkdir(self, path: StrPath, *, parents: bool = False, exist_ok: bool = False) -> None:
        """Make a folder, as `Path.mkdir` does."""

    async def list(self, path: StrPath) -> list[str]:
        """The names in a folder, sorted."""

    async def stat(self, path: StrPath) -> FileStat:
        """What is at a path."""

    async def exists(self, path: StrPath) -> bool:
        """Whether a file or a folder is at a path."""

    async def remove(self, path: StrPath, *, recursive: bool = False) -> None:
        """Remove a file or an empty folder; with `recursive`, any folder."""

    async def rename(self, source: StrPath, target: StrPath) -> None:
        """Move a file or a folder, as `os.rename` does on Unix."""


class Host(Protocol):
    """A machine that agents run on."""

    @property
    def info(self) -> HostInfo:
        """What the host says of itself."""

    @property
    def fs(self) -> FileSystem:
        """The host's files."""

    async def exec(
        self,
        argv: Sequence[str],
        *,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        stdin: str | bytes | None = None,
        timeout: float | None = None,
        on_output: OnOutput | None = None,
    ) -> ExecResult:
        """Run a command to its end, with no shell. Cancelling the call kills the command.

        `env` adds to the host's variables. `on_output(stream, text)` sees output as it comes.
        A command that is not found exits 127. After `timeout` seconds the command is killed and
        TimeoutError is raised.
        """

    async def spawn(self, spec: AgentSpawnSpec) -> HostProcess:
        """Start an agent, with pipes for stdin, stdout and stderr."""
