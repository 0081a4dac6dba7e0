"""Initialization, and what it allows: versions, capabilities and ways to log in."""

from acpsim._judge.facts import Answer, Call, Check, Facts, items
from acpsim._protocol.v1.capabilities import agent_lacks, client_lacks, client_lacks_for_result
from acpsim._protocol.validation import quote
from acpsim._rpc.messages import Json
from acpsim._traffic.events import OTHER


class Handshake(Check):
    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self._begun = self._done = False
        self._supported: set[int] = set()
        self._mismatch: int | None = None
        self._logins: dict[str, Json] | None = None

    def on_call(self, call: Call) -> None:
        facts = self.facts
        if call.side == "client" and call.method == "initialize":
            self._begun = True
            self._done |= not call.exact  # if it fails, that is its cause
            self._advertise(call, call.params, "clientCapabilities")
        elif not call.sound or call.method == "$/cancel_request":
            return
        elif call.side == "client":
            self._check_client(call)
        elif (offered := facts.capabilities.get("client")) is not None:
            self._check_capability(call, client_lacks(offered, call.method, call.params))

    def on_answer(self, call: Call, answer: Answer) -> None:
        if call.side != "client" or answer.error:
            return
        if call.method == "initialize":
            self._done = True
            self._advertise(answer, answer.result or {}, "agentCapabilities")
            if answer.result and answer.exact:
                self._logins = {way["id"]: way for way in items(answer.result, "authMethods")}
            if answer.result and call.sound:
                self._check_version(answer, call.params["protocolVersion"], answer.result)
        if (offered := self.facts.capabilities.get("client")) is not None:
            lacking = client_lacks_for_result(offered, call.method, answer.result)
            self._check_capability(answer, lacking)

    def _advertise(self, what: Call | Answer, body: Json, key: str) -> None:
        if what.exact:
            self.facts.capabilities[what.side] = body.get(key, {})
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
            self._check_capability(call, agent_lacks(offered, call.method, call.params))
        if call.method == "authenticate" and self._logins is not None:
            name = call.params["methodId"]
            if name not in self._logins:
                problem = f"the agent did not advertise {quote(name)}"
                self.report("auth-method", call, problem, "params.methodId")
            elif self._logins[name].get("type") == "terminal":
                problem = f"{quote(name)} is a terminal method, which the client runs by itself"
                self.report("auth-method", call, problem, "params.methodId")

    def _check_capability(self, what: Call | Answer, lacking: str | None) -> None:
        if lacking:
            peer = OTHER[what.side]
            self.report("capability", what, f"needs {lacking}, which the {peer} did not advertise")
            if isinstance(what, Call):
                what.sound = False  # it should not be there at all, so nothing more is asked of it

    def _check_version(self, answer: Answer, asked: int, result: Json) -> None:
        # Only an earlier answer of the same process shows what the agent supports.
        given = result["protocolVersion"]
        if given != asked and asked in self._supported:
            problem = f"version {asked} is supported, as an earlier answer shows, but got {given}"
            self.report("protocol-version", answer, problem, "result.protocolVersion")
        else:
            self._mismatch = given if given not in (1, asked) else None
        self._supported.add(given)
