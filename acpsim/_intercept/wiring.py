"""Connects a host's process, which has three pipes, to the stdio that the client asked for."""

import os
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import ExitStack
from functools import partial
from subprocess import DEVNULL, PIPE, STDOUT
from typing import Any, TypeAlias

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream, Process

from acpsim._base.errors import InputError
from acpsim._base.runtime import current_loop
from acpsim._base.tasks import task_group
from acpsim._intercept.streams import (
    Keep,
    Merged,
    Output,
    copy_from,
    copy_to,
    is_script_error,
)
from acpsim._process.spawn import HostProcess

Job: TypeAlias = Callable[[], Coroutine[Any, Any, None]]


async def wire(
    spawn: Callable[[], Awaitable[HostProcess]], keep: Keep, stdin: Any, stdout: Any, stderr: Any
) -> "WiredProcess":
    """Spawn a process with stdio as `subprocess.Popen` takes it. An inherited stdin is empty."""
    with ExitStack() as files:

        def opened(target: Any, inherited: int) -> int | None:
            target = inherited if target is None else target
            if target in (PIPE, STDOUT, DEVNULL):
                return None if target == DEVNULL else target
            # A copy, as a child has: the client may close its own at once.
            descriptor = os.dup(target if isinstance(target, int) else target.fileno())
            files.callback(os.close, descriptor)
            return descriptor

        if STDOUT in (stdin, stdout):
            raise ValueError("STDOUT can only be used for stderr")
        targets = opened(stdin, DEVNULL), opened(stdout, 1), opened(stderr, 2)
        process = WiredProcess(await spawn(), keep)
        process.connect(*targets, files)
        return process


class WiredProcess(Process):
    """What anyio's `open_process` gives on trio, and what the asyncio transport drives.

    `reaped` says whether its end has been seen, after which a real pid is gone.
    """

    def __init__(self, process: HostProcess, keep: Keep) -> None:
        self.reaped = False
        self._process = process
        self._keep = keep
        self._stdin: ByteSendStream | None = None
        self._outputs: dict[int, ByteReceiveStream] = {}
        self._copied: anyio.Event | None = None

    def connect(
        self, stdin: int | None, stdout: int | None, stderr: int | None, files: ExitStack
    ) -> None:
        """Each target is PIPE, STDOUT, a descriptor that `files` closes, or None for nowhere."""
        process = self._process
        if not (process.stdin and process.stdout and process.stderr):
            process.kill()
            raise InputError("spawn= must give a process with pipes for stdin, stdout and stderr")
        out, err = Output(process.stdout, self._keep), Output(process.stderr, self._keep)
        routes: list[tuple[ByteReceiveStream, int | None]] = [(out, stdout), (err, stderr)]
        if stderr == STDOUT:
            merged = Merged(out, err)
            routes = [(merged, stdout)]
            for source in merged.sources:
                self._detach(partial(merged.fill, source))
        self._outputs = {fd: out for fd, (out, to) in enumerate(routes, 1) if to == PIPE}
        copies: list[Job] = [partial(copy_to, to, out) for out, to in routes if to != PIPE]
        feed = None if stdin == PIPE else partial(copy_from, stdin, process.stdin)
        self._stdin = None if feed else process.stdin
        if feed or copies:
            self._copied = anyio.Event()
            files = files.pop_all()
            files.callback(self._copied.set)
            self._detach(partial(self._copy, feed, copies, files))

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def returncode(self) -> int | None:
        code = self._process.returncode
        self.reaped = code is not None
        return code

    @property
    def stdin(self) -> ByteSendStream | None:
        return self._stdin

    @property
    def stdout(self) -> ByteReceiveStream | None:
        return self._outputs.get(1)

    @property
    def stderr(self) -> ByteReceiveStream | None:
        return self._outputs.get(2)

    async def wait(self) -> int:
        await self._exited()
        if self._copied:  # what a real process wrote to a file is there when it has ended
            await self._copied.wait()
        code = self.returncode
        return 1 if code is None else code

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            for stream in filter(None, (self.stdin, self.stdout, self.stderr)):
                await stream.aclose()
        try:
            await self.wait()
        finally:
            self.kill()  # if the wait was cancelled, as anyio does for a real process

    def send_signal(self, signal: int) -> None:
        if self._process.returncode is None:
            self._process.send_signal(signal)  # type: ignore[arg-type]

    def terminate(self) -> None:
        if self._process.returncode is None:
            self._process.terminate()

    def kill(self) -> None:
        if self._process.returncode is None:
            self._process.kill()

    def __repr__(self) -> str:
        return f"<intercepted {self._process!r}>"

    async def _exited(self) -> None:
        try:
            await self._process.wait()
        except BaseException as error:
            if not (is_script_error(error) and self._keep(error)):
                raise

    def _detach(self, job: Job) -> None:
        def done(_: object, error: BaseException | None) -> None:
            if error:
                self._keep(error)

        current_loop().start(job, done)

    async def _copy(self, feed: Job | None, copies: list[Job], files: ExitStack) -> None:
        with files:
            async with task_group() as copying:
                for copy in copies:
                    copying.start_soon(copy)
                if feed:
                    async with task_group() as feeding:
                        feeding.start_soon(feed)
                        await self._exited()
                        feeding.cancel_scope.cancel()
