"""The few programs that the laws run, for a memory host, which has none.

With them the laws test the host's own part: options, time limits, cancels, pipes and signals.
"""

import anyio

from acpsim._base.runtime import current_loop
from acpsim._host.commands import NOT_FOUND, Answers
from acpsim._host.contract import ExecCall, ExecOptions, ExecResult
from acpsim._host.memory import MemoryHost
from acpsim._process.child import Child
from acpsim._process.memory import MemoryProcess
from acpsim._process.pipe import CAPACITY
from acpsim._process.spawn import AgentSpawnSpec, HostProcess
from acpsim.laws._commands import BEAT, FAILING, HEARTBEAT


class Cat:
    def __init__(self, child: Child) -> None:
        self._child = child

    def run(self) -> None:
        stdin, stdout = self._child.stdin, self._child.stdout
        stdout.write(stdin.read(CAPACITY - len(stdout.buffer)))
        if stdout.reader_closed or (stdin.writer_closed and not stdin.buffer):
            self._child.exit(0)

    def survives(self, signal: int) -> bool:
        return False

    def on_exit(self, code: int) -> None: ...


def give_programs(host: MemoryHost) -> None:
    async def run(call: ExecCall) -> ExecResult:
        options = call.options or ExecOptions()
        while call.argv == HEARTBEAT:
            host.files[f"{options.cwd}/beat"] = "\n"
            await anyio.sleep(BEAT)
        if call.argv == FAILING:
            return ExecResult(3, "out", "err")
        match call.argv:
            case ("printf", _, *words):
                return ExecResult(stdout="".join(f"{word}\n" for word in words))
            case ("cat", name):
                return ExecResult(stdout=host.files[f"{options.cwd}/{name}"])
            case ("cat",):
                given = options.stdin or ""
                return ExecResult(stdout=given if isinstance(given, str) else given.decode())
            case ("printenv", name):
                value = {"HOME": host.info.home, **(options.env or {})}.get(name)
                return ExecResult(1) if value is None else ExecResult(stdout=f"{value}\n")
        return ExecResult(NOT_FOUND)

    async def spawn(spec: AgentSpawnSpec) -> HostProcess:
        loop = current_loop()
        child = Child(loop, Cat)
        if spec.args:
            result = await run(
                ExecCall((spec.command, *spec.args), ExecOptions(spec.cwd, spec.env))
            )
            child.stdout.write(result.stdout.encode())
            child.stderr.write(result.stderr.encode())
            child.exit(result.code)
        return MemoryProcess(child, loop)

    host._answers = host._answers or Answers(run)
    host._spawn = host._spawn or spawn
