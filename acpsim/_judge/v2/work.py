"""A session's work: how it begins, and how a cancel or a close ends it."""

from collections import defaultdict

from acpsim._judge.facts import PATIENCE, Answer, Call, Check, Facts
from acpsim._protocol.events import Cancel, CloseSession, OpenSession, Question, WorkState
from acpsim._protocol.validation import quote
from acpsim._rpc.messages import Json, RequestId
from acpsim._rpc.peer import CANCEL_REQUEST


class _Session:
    def __init__(self) -> None:
        self.works = False
        self.has_worked = False  # since it was last prompted while idle
        self.cancel: Call | None = None
        self.closed: Answer | None = None


class Work(Check):
    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self._sessions: dict[str | None, _Session] = defaultdict(_Session)
        self._abandoned: dict[RequestId, Call] = {}

    def on_call(self, call: Call) -> None:
        session = self._sessions[call.session]
        if not call.sound:
            return
        if call.side == "agent":
            if call.method == CANCEL_REQUEST:
                self._abandoned.pop(call.params["requestId"], None)
            elif (closed := session.closed) and not self.facts.has_holes:
                session.closed = None
                self.report(
                    "session-closed", call, f"its session was closed at event {closed.index}"
                )
        elif isinstance(call.meaning, OpenSession):
            session.closed = None
        elif isinstance(call.meaning, Cancel | CloseSession) and session.works:
            session.cancel = session.cancel or call
        elif call.method == "session/prompt":
            session.has_worked = session.works

    def on_update(self, call: Call, kind: str, update: Json) -> None:
        session, state = self._sessions[call.session], call.meaning
        if kind != "state_update":
            return
        if not isinstance(state, WorkState):  # what becomes of its work cannot be told
            session.cancel, session.works, session.has_worked = None, False, True
            return
        session.works = state.works
        session.has_worked |= state.works
        if state.works:
            return
        if session.cancel:
            self._check_cancelled(call, session.cancel, state.stop_reason, update)
            session.cancel = None
        elif (turn := call.turn) and turn.ended == call.index and not turn.cancelled:
            self._check_reported(call, session)

    def on_answer(self, call: Call, answer: Answer) -> None:
        if not isinstance(call.meaning, CloseSession) or not call.sound:
            return
        session = self._sessions[call.session]
        if answer.error:
            session.cancel = None if session.cancel is call else session.cancel
            return
        if session.works and "agent" not in self.facts.gaps:
            self.report("cancel-stop-reason", answer, "its work must first end as cancelled")
            session.cancel, session.works = None, False
        elif not any(isinstance(other.meaning, OpenSession) for other in self.facts.open_calls):
            session.closed = answer

    def finish(self) -> None:
        facts = self.facts
        if "agent" in facts.gaps or any(e.kind == "exit" and e.data for e in facts.endings):
            return
        for call in self._abandoned.values():
            problem = f"id {quote(call.id)} is never withdrawn, though its work was cancelled"
            self.report("request-not-withdrawn", call, problem)
        for cancel in filter(None, (session.cancel for session in self._sessions.values())):
            if (
                not facts.endings
                or facts.endings[0].at - cancel.at >= PATIENCE
                or (facts.observer == "agent")
            ):
                self.report("cancel-overlooked", cancel, "the work never ends", side="agent")

    def _check_reported(self, idle: Call, session: _Session) -> None:
        if not session.has_worked and "agent" not in self.facts.gaps:
            self.report("work-not-reported", idle, "the turn ends, and was never `running`")

    def _check_cancelled(self, idle: Call, cancel: Call, reason: str | None, update: Json) -> None:
        if self.facts.has_holes:
            return  # the idle that ended the cancelled work may be missing
        if reason != "cancelled":
            self.facts.report_missed_cancel(
                idle, cancel, reason or "bare", "params.update.stopReason"
            )
        elif not update.get("background"):  # whose questions these may be
            for call in self.facts.open_calls:
                is_ours = isinstance(call.meaning, Question) and call.session == idle.session
                if is_ours and not call.withdrawn:
                    self._abandoned[call.id] = call
