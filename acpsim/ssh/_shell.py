"""Runs the commands of SSH sessions, each in a process group of its own."""

import os
import signal
from contextlib import suppress

import anyio
import asyncssh
from anyio.abc import ByteReceiveStream, Process

from acpsim._base.runtime import Changes, current_loop
from acpsim._base.tasks import task_group
from acpsim._host.commands import signal_name
from acpsim._host.local import kill_group

_CHUNK = 64 * 1024
_GONE = (anyio.BrokenResourceError, anyio.ClosedResourceError, OSError, asyncssh.Error)

Session = asyncssh.SSHServerProcess[bytes]


class Shells:
    def __init__(self) -> None:
        self.commands: list[str] = []
        self._running: set[anyio.CancelScope] = set()
        self._leftovers: set[int] = set()
        self._closed = False
        self._changes = Changes()

    async def serve(self, session: Session) -> None:
        """Without a command, the shell reads its commands from stdin."""
        if self._closed or session.subsystem:
            session.exit(1)
            return
        if session.command is not None:
            self.commands.append(session.command)
        scope = anyio.CancelScope()
        self._running.add(scope)

        def done(_: object, error: BaseException | None) -> None:
            self._running.discard(scope)
            self._changes.announce()
            if error:
                with suppress(*_GONE):
                    session.stderr.write(f"acpsim: {error}\n".encode())
                session.exit(255)

        # Detached: asyncssh cancels this task with its connection, and the child must be reaped.
        current_loop().start(lambda: self._run(session, scope), done)

    async def close(self) -> None:
        self._closed = True
        for scope in self._running:
            scope.cancel()
        await self._changes.until(lambda: not self._running)
        while self._leftovers:
            group = self._leftovers.pop()
            # Its leader has ended. If a process has that pid again, the group is another's.
            if not _exists(group):
                kill_group(group)

    async def _run(self, session: Session, scope: anyio.CancelScope) -> None:
        argv = ["/bin/sh"] if session.command is None else ["/bin/sh", "-c", session.command]
        env = {**os.environ, **session.env}
        async with await anyio.open_process(argv, env=env, start_new_session=True) as process:
            code = None
            try:
                with scope:
                    code = await _join(session, process)
            finally:
                if code is None:
                    kill_group(process.pid)
                elif kill_group(process.pid, 0):  # it has left something in the background
                    self._leftovers.add(process.pid)
        if code is None:
            session.close()
        elif name := signal_name(code):
            session.exit_with_signal(name.removeprefix("SIG"))
        else:
            session.exit(code if code >= 0 else 128 - code)


async def _join(session: Session, process: Process) -> int | None:
    """The exit code, or None if the client went away first."""

    def pass_signal(name: str) -> None:
        if number := getattr(signal, f"SIG{name}", None):
            kill_group(process.pid, number)

    async def feed() -> None:
        assert process.stdin
        with suppress(*_GONE):
            while data := await _read(session):
                await process.stdin.send(data)
            await process.stdin.aclose()

    async def forward(stream: ByteReceiveStream, writer: asyncssh.SSHWriter[bytes]) -> None:
        with suppress(*_GONE):
            async for data in stream:
                writer.write(data)
                await writer.drain()

    async def watch() -> None:
        await session.channel.wait_closed()
        tasks.cancel_scope.cancel()

    # By default a signal is raised from stdin's read, so it would wait behind unread input.
    session.signal_received = pass_signal  # type: ignore[assignment, method-assign]
    assert process.stdout and process.stderr
    code = None
    async with task_group() as tasks:
        tasks.start_soon(feed)
        tasks.start_soon(watch)
        async with task_group() as output:
            output.start_soon(forward, process.stdout, session.stdout)
            output.start_soon(forward, process.stderr, session.stderr)
        code = await process.wait()
        tasks.cancel_scope.cancel()
    return code


async def _read(session: Session) -> bytes:
    while True:
        try:
            return await session.stdin.read(_CHUNK)
        except asyncssh.SignalReceived as early:  # it came before the command had started
            session.signal_received(early.signal)
        except (asyncssh.BreakReceived, asyncssh.TerminalSizeChanged):
            pass


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
