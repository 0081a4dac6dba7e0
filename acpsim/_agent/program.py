"""The fake agent as a program in a child process: it reads stdin, and decides when to exit."""

from __future__ import annotations

from collections import deque
from functools import partial
from typing import TYPE_CHECKING

from acpsim._agent.link import Link
from acpsim._agent.scheduler import Work
from acpsim._agent.serving import serve
from acpsim._agent.shared import Shared
from acpsim._base.errors import InputError, Mismatch
from acpsim._process.child import Child
from acpsim._rpc.framing import LineSplitter
from acpsim._traffic.events import ProcessLog

if TYPE_CHECKING:
    from acpsim._agent.replay.player import Replay

# How long users' async functions may run on after the end of stdin, in seconds.
HANDLER_GRACE = 1.0


class AgentProgram:
    def __init__(self, shared: Shared, log: ProcessLog, spawn: int, child: Child) -> None:
        self._shared = shared
        self._child = child
        self._log = log
        self._link = Link(shared, child, log, spawn)
        self._replay: Replay | None = None
        if shared.replay:
            from acpsim._agent.replay import player

            self._replay = player.Replay(shared.replay, self._link)
        self._link.peer.on_call = partial(serve, self._link, self._replay)
        self._splitter = LineSplitter()
        self._lines: deque[bytes] = deque()
        self._started = self._out_of_patience = False
        shared.live[child] = self._link

    def run(self) -> float | None:
        link = self._link
        scheduler = link.scheduler
        if not self._started:
            self._start()
        if link.output.room:
            link.output.poll()
        if link.gates:
            for gate in [gate for gate in link.gates if gate in self._shared.open_gates]:
                link.gates.pop(gate).set()
        if scheduler.ready or scheduler.timers:
            scheduler.run()
        self._read()
        if link.input_ended and self._is_finished():
            self._shut_down()
        return scheduler.deadline() if scheduler.ready or scheduler.timers else None

    def survives(self, signal: int) -> bool:
        mischief = self._link.mischief
        mischief.took_effect("outlive_shutdown")
        return mischief.wire.outlive_shutdown is not None

    def on_exit(self, code: int) -> None:
        link, error = self._link, self._child.error
        link.scheduler.stop()
        link.peer.on_call = None  # breaks a cycle, so that the process is freed at once
        link.output.on_exit(code)
        if self._replay:
            self._replay.on_exit()
        for task in link.tasks:
            if task.cancel:
                task.cancel()
        if error:
            self._shared.errors.append(error)
            link.output.last_words(_describe(error))
        self._log.add("agent", "exit", code)
        del self._shared.live[self._child]
        self._shared.changes.announce()

    def _start(self) -> None:
        self._started = True
        if self._link.output.watched:
            self._link.output.reached("start")
        if self._replay:
            self._link.scheduler.start(self._replay.direct())

    def _read(self) -> None:
        link, stdin, lines = self._link, self._child.stdin, self._lines
        output = link.output
        while not link.input_pauses and output.exit_code is None:
            if lines:
                line = lines.popleft()
                if output.watched and (output.reached("before") or output.reached("inside")):
                    break
                self._log.add("client", "line", line)
                if output.watched and output.reached("after"):
                    break
                link.peer.receive(line)
                # Steps run between lines, so that the client's writes may be merged or not.
                if link.scheduler.ready:
                    link.scheduler.run()
            elif stdin.buffer:
                lines += self._splitter.feed(stdin.read())
            elif not stdin.writer_closed or link.input_ended:
                break
            elif self._splitter.unfinished:
                lines += self._splitter.finish()
            else:
                link.input_ended = True
                self._log.add("client", "eof")
                if not self._is_finished():
                    link.scheduler.start(self._linger())
        if self._shared.changes.waiters:
            self._shared.changes.announce()

    def _linger(self) -> Work[None]:
        mischief = self._link.mischief
        mischief.took_effect("outlive_shutdown")
        stubborn = mischief.wire.outlive_shutdown
        yield self._link.scheduler.timer(HANDLER_GRACE if stubborn is None else stubborn)
        self._out_of_patience = True

    def _is_finished(self) -> bool:
        """Whether all that is left waits for the client, a gate or a timer."""
        link = self._link
        if link.output.blocked or link.scheduler.ready or link.output.exit_code is not None:
            return False
        if link.mischief.wire.outlive_shutdown is not None:
            return self._out_of_patience
        return not link.tasks or self._out_of_patience or all(task.idle for task in link.tasks)

    def _shut_down(self) -> None:
        if left := [call.method for call in self._link.peer.incoming.values()]:
            names = ", ".join(dict.fromkeys(left))
            self._link.output.last_words(f"acpsim: stdin closed; left unanswered: {names}\n")
        self._child.exit(0)


def _describe(error: BaseException) -> str:
    from traceback import format_exception

    if isinstance(error, Mismatch | InputError):
        return f"acpsim: {error}\n"
    return "".join(format_exception(error))
