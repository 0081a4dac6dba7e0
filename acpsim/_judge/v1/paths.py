"""Paths are absolute."""

import re
from collections.abc import Iterator

from acpsim._judge.facts import Answer, Call, Check, Facts, items
from acpsim._protocol.v1.capabilities import OPENS_SESSION
from acpsim._protocol.validation import quote
from acpsim._rpc.messages import Json

# A transcript does not tell the system, so what is absolute on any will do.
_ABSOLUTE = re.compile(r"/|\\\\|[A-Za-z]:[\\/]")

_Found = Iterator[tuple[str, str | None]]


class Paths(Check):
    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self._client_began_it = False

    def on_call(self, call: Call) -> None:
        if not call.sound:
            return
        if call.method in OPENS_SESSION:
            self._check(call, _roots(call.params, "params"))
        elif call.method in ("session/list", "terminal/create"):
            self._check(call, _one(call.params, "params", "cwd"))
        elif call.method in ("fs/read_text_file", "fs/write_text_file"):
            self._check(call, _one(call.params, "params", "path"))
        elif call.method == "session/request_permission":
            self._check(call, _in_tool_call(call.params["toolCall"], "params.toolCall"))

    def on_update(self, call: Call, kind: str, update: Json) -> None:
        if kind in ("tool_call", "tool_call_update"):
            self._check(call, _in_tool_call(update, "params.update"))
        elif kind == "subagent_update":
            self._check(call, _roots(update, "params.update"))
        elif kind == "plan_update" and update["plan"]["type"] == "markdown":
            self._check(call, _one(update["plan"], "params.update.plan", "path"))

    def on_answer(self, call: Call, answer: Answer) -> None:
        if call.method == "session/list" and call.sound and answer.result:
            for index, session in enumerate(answer.result["sessions"]):
                self._check(answer, _roots(session, f"result.sessions[{index}]"))

    def _check(self, what: Call | Answer, found: _Found) -> None:
        if what.side == "agent" and self._client_began_it:
            return  # its paths are built on the client's relative one
        for field, path in found:
            if path is not None and not _ABSOLUTE.match(path):
                problem = f"{field} must be absolute, not {quote(path)}"
                self.report("relative-path", what, problem, field)
                self._client_began_it |= what.side == "client"
                return


def _one(owner: Json, field: str, key: str) -> _Found:
    yield f"{field}.{key}", owner.get(key)


def _roots(owner: Json, field: str) -> _Found:
    yield from _one(owner, field, "cwd")
    for index, path in enumerate(items(owner, "additionalDirectories")):
        yield f"{field}.additionalDirectories[{index}]", path


def _in_tool_call(tool_call: Json, field: str) -> _Found:
    for index, location in enumerate(items(tool_call, "locations")):
        yield from _one(location, f"{field}.locations[{index}]", "path")
    for index, content in enumerate(items(tool_call, "content")):
        if content["type"] == "diff":
            yield from _one(content, f"{field}.content[{index}]", "path")
