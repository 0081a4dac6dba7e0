"""What a host is: a file system, commands, and long-lived agent processes."""

from __future__ import annotations  # or Python 3.14 takes `list[str]` for the method `list`

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, TypeAlias

from acpsim._process.spawn import AgentSpawnSpec, HostProcess, StrPath

OnOutput: TypeAlias = Callable[[Literal["stdout", "stderr"], str], object]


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
