"""Where a case runs: in memory for a fake agent, and in a scratch folder for a real one."""

import errno
import os
import shutil
import signal
import tempfile
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

import anyio

from acpsim._agent.agent import FakeAgent, supervisor_of
from acpsim._base.errors import InputError
from acpsim._connect import connect
from acpsim._files import MIB, write_atomically
from acpsim._files.programs import HERE, names_path, quotes_hint
from acpsim._host.contract import Host
from acpsim._host.local import LocalFileSystem, kill_group, local_host
from acpsim._host.memory import memory_host
from acpsim._process.spawn import AgentSpawnSpec, HostProcess, StrPath
from acpsim.cases._case import Case, tidy_path
from acpsim.cases._mocks import Mocks
from acpsim.cases._offline import MODEL_URL, offline_env
from acpsim.cases._stand_ins import install_stand_ins, serve_stand_ins
from acpsim.services import Call

MEMORY_FOLDER = "/project"
MAX_FILE = 8 * MIB

_MARK = "ACPSIM_CASE"
_NOT_LOOKED_INTO = (".git", ".venv", "node_modules", "__pycache__")


@dataclass
class Workspace:
    """`files` is filled in once the agent has ended."""

    cwd: str
    host: Host
    process: HostProcess
    files: dict[str, str] = field(default_factory=dict)
    service_calls: dict[str, list[Call]] = field(default_factory=dict)


@asynccontextmanager
async def in_memory(case: Case, agent: FakeAgent, mocks: Mocks) -> AsyncIterator[Workspace]:
    prefix = MEMORY_FOLDER + "/"
    files = {prefix + path: text for path, text in case._files.items()}
    host = memory_host(files=files, exec=mocks.answer_terminal, spawn=agent.spawn)
    await host.fs.mkdir(MEMORY_FOLDER, exist_ok=True)
    process = await host.spawn(AgentSpawnSpec("fake-agent", cwd=MEMORY_FOLDER))
    workspace = Workspace(MEMORY_FOLDER, host, process)
    # In ACP v2 the client has no files or terminals, so there the agent simulates its own.
    store = supervisor_of(agent).store
    earlier = store.files, store.answer_command
    store.files, store.answer_command = dict(files), mocks.answer_fake_agent
    try:
        yield workspace
    finally:
        written = {path: text for path, text in store.files.items() if files.get(path) != text}
        store.files, store.answer_command = earlier
        inside = (item for item in {**host.files, **written}.items() if item[0].startswith(prefix))
        workspace.files = {path.removeprefix(prefix): text for path, text in inside}


@asynccontextmanager
async def on_disk(
    case: Case, spec: AgentSpawnSpec, mocks: Mocks, offline: str | None
) -> AsyncIterator[Workspace]:
    async with AsyncExitStack() as stack:
        folder, own = (stack.enter_context(_scratch_folder()) for _ in range(2))
        host = _host(case, folder, mocks)
        wanted = (name for name in case._services if offline or name != MODEL_URL)
        services = {name: stack.enter_context(case._services[name]()) for name in wanted}
        urls = {name: service.url for name, service in services.items()}
        env = offline_env(offline, own / "home", urls[MODEL_URL]) if offline else dict(os.environ)
        env |= {"PWD": str(folder), **spec.env, **urls, _MARK: str(own)}
        if mocks.programs:
            mocks.env = install_stand_ins(own, mocks.programs, env)
            await stack.enter_async_context(serve_stand_ins(own, mocks.answer_stand_in))
        with anyio.CancelScope(shield=True):
            process = await anyio.open_process(
                [spec.command, *spec.args], cwd=folder, env=env | mocks.env, start_new_session=True
            )
        calls = {name: service.calls for name, service in services.items()}
        workspace = Workspace(str(folder), host, process, service_calls=calls)
        try:
            yield workspace
        finally:
            kill_group(process.pid)  # what the agent started must not outlive its case
            _kill_marked(f"{_MARK}={own}")
            workspace.files = _read_folder(folder, case._demands.expected.files)


@asynccontextmanager
async def at_url(
    case: Case, url: str, headers: Mapping[str, str] | None, mocks: Mocks
) -> AsyncIterator[Workspace]:
    with _scratch_folder() as folder:
        host = _host(case, folder, mocks)
        with anyio.fail_after(case.timeout / 1000):
            workspace = Workspace(str(folder), host, await connect(url, headers=headers))
        yield workspace
        workspace.files = _read_folder(folder, case._demands.expected.files)


def _kill_marked(variable: str) -> None:
    """Agents start commands in sessions of their own. On Linux, what they inherit tells."""
    killed: set[Path] = set()
    while marked := {p for p in Path("/proc").glob("[0-9]*") if _inherited(p, variable)} - killed:
        killed |= marked
        for process in marked:
            with suppress(OSError):
                os.kill(int(process.name), signal.SIGKILL)


def _inherited(process: Path, variable: str) -> bool:
    with suppress(OSError):
        return os.fsencode(variable) in (process / "environ").read_bytes().split(b"\0")
    return False


@contextmanager
def _scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="acpsim-", ignore_cleanup_errors=True) as made:
        yield Path(made).resolve()


def _host(case: Case, folder: Path, mocks: Mocks) -> Host:
    """Writes the case's files into the folder, and serves that."""
    for path, text in case._files.items():
        write_atomically(folder / path, text.encode())
    host: Any = memory_host(vars(local_host().info) | {"home": "/"}, exec=mocks.answer_terminal)
    host.fs = _Fenced(folder)
    return cast(Host, host)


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

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _checked(self, path: StrPath) -> str:
        text = super()._checked(path)
        if not Path(os.path.realpath(text)).is_relative_to(self._folder):
            raise PermissionError(errno.EACCES, "Outside the case's folder", text)
        return text


def _read_folder(folder: Path, named: Mapping[str, object]) -> dict[str, str]:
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
