"""A tool call is announced once, and ends within its turn."""

from collections import defaultdict

from acpsim._judge.facts import Answer, Call, Check, Facts
from acpsim._protocol.events import ToolChange
from acpsim._protocol.validation import quote
from acpsim._rpc.messages import Json
from acpsim._traffic.content import Content

_ID = "params.update.toolCallId"


class Tools(Check):
    hears_chunks = False

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self._content: dict[str | None, Content] = defaultdict(Content)
        self._mentioned: set[tuple[str | None, str]] = set()
        self._resumed: set[str | None] = set()  # so that their earlier calls are not known

    def on_call(self, call: Call) -> None:
        if call.method == "session/load":
            self._content.pop(call.session, None)
        elif call.method == "session/resume":
            self._resumed.add(call.session)
        elif call.method == "session/request_permission" and call.sound:
            self._mentioned.add((call.session, call.params["toolCall"]["toolCallId"]))
        elif isinstance(call.meaning, ToolChange) and not call.sound:
            self._mentioned.add((call.session, call.meaning.id))

    def on_update(self, call: Call, kind: str, update: Json) -> None:
        if not isinstance(change := call.meaning, ToolChange):
            return
        content, key = self._content[call.session], (call.session, change.id)
        earlier = content.calls_by_id.get(change.id)
        is_new = key not in self._mentioned and call.session not in self._resumed
        self._mentioned.add(key)
        is_another = content.change_call(change) is not earlier
        if earlier and is_another and not self.facts.loading:
            problem = f"{quote(change.id)} is the id of a tool call that has ended"
            self.report("tool-id-reused", call, problem, _ID)
        elif is_new and not change.begins and "agent" not in self.facts.gaps:
            self.report("unknown-tool-call", call, f"{quote(change.id)} was never announced", _ID)

    def on_answer(self, call: Call, answer: Answer) -> None:
        if call.method != "session/prompt" or not call.turn or self.facts.gaps:
            return
        if call.turn.stop_reason == "end_turn" and not call.turn.cancelled:
            calls = self._content[call.session].calls_by_id
            begun = (u.id for u in call.turn.updates if isinstance(u, ToolChange) and u.begins)
            if left := [calls[name] for name in begun if name in calls and calls[name].is_open]:
                problem = f"the tool call {quote(left[0].id)} is still {left[0].status}"
                self.report("tool-left-open", answer, problem)
