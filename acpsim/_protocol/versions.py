"""The dialect for each version of the protocol. A version is loaded when it is first met."""

from acpsim._protocol.dialect import Dialect
from acpsim._protocol.events import field
from acpsim._protocol.v1.dialect import V1
from acpsim._rpc.messages import Json

VERSIONS = (1, 2)


def dialect_for(version: int | None = None) -> Dialect:
    """A version that is unknown, or not known yet, is read as v1."""
    if version != 2:
        return V1
    from acpsim._protocol.v2.dialect import V2

    return V2


def dialect_shown_by(message: Json, current: Dialect) -> Dialect:
    """The dialect of a connection, once it has carried this message.

    A handshake is v2's only if it also has v2's form, as peers of v1 name other versions to test
    each other. Where a log lacks the handshake, an update that only v2 has tells.
    """
    body = field(dict, message, "params" if "method" in message else "result")
    if type(version := body.get("protocolVersion")) is not int:
        return dialect_for(2) if field(str, body, "update", "state") else current
    has_form = "info" in body or "capabilities" in body
    if "method" in message:
        return dialect_for(2 if version >= 2 and has_form else 1)
    return dialect_for(version if has_form or current is not V1 else 1)
