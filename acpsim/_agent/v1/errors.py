"""The errors that a client's call is refused with."""

from typing import Any

from acpsim._base.errors import INVALID_PARAMS, NOT_FOUND, RpcError, shorten, suggestion
from acpsim._rpc.messages import Json


def check_offered(params: Json, field: str, offered: list[Any]) -> None:
    if params[field] not in offered:
        hint = suggestion(params[field], map(str, offered))
        raise invalid(field, f"{shorten(repr(params[field]))} was not offered{hint}")


def invalid(field: str, reason: str) -> RpcError:
    return RpcError(INVALID_PARAMS, f"Invalid params: {field}: {reason}")


def no_session(params: Json, reason: str) -> RpcError:
    return RpcError(NOT_FOUND, f"Session not found: {shorten(params['sessionId'])}: {reason}")
