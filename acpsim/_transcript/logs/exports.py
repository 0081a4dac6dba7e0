"""The exports that take a message apart, so that it must be put together again."""

from typing import Any

from acpsim._rpc.messages import Json

_ZED = "Zed's export"
_TRACE = "the conductor's trace"
_TYPES = ("request", "response", "notification")


def read_export(row: Json) -> tuple[str, str, Json | str | None] | None:
    """The format's name, a mark of direction, and a message, stderr's text, or None to skip it."""
    if "jsonrpc" in row:
        return None
    if "_direction" in row and "_type" in row:
        return _ZED, str(row["_direction"]), _from_zed(row)
    if (
        row.get("type") in _TYPES
        and row.keys() >= {"from", "to"}
        and row.keys() & {"params", "payload"}
    ):
        ends = str(row["from"]).lower(), str(row["to"]).lower()
        # The other hops repeat what the client sent or got.
        wanted = "client" in ends and row.get("protocol") != "mcp"
        return _TRACE, f"{ends[0] == 'client'}", _from_trace(row) if wanted else None
    return None


def _from_zed(row: Json) -> Json | str | None:
    body = row.get("params")
    if row["_direction"] == "stderr":
        return f"{body}\n"
    # Nothing but its shape tells an error from a result.
    failed = type(body) is dict and {"code", "message"} <= body.keys() <= {
        "code",
        "message",
        "data",
    }
    return _message(row["_type"], row, body, failed) if row["_type"] in _TYPES else None


def _from_trace(row: Json) -> Json:
    body = row.get("params", row.get("payload"))
    return _message(row["type"], row, body, row.get("is_error") is True)


def _message(kind: str, row: Json, body: Any, failed: bool) -> Json:
    message: Json = {"jsonrpc": "2.0"}
    if kind != "notification":
        message["id"] = row.get("id")
    if kind == "response":
        return message | {"error" if failed else "result": body}
    return message | {"method": row.get("method")} | ({} if body is None else {"params": body})
