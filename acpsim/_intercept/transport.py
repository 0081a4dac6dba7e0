"""asyncio's subprocess transport, on a host's process.

asyncio's own base class is of no use here: it needs a Popen, and signals through `os.kill`.
"""

import asyncio
from typing import Any

from acpsim._base.tasks import Tasks, task_group
from acpsim._intercept.pipes import PipeEnd, ReadPipe, WritePipe
from acpsim._intercept.streams import is_script_error
from acpsim._intercept.wiring import WiredProcess
from acpsim._process.child import SIGKILL


async def connect(process: WiredProcess, protocol: Any) -> asyncio.SubprocessTransport:
    """Give a `SubprocessProtocol` its transport."""
    transport = ProcessTransport(process, protocol)
    asyncio.get_running_loop().call_soon(protocol.connection_made, transport)
    Tasks().start(transport.run, process.keep)
    try:
        for _ in range(2):  # until the pipes' tasks have begun, so that a cancel finds them ready
            await asyncio.sleep(0)
    except BaseException:
        transport.close()
        raise
    return transport


class ProcessTransport(asyncio.SubprocessTransport):
    def __init__(self, process: WiredProcess, protocol: Any) -> None:
        super().__init__()
        self._process = process
        self._protocol = protocol
        self._loop = asyncio.get_running_loop()
        self._returncode: int | None = None
        self._closed = False
        self._finished = asyncio.Event()
        outputs = {1: process.stdout, 2: process.stderr}
        self._pipes: dict[int, PipeEnd] = (
            {0: WritePipe(self, process.stdin)} if process.stdin else {}
        )
        self._pipes |= {fd: ReadPipe(self, fd, out) for fd, out in outputs.items() if out}

    async def run(self) -> None:
        try:
            async with task_group() as tasks:
                for pipe in self._pipes.values():
                    tasks.start_soon(pipe.run)
                self._exited(await self._exit_code())
        finally:
            if self._returncode is None:  # the loop is ending, and cancels every task
                self._process.kill()
                code = self._process.returncode
                self._exited(-SIGKILL if code is None else code)
            self._loop.call_soon(self._finish)

    def get_pid(self) -> int:
        return self._process.pid

    def get_returncode(self) -> int | None:
        return self._returncode

    def get_pipe_transport(self, fd: int) -> asyncio.BaseTransport | None:
        return self._pipes.get(fd)

    def get_protocol(self) -> Any:
        return self._protocol

    def set_protocol(self, protocol: asyncio.BaseProtocol) -> None:
        self._protocol = protocol

    def is_closing(self) -> bool:
        return self._closed

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            for pipe in self._pipes.values():
                pipe.close()
            self._process.kill()

    def send_signal(self, signal: int) -> None:
        self._unfinished().send_signal(signal)

    def terminate(self) -> None:
        self._unfinished().terminate()

    def kill(self) -> None:
        self._unfinished().kill()

    def __repr__(self) -> str:
        return f"<ProcessTransport of {self._process!r}>"

    async def _wait(self) -> int | None:
        """What `asyncio.subprocess.Process.wait` calls. Begun early, it waits for the pipes too."""
        if self._returncode is None:
            await self._finished.wait()
        return self._returncode

    async def _exit_code(self) -> int:
        try:
            return await self._process.wait()
        except BaseException as error:
            if not is_script_error(error):
                raise
            return self._process.returncode or 1  # stdout's reader is told of the error

    def _unfinished(self) -> WiredProcess:
        if self._finished.is_set():
            raise ProcessLookupError
        return self._process

    def _exited(self, code: int) -> None:
        self._returncode = code
        for pipe in self._pipes.values():
            pipe.on_exit()
        self._loop.call_soon(self._protocol.process_exited)

    def _finish(self) -> None:
        self._finished.set()
        self._protocol.connection_lost(None)
