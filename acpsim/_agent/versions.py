"""Which version of ACP a process speaks. One is loaded only when it is spoken."""

from typing import Any

from acpsim._agent.connection import Connection
from acpsim._agent.request import Version
from acpsim._agent.v1.version import V1
from acpsim._base.errors import UNSUPPORTED_VERSION, RpcError
from acpsim._protocol.events import field

_OFFER_V2 = (
    "acpsim: the client asks for ACP v2, and this agent speaks only v1; "
    "set versions=[1, 2] in Python or a script file, or pass --acp-version 2\n"
)


def first_version(connection: Connection) -> Version:
    """What it speaks until the handshake."""
    return _load(min(connection.options.versions))


def negotiate(connection: Connection, now: Version, params: Any, recorded: int | None) -> Version:
    """The newest version that is not above the one asked for, or else the recording's."""
    supported, asked = connection.options.versions, field(dict, params).get("protocolVersion")
    number = now.dialect.version
    if recorded:
        number = recorded
    elif supported == [1]:  # v1 answers with its own version, whatever is asked for
        if type(asked) is int and asked > 1 and "info" in params:
            connection.output.warn(_OFFER_V2)
    elif type(asked) is int and (number == 1 or not connection.sessions):
        if asked < min(supported):
            data = {"requested": asked, "supported": sorted(set(supported))}
            raise RpcError(UNSUPPORTED_VERSION, f"Unsupported protocol version: {asked}", data)
        number = max(each for each in supported if each <= asked)
    number = connection.faults.agree_on(number)
    return now if number == now.dialect.version else _load(number)


def _load(number: int) -> Version:
    if number == 1:
        return V1()
    from acpsim._agent.v2.version import V2

    return V2()
