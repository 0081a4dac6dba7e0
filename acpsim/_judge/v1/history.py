"""A load replays the conversation before its result, and a resume does not."""

from acpsim._judge.facts import Answer, Call, Check, Facts
from acpsim._protocol.events import Chunk, ToolChange
from acpsim._rpc.messages import Json


class History(Check):
    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self._resuming: set[str | None] = set()
        self._replayed: set[str | None] = set()  # since their load began
        self._just_loaded: set[str | None] = set()

    def on_call(self, call: Call) -> None:
        if call.side == "client":
            self._just_loaded.discard(call.session)
            self._resuming.discard(call.session)  # what follows may be this call's doing
            if call.method == "session/load":
                self._replayed.discard(call.session)
            elif call.method == "session/resume" and call.session not in self.facts.open_sessions:
                self._resuming.add(call.session)

    def on_update(self, call: Call, kind: str, update: Json) -> None:
        session, is_chunk = call.session, isinstance(call.meaning, Chunk)
        if not is_chunk and not isinstance(call.meaning, ToolChange):
            return
        is_first = session not in self._replayed
        self._replayed.add(session)
        if session in self._resuming:
            if is_chunk or self.facts.first_time("resume", session):
                rule = "history-on-resume" if is_chunk else "tool-on-resume"
                self.report(rule, call, f"{kind} comes before session/resume's result")
            if is_chunk:
                self._resuming.remove(session)
        elif session in self._just_loaded and (is_first or kind == "user_message_chunk"):
            self._just_loaded.remove(session)
            self.report("late-history", call, "history must come before session/load's result")

    def on_answer(self, call: Call, answer: Answer) -> None:
        facts, session = self.facts, call.session
        if call.method == "session/resume":
            self._resuming.discard(session)
        if call.side != "client" or answer.result is None:
            return
        if call.method == "session/prompt" and call.turn and call.turn.updates:
            facts.findings.conversations.add(session)
        elif call.method in ("session/new", "session/delete"):
            facts.findings.conversations.discard(session or answer.result.get("sessionId"))
        elif call.method == "session/load":
            if not facts.open_calls:
                self._just_loaded.add(session)
            is_known = session in facts.findings.conversations and "agent" not in facts.gaps
            if is_known and session not in self._replayed:
                self.report("history-missing", answer, "no earlier turn was replayed before it")
