"""What the memory and the local file system share: everything above the system calls."""

import builtins
import errno
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeVar

from acpsim._base.errors import InputError
from acpsim._host.contract import FileStat
from acpsim._process.spawn import StrPath

T = TypeVar("T")


class BaseFileSystem(ABC):
    """A `FileSystem` on blocking calls that fail as the system calls of the same names do."""

    _is_absolute: Callable[[str], bool]
    _read: Callable[[str], bytes]
    _write: Callable[[str, bytes], None]
    _mkdir: Callable[[str], None]
    _listdir: Callable[[str], builtins.list[str]]
    _stat: Callable[[str], FileStat]
    _unlink_or_rmdir: Callable[[str], None]
    _rmtree: Callable[[str], None]
    _rename: Callable[[str, str], None]

    async def read_text(self, path: StrPath) -> str:
        return (await self.read_bytes(path)).decode()

    async def read_bytes(self, path: StrPath) -> bytes:
        return await self._call(self._read, self._checked(path))

    async def write_text(self, path: StrPath, text: str) -> None:
        if not isinstance(text, str):
            raise InputError(f"write_text takes a str, not {type(text).__name__}; see write_bytes")
        await self.write_bytes(path, text.encode())

    async def write_bytes(self, path: StrPath, data: bytes) -> None:
        if not isinstance(data, bytes | bytearray | memoryview):
            raise InputError(f"write_bytes takes bytes, not {type(data).__name__}; see write_text")
        await self._call(self._write, self._checked(path), bytes(data))

    async def mkdir(self, path: StrPath, *, parents: bool = False, exist_ok: bool = False) -> None:
        await self._call(self._make_folder, self._checked(path), parents, exist_ok)

    async def list(self, path: StrPath) -> builtins.list[str]:
        return sorted(await self._call(self._listdir, self._checked(path)))

    async def stat(self, path: StrPath) -> FileStat:
        return await self._call(self._stat, self._checked(path))

    async def exists(self, path: StrPath) -> bool:
        return await self._call(self._stat_or_none, self._checked(path)) is not None

    async def remove(self, path: StrPath, *, recursive: bool = False) -> None:
        await self._call(self._remove, self._checked(path), recursive)

    async def rename(self, source: StrPath, target: StrPath) -> None:
        await self._call(self._rename, self._checked(source), self._checked(target))

    def _checked(self, path: StrPath) -> str:
        text = os.fspath(path) if isinstance(path, os.PathLike) else path
        if not isinstance(text, str):
            raise InputError(f"{path!r} is no path; give a str or a Path")
        if not self._is_absolute(text):
            raise InputError(f"{text!r} is relative, and a host's paths are absolute: start with /")
        if "\0" in text:
            raise InputError(f"{text!r} holds a NUL character, which no path can")
        return text

    def _stat_or_none(self, path: str) -> FileStat | None:
        try:
            return self._stat(path)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP):
                return None
            raise

    def _make_folder(self, path: str, parents: bool, exist_ok: bool) -> None:
        if parents:
            stripped = path.rstrip("/" + os.sep)
            for end in range(1, len(stripped)):
                if stripped[end] in ("/", os.sep) and not self._stat_or_none(stripped[:end]):
                    self._make_folder(stripped[:end], False, True)
        try:
            self._mkdir(path)
        except FileExistsError:
            if not (exist_ok and (found := self._stat_or_none(path)) and found.is_dir):
                raise

    def _remove(self, path: str, recursive: bool) -> None:
        try:
            self._unlink_or_rmdir(path)
        except OSError as error:
            # As rm does, never empty a folder by way of `..`.
            by_dots = os.path.basename(path.rstrip("/" + os.sep)) == ".."
            if not recursive or error.errno != errno.ENOTEMPTY or by_dots:
                raise
            self._rmtree(path)

    @abstractmethod
    async def _call(self, function: Callable[..., T], *args: Any) -> T: ...
