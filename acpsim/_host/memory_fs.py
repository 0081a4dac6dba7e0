"""A file system in a tree of dicts, which resolves paths and fails as Linux does."""

import errno
import os
import posixpath
from collections.abc import Callable, Iterator, MutableMapping
from typing import Any, TypeAlias

from anyio.lowlevel import checkpoint

from acpsim._base.errors import InputError
from acpsim._host.contract import FileStat
from acpsim._host.filesystem import BaseFileSystem, T
from acpsim._process.spawn import StrPath

MAX_NAME = 255
MAX_PATH = 4095

Folder: TypeAlias = dict[str, "Folder | bytes"]

_NO_NAME = ("", ".", "..")


def _failure(code: int, path: str) -> OSError:
    return OSError(code, os.strerror(code), path)


def _size(text: str) -> int:
    return len(text.encode("utf-8", "surrogateescape"))


class Place:
    """Where a path leads: the folders from the root down, and a last name that may not exist.

    A `..` is followed and not cancelled out, so `/missing/../a` fails as it does on disk.
    """

    def __init__(self, root: Folder, path: str) -> None:
        if _size(path) > MAX_PATH:
            raise _failure(errno.ENAMETOOLONG, path)
        self.path = path
        self.must_be_folder = path.endswith("/")
        *above, self.name = path.rstrip("/").split("/")
        self.folders = [root]
        for name in above:
            node = self._look_up(name)
            if not isinstance(node, dict):
                raise _failure(errno.ENOENT if node is None else errno.ENOTDIR, path)
            if name not in _NO_NAME:
                self.folders.append(node)
            elif name == ".." and len(self.folders) > 1:
                self.folders.pop()
        self.parent = self.folders[-1]

    def find(self) -> Folder | bytes | None:
        return self._look_up(self.name)

    def existing(self) -> Folder | bytes:
        node = self.find()
        if node is None:
            raise _failure(errno.ENOENT, self.path)
        if self.must_be_folder and isinstance(node, bytes):
            raise _failure(errno.ENOTDIR, self.path)
        return node

    def is_below(self, node: object) -> bool:
        return any(folder is node for folder in self.folders)

    def _look_up(self, name: str) -> Folder | bytes | None:
        if name in _NO_NAME:
            return self.folders[-2 if name == ".." and len(self.folders) > 1 else -1]
        if _size(name) > MAX_NAME:
            raise _failure(errno.ENAMETOOLONG, self.path)
        return self.folders[-1].get(name)


