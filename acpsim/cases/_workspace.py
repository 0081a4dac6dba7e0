"""Where a case runs: in memory for a fake agent, and in a scratch folder for a real one."""

import errno
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anyio

from acpsim._agent.agent import FakeAgent
from acpsim._base.errors import InputError, shorten
from acpsim._base.match import explain_miss
from acpsim._files import MIB
from acpsim._files.programs import HERE, names_path, quotes_hint
from acpsim._host.commands import NOT_FOUND
from acpsim._host.contract import ExecCall, ExecOptions, ExecResult, Host
from acpsim._host.local import LocalFileSystem, kill_group, local_host
from acpsim._host.memory import memory_host
from acpsim._process.spawn import AgentSpawnSpec, HostProcess, StrPath
from acpsim.cases._case import Case, Mock, tidy_path
from acpsim.cases._shell import command_line, same_command

MEMORY_FOLDER = "/project"
MAX_FILE = 8 * MIB

_NOT_LOOKED_INTO = (".git", ".venv", "node_modules", "__pycache__")


@dataclass
class Workspace:
    """`files` is filled in once the agent has ended."""

    cwd: str
    host: Host
    process: HostProcess
    files: dict[str, str]


class Commands:
    """Answers terminals from a case's `exec`. With `run_others`, the rest really run."""

    def __init__(self, mocks: Sequence[Mock], *, run_others: bool) -> None:
        self.unmatched: list[str] = []
        self._mocks = mocks
        self._run_others = run_others
        self._uses: Counter[int] = Counter()

    async def answer(self, call: ExecCall) -> ExecResult:
        line = command_line(call.argv)
        for index, mock in enumerate(self._mocks):
            if mock.matches.search(line) if mock.matches else same_command(mock.when or "", line):
                outcomes = mock.sequence or (mock,)
                outcome = outcomes[min(self._uses[index], len(outcomes) - 1)]
                self._uses[index] += 1
                return ExecResult(outcome.code, outcome.stdout or "", outcome.stderr or "")
        if self._run_others:
            options = call.options or ExecOptions()
            return await local_host().exec(call.argv, cwd=options.cwd, env=options.env)
        why = explain_miss((mock.matches or mock.when or "" for mock in self._mocks), line)
        self.unmatched.append(f"exec has no answer to {shorten(line, 200)!r}, so it got 127; {why}")
        return ExecResult(NOT_FOUND, stderr=f"{shorten(line, 200)}: command not found\n")


@asynccontextmanager
async def in_memory(case: Case, agent: FakeAgent, commands: Commands) -> AsyncIterator[Workspace]:
    prefix = MEMORY_FOLDER + "/"
    files = {prefix + path: text for path, text in case._files.items()}
    host = memory_host(files=files, exec=commands.answer, spawn=agent.spawn)
    await host.fs.mkdir(MEMORY_FOLDER, exist_ok=True)
    process = await host.spawn(AgentSpawnSpec("fake-agent", cwd=MEMORY_FOLDER))
    workspace = Workspace(MEMORY_FOLDER, host, process, {})
    try:
        yield workspace
    finally:
        inside = (path for path in host.files if path.startswith(prefix))
        workspace.files = {path.removeprefix(prefix): host.files[path] for path in inside}


@asynccontextmanager
async def on_disk(case: Case, spec: AgentSpawnSpec, commands: Commands) -> AsyncIterator[Workspace]:
    with tempfile.TemporaryDirectory(prefix="acpsim-", ignore_cleanup_errors=True) as made:
        folder = os.path.realpath(made)
        for path, text in case._files.items():
            Path(folder, path).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, path).write_bytes(text.encode())
        host: Any = memory_host(vars(local_host().info) | {"home": "/"}, exec=commands.answer)
        host.fs = _Fenced(folder)
        with anyio.CancelScope(shield=True):
            process = await anyio.open_process(
                [spec.command, *spec.args],
                cwd=folder,
                env={**os.environ, "PWD": folder, **spec.env},
                start_new_session=True,
            )
        workspace = Workspace(folder, host, process, {})
        try:
            yield workspace
        finally:
            kill_group(process.pid)  # what the agent started must not outlive its case
            workspace.files = _read_folder(folder, case._demands.expected.files)


def anchored(agent: Sequence[StrPath] | AgentSpawnSpec) -> AgentSpawnSpec:
    """The command, with the paths in it made to hold in a scratch folder too."""
    spec = agent if isinstance(agent, AgentSpawnSpec) else AgentSpawnSpec(agent[0], agent[1:])
    base = os.path.abspath(spec.cwd or ".")

    def absolute(word: str) -> str:
        return os.path.join(base, word) if names_path(word, base) else word

    command = absolute(spec.command) if os.path.dirname(spec.command) else spec.command
    program = shutil.which(command, path=spec.env.get("PATH"))
    if program is None:
        why = f"is not found, or not executable{quotes_hint(spec.command)}"
        raise InputError(f"cannot run the agent: {spec.command!r} {why}")
    env = {HERE: base, **spec.env}
    return AgentSpawnSpec(os.path.abspath(program), list(map(absolute, spec.args)), env)


class _Fenced(LocalFileSystem):
    """What acpsim reads and writes for the agent stays in the scratch folder."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def _checked(self, path: StrPath) -> str:
        text = super()._checked(path)
        if not Path(os.path.realpath(text)).is_relative_to(self._folder):
            raise PermissionError(errno.EACCES, "Outside the case's folder", text)
        return text


def _read_folder(folder: str, named: Mapping[str, object]) -> dict[str, str]:
    paths = [Path(folder, tidy_path(path)) for path in named]
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name not in _NOT_LOOKED_INTO]
        paths += (Path(parent, name) for name in names)
    files = {}
    for path in sorted(filter(os.path.isfile, paths)):
        key = path.relative_to(folder).as_posix()
        files[key] = ""  # it exists, even if it is unreadable
        with suppress(OSError), path.open("rb") as file:
            files[key] = file.read(MAX_FILE).decode(errors="replace")
    return files
