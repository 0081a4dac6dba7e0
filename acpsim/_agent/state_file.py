"""A store in a file that processes share, one after another or at once.

The file is a journal in JSON Lines: a header, then one change a line. Each change is appended as
it is made, so a kill loses nothing, and each process reads what the others have added.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from acpsim._agent.store import Session, Store
from acpsim._base.errors import InputError
from acpsim._files import decode_text
from acpsim._files.locking import locked
from acpsim._rpc.codec import decode, encode, read_record

FORMAT = "acpsim-state"
VERSION = 1


class FileStore(Store):
    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__()
        self._path = os.fspath(path)
        self._lines_read = 0
        try:
            self._file = open(path, "a+b", buffering=0)  # noqa: SIM115
        except OSError as error:
            raise InputError(f"cannot keep state in {path}: {error.strerror}") from None
        self._file.seek(0)
        with locked(self._file):
            self._start(self._file.read())

    def sessions(self) -> dict[str, Session]:
        with self._up_to_date():
            return super().sessions()

    def count(self, name: str) -> int:
        with self._up_to_date():
            self._append({"count": name})
            return super().count(name)

    def add(self, session: Session) -> None:
        with self._up_to_date():
            self._append({"new": _fields(session)})
            super().add(session)

    def save(self, session: Session) -> None:
        fields = _fields(session)
        with self._up_to_date():
            self._append({"changed": fields})
            _assign(session, fields)  # catching up may have undone them

    def add_turn(self, session: Session, prompt: list[dict[str, Any]]) -> None:
        with self._up_to_date():
            self._append({"session": session.id, "prompt": prompt})
            super().add_turn(session, prompt)

    def remember(self, session: Session, line: bytes) -> None:
        with self._up_to_date():
            self._append({"session": session.id, "said": decode(line)})
            super().remember(session, line)

    def delete(self, session_id: str) -> None:
        with self._up_to_date():
            self._append({"deleted": session_id})
            super().delete(session_id)

    def _start(self, data: bytes) -> None:
        text = decode_text(data, self._path).strip()
        if not text:
            self._file.truncate(0)
            self._append({"format": FORMAT, "version": VERSION})
            return
        header, *changes = text.encode().split(b"\n")
        self._check_header(header)
        self._lines_read = 1
        if changes and not data.endswith(b"\n") and read_record(changes[-1]) is None:
            changes.pop()  # its writer was killed half-way
        self._apply_all(changes)
        # What an editor has saved, or a kill has cut, is brought to a form that can be added to.
        if (clean := b"\n".join([header, *changes, b""])) != data:
            self._file.truncate(0)
            self._file.write(clean)

    def _check_header(self, line: bytes) -> None:
        header = read_record(line)
        if not isinstance(header, dict) or header.get("format") != FORMAT:
            raise InputError(f"{self._path} is no state file; choose another path, or remove it")
        version = header.get("version")
        if type(version) is int and version > VERSION:
            raise InputError(
                f"{self._path} is a state file of version {version}, and this acpsim reads "
                f"{VERSION}; upgrade acpsim"
            )
        if version != VERSION:
            raise InputError(f'{self._path}: the header\'s "version" must be the number {VERSION}')

    @contextmanager
    def _up_to_date(self) -> Iterator[None]:
        with locked(self._file):
            self._apply_all(self._file.read().split(b"\n")[:-1])
            yield

    def _append(self, change: dict[str, Any]) -> None:
        self._file.write(encode(change) + b"\n")
        self._lines_read += 1

    def _apply_all(self, lines: list[bytes]) -> None:
        for line in lines:
            self._lines_read += 1
            try:
                if line.strip():
                    self._apply(read_record(line))
            except (KeyError, TypeError, ValueError):
                raise InputError(
                    f"{self._path}:{self._lines_read}: this line is no change of state; "
                    "mend it, or remove the file to start afresh"
                ) from None

    def _apply(self, change: Any) -> None:
        if "count" in change:
            super().count(change["count"])
        elif "new" in change:
            super().add(msgspec.convert(change["new"], Session))
        elif "deleted" in change:
            super().delete(change["deleted"])
        elif "changed" in change:
            changed = msgspec.convert(change["changed"], Session)
            if session := self._sessions.get(changed.id):
                _assign(session, _fields(changed))
        elif session := self._sessions.get(change["session"]):
            if "prompt" in change:
                super().add_turn(session, list(change["prompt"]))
            else:
                super().remember(session, encode(change["said"]))


def _fields(session: Session) -> dict[str, Any]:
    return {name: getattr(session, name) for name in Session.__struct_fields__ if name != "history"}


def _assign(session: Session, fields: dict[str, Any]) -> None:
    for name, value in fields.items():
        setattr(session, name, value)
