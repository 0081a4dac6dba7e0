"""A session as the fake client sees it, and the reply to a prompt."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import anyio

from acpsim._base.errors import AcpsimError, InputError, shorten
from acpsim._protocol.v1.methods import text_of
from acpsim._rpc.messages import Json

if TYPE_CHECKING:
    from acpsim._client.client import FakeClient


@dataclass(frozen=True)
class Reply:
    """One turn: the session's updates between a prompt and its result, and that whole result.

    `text` joins the text of its `agent_message_chunk` updates, and so holds no thoughts.
    """

    text: str
    stop_reason: str
    updates: list[Json] = field(repr=False)
    result: Json = field(repr=False)

    @property
    def tool_calls(self) -> list[Json]:
        """Each tool call as its last update left it, in the order in which they began."""
        return list(merged_tool_calls(self.updates).values())


def merged_tool_calls(updates: list[Json]) -> dict[str, Json]:
    calls: dict[str, Json] = {}
    for update in updates:
        is_call = update.get("sessionUpdate") in ("tool_call", "tool_call_update")
        if is_call and isinstance(update.get("toolCallId"), str):
            changed = {k: v for k, v in update.items() if v is not None and k != "sessionUpdate"}
            calls.setdefault(update["toolCallId"], {}).update(changed)
    return calls


def chunk_text(update: Json) -> str:
    """The text of an `agent_message_chunk`. Any other update has none, nor has a broken one."""
    if update.get("sessionUpdate") != "agent_message_chunk":
        return ""
    return text_of(update.get("content")) or ""


class ClientSession:
    """A session of a fake client. Get one from `new_session`, `load_session` or `resume_session`.

    `updates` holds the `update` of each `session/update` as it came, of known kinds or not,
    in turns and between them. `result` is the agent's answer to the call that opened it.
    """

    def __init__(self, client: FakeClient, session_id: str) -> None:
        self.id = session_id
        self.cwd = ""
        self.result: Json = {}
        self.updates: list[Json] = []
        self._client = client
        self._one_at_a_time = anyio.Lock(fast_acquire=True)

    async def prompt(self, prompt: str | Json | Sequence[str | Json]) -> Reply:
        """Send a text or content blocks, and wait for the turn's end.

        While the session is busy, a prompt waits to be sent. Cancelling the call cancels the turn.
        """
        parts = [prompt] if isinstance(prompt, str | dict) else prompt
        if not isinstance(parts, list | tuple):
            raise InputError(f"a prompt is a text or content blocks, not {shorten(repr(prompt))}")
        blocks = [{"type": "text", "text": p} if isinstance(p, str) else p for p in parts]
        params = {"sessionId": self.id, "prompt": blocks}
        self._client._check("session/prompt", params)
        requests = self._client._requests
        async with self._one_at_a_time:
            await requests.until_idle(self.id)
            seen, start = self.updates, len(self.updates)
            updates: list[Json] = []
            # Taken as the result arrives: what follows it, even in one read, is not of this turn.
            result = await requests.ask(
                "session/prompt", params, on_answer=lambda: updates.extend(seen[start:])
            )
        # Any text passes, as a newer agent may know more reasons.
        if not isinstance(result, dict) or not isinstance(result.get("stopReason"), str):
            shown = shorten(repr(result), 200)
            raise AcpsimError(f"the agent's answer to session/prompt has no stopReason: {shown}")
        return Reply("".join(map(chunk_text, updates)), result["stopReason"], updates, result)

    async def cancel(self) -> None:
        """Send `session/cancel`, and answer the turn's open questions as cancelled.

        It does not wait for the turn. `prompt` does, for the client's `grace`, and then raises.
        """
        await self._client.notify("session/cancel", {"sessionId": self.id})

    async def wait_for(self, kind: str, count: int = 1, timeout: float | None = 10) -> Json:
        """The `count`-th update of this kind, at once if it came already.

        Raises TimeoutError, with the kinds that did come, after `timeout` seconds.
        """
        if count < 1:
            raise InputError(f"count={count!r}: the first update has the count 1")
        found: list[Json] = []
        looked_at = 0

        def enough() -> bool:
            nonlocal looked_at
            found.extend(u for u in self.updates[looked_at:] if u.get("sessionUpdate") == kind)
            looked_at = len(self.updates)
            return len(found) >= count

        with anyio.move_on_after(timeout):
            await self._client._requests.connection.until(enough)
        if not enough():
            kinds = dict.fromkeys(str(update.get("sessionUpdate")) for update in self.updates)
            raise TimeoutError(
                f"{len(found)} of {count} {kind!r} updates came in {timeout} s; "
                f"the session has {', '.join(map(repr, kinds)) or 'no updates'}"
            )
        return found[count - 1]

    def __repr__(self) -> str:
        return f"<ClientSession {self.id!r} with {len(self.updates)} updates>"
