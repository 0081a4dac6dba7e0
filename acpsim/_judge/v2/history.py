"""A resume gives history if asked, then `replay_complete`, then the state, then its result."""

import msgspec

from acpsim._judge.facts import Answer, Call, Check, Facts
from acpsim._protocol.events import MessagePart
from acpsim._protocol.validation import quote
from acpsim._rpc.messages import Json


class _Resume(msgspec.Struct):
    replays: bool
    was_open: bool  # so its updates may be live ones
    complete: bool = False
    has_state: bool = False

    @property
    def may_speak(self) -> bool:
        return self.replays or self.was_open or self.has_state


class History(Check):
    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self._resumes: dict[str | None, _Resume] = {}

    def on_call(self, call: Call) -> None:
        if call.method == "session/resume" and call.side == "client":
            was_open = call.session in self.facts.open_sessions or bool(self.facts.gaps)
            self._resumes[call.session] = _Resume(bool(call.params.get("replayFrom")), was_open)

    def on_update(self, call: Call, kind: str, update: Json) -> None:
        resume = self._resumes.get(call.session)
        if kind == "replay_complete":
            if resume and resume.replays and not resume.complete:
                resume.complete, resume.has_state = True, False
            elif resume or not (self.facts.gaps or self.facts.loading):
                self.report("resume-order", call, "no replay is due, or it is complete already")
        elif resume and kind == "state_update":
            resume.has_state = True
        elif resume and isinstance(call.meaning, MessagePart) and not resume.may_speak:
            resume.was_open = True  # so that it is said once
            self.report("history-on-resume", call, f"{kind} comes though no replay was asked for")

    def on_answer(self, call: Call, answer: Answer) -> None:
        resume = self._resumes.pop(call.session, None) if call.method == "session/resume" else None
        if resume is None or answer.error or not call.sound or "agent" in self.facts.gaps:
            return
        if resume.replays and (cursor := call.params["replayFrom"]["type"]) != "start":
            if not cursor.startswith("_"):
                problem = f"v2 has no cursor {quote(cursor)}, so only a newer agent may take it"
                self.report("unknown-cursor", answer, problem)
        elif resume.replays and not resume.complete:
            self.report("resume-order", answer, "replay_complete must come before it")
        elif not resume.has_state:
            self.report("resume-order", answer, "a state_update must come after any replay")
