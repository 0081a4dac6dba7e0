"""Permission requests and elicitations."""

from acpsim._judge.facts import Answer, Call, Check, Facts
from acpsim._protocol.validation import quote


class Questions(Check):
    hears_chunks = False

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self._elicitations: dict[str, Call] = {}

    def on_call(self, call: Call) -> None:
        if not call.method.startswith("elicitation/"):
            return
        facts, name, field = self.facts, call.params.get("elicitationId"), "params.elicitationId"
        if type(name) is not str:
            return
        earlier = self._elicitations.get(name)
        if call.method == "elicitation/create":
            if call.sound and earlier in facts.open_calls and earlier and not earlier.withdrawn:
                problem = f"{quote(name)} is still open, from event {earlier.index}"
                self.report("elicitation-id", call, problem, field)
            self._elicitations[name] = call
        elif call.sound and not earlier and "agent" not in facts.gaps:
            self.report("elicitation-id", call, f"no elicitation has the id {quote(name)}", field)

    def on_answer(self, call: Call, answer: Answer) -> None:
        if call.method != "session/request_permission" or not (call.sound and answer.result):
            return
        outcome = answer.result["outcome"]
        offered = [option["optionId"] for option in call.params["options"]]
        if outcome["outcome"] == "selected" and outcome["optionId"] not in offered:
            choices = ", ".join(map(quote, offered[:10])) or "none"
            problem = f"{quote(outcome['optionId'])} was not offered; the options are {choices}"
            self.report("permission-option", answer, problem, "result.outcome.optionId")
