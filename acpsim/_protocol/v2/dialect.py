"""ACP v2's messages as typed events. What has not changed is read as in v1."""

from base64 import b64decode
from typing import Any, ClassVar

from acpsim._protocol import events
from acpsim._protocol.events import Meaning, Role, field, session_of
from acpsim._protocol.v1.dialect import DialectV1
from acpsim._protocol.v2 import capabilities
from acpsim._protocol.v2.table import METHODS, UNSTABLE
from acpsim._rpc.messages import Json

_ROLES: dict[str, Role] = {
    "user_message": "user",
    "agent_message": "agent",
    "agent_thought": "thought",
}
_TOOL_DEFAULTS = {"kind": "other", "status": "pending"}


class _ToolUpsert(events.ToolChange):
    def applied_to(self, fields: Json) -> Json:
        """`null` clears a field, or a key of `_meta`."""
        changes = {k: _TOOL_DEFAULTS.get(k) if v is None else v for k, v in self.changes.items()}
        if type(changes.get("_meta")) is dict:
            changes["_meta"] = _without_nulls(field(dict, fields, "_meta") | changes["_meta"])
        return _without_nulls(fields | changes)


class _ToolChunk(events.ToolChange):
    def applied_to(self, fields: Json) -> Json:
        content = field(list, fields, "content") + self.changes["content"]
        return fields | self.changes | {"content": content}


class DialectV2(DialectV1):
    version = 2
    methods = METHODS
    unstable = UNSTABLE
    renamed_pages: ClassVar = {"prompt-turn": "prompt-lifecycle", "subagents": "schema"}
    ids_must_differ = asking_updates = True
    offer_keys = ("capabilities", "capabilities")
    agent_lacks = staticmethod(capabilities.agent_lacks)
    client_lacks = staticmethod(capabilities.client_lacks)

    def read_call(self, method: str, params: Any) -> Meaning | None:
        if method not in METHODS and method not in UNSTABLE:
            return None
        meaning = super().read_call(method, params)
        if isinstance(meaning, events.OpenSession) and field(dict, params, "replayFrom"):
            meaning.how = "load"
        elif isinstance(meaning, events.Prompt):
            meaning.key = field(str, params, "idempotencyKey")
        elif isinstance(meaning, events.AskPermission):
            meaning.tool = _subject(params)
        elif isinstance(meaning, events.UseTerminal):
            meaning.kills = True
        return meaning

    def read_update(self, session: str | None, update: Json) -> events.Update:
        kind = field(str, update, "sessionUpdate")
        about = session, kind, update
        if role := _ROLES.get(kind.removesuffix("_chunk")):
            message_id = field(str, update, "messageId") or None
            if kind in _ROLES:
                blocks = field(list, update, "content") if "content" in update else None
                return events.MessageChange(*about, role, blocks, message_id)
            return events.Chunk(*about, role, update.get("content"), message_id)
        match kind:
            case "state_update":
                state, reason = field(str, update, "state"), field(str, update, "stopReason")
                works = state in ("running", "requires_action")
                if works or state == "idle":
                    error = field(dict, update, "error") or None
                    background = bool(field(list, update, "background"))
                    return events.WorkState(*about, works, reason or None, error, background)
            case "tool_call_update":
                return _upsert(session, kind, update)
            case "tool_call_content_chunk":
                call_id = field(str, update, "toolCallId")
                changes = {"toolCallId": call_id, "content": [update.get("content")]}
                return _ToolChunk(*about, call_id, False, changes)
            case "terminal_update" | "terminal_output_chunk":
                return _terminal(session, kind, update)
            case "subagent_update":
                return super().read_update(session, update)
        return events.Update(*about)

    def read_result(self, asked: Meaning, result: Any) -> Meaning | None:
        if isinstance(asked, events.Prompt):
            return events.Accepted(asked.session, field(str, result, "messageId"))
        return super().read_result(asked, result)


V2 = DialectV2()


def _upsert(session: str | None, kind: str, fields: Json) -> events.ToolChange:
    changes = {key: value for key, value in fields.items() if key != "sessionUpdate"}
    return _ToolUpsert(session, kind, fields, field(str, fields, "toolCallId"), False, changes)


def _subject(params: Any) -> events.ToolChange:
    """A permission request that is about no tool call is described as one, with no id."""
    subject = field(dict, params, "subject")
    if not (fields := field(dict, subject, "toolCall")):
        fields = {"toolCallId": field(str, subject, "toolCallId")}
        if not fields["toolCallId"]:
            fields["title"] = field(str, params, "title")
        if command := field(str, subject, "command"):
            fields |= {"kind": "execute", "rawInput": {"command": command}}
    return _upsert(session_of(params), "", fields)


def _terminal(session: str | None, kind: str, update: Json) -> events.TerminalChange:
    replaces = "output" in update
    try:
        output = b64decode(field(str, update["output"] if replaces else update, "data"))
    except ValueError:
        output = b""
    status = update.get("exitStatus")
    return events.TerminalChange(
        *(session, kind, update),
        terminal=field(str, update, "terminalId"),
        command=field(str, update, "command"),
        output=output,
        replaces=replaces,
        exited=type(status) is dict,
        code=field(dict, status).get("exitCode"),
    )


def _without_nulls(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value is not None}
