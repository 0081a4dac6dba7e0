"""A program that starts one client, and later ends all that the client has started.

Usage: `python -I -S reaper.py SCRATCH STREAMS COMMAND…`. STREAMS is two descriptors for stdout and
stderr, as in `3,4`, or that of a terminal. It prints one line: the client's exit code, or why it
cannot start. It takes orders on stdin. At the end of stdin, which also comes if the check is
killed, it kills what is left and removes the scratch folder.

It signals only its own children, before it reaps them, and its own process group, so a pid that
has been reused is never hit. It runs without site-packages, and imports nothing of acpsim.
"""

import os
import select
import signal
import sys
import time
from contextlib import suppress
from functools import partial

INTERRUPT = b"!"  # send the client SIGINT
KEEP_SCRATCH = b"."  # end now, and leave the folder to the check

_PR_SET_CHILD_SUBREAPER = 36
_LONGEST_KILLING = 10.0  # a process may be another user's, or stuck in the kernel


def sees_children() -> bool:
    return os.path.exists(f"/proc/self/task/{os.getpid()}/children")


def children(pid: int) -> list[int]:
    found: list[int] = []
    for thread in threads(pid):
        with suppress(OSError), open(f"{thread}/children", "rb") as file:
            found += map(int, file.read().split())
    return found


def threads(pid: int) -> list[str]:
    """The folder in /proc of each thread, or none if the process is gone."""
    try:
        return [f"/proc/{pid}/task/{name}" for name in os.listdir(f"/proc/{pid}/task")]
    except OSError:
        return []


def _adopt_orphans() -> bool:
    """Have every descendant whose parent ends become our child, whatever its session."""
    if not sees_children():
        return False
    try:
        import ctypes

        on, unused = ctypes.c_ulong(1), ctypes.c_ulong(0)
        return not ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, on, unused, unused, unused)
    except (ImportError, OSError, AttributeError):
        return False


def _start(streams: list[int], command: list[str], own_group: bool) -> int:
    for descriptor in streams:
        os.set_inheritable(descriptor, False)
    # Python ignores the last two, and a shell has its background jobs ignore the first.
    reset = (signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ)
    spawn = partial(os.posix_spawnp, command[0], command, os.environ, setsigdef=reset)
    if len(streams) == 1:  # a session's leader that opens a terminal is controlled by it
        stdin = (os.POSIX_SPAWN_OPEN, 0, os.ttyname(streams[0]), os.O_RDWR, 0)
        outputs = [(os.POSIX_SPAWN_DUP2, 0, target) for target in (1, 2)]
        return spawn(file_actions=[stdin, *outputs], setsid=True)
    stdin = (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)
    outputs = [(os.POSIX_SPAWN_DUP2, streams[target - 1], target) for target in (1, 2)]
    return spawn(file_actions=[stdin, *outputs], setpgroup=0 if own_group else os.getpgrp())


def _reap() -> dict[int, int] | None:
    """The exit codes of the children that have ended, or None if there is no child at all."""
    ended: dict[int, int] = {}
    try:
        while (found := os.waitpid(-1, os.WNOHANG))[0]:
            ended[found[0]] = os.waitstatus_to_exitcode(found[1])
    except ChildProcessError:
        return ended or None
    return ended


def _tell(news: object) -> None:
    with suppress(BrokenPipeError):
        os.write(1, os.fsencode(f"{news}\n"))


def _serve(client: int | None, woken: int) -> bytes:
    """The order that ends the run."""
    while True:
        if client in (ended := _reap() or {}):
            _tell(ended[client])
            client = None
        if woken in select.select([0, woken], [], [])[0]:
            os.read(woken, 4096)
        elif (order := os.read(0, 1)) != INTERRUPT:
            return order
        elif client:
            with suppress(PermissionError):
                os.kill(client, signal.SIGINT)


def _kill_descendants() -> None:
    """Each round of deaths hands us the next generation."""
    deadline = time.monotonic() + _LONGEST_KILLING
    while _reap() is not None and time.monotonic() < deadline:
        for pid in children(os.getpid()):
            with suppress(PermissionError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.002)


def _main(scratch: str, streams: str, *command: str) -> None:
    woken, waker = os.pipe()
    os.set_blocking(waker, False)
    signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)  # a client may signal the group that we share
    adopts = _adopt_orphans()
    try:
        client = _start([int(each) for each in streams.split(",")], list(command), own_group=adopts)
    except OSError as error:
        client = None
        _tell(f"cannot run {command[0]}: {error.strerror}")
    order = b""
    try:
        order = _serve(client, woken)
    finally:
        if adopts:
            _kill_descendants()
        if order != KEEP_SCRATCH:
            import shutil  # slow, and seldom needed

            shutil.rmtree(scratch, ignore_errors=True)
        if not adopts:
            os.killpg(os.getpid(), signal.SIGKILL)  # the group that we lead, and so we too


if __name__ == "__main__":
    _main(*sys.argv[1:])
