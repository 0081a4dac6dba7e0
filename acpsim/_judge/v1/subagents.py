"""A subagent is announced before its traffic, and keeps its parent."""

from acpsim._judge.facts import Call, Check, Facts
from acpsim._protocol.events import OpenSession, has
from acpsim._protocol.validation import quote
from acpsim._rpc.messages import Json


class Subagents(Check):
    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self._cancellable: set[str] = set()
        self._parents: dict[str, str | None] = {}
        # Only its announcement shows that a session is a subagent, so traffic is kept until then.
        self._first_traffic: dict[str | None, Call] = {}
        self._known: set[str | None] = set()  # from history, or from a broken announcement

    def on_call(self, call: Call) -> None:
        if call.side == "client":
            self._known.add(call.session)
            self._check_client(call)
        elif call.sound:
            self._note_traffic(call, call.session)
        else:
            match call.params:
                case {"update": {"sessionUpdate": "subagent_update", "sessionId": str(child)}}:
                    self._known.add(child)

    def on_update(self, call: Call, kind: str, update: Json) -> None:
        if kind == "session_message":
            self._note_traffic(call, update.get("senderSessionId"))
            self._note_traffic(call, update.get("recipientSessionId"))
        elif kind == "subagent_update":
            self._announce(call, update["sessionId"])
            if has(update, "capabilities.cancel"):
                self._cancellable.add(update["sessionId"])

    def _check_client(self, call: Call) -> None:
        """A subagent takes no change from the client but a cancel, and that only if it says so."""
        if not call.sound or call.session not in self._parents or "agent" in self.facts.gaps:
            return
        may_cancel = call.method == "session/cancel" and call.session in self._cancellable
        if not may_cancel and not isinstance(call.meaning, OpenSession):
            problem = f"the subagent {quote(call.session)} has not advertised this"
            self.report("subagent-control", call, problem, "params.sessionId")

    def _note_traffic(self, call: Call, session: str | None) -> None:
        if self.facts.loading:
            self._known.add(session)
        else:
            self._first_traffic.setdefault(session, call)

    def _announce(self, call: Call, child: str) -> None:
        field = "params.update.sessionId"
        if child == call.session:
            self.report("subagent-parent", call, f"{quote(child)} is its own parent", field)
        elif child not in self._parents:
            self._parents[child] = call.session
            early = self._first_traffic.get(child)
            if early and child not in self._known and "agent" not in self.facts.gaps:
                problem = f"the subagent {quote(child)} is only announced at event {call.index}"
                self.report("subagent-unannounced", early, problem)
        elif self._parents[child] != call.session:
            problem = f"{quote(child)} was announced as a child of {quote(self._parents[child])}"
            self.report("subagent-parent", call, problem, field)
