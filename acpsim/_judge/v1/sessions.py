"""Opening, listing and closing sessions."""

from acpsim._judge.facts import Answer, Call, Check, Facts, items
from acpsim._protocol.events import OpenSession
from acpsim._protocol.v1.capabilities import OPENS_SESSION
from acpsim._protocol.validation import quote
from acpsim._rpc.messages import Json

_NEED_A_SESSION = ("session/prompt", "session/set_mode", "session/set_config_option")


class Sessions(Check):
    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self._named: set[str | None] = {None}  # by the client, a result or an announcement
        self._unnamed: dict[str | None, Call] = {}
        self._nameless = False  # a session was opened whose id could not be read
        self._deleted: set[str | None] = set()  # whether those stay open is up to the agent
        self._gone: dict[str | None, int] = {}  # deleted at this event, and not opened since
        self._cursors: set[str | None] | None = {None}

    def on_call(self, call: Call) -> None:
        facts = self.facts
        if call.side == "agent":
            if call.sound and call.session not in self._named:
                self._unnamed.setdefault(call.session, call)
            return
        self._named.add(call.session)
        facts.loading += _loads(call) and call in facts.open_calls
        if not call.sound:
            return
        if call.method in _NEED_A_SESSION:
            self._check_open(call)
        elif call.method in OPENS_SESSION:
            self._check_system_prompt(call)
        elif call.method == "session/list" and self._cursors is not None and not facts.gaps:
            cursor = call.params.get("cursor")
            if cursor not in self._cursors:
                problem = f"the agent never gave the cursor {quote(cursor)}"
                self.report("list-cursor", call, problem, "params.cursor")

    def on_update(self, call: Call, kind: str, update: Json) -> None:
        if kind == "subagent_update":
            self._open(update["sessionId"])

    def on_answer(self, call: Call, answer: Answer) -> None:
        facts, result = self.facts, answer.result or {}
        if call.side != "client":
            return
        facts.loading -= _loads(call)
        if answer.error:
            return
        if call.sound and call.method in OPENS_SESSION:
            self._check_taken_prompt(call, answer)
        if call.method == "session/new":
            self._nameless |= not result
            if result and result["sessionId"] in facts.open_sessions and not facts.has_holes:
                problem = f"the session {quote(result['sessionId'])} is open already"
                self.report("duplicate-session-id", answer, problem, "result.sessionId")
            self._open(result.get("sessionId"))
        elif call.method in OPENS_SESSION:
            self._open(call.session)
        elif call.method == "session/close":
            facts.open_sessions.discard(call.session)
        elif call.method == "session/delete":
            self._deleted.add(call.session)
            self._gone[call.session] = answer.index
            facts.open_sessions.discard(call.session)
        elif call.method == "session/list":
            self._take_page(call, answer, result)
        elif call.method not in facts.connection.dialect.methods:
            self._open(result.get("sessionId"))

    def finish(self) -> None:
        facts = self.facts
        may_open = (c.side == "client" and c.method != "session/prompt" for c in facts.open_calls)
        if facts.gaps or self._nameless or any(may_open):
            return
        for session, call in self._unnamed.items():
            if session not in self._named:
                problem = (
                    f"the session {quote(session)} is never opened, or announced as a subagent"
                )
                self.report("unknown-session", call, problem, "params.sessionId")

    def _take_page(self, call: Call, answer: Answer, page: Json) -> None:
        if self._cursors is not None:
            self._cursors.add(page.get("nextCursor"))
            self._cursors = self._cursors if answer.exact else None
        for name in (listed["sessionId"] for listed in items(page, "sessions")):
            if self._gone.get(name, call.index) < call.index:
                problem = f"the session {quote(name)} was deleted at event {self._gone.pop(name)}"
                self.report("deleted-session-listed", answer, problem, "result.sessions")

    def _open(self, session: object) -> None:
        if isinstance(session, str):
            self.facts.open_sessions.add(session)
            self._named.add(session)
            self._gone.pop(session, None)

    def _check_open(self, call: Call) -> None:
        facts = self.facts
        if call.session in facts.open_sessions or call.session in self._deleted:
            return
        if facts.gaps or facts.hasty or self._nameless:
            return
        problem = (
            f"the session {quote(call.session)} is not open in this process; "
            "wait for session/new, session/load or session/resume to succeed"
        )
        self.report("session-not-open", call, problem, "params.sessionId")

    def _check_taken_prompt(self, call: Call, answer: Answer) -> None:
        prompt = call.params.get("systemPrompt")
        if prompt and any(block["type"] != "text" for block in prompt["content"]):
            self.report(
                "invalid-accepted", answer, "a system prompt that is no text must be refused"
            )

    def _check_system_prompt(self, call: Call) -> None:
        if prompt := call.params.get("systemPrompt"):
            kinds = {block["type"] for block in prompt["content"]}
            if kinds != {"text"}:
                field = "params.systemPrompt.content"
                problem = f"{field} must hold text blocks, and no others"
                self.report("system-prompt", call, problem, field)


def _loads(call: Call) -> bool:
    return isinstance(call.meaning, OpenSession) and call.meaning.how == "load"
