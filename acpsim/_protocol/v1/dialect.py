"""ACP v1's messages as typed events, and back."""

import re
from typing import Any

from acpsim._protocol import events
from acpsim._protocol.dialect import Dialect
from acpsim._protocol.events import Meaning, Opening, Role, field, session_of
from acpsim._protocol.v1 import capabilities
from acpsim._protocol.v1.table import METHODS, UNSTABLE, UNSTABLE_PARTS
from acpsim._rpc.messages import Json

_OPENINGS: dict[str, Opening] = {
    "session/new": "new",
    "session/load": "load",
    "session/resume": "resume",
    "session/fork": "fork",
}
_ROLES: dict[str, Role] = {
    "user_message_chunk": "user",
    "agent_message_chunk": "agent",
    "agent_thought_chunk": "thought",
}


class DialectV1(Dialect):
    version = 1
    methods = METHODS
    unstable = UNSTABLE
    offer_keys = ("clientCapabilities", "agentCapabilities")
    agent_lacks = staticmethod(capabilities.agent_lacks)
    client_lacks = staticmethod(capabilities.client_lacks)

    def read_call(self, method: str, params: Any) -> Meaning | None:
        session = session_of(params)
        match method:
            case "session/update" if type(field(dict, params).get("update")) is dict:
                return self.read_update(session, params["update"])
            case "initialize" | "proxy/initialize" | "_proxy/initialize":
                return _handshake(params, self.offer_keys[0])
            case _ if method in _OPENINGS:
                return events.OpenSession(session, _OPENINGS[method], field(str, params, "cwd"))
            case "session/prompt":
                return events.Prompt(session, field(list, params, "prompt"))
            case "session/cancel":
                return events.Cancel(session)
            case "session/close":
                return events.CloseSession(session)
            case "session/request_permission":
                tool = _tool_change(session, "", field(dict, params, "toolCall"))
                return events.AskPermission(session, tool, field(list, params, "options"))
            case "elicitation/create":
                return events.Question(session)
            case "fs/read_text_file" | "fs/write_text_file":
                path, content = field(str, params, "path"), field(str, params, "content")
                return events.FileAccess(session, path, "write" in method, content)
            case "terminal/create":
                args = map(str, field(list, params, "args"))
                return events.RunCommand(session, [field(str, params, "command"), *args])
            case _ if method.startswith("terminal/"):
                terminal = field(str, params, "terminalId")
                return events.UseTerminal(session, terminal, method == "terminal/kill")
        return None

    def read_update(self, session: str | None, update: Json) -> events.Update:
        kind = field(str, update, "sessionUpdate")
        if kind in _ROLES:
            return events.Chunk(session, kind, update, _ROLES[kind], update.get("content"))
        if kind in ("tool_call", "tool_call_update"):
            return _tool_change(session, kind, update)
        if kind == "subagent_update" and (child := session_of(update)):
            return events.Subagent(session, kind, update, child, field(str, update, "cwd"))
        return events.Update(session, kind, update)

    def read_result(self, asked: Meaning, result: Any) -> Meaning | None:
        session = asked.session
        match asked:
            case events.Prompt():
                return events.TurnEnded(session, field(str, result, "stopReason") or None)
            case events.Handshake():
                return _handshake(result, self.offer_keys[1])
            case events.OpenSession(how=how, cwd=cwd):
                return events.OpenSession(session_of(result) or session, how, cwd)
            case events.AskPermission(options=options):
                chosen = field(dict, result, "outcome").get("optionId")
                allowing = [o for o in options if field(str, o, "kind").startswith("allow")]
                return events.Decision(session, chosen in [o.get("optionId", "") for o in allowing])
            case events.FileAccess(path=path, writes=False):
                return events.FileAccess(session, path, False, field(str, result, "content"))
            case events.RunCommand():
                return events.TerminalState(session, field(str, result, "terminalId"))
            case events.UseTerminal(terminal=terminal):
                status = field(dict, result, "exitStatus") or field(dict, result)
                output, code = field(str, result, "output"), status.get("exitCode")
                exited = code is not None or bool(status.get("signal"))
                return events.TerminalState(session, terminal, output, exited, code)
        return None

    def is_unstable(self, name: str) -> bool:
        return name in self.unstable or bool(re.fullmatch(UNSTABLE_PARTS, name))

    def write(self, event: Meaning) -> tuple[str, Json]:
        about = {"sessionId": event.session}
        match event:
            case events.Prompt(blocks=blocks):
                return "session/prompt", {**about, "prompt": blocks}
            case events.Cancel():
                return "session/cancel", about
            case events.Update(fields=fields):
                return "session/update", {**about, "update": fields}
        raise NotImplementedError(event)


V1 = DialectV1()


def _handshake(body: Any, key: str) -> events.Handshake:
    version = field(dict, body).get("protocolVersion")
    return events.Handshake(None, version if type(version) is int else None, field(dict, body, key))


def _tool_change(session: str | None, kind: str, fields: Json) -> events.ToolChange:
    changes = {k: v for k, v in fields.items() if v is not None and k != "sessionUpdate"}
    call_id = field(str, fields, "toolCallId")
    return events.ToolChange(session, kind, fields, call_id, kind != "tool_call_update", changes)
