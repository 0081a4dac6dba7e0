"""Blocking reads and writes on real descriptors, which the parent may have made non-blocking."""

import os
import select
import stat
import sys
import time

_LONGEST_WAIT_FOR_READER = 0.05


def read_some(descriptor: int) -> bytes:
    """The next bytes, or none at the end. An error, as from a closed terminal, is the end too."""
    while True:
        try:
            return os.read(descriptor, 65536)
        except BlockingIOError:
            select.select([descriptor], [], [])
        except OSError:
            return b""


def write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:
            select.select([], [descriptor], [])


def discard(descriptor: int) -> None:
    """Close one of the standard three, and keep its number taken: writes to it now vanish."""
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, descriptor)
    os.close(nothing)


def wait_until_read(descriptor: int) -> None:
    """Wait a little for the reader to take what was written, so that its read ends there."""
    if sys.platform == "win32":
        time.sleep(0.001)
        return
    import fcntl
    import termios

    mode = os.fstat(descriptor).st_mode
    if not stat.S_ISFIFO(mode) and not stat.S_ISSOCK(mode):
        return
    unread = termios.FIONREAD if stat.S_ISFIFO(mode) else termios.TIOCOUTQ
    deadline = time.monotonic() + _LONGEST_WAIT_FOR_READER
    try:
        while any(fcntl.ioctl(descriptor, unread, bytes(4))) and time.monotonic() < deadline:
            time.sleep(0.0001)
    except OSError:
        time.sleep(0.001)  # this system cannot tell
