"""Paths are absolute."""

from acpsim._judge.facts import Call, items
from acpsim._judge.v1 import paths as v1
from acpsim._judge.v1.paths import Found, one
from acpsim._rpc.messages import Json


class Paths(v1.Paths):
    def on_call(self, call: Call) -> None:
        super().on_call(call)
        for index, server in enumerate(
            items(call.params, "mcpServers") if self.opens(call) else ()
        ):
            if server["type"] == "stdio":
                self.check(call, one(server, f"params.mcpServers[{index}]", "command"))

    def on_update(self, call: Call, kind: str, update: Json) -> None:
        if kind == "terminal_update":
            self.check(call, one(update, "params.update", "cwd"))
        elif kind == "tool_call_content_chunk":
            self.check(call, self.in_content(update["content"], "params.update.content"))
        else:
            super().on_update(call, kind, update)

    def in_permission(self, params: Json) -> Found:
        match params.get("subject"):
            case {"type": "tool_call", "toolCall": tool_call}:
                yield from self.in_tool_call(tool_call, "params.subject.toolCall")
            case {"type": "command", "cwd": cwd}:
                yield "params.subject.cwd", cwd

    def in_content(self, content: Json, field: str) -> Found:
        for index, change in enumerate(content["changes"] if content["type"] == "diff" else ()):
            for key in ("oldPath", "path"):
                yield from one(change, f"{field}.changes[{index}]", key)
