"""One run of the client, and what was seen of it."""

import fcntl
import os
import select
import shlex
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from acpsim._base.errors import InputError
from acpsim._check_client import agent, reaper
from acpsim._check_client.clock import TICK, RunClock
from acpsim._check_client.command import Command
from acpsim._check_client.observation import Observation
from acpsim._check_client.scratch import Scratch
from acpsim._transcript.transcript import Transcript

OUTPUT_LIMIT = 16 * 2**20
# By the run's clock: for a client to answer what it will before SIGINT, and for an agent to read
# what a client has left it.
_PAUSE_BEFORE_SIGINT = 0.5
_AGENT_GRACE = 1.5

_FORKING = threading.Lock()


class Stopped(Exception):
    """The check was told to stop before this run was over."""


class Runner:
    """Runs a command from any number of threads, `crowding` to a core, until `stop` is set."""

    def __init__(
        self, command: Command, crowding: float, allowed: Sequence[str], stop: threading.Event
    ) -> None:
        self._command, self._crowding, self._allowed, self._stop = command, crowding, allowed, stop

    def run(self, fault: str | None, limit: float, *, interrupt: bool = False) -> Observation:
        """With `interrupt`, the turn is held open and the client gets SIGINT."""
        self._check_stop()
        began = time.monotonic()
        with _scratch("hold" if interrupt else "reply", fault) as scratch:
            words = self._command.filled(scratch)
            with _reaper(scratch, words) as process:
                clock = RunClock(process.pid, self._crowding)
                client = _Client(process, words[0])
                while client.code is None and clock.elapsed() < limit:
                    self._check_stop()
                    client.wait(TICK)
                    if interrupt:
                        client.interrupt_in_turn(scratch, clock.elapsed())
                took = clock.elapsed()
                left_agent = client.code is not None and self._agent_stays(scratch, clock)
                # All is read before the killing, which is no part of what the client did.
                transcript = _transcript(scratch)
                return Observation(
                    code=client.code,
                    took=took,
                    seconds=time.monotonic() - began,
                    stdout=scratch.read("stdout", OUTPUT_LIMIT),
                    stderr=scratch.read("stderr", OUTPUT_LIMIT),
                    transcript=transcript,
                    violations=[
                        v
                        for v in transcript.violations
                        if v.side == "client" and v.rule not in self._allowed
                    ],
                    fired=scratch.fired.exists(),
                    interrupted=client.interrupted,
                    left_agent=left_agent,
                )

    def _agent_stays(self, scratch: Scratch, clock: RunClock) -> bool:
        deadline = clock.elapsed() + _AGENT_GRACE
        while scratch.has_live_agent():
            if clock.elapsed() >= deadline:
                return True
            self._check_stop()
            time.sleep(0.01)
        return False

    def _check_stop(self) -> None:
        if self._stop.is_set():
            raise Stopped


class _Client:
    """The client, as its reaper tells of it."""

    def __init__(self, process: subprocess.Popen[bytes], program: str) -> None:
        assert process.stdin and process.stdout
        self._orders, self._news = process.stdin, process.stdout
        self._program = program
        self._prompted_at: float | None = None
        self.code: int | None = None
        self.interrupted = False

    def wait(self, seconds: float) -> None:
        poll = select.poll()
        poll.register(self._news, select.POLLIN)
        if poll.poll(seconds * 1000):
            line = self._news.readline().decode().strip() or "the process that watched it has died"
            try:
                self.code = int(line)
            except ValueError:
                raise InputError(f"cannot run {self._program}: {line}") from None

    def interrupt_in_turn(self, scratch: Scratch, now: float) -> None:
        if self.interrupted or self.code is not None:
            return
        if self._prompted_at is None:
            self._prompted_at = now if _transcript(scratch)._traffic.turns else None
        elif now - self._prompted_at >= _PAUSE_BEFORE_SIGINT:
            self.interrupted = True
            with suppress(BrokenPipeError):
                self._orders.write(b"!")


@contextmanager
def _scratch(turn: str, fault: str | None) -> Iterator[Scratch]:
    with tempfile.TemporaryDirectory(prefix="acpsim-check-", ignore_cleanup_errors=True) as folder:
        scratch = Scratch(os.path.realpath(folder))
        scratch.work.mkdir()
        words = [sys.executable, "-P", "-m", agent.__name__, str(scratch.root), turn]
        lines = [
            "#!/bin/sh",
            '[ "$*" = --version ] && echo 1.0 && exit 0',
            f"exec {shlex.join([*words, fault] if fault else words)}\n",
        ]
        # A file that was open for writing when another thread forked cannot be run (ETXTBSY).
        with _FORKING:
            scratch.agent.write_bytes(os.fsencode("\n".join(lines)))
        scratch.agent.chmod(0o755)
        with open(scratch.lifeline, "wb") as lifeline:
            fcntl.flock(lifeline, fcntl.LOCK_EX)
            yield scratch


def _reaper(scratch: Scratch, words: list[str]) -> subprocess.Popen[bytes]:
    """Leaving its `with` block closes its stdin, and waits until it has cleared up."""
    with _FORKING:
        return subprocess.Popen(
            [sys.executable, "-I", "-S", reaper.__file__, str(scratch.root), *words],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            cwd=scratch.work,
            env={**os.environ, "PWD": str(scratch.work)},
            start_new_session=True,  # out of reach of Ctrl-C, and of the terminal
        )


def _transcript(scratch: Scratch) -> Transcript:
    """An agent's first event is its spawn, so a file with no more than a header tells of none."""
    with suppress(FileNotFoundError), open(scratch.transcript, "rb") as file:
        if file.readline() and file.readline().endswith(b"\n"):
            return Transcript.load(scratch.transcript)
    return Transcript("agent")
