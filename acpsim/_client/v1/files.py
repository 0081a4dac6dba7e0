"""Serves `fs/*` from a host's file system."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePath, PurePosixPath, PureWindowsPath

from acpsim._base.errors import INTERNAL_ERROR, INVALID_PARAMS, NOT_FOUND, RpcError
from acpsim._host.contract import Host
from acpsim._rpc.messages import Json


async def read_text_file(host: Host, params: Json) -> Json:
    path = absolute(host, params["path"], "path")
    with _as_rpc_error(params["path"]):
        text = await host.fs.read_text(str(path))
    start, limit = max(int(params.get("line") or 1) - 1, 0), params.get("limit")
    if start or limit is not None:
        lines = list(io.StringIO(text, newline="\n"))  # str.splitlines also splits at form feeds
        text = "".join(lines[start : None if limit is None else start + int(limit)])
    return {"content": text}


async def write_text_file(host: Host, params: Json) -> Json:
    path = absolute(host, params["path"], "path")
    with _as_rpc_error(params["path"]):
        params["content"].encode()  # a lone surrogate must fail before anything changes
        await host.fs.mkdir(str(path.parent), parents=True, exist_ok=True)
        await host.fs.write_text(str(path), params["content"])
    return {}


def absolute(host: Host, path: str, field: str) -> PurePath:
    if "\0" not in path:
        if host.info.os == "windows" and PureWindowsPath(path).is_absolute():
            return PureWindowsPath(path)
        if path.startswith("/"):
            return PurePosixPath(path)
    raise RpcError(INVALID_PARAMS, f"Invalid params: `{field}` is no absolute path: {path!r}")


@contextmanager
def _as_rpc_error(path: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise RpcError(NOT_FOUND, f"Resource not found: {path}", {"path": path}) from None
    except OSError as error:
        raise RpcError(INTERNAL_ERROR, f"{error.strerror or error}: {path}") from None
    except UnicodeError:
        raise RpcError(INTERNAL_ERROR, f"Not UTF-8 text: {path}") from None
