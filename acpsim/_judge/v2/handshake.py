"""Initialization, and what it allows."""

from acpsim._judge.facts import Answer, Call
from acpsim._judge.v1 import handshake as v1
from acpsim._rpc.messages import Json


class Handshake(v1.Handshake):
    login, id_key = "auth/login", "methodId"

    def on_call(self, call: Call) -> None:
        if call.owed and call.id is None:
            self.report("request-id", call, "a request's id must not be null", "id")
        if call.method == "auth/logout" and call.sound and self.logins == {}:
            self.check_capability(call, "authMethods")
        super().on_call(call)

    def check_result(self, call: Call, answer: Answer) -> None:
        if call.method == "initialize":  # no other result needs a capability
            super().check_result(call, answer)

    def check_version(self, answer: Answer, asked: int, result: Json) -> None:
        if (given := result["protocolVersion"]) > asked:
            problem = f"version {given} is above the {asked} that was asked for"
            self.report("protocol-version", answer, problem, "result.protocolVersion")
