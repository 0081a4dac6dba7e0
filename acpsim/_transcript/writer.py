"""Writes the transcript's file format: a header, and then one event a line."""

import os
import re
import stat
from binascii import b2a_base64
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext

from acpsim._base.errors import InputError
from acpsim._files.locking import locked
from acpsim._rpc.codec import encode, read_record
from acpsim._rpc.messages import Json
from acpsim._traffic.events import Event, Observer, ProcessLog

FORMAT = "acpsim-transcript"
VERSION = 1

# How each line that we write begins.
STAMP = rb'\{"at":([\d.e+-]+),"process":(\d{1,18}),"from":'


def header_line(observer: Observer, unseen: Iterable[str]) -> bytes:
    header: Json = {"format": FORMAT, "version": VERSION, "observer": observer}
    if unseen:
        header["unseen"] = sorted(unseen)
    return encode(header) + b"\n"


def event_line(event: Event) -> bytes:
    record: Json = {"at": round(event.at, 6), "process": event.process, "from": event.side}
    if event.message is not None:
        # The bytes go in as they came. A CR is white space here, but ends a line for some.
        return b'%b,"message":%b}\n' % (encode(record)[:-1], event.data.replace(b"\r", b" "))
    if event.kind in ("line", "cut"):
        record["raw"] = b2a_base64(event.data, newline=False).decode()
        if event.kind == "cut":
            record["cut"] = True
        if event.overlong:
            record["overlong"] = True
    else:
        record[event.kind] = True if event.kind == "eof" else event.data
    return encode(record) + b"\n"


def read_header(line: bytes, name: str) -> Json | None:
    """The header, or None if the line is none. One that cannot be used raises InputError."""
    header = read_record(line.removeprefix(BOM_UTF8))
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        return None
    version = header.get("version")
    if type(version) is int and version > VERSION:
        raise InputError(
            f"{name} is a transcript of version {version}, and this acpsim reads {VERSION}; "
            "upgrade acpsim"
        )
    if type(version) is not int or version != VERSION:
        raise InputError(f'{name}: the header\'s "version" must be {VERSION}')
    if header.get("observer") not in ("agent", "client", "proxy"):
        raise InputError(f'{name}: the header\'s "observer" must be "agent", "client" or "proxy"')
    if header.get("unseen", []) not in ([], ["end"], ["start"], ["end", "start"], ["start", "end"]):
        raise InputError(f'{name}: the header\'s "unseen" must be a list of "start" and "end"')
    return header


class TranscriptWriter:
    """Appends each event to a file as it happens, so the file is whole up to a kill.

    Several writers may share a file, even at once. A file that holds anything but a transcript by
    the same observer raises InputError, and is left as it is.
    """

    def __init__(self, path: str | os.PathLike[str], observer: Observer) -> None:
        self._path = os.fspath(path)
        self._scanned = self._last_process = 0
        self._last_at = 0.0
        try:
            self._file = open(path, "ab", buffering=0)  # noqa: SIM115
        except OSError as error:
            raise InputError(f"cannot write a transcript to {path}: {error.strerror}") from None
        try:
            self._on_disk = stat.S_ISREG(os.fstat(self._file.fileno()).st_mode)
            with self._locked():
                if self._on_disk and os.fstat(self._file.fileno()).st_size:
                    self._check_header(observer)
                    self._catch_up()
                else:
                    self._write(header_line(observer, ["end"]))  # a killed writer leaves no trace
        except BaseException:
            self._file.close()
            raise

    def log(self, now: Callable[[], float]) -> ProcessLog:
        """A log for one more process. Its number is final once it has added an event."""
        offset: float | None = None

        def add(event: Event) -> None:
            nonlocal offset
            if self._file.closed:
                return
            if offset is not None:
                event.at += offset
                self._write(event_line(event))
                return
            # The first event claims the number, so no other writer may come in between.
            with self._locked():
                self._catch_up()
                offset = self._last_at + (1e-6 if self._last_process else 0) - event.at
                log.process = event.process = self._last_process = self._last_process + 1
                add(event)

        log = ProcessLog(add, self._last_process + 1, now, now())
        return log

    def close(self) -> None:
        """Close the file. Later events are dropped."""
        self._file.close()

    def _check_header(self, observer: Observer) -> None:
        with open(self._path, "rb") as file:
            header = read_header(file.readline(4096), self._path)
        if header is None:
            raise InputError(
                f"{self._path} is not empty, and is no transcript in UTF-8 to add to; "
                "choose another path, or remove it"
            )
        if header["observer"] != observer:
            raise InputError(
                f"{self._path} was written by the {header['observer']}, so the {observer} cannot "
                "add to it; choose another path, or remove it"
            )

    def _catch_up(self) -> None:
        """Learn the last process and time from the lines that are new, and end a cut-off one."""
        if not self._on_disk:
            return
        with open(self._path, "rb") as file:
            file.seek(self._scanned)
            line = b"\n"
            for line in file:
                self._note_stamp(line)
            self._scanned = file.tell()
        if not line.endswith(b"\n"):
            self._write(b"\n")  # only a blank line, if another writer was about to end it

    def _note_stamp(self, line: bytes) -> None:
        try:
            if stamp := re.match(STAMP, line):
                at, process = float(stamp[1]), int(stamp[2])
            else:
                record = read_record(line)
                at, process = float(record["at"]), int(record["process"])
        except (KeyError, TypeError, ValueError):
            return  # the header, or a line that was cut off
        self._last_at = max(self._last_at, at)
        self._last_process = max(self._last_process, process)

    def _write(self, line: bytes) -> None:
        # One write to a file in append mode is not mixed with another's. A pipe may take less.
        while line:
            line = line[self._file.write(line) :]

    def _locked(self) -> AbstractContextManager[None]:
        return locked(self._file) if self._on_disk else nullcontext()
