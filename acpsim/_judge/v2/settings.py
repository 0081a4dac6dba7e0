"""Config options, commands and permission options: what is offered, and what may be chosen."""

from collections import Counter
from collections.abc import Iterable

from acpsim._judge.facts import Answer, Call, items
from acpsim._judge.v1 import settings as v1
from acpsim._protocol.validation import quote
from acpsim._rpc.messages import Json

_LISTING = ("session/new", "session/resume", "session/set_config_option")


class Settings(v1.Settings):
    id_key = "configId"

    def on_call(self, call: Call) -> None:
        super().on_call(call)
        if call.method == "session/request_permission" and call.sound:
            self._check_unique(call, "optionId", (o["optionId"] for o in call.params["options"]))

    def on_update(self, call: Call, kind: str, update: Json) -> None:
        super().on_update(call, kind, update)
        if kind in ("config_option_update", "available_commands_update"):
            self._check_lists(call, update)

    def on_answer(self, call: Call, answer: Answer) -> None:
        if call in self.bad_choices and not answer.error:
            self.report("invalid-accepted", answer, "what was never offered must be refused")
        super().on_answer(call, answer)
        if call.method in _LISTING and call.side == "client" and answer.result:
            self._check_lists(answer, answer.result)

    def _check_lists(self, what: Call | Answer, body: Json) -> None:
        if not what.exact:
            return
        options = items(body, "configOptions")
        self._check_unique(what, "configId", (option["configId"] for option in options))
        self._check_unique(what, "command", (c["name"] for c in items(body, "availableCommands")))
        for option in (option for option in options if option["type"] == "select"):
            values = v1.select_values(option["options"])
            self._check_unique(what, "value", values)
            if option["currentValue"] not in values:
                value, name = quote(option["currentValue"]), quote(option["configId"])
                self.report("config-value", what, f"{value} is not among the values of {name}")

    def _check_unique(self, what: Call | Answer, noun: str, names: Iterable[str]) -> None:
        for name, times in Counter(names).most_common(1):
            if times > 1:
                self.report("not-unique", what, f"the {noun} {quote(name)} is listed {times} times")
