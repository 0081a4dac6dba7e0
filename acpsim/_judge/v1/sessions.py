"""Opening, listing and closing sessions."""

from acpsim._judge.facts import Answer, Call, Check, Facts
from acpsim._protocol.v1.capabilities import OPENS_SESSION
from acpsim._protocol.v1.table import METHODS
from acpsim._protocol.validation import quote
from acpsim._rpc.messages import Json

_NEED_A_SESSION = ("session/prompt", "session/set_mode", "session/set_config_option")
_CONVERSATION = ("user_message_chunk", "agent_message_chunk", "agent_thought_chunk")


class Sessions(Check):
    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self._named: set[str | None] = {None}  # by the client, a result or an announcement
        self._unnamed: dict[str | None, Call] = {}
        self._nameless = False  # a session was opened whose id could not be read
        self._deleted: set[str | None] = set()  # whether those stay open is up to the agent
        self._resuming: set[str | None] = set()
        self._just_loaded: set[str | None] = set()
        self._cursors: set[str | None] | None = {None}

    def on_call(self, call: Call) -> None:
        facts = self.facts
        if call.side == "agent":
            if call.sound and call.session not in self._named:
                self._unnamed.setdefault(call.session, call)
            return
        self._named.add(call.session)
        self._just_loaded.discard(call.session)
        facts.loading += call.method == "session/load" and call in facts.open_calls
        if not call.sound:
            return
        if call.method in _NEED_A_SESSION:
            self._check_open(call)
        elif call.method in OPENS_SESSION:
            self._check_system_prompt(call)
            if call.method == "session/resume" and call.session not in facts.open_sessions:
                self._resuming.add(call.session)
        elif call.method == "session/list" and self._cursors is not None and not facts.gaps:
            cursor = call.params.get("cursor")
            if cursor not in self._cursors:
                problem = f"the agent never gave the cursor {quote(cursor)}"
                self.report("list-cursor", call, problem, "params.cursor")

    def on_update(self, call: Call, kind: str, update: Json) -> None:
        if kind == "subagent_update":
            self._open(update["sessionId"])
        elif kind in _CONVERSATION and call.session in self._resuming:
            self._resuming.remove(call.session)
            self.report("history-on-resume", call, f"{kind} comes before session/resume's result")
        elif kind == "user_message_chunk" and call.session in self._just_loaded:
            self._just_loaded.remove(call.session)
            self.report("late-history", call, "history must come before session/load's result")

    def on_answer(self, call: Call, answer: Answer) -> None:
        facts, result = self.facts, answer.result or {}
        if call.side != "client":
            return
        facts.loading -= call.method == "session/load"
        if call.method == "session/resume":
            self._resuming.discard(call.session)
        if answer.error:
            return
        if call.method == "session/new":
            self._nameless |= not result
            if result and result["sessionId"] in facts.open_sessions:
                problem = f"the session {quote(result['sessionId'])} is open already"
                self.report("duplicate-session-id", answer, problem, "result.sessionId")
            self._open(result.get("sessionId"))
        elif call.method in OPENS_SESSION:
            self._open(call.session)
            if call.method == "session/load" and not facts.open_calls:
                self._just_loaded.add(call.session)
        elif call.method == "session/close":
            facts.open_sessions.discard(call.session)
        elif call.method == "session/delete":
            self._deleted.add(call.session)
            facts.open_sessions.discard(call.session)
        elif call.method == "session/list" and self._cursors is not None:
            self._cursors.add(result.get("nextCursor"))
            self._cursors = self._cursors if answer.exact else None
        elif call.method not in METHODS:
            self._open(result.get("sessionId"))

    def finish(self) -> None:
        facts = self.facts
        if facts.gaps or self._nameless or any(c.side == "client" for c in facts.open_calls):
            return
        for session, call in self._unnamed.items():
            if session not in self._named:
                problem = f"the session {quote(session)} is never opened or announced"
                self.report("unknown-session", call, problem, "params.sessionId")

    def _open(self, session: object) -> None:
        if isinstance(session, str):
            self.facts.open_sessions.add(session)
            self._named.add(session)

    def _check_open(self, call: Call) -> None:
        facts = self.facts
        if call.session in facts.open_sessions or call.session in self._deleted:
            return
        if facts.gaps or facts.hasty or self._nameless:
            return
        self._resuming.discard(call.session)  # what follows may be this turn, and no history
        problem = (
            f"the session {quote(call.session)} is not open in this process; "
            "wait for session/new, session/load or session/resume to succeed"
        )
        self.report("session-not-open", call, problem, "params.sessionId")

    def _check_system_prompt(self, call: Call) -> None:
        if prompt := call.params.get("systemPrompt"):
            kinds = {block["type"] for block in prompt["content"]}
            if kinds != {"text"}:
                field = "params.systemPrompt.content"
                problem = f"{field} must hold text blocks, and no others"
                self.report("system-prompt", call, problem, field)
