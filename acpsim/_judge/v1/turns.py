"""A turn, and its cancellation."""

from collections import defaultdict
from typing import Any

from acpsim._base.errors import (
    AUTH_REQUIRED,
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    NOT_FOUND,
    REQUEST_CANCELLED,
)
from acpsim._judge.facts import Answer, Call, Check, Facts
from acpsim._protocol.validation import quote
from acpsim._rpc.messages import Json
from acpsim._traffic.exchanges import Turn

# With these a prompt is turned away, so there was no turn to cancel.
_REFUSALS = (AUTH_REQUIRED, INVALID_PARAMS, METHOD_NOT_FOUND, NOT_FOUND)


class _Session:
    def __init__(self) -> None:
        self.permissions: set[Call] = set()  # of this turn, and neither answered nor cancelled
        self.cancelled_permissions: list[Call] = []
        self.parts: set[tuple[str, Any]] = set()  # the tool calls and messages of this turn
        self.cancelled_parts: set[tuple[str, Any]] = set()
        self.just_cancelled = False


class Turns(Check):
    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self._sessions: dict[str | None, _Session] = defaultdict(_Session)
        self._prompts: dict[Turn | None, Call] = {}

    def on_call(self, call: Call) -> None:
        if not call.sound or call.method == "session/update":
            return
        session = self._sessions[call.session]
        session.just_cancelled &= call.side != "client" or call.method == "session/cancel"
        if call.method == "session/prompt":
            running = self.facts.connection.running(call.session)
            if running and running is not call.turn:
                if not running.cancelled and not self.facts.gaps:
                    problem = f"the session's prompt at event {running.began} has no answer yet"
                    self.report("prompt-overlap", call, problem)
            else:
                for permission in session.cancelled_permissions:
                    permission.overdue = True
                session.cancelled_permissions.clear()
            session.cancelled_parts.clear()
            self._prompts[call.turn] = call
        elif call.method in ("session/cancel", "session/close") and call.exact:
            self._cancel(call, session)
        elif call.method == "session/request_permission" and call.turn:
            session.permissions.add(call)

    def on_update(self, call: Call, kind: str, update: Json) -> None:
        session = self._sessions[call.session]
        if kind in ("tool_call", "tool_call_update"):
            part = "toolCallId", update["toolCallId"]
        elif kind in ("agent_message_chunk", "agent_thought_chunk"):
            part = "messageId", update.get("messageId")
        else:
            return  # updates between turns are legal
        if call.turn:
            session.parts.update([part] if part[1] else [])
        elif self.facts.has_holes:
            return  # it may belong to a prompt that is missing
        elif part in session.cancelled_parts and not self.facts.loading:
            session.cancelled_parts.remove(part)
            problem = f"{quote(part[1])} belongs to a cancelled turn that has been answered"
            self.report("update-after-cancel", call, problem, f"params.update.{part[0]}")
            session.just_cancelled = False
        elif session.just_cancelled and part[0] == "messageId":
            session.just_cancelled = False
            self.report("chunk-after-cancel", call, "it follows the result of a cancelled turn")

    def on_answer(self, call: Call, answer: Answer) -> None:
        if not call.sound:
            return
        session = self._sessions[call.session]
        running = self._prompts.get(self.facts.connection.running(call.session))
        if call.method == "session/prompt":
            del self._prompts[call.turn]
            if call.cancel and self._ended_cancelled(call.cancel, answer) and not running:
                session.cancelled_parts, session.just_cancelled = session.parts, True
            session.parts, session.permissions = set(), set()
        elif call.method == "session/close" and answer.error and running:
            running.cancel = None if running.cancel is call else running.cancel
        elif call.method == "session/request_permission":
            session.permissions.discard(call)
            # The client's own lines are in order, so any observer can be sure of this.
            if call.cancel and answer.result and answer.result["outcome"]["outcome"] == "selected":
                problem = f"the turn was cancelled at event {call.cancel.index}; answer cancelled"
                self.report("permission-after-cancel", answer, problem, "result.outcome.outcome")

    def _cancel(self, cancel: Call, session: _Session) -> None:
        if running := self._prompts.get(cancel.turn):
            running.cancel = running.cancel or cancel
        if cancel.method == "session/cancel":
            for permission in session.permissions:
                permission.cancel = cancel
            session.cancelled_permissions += session.permissions
            session.permissions.clear()

    def _ended_cancelled(self, cancel: Call, answer: Answer) -> bool:
        """Whether a cancelled turn ended as it must. If not, that is reported where it is sure."""
        if answer.error:
            code = answer.error["code"]
            if code in _REFUSALS or (code == REQUEST_CANCELLED and answer.call.withdrawn):
                return False
            ending, field = f"the error {code}", "error"
        elif answer.result is None or answer.result["stopReason"] == "cancelled":
            return answer.result is not None
        else:
            ending, field = answer.result["stopReason"], "result.stopReason"
        self.facts.report_missed_cancel(answer, cancel, ending, field)
        return False
