"""A remote agent as a process."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ssl import SSLContext

    from acpsim._process.spawn import HostProcess


async def connect(
    url: str, *, headers: Mapping[str, str] | None = None, ssl: SSLContext | None = None
) -> HostProcess:
    """Connect to an agent at a `ws`, `wss`, `http` or `https` URL, and give it as a process.

    `headers` go with every request. `ssl` replaces the default context, as for a private
    authority. Raises ConnectionError if there is no connection. When one is lost, the process
    exits with 1, and its stderr says why.
    """
    from acpsim._connect.http import HttpLink
    from acpsim._connect.process import RemoteProcess
    from acpsim._connect.websocket import WebSocketLink
    from acpsim._net.client import Client

    client = Client(url, headers or {}, ssl)
    if client.is_websocket:
        return RemoteProcess(WebSocketLink(*await client.open_websocket()).run)
    await (await client.dial()).aclose()  # or only the first message would find nobody there
    return RemoteProcess(HttpLink(client).run)