class MemoryFileSystem(BaseFileSystem):
    """Files and folders only: no links, owners, modes or times."""

    def __init__(self, home: str) -> None:
        self._root: Folder = {}
        if self._is_absolute(home):
            folder: Any = self._root
            for name in filter(None, posixpath.normpath(home).split("/")):
                folder = folder.setdefault(name, {})

    async def _call(self, function: Callable[..., T], *args: Any) -> T:
        await checkpoint()
        return function(*args)

    def _is_absolute(self, path: str) -> bool:
        return path.startswith("/")

    def _read(self, path: str) -> bytes:
        node = Place(self._root, path).existing()
        if isinstance(node, dict):
            raise _failure(errno.EISDIR, path)
        return node

    def _write(self, path: str, data: bytes) -> None:
        place = Place(self._root, path)
        if place.must_be_folder or isinstance(place.find(), dict):
            raise _failure(errno.EISDIR, path)
        place.parent[place.name] = data

    def _mkdir(self, path: str) -> None:
        place = Place(self._root, path)
        if place.find() is not None:
            raise _failure(errno.EEXIST, path)
        place.parent[place.name] = {}

    def _listdir(self, path: str) -> list[str]:
        node = Place(self._root, path).existing()
        if isinstance(node, bytes):
            raise _failure(errno.ENOTDIR, path)
        return list(node)

    def _stat(self, path: str) -> FileStat:
        node = Place(self._root, path).existing()
        return FileStat(True, 0) if isinstance(node, dict) else FileStat(False, len(node))

    def _unlink_or_rmdir(self, path: str) -> None:
        place = Place(self._root, path)
        node = place.existing()
        if code := {"": errno.EBUSY, ".": errno.EINVAL, "..": errno.ENOTEMPTY}.get(place.name):
            raise _failure(code, path)
        if isinstance(node, dict) and node:
            raise _failure(errno.ENOTEMPTY, path)
        del place.parent[place.name]

    def _rmtree(self, path: str) -> None:
        place = Place(self._root, path)
        del place.parent[place.name]

    def _rename(self, source: str, target: str) -> None:
        try:
            self._move(Place(self._root, source), Place(self._root, target))
        except OSError as error:
            raise OSError(error.errno, error.strerror, source, None, target) from None

    def _move(self, source: Place, target: Place) -> None:
        """The checks come in the kernel's order, which decides between two possible errors."""
        if source.name in _NO_NAME or target.name in _NO_NAME:
            raise _failure(errno.EBUSY, source.path)
        if (moved := source.find()) is None:
            raise _failure(errno.ENOENT, source.path)
        replaced = target.find()
        if isinstance(moved, bytes) and (source.must_be_folder or target.must_be_folder):
            raise _failure(errno.ENOTDIR, source.path)
        if target.is_below(moved):
            raise _failure(errno.EINVAL, source.path)
        if source.is_below(replaced):
            raise _failure(errno.ENOTEMPTY, source.path)
        if source.parent is target.parent and source.name == target.name:
            return
        if isinstance(moved, dict) and isinstance(replaced, bytes):
            raise _failure(errno.ENOTDIR, source.path)
        if isinstance(replaced, dict) and (isinstance(moved, bytes) or replaced):
            code = errno.EISDIR if isinstance(moved, bytes) else errno.ENOTEMPTY
            raise _failure(code, source.path)
        target.parent[target.name] = source.parent.pop(source.name)


class Files(MutableMapping[str, str]):
    """A live view of a memory host's files: absolute path -> text, sorted by path.

    Assigning text or bytes creates the parents. Bytes that are no UTF-8 read as surrogate escapes.
    """

    def __init__(self, fs: MemoryFileSystem) -> None:
        self._fs = fs

    def __getitem__(self, path: StrPath) -> str:
        try:
            return self._fs._read(self._fs._checked(path)).decode("utf-8", "surrogateescape")
        except OSError:
            raise KeyError(path) from None

    def __setitem__(self, path: StrPath, content: str | bytes) -> None:
        path = self._fs._checked(path)
        if not isinstance(content, str | bytes):
            raise InputError(f"the content of {path!r} must be str or bytes, not {content!r}")
        try:
            if isinstance(content, str):
                content = content.encode("utf-8", "surrogateescape")
            try:
                self._fs._write(path, content)
            except FileNotFoundError:
                self._fs._make_folder(path.rstrip("/").rpartition("/")[0], True, True)
                self._fs._write(path, content)
        except IsADirectoryError:
            raise InputError(f"{path!r} names a folder; give a file's path") from None
        except NotADirectoryError:
            raise InputError(f"{path!r} lies below a file; rename one of the two") from None
        except (OSError, UnicodeError) as error:
            raise InputError(f"{path!r} cannot be written: {error}") from None

    def __delitem__(self, path: StrPath) -> None:
        if path not in self:
            raise KeyError(path)
        self._fs._unlink_or_rmdir(os.fspath(path))

    def __iter__(self) -> Iterator[str]:
        paths, folders = [], [("", self._fs._root)]
        while folders:
            prefix, folder = folders.pop()
            for name, node in list(folder.items()):
                if isinstance(node, dict):
                    folders.append((f"{prefix}/{name}", node))
                else:
                    paths.append(f"{prefix}/{name}")
        return iter(sorted(paths))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return repr(dict(self))
