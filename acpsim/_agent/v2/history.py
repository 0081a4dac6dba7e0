"""A session's conversation, which may have been held in either version, for a client of either."""

from collections.abc import Iterator
from typing import Any

from acpsim._agent.history import merged
from acpsim._agent.request import Request
from acpsim._agent.store import Session
from acpsim._agent.v2 import spelling
from acpsim._protocol.events import Role, field
from acpsim._protocol.v2.dialect import V2
from acpsim._rpc.codec import decode
from acpsim._rpc.messages import Json

# A stored line with a user's message has the key of its prompt beside its params.
KEY = "idempotencyKey"


def updates(session: Session) -> Iterator[Json]:
    """Messages of v1 are named by their place, so each replay gives the same ids."""
    begun_at, last_kind = 0, None

    def name_message(role: Role) -> str:
        return f"history-{begun_at}"

    for place, entry in enumerate(session.history[:]):
        if isinstance(entry, bytes):
            update = decode(entry)["params"]["update"]
        else:
            named = {"messageId": f"history-{place}"}
            update = {"sessionUpdate": "user_message", **named, "content": entry}
        if update["sessionUpdate"] != last_kind:
            begun_at, last_kind = place, update["sessionUpdate"]
        yield spelling.update(update, name_message)


def keys(session: Session) -> dict[str, str]:
    """The id of the message that each idempotency key has had."""
    if not session.turns:  # reading even an empty history would keep it from being compressed
        return {}
    lines = (e for e in session.history if isinstance(e, bytes) and KEY.encode() in e)
    found = (message for message in map(decode, lines) if KEY in message)
    return {message[KEY]: message["params"]["update"]["messageId"] for message in found}


def for_v1(request: Request) -> Iterator[Json]:
    """v1 cannot change a message, so it is told how things ended, less what it cannot show."""
    for update in merged(updates(request.session), V2, request.version):
        if update["sessionUpdate"] == "tool_call":
            update.pop("capabilities", None)
            update.setdefault("title", "")
            update["content"] = list(filter(_is_block, field(list, update, "content")))
            if update.get("status") not in (None, "pending", "in_progress", "completed"):
                update["status"] = "failed"
        yield update


def _is_block(content: Any) -> bool:
    return bool(field(str, content, "type") == "content")
