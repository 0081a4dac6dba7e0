"""How a long command ends: what stops its work, and that its reports are written all the same."""

import os
import signal
import stat
import sys
import tempfile
import threading
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sized
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, Self, TextIO

from acpsim._base.errors import InputError
from acpsim._files.junit import write_junit
from acpsim._process.descriptors import discard

# A signal that is repeated within this many seconds does not cut the clean-up short.
_PATIENCE = 5.0


class Ending:
    """Wraps the work on `total` items, which it adds to `done`.

    In the block, SIGINT, SIGTERM and SIGHUP only set `stop`, and printing never raises. Leaving it
    writes every report, whatever has happened, and then raises the first error.
    """

    def __init__(self, done: Sized, total: int, noun: str) -> None:
        self.done, self.total, self._noun = done, total, noun
        self.stop = threading.Event()
        self._on_stop: Callable[[], object] = lambda: None
        self._signal = 0
        self._signalled_at = 0.0
        self._reports: list[tuple[str, Callable[[str], object]]] = []
        self._errors: list[Exception] = []
        self._undo = ExitStack()

    @property
    def complete(self) -> bool:
        return len(self.done) >= self.total

    @property
    def stopped(self) -> str:
        return f"Stopped after {len(self.done)} of {self.total} {self._noun}."

    def report(self, flag: str, path: str | None, write: Callable[[str], object]) -> None:
        """If there is a path, check it now, and have `write` called with it at the end."""
        if path is None:
            return
        _check_file(flag, path)
        is_stream = os.path.exists(path) and (os.path.islink(path) or not os.path.isfile(path))
        taken = [os.path.realpath(other) for other, _ in self._reports]
        if os.path.realpath(path) in taken and not is_stream:
            raise InputError(f"{flag} names {path}, as another report does")
        self._reports.append((path, write))

    def junit(self, path: str | None, suite: str, tests: Callable[[], Iterable[Any]]) -> None:
        """A report with the rows of `write_junit`, and one more that fails if some are missing."""

        def write(path: str) -> None:
            rows = list(tests())
            if not self.complete:
                rows.append(("(incomplete)", "failed", self.stopped, 0.0))
            write_junit(path, suite, rows)

        self.report("--junit", path, write)

    def run(self, work: Callable[..., Awaitable[object]], *args: Any) -> None:
        """Run async work, and cancel it on a stop."""
        import asyncio

        import anyio

        async def until_stopped() -> None:
            loop = asyncio.get_running_loop()
            with anyio.CancelScope() as scope:
                self._on_stop = lambda: loop.call_soon_threadsafe(scope.cancel)
                try:
                    if not self.stop.is_set():
                        await work(*args)
                finally:
                    self._on_stop = lambda: None

        anyio.run(until_stopped)

    def status(self, *, failed: bool) -> int:
        return 128 + self._signal if self._signal else int(failed)

    def __enter__(self) -> Self:
        self._undo.enter_context(on_stop_signals(self._on_signal))
        self._undo.enter_context(redirect_stdout(_Forgiving(sys.stdout, self._on_lost_stdout)))
        self._undo.enter_context(redirect_stderr(_Forgiving(sys.stderr, lambda error: None)))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._undo:
            sys.stdout.flush()  # a report may go there too
            for path, write in self._reports:
                try:
                    write(path)
                except (InputError, OSError) as failure:
                    self._errors.append(failure)
            if self._signal:
                print(self.stopped, file=sys.stderr)
        # A reader that has left matters least, and not at all after a signal.
        errors = [each for each in self._errors if not isinstance(each, BrokenPipeError)]
        if error is None and (errors := errors or self._errors * (not self._signal)):
            raise errors[0]

    def _on_signal(self, number: int, _: object) -> None:
        if not self._signal:
            self._signal, self._signalled_at = number, time.monotonic()
            self._stop()
        elif time.monotonic() > self._signalled_at + _PATIENCE:
            os._exit(128 + number)

    def _on_lost_stdout(self, error: OSError) -> None:
        if isinstance(error, BrokenPipeError):
            self._errors.append(error)
        elif not self._signal:  # after SIGHUP, the terminal is gone
            self._errors.append(InputError(f"cannot write to stdout: {error.strerror}"))
        if not self._reports:
            self._stop()  # nobody would learn the result

    def _stop(self) -> None:
        self.stop.set()
        self._on_stop()


class _Forgiving:
    """A stream that tells of its first error, and drops what is written from then on."""

    def __init__(self, stream: TextIO, on_error: Callable[[OSError], None]) -> None:
        self._stream, self._on_error = stream, on_error

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def flush(self) -> None:
        self.write("")

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError as error:
            discard(self._stream.fileno())
            self._on_error(error)
        return len(text)


@contextmanager
def on_stop_signals(handler: Callable[[int, Any], object]) -> Iterator[None]:
    with ExitStack() as undo:
        for name in ("SIGINT", "SIGTERM", "SIGHUP"):
            number = getattr(signal, name, None)
            # A shell has its background jobs ignore SIGINT, unasked. `nohup` is asked for.
            if number and (name != "SIGHUP" or signal.getsignal(number) is not signal.SIG_IGN):
                undo.callback(signal.signal, number, signal.signal(number, handler))
        yield


def check_folder(flag: str, path: str | None) -> None:
    """Refuse a folder that cannot be made or written in, before any work."""
    if path is None:
        return
    folder = os.path.abspath(path)
    while not os.path.lexists(folder):
        folder = os.path.dirname(folder)
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"{flag}: {folder} is no folder to write in: {error.strerror}") from None


def _check_file(flag: str, path: str) -> None:
    mode = stat.S_IFREG
    try:
        with suppress(FileNotFoundError):
            mode = os.stat(path).st_mode
    except OSError as error:
        raise InputError(f"{flag}: cannot write {path}: {error.strerror}") from None
    if stat.S_ISDIR(mode) or not os.path.basename(path):
        raise InputError(f"{flag} takes a file, and {path or 'an empty path'} is a folder")
    if stat.S_ISREG(mode) and not (os.path.islink(path) and os.path.exists(path)):
        check_folder(flag, os.path.dirname(os.path.realpath(path)))
    elif not os.access(path, os.W_OK):
        raise InputError(f"{flag}: cannot write {path}: Permission denied")
