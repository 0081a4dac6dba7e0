"""Paths are absolute."""

import re
from collections.abc import Iterator

from acpsim._judge.facts import Answer, Call, Check, Facts, items
from acpsim._protocol.v1.capabilities import OPENS_SESSION
from acpsim._protocol.validation import quote
from acpsim._rpc.messages import Json

# A transcript does not tell the system, so what is absolute on any will do.
_ABSOLUTE = re.compile(r"/|\\\\|[A-Za-z]:[\\/]")

Found = Iterator[tuple[str, str | None]]


class Paths(Check):
    hears_chunks = False

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self._client_began_it = False

    def on_call(self, call: Call) -> None:
        if not call.sound:
            return
        if self.opens(call):
            self.check(call, _roots(call.params, "params"))
        elif call.method in ("session/list", "terminal/create"):
            self.check(call, one(call.params, "params", "cwd"))
        elif call.method in ("fs/read_text_file", "fs/write_text_file"):
            self.check(call, one(call.params, "params", "path"))
        elif call.method == "session/request_permission":
            self.check(call, self.in_permission(call.params))

    def on_update(self, call: Call, kind: str, update: Json) -> None:
        if kind in ("tool_call", "tool_call_update"):
            self.check(call, self.in_tool_call(update, "params.update"))
        elif kind == "subagent_update":
            self.check(call, _roots(update, "params.update"))
        elif kind == "plan_update" and update["plan"]["type"] == "markdown":
            self.check(call, one(update["plan"], "params.update.plan", "path"))

    def on_answer(self, call: Call, answer: Answer) -> None:
        if call.method == "session/list" and call.sound and answer.result:
            for index, session in enumerate(answer.result["sessions"]):
                self.check(answer, _roots(session, f"result.sessions[{index}]"))

    def opens(self, call: Call) -> bool:
        return call.sound and call.method in OPENS_SESSION

    def in_permission(self, params: Json) -> Found:
        return self.in_tool_call(params["toolCall"], "params.toolCall")

    def in_tool_call(self, tool_call: Json, field: str) -> Found:
        for index, location in enumerate(items(tool_call, "locations")):
            yield from one(location, f"{field}.locations[{index}]", "path")
        for index, content in enumerate(items(tool_call, "content")):
            yield from self.in_content(content, f"{field}.content[{index}]")

    def in_content(self, content: Json, field: str) -> Found:
        if content["type"] == "diff":
            yield from one(content, field, "path")

    def check(self, what: Call | Answer, found: Found) -> None:
        if what.side == "agent" and self._client_began_it:
            return  # its paths are built on the client's relative one
        for field, path in found:
            if isinstance(path, str) and not _ABSOLUTE.match(path):
                problem = f"{field} must be absolute, not {quote(path)}"
                self.report("relative-path", what, problem, field)
                self._client_began_it |= what.side == "client"
                return


def one(owner: Json, field: str, key: str) -> Found:
    yield f"{field}.{key}", owner.get(key)


def _roots(owner: Json, field: str) -> Found:
    yield from one(owner, field, "cwd")
    for index, path in enumerate(items(owner, "additionalDirectories")):
        yield f"{field}.additionalDirectories[{index}]", path
