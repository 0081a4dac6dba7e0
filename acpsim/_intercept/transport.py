"""asyncio's subprocess transport, on a host's process.

It extends asyncio's own, so that `wait`, `kill` and `close` differ between Python versions just as
they do for a real process.
"""

import asyncio
from asyncio.base_subprocess import (
    BaseSubprocessTransport,
    ReadSubprocessPipeProto,
    WriteSubprocessPipeProto,
)
from types import SimpleNamespace
from typing import Any

from acpsim._base.tasks import Tasks, task_group
from acpsim._intercept.pipes import PipeEnd, ReadPipe, WritePipe
from acpsim._intercept.streams import is_script_error
from acpsim._intercept.wiring import WiredProcess
from acpsim._process.child import SIGKILL


async def connect(process: WiredProcess, protocol: Any) -> asyncio.SubprocessTransport:
    """Give a `SubprocessProtocol` its transport."""
    transport = ProcessTransport(process, protocol)
    Tasks().start(transport.run, process.keep)
    try:
        for _ in range(2):  # until the pipes' tasks have begun, so that a cancel finds them ready
            await asyncio.sleep(0)
    except BaseException:
        transport.close()
        raise
    return transport


class ProcessTransport(BaseSubprocessTransport):
    _pending_calls: Any
    _pipes: Any
    _proc: Any

    def __init__(self, process: WiredProcess, protocol: Any) -> None:
        self._process = process
        loop = asyncio.get_running_loop()
        super().__init__(loop, protocol, ["intercepted"], False, None, None, None, 0)
        self._pending_calls = None
        if process.stdin:
            self._pipes[0] = writing = WriteSubprocessPipeProto(self, 0)
            writing.connection_made(WritePipe(writing, process.stdin))
        for fd, output in ((1, process.stdout), (2, process.stderr)):
            if output:
                self._pipes[fd] = reading = ReadSubprocessPipeProto(self, fd)
                reading.connection_made(ReadPipe(reading, output))
        loop.call_soon(protocol.connection_made, self)

    async def run(self) -> None:
        pipes: list[PipeEnd] = [each.pipe for each in self._pipes.values()]
        code = None
        try:
            async with task_group() as tasks:
                for pipe in pipes:
                    tasks.start_soon(pipe.run)
                code = await self._exit_code()
                if orphan := self._process.orphan:  # it holds the pipes
                    self._process_exited(code)
                    await orphan.changes.until(lambda: not self._process.orphan)
                # asyncio hears of a real exit only after it has read what it can from the pipes.
                for pipe in pipes:
                    pipe.on_exit()
                if not (orphan or all([await pipe.settled() for pipe in pipes])):
                    self._process_exited(code)
        finally:
            if code is None:  # the loop is ending, and cancels every task
                self.close()
                code = self._process.returncode
            if self._returncode is None:  # last of all, so that `wait` leaves no task behind
                self._process_exited(-SIGKILL if code is None else code)

    def send_signal(self, signal: int) -> None:
        self._check_proc()
        self._process.send_signal(signal)

    def terminate(self) -> None:
        self._check_proc()
        self._process.terminate()

    def kill(self) -> None:
        self._check_proc()
        self._process.kill()

    def _start(self, *args: Any, **options: Any) -> None:
        process = self._process
        # As much of a Popen as the base class uses.
        self._proc = SimpleNamespace(
            pid=process.pid, returncode=None, poll=lambda: process.returncode, kill=process.kill
        )

    async def _connect_pipes(self, waiter: object) -> None:
        """They are connected from the start."""

    async def _exit_code(self) -> int:
        try:
            return await self._process.wait()
        except BaseException as error:
            if not is_script_error(error):
                raise
            return self._process.returncode or 1  # stdout's reader is told of the error
