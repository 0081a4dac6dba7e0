"""Initialization, and what it allows: versions, capabilities and ways to log in."""

import re

from acpsim._base.errors import INVALID_PARAMS, METHOD_NOT_FOUND, UNSUPPORTED_VERSION
from acpsim._judge.facts import Answer, Call, Check, Facts, items
from acpsim._protocol import events
from acpsim._protocol.v1.capabilities import client_lacks_for_result
from acpsim._protocol.validation import quote
from acpsim._rpc.messages import Json
from acpsim._rpc.peer import CANCEL_REQUEST
from acpsim._traffic.events import OTHER

# Whoever advertises these, or in the case of the first two is an agent at all, must serve them.
_PROMISED = re.compile(r"session/(new|prompt|load|resume|list|close|delete)|(fs|terminal)/.*")


class Handshake(Check):
    hears_chunks = False  # they need no capability
    login, id_key = "authenticate", "id"

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self._begun = self._done = False
        self._supported: set[int] = set()
        self._mismatch: int | None = None
        self.logins: dict[str, Json] | None = None

    def on_call(self, call: Call) -> None:
        facts = self.facts
        if call.side == "client" and isinstance(call.meaning, events.Handshake):
            self._begun = True
            self._done |= not call.exact  # if it fails, that is its cause
            self._advertise(call)
        elif not call.sound or call.method == CANCEL_REQUEST:
            return
        elif call.side == "client":
            self._check_client(call)
        elif (offered := facts.capabilities.get("client")) is not None:
            self.check_capability(
                call, facts.connection.dialect.client_lacks(offered, call.method, call.params)
            )

    def on_answer(self, call: Call, answer: Answer) -> None:
        if answer.error and call.sound:
            self._check_refusal(call, answer, answer.error)
        if call.side != "client" or answer.error:
            return
        if isinstance(call.meaning, events.Handshake):
            self._done = True
            self._advertise(answer)
            if answer.result and answer.exact:
                self.logins = {way[self.id_key]: way for way in items(answer.result, "authMethods")}
            if answer.result and call.sound:
                self.check_version(answer, call.params["protocolVersion"], answer.result)
        self.check_result(call, answer)

    def check_result(self, call: Call, answer: Answer) -> None:
        if (offered := self.facts.capabilities.get("client")) is not None:
            lacking = client_lacks_for_result(offered, call.method, answer.result)
            self.check_capability(answer, lacking)

    def _check_refusal(self, call: Call, answer: Answer, error: Json) -> None:
        code = error["code"]
        if call.method == "initialize":
            is_about_it = code == INVALID_PARAMS or "version" in error["message"].lower()
            if call.params["protocolVersion"] > 1 and is_about_it and code != UNSUPPORTED_VERSION:
                problem = "an agent that lacks the version must answer with one that it has"
                self.report("version-refused", answer, problem, "error")
        is_promised = answer.side in self.facts.capabilities and _PROMISED.fullmatch(call.method)
        if code == METHOD_NOT_FOUND and is_promised and self.facts.first_time(code, call.method):
            problem = f"the {answer.side} has no such method, though its handshake promised it"
            self.report("method-missing", answer, problem, "error.code")

    def _advertise(self, what: Call | Answer) -> None:
        if what.exact and isinstance(what.meaning, events.Handshake):
            self.facts.capabilities[what.side] = what.meaning.capabilities
        else:  # what it meant to advertise is not known
            self.facts.capabilities.pop(what.side, None)

    def _check_client(self, call: Call) -> None:
        facts = self.facts
        if not self._done and not facts.gaps:
            why = "has not succeeded yet" if self._begun else "must come first"
            self.report("initialize-first", call, f"initialize {why}")
            self._done = facts.hasty = True
        if self._mismatch is not None:
            problem = f"the agent answered version {self._mismatch}; the client should disconnect"
            self.report("other-version", call, problem)
            self._mismatch = None
        if (offered := facts.capabilities.get("agent")) is not None:
            self.check_capability(
                call, facts.connection.dialect.agent_lacks(offered, call.method, call.params)
            )
        if call.method == self.login and self.logins is not None:
            name = call.params["methodId"]
            if name not in self.logins:
                problem = f"the agent did not advertise {quote(name)}"
                self.report("auth-method", call, problem, "params.methodId")
            elif self.logins[name].get("type") == "terminal":
                problem = f"{quote(name)} is a terminal method, which the client runs by itself"
                self.report("auth-method", call, problem, "params.methodId")

    def check_capability(self, what: Call | Answer, lacking: str | None) -> None:
        if lacking:
            peer = OTHER[what.side]
            self.report("capability", what, f"needs {lacking}, which the {peer} did not advertise")
            if isinstance(what, Call):
                what.sound = False  # it should not be there at all, so nothing more is asked of it

    def check_version(self, answer: Answer, asked: int, result: Json) -> None:
        # Only an earlier answer of the same process shows what the agent supports.
        given = result["protocolVersion"]
        if given != asked and asked in self._supported:
            problem = f"version {asked} is supported, as an earlier answer shows, but got {given}"
            self.report("protocol-version", answer, problem, "result.protocolVersion")
        else:
            self._mismatch = given if given not in (1, asked) else None
        self._supported.add(given)
