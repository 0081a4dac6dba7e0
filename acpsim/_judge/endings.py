"""Requests that are still open when the transcript ends."""

from acpsim._judge.facts import PATIENCE, Call, Check
from acpsim._protocol.validation import quote
from acpsim._traffic.events import OTHER, Event


class Endings(Check):
    hears_chunks = False

    def finish(self) -> None:
        facts = self.facts
        calls = [
            call for call in facts.open_calls if call.owed and OTHER[call.side] not in facts.gaps
        ]
        if not calls:
            return
        # An agent that awaits the client is not to blame for what it leaves open meanwhile.
        agent_waits = any(call.side == "agent" and not call.withdrawn for call in facts.open_calls)
        end = facts.endings[0] if facts.endings else None
        clean_exit = any(event.kind == "exit" and event.data == 0 for event in facts.endings)
        for call in calls:
            if call.overdue:
                self._accuse(call, "though its turn was cancelled and the next one has begun")
            elif call.side == "client" and agent_waits:
                continue
            elif end is None:
                self._judge_while_alive(call)
            elif call.side == "client" and call.cancel:
                self._judge_cancelled_turn(call, call.cancel, end, clean_exit)

    def _judge_while_alive(self, call: Call) -> None:
        if call.withdrawn or (self._is_long(call) and not call.cancel):
            return
        if self.facts.may_be_cut:
            problem = f"id {quote(call.id)} has no answer; the process may have been killed"
            self.report("left-pending", call, problem, side=OTHER[call.side])
        elif call.cancel:
            self._accuse(call, f"though its turn was cancelled at event {call.cancel.index}")
        else:
            self._accuse(call, f"and the {call.side} is still waiting")

    def _is_long(self, call: Call) -> bool:
        method = self.facts.connection.dialect.methods.get(call.method)
        return bool(method and method.waits)

    def _judge_cancelled_turn(self, call: Call, cancel: Call, end: Event, clean_exit: bool) -> None:
        """An agent that read the cancel, and later left in its own time, could have answered."""
        if self.facts.observer == "agent" and end.side == "client" and clean_exit:
            self._accuse(call, f"though its turn was cancelled at event {cancel.index}")
        elif (waited := end.at - cancel.at) >= PATIENCE:
            problem = f"still no answer {waited:.1f} s after {cancel} at event {cancel.index}"
            self.report("cancel-overlooked", call, problem, side="agent")

    def _accuse(self, call: Call, why: str) -> None:
        problem = f"id {quote(call.id)} is never answered, {why}"
        self.report("unanswered-request", call, problem, side=OTHER[call.side])
