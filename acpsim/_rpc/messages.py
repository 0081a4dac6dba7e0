"""What counts as a JSON-RPC message."""

from typing import Any, TypeAlias

from acpsim._base.errors import INTERNAL_ERROR, INVALID_REQUEST, RpcError
from acpsim._rpc.codec import decode
from acpsim._rpc.framing import MAX_LINE, Overlong

Json: TypeAlias = dict[str, Any]
RequestId: TypeAlias = int | float | str | None


class InvalidLine(RpcError):
    """A line that is not a message. `value` is its JSON, if it has any."""

    value: Any = None


def parse(line: bytes) -> Json:
    """The message on a line. Raises InvalidLine, with the error that the sender is owed."""
    if type(line) is Overlong:
        raise InvalidLine(INVALID_REQUEST, f"Invalid request: a line over {MAX_LINE >> 20} MiB")
    try:
        value: Json = decode(line)
    except RpcError as error:
        raise InvalidLine(error.code, error.message) from None
    if problem := find_problem(value):
        refusal = InvalidLine(INVALID_REQUEST, f"Invalid request: {problem}")
        refusal.value = value
        raise refusal
    return value


def salvage(line: bytes) -> Json | None:
    """The message at the end of a line that begins with noise, such as a terminal's escapes."""
    start = line.find(b"{")
    try:
        return parse(line[start:]) if start > 0 else None
    except InvalidLine:
        return None


def find_problem(value: Any) -> str | None:
    """Why a JSON value is not a message, or None if it is one."""
    if type(value) is not dict:
        return "ACP has no batches" if type(value) is list else "a message is a JSON object"
    if value.get("jsonrpc") != "2.0":
        return '"jsonrpc" must be "2.0"'
    if type(request_id := value.get("id")) is not int and not is_id(request_id):
        return '"id" must be a string, an integer or null'
    if "method" in value:
        if type(value["method"]) is not str:
            return '"method" must be a string'
        params = value.get("params")
        if params is not None and type(params) is not dict and type(params) is not list:
            return '"params" must be an object or an array'
        return None
    if "id" not in value or ("result" in value) == ("error" in value):
        return 'a message has a "method", or an "id" and one of "result" and "error"'
    if "error" in value and not _is_error(value["error"]):
        return '"error" must have an integer "code" and a string "message"'
    return None


def is_id(value: object) -> bool:
    kind = type(value)  # not isinstance: Python takes True for the id 1
    return kind is int or kind is str or value is None or (type(value) is float and value % 1 == 0)


def _is_error(error: Any) -> bool:
    return (
        type(error) is dict and type(error.get("code")) is int and type(error.get("message")) is str
    )


def error_to_json(error: RpcError) -> Json:
    body = {"code": error.code, "message": error.message}
    return body if error.data is None else {**body, "data": error.data}


def error_from_json(body: Json) -> RpcError:
    return RpcError(body.get("code", INTERNAL_ERROR), body.get("message", ""), body.get("data"))
