"""One start of the client's command, under a reaper and on a clock of its own."""

import os
import select
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Protocol

from acpsim._base.errors import InputError
from acpsim._check_client import reaper
from acpsim._check_client.agent_side import FORKING
from acpsim._check_client.clock import TICK, RunClock
from acpsim._check_client.scratch import Scratch
from acpsim._files import MIB

OUTPUT_LIMIT = 16 * MIB


class Stopped(Exception):
    """The check was told to stop before this run was over."""


class Streams(Protocol):
    """Where a client prints. It is given the `inherited` descriptors, and `env`."""

    readers: list[int]
    inherited: list[int]
    env: dict[str, str]

    def take(self, descriptor: int, data: bytes) -> None: ...

    def texts(self) -> tuple[str, str]:
        """Its stdout and its stderr."""


class Pipes(Streams):
    """Keeps the end of each stream in memory, so that no client can fill the disk."""

    def __init__(self, stack: ExitStack) -> None:
        self.readers, self.inherited = map(list, zip(os.pipe(), os.pipe(), strict=True))
        for descriptor in (*self.readers, *self.inherited):
            stack.callback(os.close, descriptor)
        self.env = {}
        self._kept = {reader: bytearray() for reader in self.readers}

    def take(self, descriptor: int, data: bytes) -> None:
        self._kept[descriptor] += data
        del self._kept[descriptor][:-OUTPUT_LIMIT]

    def texts(self) -> tuple[str, str]:
        stdout, stderr = (kept.decode(errors="replace") for kept in self._kept.values())
        return stdout, stderr


class Client:
    """`code` is None while it runs."""

    def __init__(
        self,
        process: subprocess.Popen[bytes],
        output: Streams,
        crowding: float,
        stop: threading.Event,
    ) -> None:
        assert process.stdin and process.stdout
        self._orders, self._news = process.stdin, process.stdout
        self._output, self._stop = output, stop
        self._poll = select.poll()
        for descriptor in (self._news.fileno(), *output.readers):
            self._poll.register(descriptor, select.POLLIN)
        self.clock = RunClock(process.pid, crowding)
        self.code: int | None = None

    def wait(self, seconds: float, until: Callable[[], object] = bool) -> bool:
        """Whether `until` came true before the client had exited or the time was up."""
        deadline = (now := self.clock.elapsed()) + seconds
        while not until():
            if self.code is not None or now >= deadline:
                return False
            while self.code is None and self.clock.elapsed() == now:
                self.read(TICK / 2)
            now = self.clock.elapsed()
        return True

    def read(self, seconds: float) -> bool:
        """Take in what the client has written, and its exit. Says whether anything came."""
        if self._stop.is_set():
            raise Stopped
        ready = [descriptor for descriptor, _ in self._poll.poll(seconds * 1000)]
        for descriptor in ready:
            if descriptor in self._output.readers:
                self._output.take(descriptor, os.read(descriptor, MIB))
        if self._news.fileno() in ready:
            self._poll.unregister(self._news)
            line = self._news.readline().decode(errors="replace").strip()
            try:
                self.code = int(line)
            except ValueError:
                raise InputError(line or "the process that watched the client has died") from None
            for _ in range(64):  # what it wrote last; one of its children may write for ever
                if not self.read(0):
                    break
        return bool(ready)

    def order(self, order: bytes) -> None:
        with suppress(BrokenPipeError):
            self._orders.write(order)


@contextmanager
def started(
    words: list[str], scratch: Scratch, output: Streams, crowding: float, stop: threading.Event
) -> Iterator[Client]:
    """Leaving the block kills all that the command has started, and waits for that."""
    streams = ",".join(map(str, output.inherited))
    with FORKING:
        process = subprocess.Popen(
            [sys.executable, "-I", "-S", reaper.__file__, str(scratch.root), streams, *words],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=output.inherited,
            bufsize=0,
            cwd=scratch.work,
            env={**os.environ, **output.env, "PWD": str(scratch.work)},
            start_new_session=True,  # out of reach of Ctrl-C, and of the terminal
        )
    with process:
        yield (client := Client(process, output, crowding, stop))
        client.order(reaper.KEEP_SCRATCH)
