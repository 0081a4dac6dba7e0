"""Connects a host's process, which has three pipes, to the stdio that the client asked for."""

import os
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import ExitStack
from functools import partial
from subprocess import DEVNULL, PIPE, STDOUT
from typing import Any, TypeAlias

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream, Process

from acpsim._base.tasks import Tasks, task_group
from acpsim._intercept.streams import Keep, Merged, Output, copy_from, copy_to, is_script_error
from acpsim._process.child import Child
from acpsim._process.memory import MemoryProcess
from acpsim._process.spawn import HostProcess, pipes_of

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
        return WiredProcess(await spawn(), keep, targets, files)


class WiredProcess(Process):
    """What anyio's `open_process` gives on trio, and what the asyncio transport drives.

    `reaped` says whether its end has been seen, after which a real pid is gone.
    """

    __slots__ = ("pid", "stderr", "stdin", "stdout")  # in place of the abstract properties

    def __init__(
        self, process: HostProcess, keep: Keep, targets: Sequence[int | None], files: ExitStack
    ) -> None:
        """Each target is PIPE, STDOUT, a descriptor that `files` closes, or None for nowhere."""
        self.reaped = False
        self.pid: int = process.pid
        self._process = process
        self.keep = keep
        self._copied: anyio.Event | None = None
        stdin, stdout, stderr = targets
        into, *outputs = pipes_of(process)
        out, err = (Output(output, keep) for output in outputs)
        routes: list[tuple[ByteReceiveStream, int | None]] = [(out, stdout), (err, stderr)]
        if stderr == STDOUT:
            merged = Merged(out, err)
            routes = [(merged, stdout)]
            for source in merged.sources:
                Tasks().start(partial(merged.fill, source), keep)
        self.stdout: ByteReceiveStream | None = routes[0][0] if stdout == PIPE else None
        self.stderr: ByteReceiveStream | None = err if stderr == PIPE else None
        copies: list[Job] = [partial(copy_to, to, out) for out, to in routes if to != PIPE]
        feed = None if stdin == PIPE else partial(copy_from, stdin, into)
        self.stdin: ByteSendStream | None = None if feed else into
        if feed or copies:
            self._copied = anyio.Event()
            files = files.pop_all()
            files.callback(self._copied.set)
            Tasks().start(partial(self._copy, feed, copies, files), keep)

    @property
    def returncode(self) -> int | None:
        code = self._process.returncode
        self.reaped = code is not None
        return code

    @property
    def orphan(self) -> Child | None:
        """The agent, if its wrapper has ended without it."""
        process = self._process
        if isinstance(process, MemoryProcess) and process.returncode is not None:
            return process._child if process._child.returncode is None else None
        return None

    async def wait(self) -> int:
        await self._exited()
        # What a real process wrote to a file is there when it has ended.
        if self._copied and not self.orphan:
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

    def signal_group(self, signal: int) -> None:
        if isinstance(self._process, MemoryProcess):
            self._process._signal_group(signal)
        else:
            self.send_signal(signal)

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
            if not (is_script_error(error) and self.keep(error)):
                raise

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
