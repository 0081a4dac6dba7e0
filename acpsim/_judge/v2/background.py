"""Tool calls and terminals: which may be cancelled, and which go on in the background."""

from collections import defaultdict

from acpsim._judge.facts import Call, Check, Facts
from acpsim._protocol.events import AskPermission, TerminalChange, ToolChange, has
from acpsim._protocol.validation import quote
from acpsim._rpc.messages import Json

_Item = tuple[str, str]
_ID_KEYS = {"tool_call": "toolCallId", "terminal": "terminalId", "subagent": "sessionId"}
_UNFINISHED = (None, "pending", "in_progress", "paused")


class _Session:
    def __init__(self) -> None:
        self.finished: dict[_Item, bool] = {}  # of all that were announced
        self.cancellable: set[_Item] = set()  # for good, as a cancel may cross the change
        self.listed: set[_Item] | None = None
        self.resumed = False


class Background(Check):
    hears_chunks = False

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self._sessions: dict[str | None, _Session] = defaultdict(_Session)

    def on_call(self, call: Call) -> None:
        session, meaning = self._sessions[call.session], call.meaning
        if isinstance(meaning, AskPermission):
            meaning = meaning.tool
        if isinstance(meaning, ToolChange):
            status = meaning.changes.get("status", ...)
            self._note(
                session,
                ("tool_call", meaning.id),
                meaning.fields,
                status not in (..., *_UNFINISHED),
            )
        elif isinstance(meaning, TerminalChange):
            self._note(session, ("terminal", meaning.terminal), meaning.fields, meaning.exited)
        elif call.method == "session/resume":
            session.resumed, session.listed = True, None
        elif call.method in ("tool_call/cancel", "terminal/cancel") and call.sound:
            kind = call.method.partition("/")[0]
            name = call.params[_ID_KEYS[kind]]
            if (kind, name) not in session.cancellable and "agent" not in self.facts.gaps:
                self.report(
                    "capability", call, f"{quote(name)} never advertised capabilities.cancel"
                )

    def on_update(self, call: Call, kind: str, update: Json) -> None:
        session = self._sessions[call.session]
        if kind == "subagent_update":
            session.finished["subagent", update["sessionId"]] = True  # it need not say that it is
        elif kind == "state_update" and call.exact and not (self.facts.gaps or self.facts.loading):
            if update["state"] in ("running", "requires_action", "idle"):
                self._check_list(call, session, update.get("background"))
            else:
                session.listed = None

    def _note(self, session: _Session, item: _Item, fields: Json, ends: bool) -> None:
        session.finished[item] = session.finished.get(item, False) or ends
        if has(fields, "capabilities.cancel"):
            session.cancellable.add(item)

    def _check_list(self, call: Call, session: _Session, given: list[Json] | None) -> None:
        before, field = session.listed, "params.update.background"
        if given is None:
            session.listed = None
            if before is not None:
                self.report("background-work", call, "once reported, it is in every state", field)
            return
        known = (item for item in given if item["type"] in _ID_KEYS)
        session.listed = {(item["type"], item[_ID_KEYS[item["type"]]]) for item in known}
        for item in sorted(session.listed - (before or set()) - session.finished.keys()):
            if not session.resumed:
                self.report("background-work", call, f"{quote(item[1])} was never announced", field)
        for item in sorted((before or set()) - session.listed):
            if not session.finished.get(item, True):
                self.report(
                    "background-work", call, f"{quote(item[1])} leaves it unfinished", field
                )
