"""What a message alone tells of its sender."""

from contextlib import suppress
from functools import cache
from typing import Any

import msgspec

from acpsim._base.errors import RpcError
from acpsim._protocol.dialect import Dialect, Method
from acpsim._protocol.events import Handshake, field
from acpsim._protocol.versions import VERSIONS, dialect_for
from acpsim._rpc.messages import Json
from acpsim._traffic.events import OTHER, Side


def sender(message: Json) -> Side | None:
    """The only side that can send this call, or whose results have these fields."""
    if "method" in message:
        method = method_named(message["method"])
        return OTHER[method.side] if method and method.side != "both" else None
    if type(result := message.get("result")) is dict:
        for required, side in _telling_results().items():
            if required <= result.keys():
                return side
    return None


def method_named(name: str) -> Method | None:
    return _methods().get(name)


def could_be(method: str, part: str, body: Any) -> bool:
    """Whether some version takes this as the method's "params" or "result"."""
    for dialect in map(dialect_for, VERSIONS):
        if method in dialect.methods:
            with suppress(RpcError):
                (dialect.accept_params if part == "params" else dialect.accept_result)(method, body)
                return True
    return method not in _methods()


def may_answer(answer: Json, method: str) -> bool:
    """Whether it is an error, or has the fields that the method's result needs, right or wrong."""
    keys = field(dict, answer, "result").keys()
    needs = [_required(d, method) for d in map(dialect_for, VERSIONS) if method in d.methods]
    return "error" in answer or not needs or any(required <= keys for required in needs)


def opens_connection(message: Json) -> bool:
    name = message.get("method", "")
    return name in _methods() and isinstance(dialect_for().read_call(name, None), Handshake)


def version_in(message: Json) -> int | None:
    """The version of ACP that a handshake's request or result names."""
    body = message.get("params" if opens_connection(message) else "result")
    found = dialect_for().read_result(Handshake(None, None, {}), body)
    return found.version if isinstance(found, Handshake) else None


def is_acp(message: Json) -> bool:
    """MCP and LSP are JSON-RPC too, and begin with a request of the same name."""
    if "result" in message:
        return version_in(message) is not None or (
            sender(message) == "agent" and "capabilities" not in message["result"]
        )
    if opens_connection(message):
        return version_in(message) is not None
    name = message.get("method", "")
    return name.startswith("_") or (name in _methods() and not name.startswith("elicitation/"))


@cache
def _methods() -> dict[str, Method]:
    return {name: m for v in VERSIONS for name, m in dialect_for(v).methods.items()}


@cache
def _telling_results() -> dict[frozenset[str], Side]:
    found: dict[frozenset[str], Side] = {}
    for dialect in map(dialect_for, VERSIONS):
        for name, method in dialect.methods.items():
            if method.side != "both" and (required := _required(dialect, name)):
                found[required] = method.side
    return found


@cache
def _required(dialect: Dialect, method: str) -> frozenset[str]:
    """The keys that the method's result must have."""
    shape: Any = (result := dialect.methods[method].result) and dialect.shape(result)
    fields = msgspec.structs.fields(shape) if hasattr(shape, "__struct_fields__") else ()
    return frozenset(one.encode_name for one in fields if one.required)
