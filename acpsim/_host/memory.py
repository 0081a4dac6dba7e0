"""A host that exists only in memory."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from anyio.lowlevel import checkpoint

from acpsim._base.errors import InputError
from acpsim._base.match import Matcher
from acpsim._base.tasks import settled
from acpsim._host.commands import Answers, Exec, check_spec, checked_call, time_limit
from acpsim._host.contract import ExecCall, ExecResult, HostInfo, OnOutput
from acpsim._host.memory_fs import Files, MemoryFileSystem
from acpsim._process.spawn import AgentSpawnSpec, HostProcess, Spawn, StrPath

_DEFAULT_INFO = HostInfo()


class MemoryHost:
    """What `memory_host` returns: a `Host` that keeps a record.

    `calls` lists every command that it was asked to run, and `spawned` every spec, those that
    failed too. `files` is a live, writable mapping of absolute path to text.
    """

    def __init__(self, info: HostInfo, answers: Answers | None, spawn: Spawn | None) -> None:
        self.info = info
        self.fs = MemoryFileSystem(info.home)
        self.files = Files(self.fs)
        self.calls: list[ExecCall] = []
        self.spawned: list[AgentSpawnSpec] = []
        self._answers = answers
        self._spawn = spawn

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
        """Record a command, and answer it as `exec=` says. `cwd` need not exist."""
        call = checked_call(argv, cwd, env, stdin, timeout)
        await checkpoint()
        self.calls.append(call)
        with time_limit(call):
            result = await self._answers.to(call) if self._answers else ExecResult()
            if on_output and result.stdout:
                await settled(on_output("stdout", result.stdout))
            if on_output and result.stderr:
                await settled(on_output("stderr", result.stderr))
        return result

    async def spawn(self, spec: AgentSpawnSpec) -> HostProcess:
        """Record a spec, and hand it to `spawn=`. Its `cwd` need not exist."""
        check_spec(spec)
        self.spawned.append(spec)
        if self._spawn is None:
            raise InputError(
                f"this memory host has nothing to start for {spec.command!r}; "
                "make it with memory_host(spawn=fake_agent().spawn)"
            )
        process: HostProcess = await settled(self._spawn(spec))
        if not hasattr(process, "stdout"):
            raise InputError(f"spawn= gave {process!r}; return a process, as agent.spawn does")
        return process

    def intercept(
        self, *commands: Matcher, required: bool = True, probes: Mapping[str, str] | None = None
    ) -> AbstractContextManager[None]:
        """In a `with` block, route these commands to `spawn` when they start as subprocesses.

        A text names a program; a pattern or a function is tried on the whole command line.
        The block fails if it routes nothing, unless `required` is false. A command whose arguments
        are exactly a key of `probes` prints that key's text, and is no spawn.
        """
        from acpsim._intercept import intercept

        return intercept(self.spawn, commands, required, {} if probes is None else probes)

    def __repr__(self) -> str:
        return f"<MemoryHost {self.info.name!r}>"


def memory_host(
    info: HostInfo | Mapping[str, str] | None = None,
    files: Mapping[Any, str | bytes] | None = None,
    exec: Exec | None = None,
    spawn: Spawn | None = None,
) -> MemoryHost:
    """A host with files in memory, scripted commands, and whatever agent `spawn` starts.

    `info` is a HostInfo or some of its fields; the home folder exists. `files` maps absolute
    paths to content, and their parents are created.

    `exec` is a sync or async function of the `ExecCall`, or a mapping of matchers on the
    shell-joined argv to answers. An answer is an `ExecResult`, a dict of some of its fields, the
    text of stdout, None, a function that gives one of those, or a `sequence` of answers. A command
    that matches no rule exits 127. Without `exec`, every command succeeds with no output.
    """
    if spawn is not None and not callable(spawn):
        raise InputError(f"spawn is a function of the spec, not {spawn!r}; write spawn=agent.spawn")
    host = MemoryHost(_to_info(info), None if exec is None else Answers(exec), spawn)
    if files is not None:
        if not isinstance(files, Mapping):
            raise InputError(f"files maps paths to content, as in {{'/a.txt': 'hi'}}: {files!r}")
        for path, content in files.items():
            host.files[path] = content
    return host


def _to_info(info: object) -> HostInfo:
    if info is None:
        return _DEFAULT_INFO
    fields = vars(info) if isinstance(info, HostInfo) else info
    if not (
        isinstance(fields, Mapping)
        and fields.keys() <= vars(_DEFAULT_INFO).keys()
        and all(isinstance(value, str) for value in fields.values())
    ):
        raise InputError(
            f"info is a HostInfo, or a dict of texts for name, os and home, not {info!r}; "
            "give the other options by name, as in files={…}"
        )
    return info if isinstance(info, HostInfo) else HostInfo(**fields)
