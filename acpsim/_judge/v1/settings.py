"""Only modes and config values that were offered are set.

Offers add up and never lapse, as a client's choice may cross the update that withdraws it.
"""

from collections import defaultdict

from acpsim._judge.facts import Answer, Call, Check, Facts, items
from acpsim._protocol.v1.capabilities import OPENS_SESSION
from acpsim._protocol.validation import quote
from acpsim._rpc.messages import Json


class _Offers:
    def __init__(self) -> None:
        self.modes: set[str] = set()
        self.values: dict[str, set[str | bool]] = defaultdict(set)
        self.listed = 0  # how many options the latest list had
        self.knows_modes = self.knows_values = self.garbled = False

    def add_options(self, options: list[Json], id_key: str) -> None:
        self.listed = len(options)
        for option in options:
            values = self.values[option[id_key]]
            if option["type"] == "boolean":
                values.update((True, False))
                continue
            if option["type"] != "select":
                self.garbled = True  # what a custom type takes is not known
                continue
            found = [option["currentValue"], *select_values(option["options"])]
            values.update(found)
            if option.get("category") == "mode":
                self.modes.update(found)


class Settings(Check):
    hears_chunks = False
    id_key = "id"

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self._offers: dict[str | None, _Offers] = defaultdict(_Offers)
        self.bad_choices: set[Call] = set()

    def on_call(self, call: Call) -> None:
        if call.method == "session/update":
            match call.exact or call.params:
                case {"update": {"sessionUpdate": "config_option_update"}}:
                    self._offers[call.session].garbled = True
        elif call.sound and call.method in ("session/set_mode", "session/set_config_option"):
            offers = self._offers[call.session]
            if not offers.garbled and "agent" not in self.facts.gaps:
                self._check_choice(call, offers)

    def on_update(self, call: Call, kind: str, update: Json) -> None:
        if kind == "config_option_update":
            self._offers[call.session].add_options(update["configOptions"], self.id_key)
        elif kind == "current_mode_update":
            self._offers[call.session].modes.add(update["currentModeId"])

    def on_answer(self, call: Call, answer: Answer) -> None:
        if call.side != "client" or answer.error:
            return
        result = answer.result or {}
        if call.method in OPENS_SESSION:
            new = call.method == "session/new"
            offers = self._offers[result.get("sessionId") if new else call.session]
            offers.garbled |= not answer.exact
            # A session from an earlier process may have been offered more than is said again.
            offers.knows_modes |= new or bool(result.get("modes"))
            offers.knows_values |= new or bool(result.get("configOptions"))
            if modes := result.get("modes"):
                offers.modes.add(modes["currentModeId"])
                offers.modes.update(mode["id"] for mode in modes["availableModes"])
            if options := result.get("configOptions"):
                offers.add_options(options, self.id_key)
        elif call.method == "session/set_config_option":
            offers = self._offers[call.session]
            offers.garbled |= not answer.exact
            if call.sound and answer.exact:
                self._check_complete(answer, call.params["configId"], offers)
            offers.add_options(items(result, "configOptions"), self.id_key)

    def _check_choice(self, call: Call, offers: _Offers) -> None:
        if call.method == "session/set_mode":
            mode = call.params["modeId"]
            if offers.knows_modes and mode not in offers.modes:
                problem = f"the mode {quote(mode)} was never offered"
                self.report("mode-not-offered", call, problem, "params.modeId")
        elif offers.knows_values:
            name, value = call.params["configId"], call.params["value"]
            if name not in offers.values:
                problem = f"the option {quote(name)} was never offered"
                self.report("config-not-offered", call, problem, "params.configId")
                self.bad_choices.add(call)
            elif isinstance(value, str | bool) and value not in offers.values[name]:
                problem = f"{quote(value)} was never offered for {quote(name)}"
                self.report("config-not-offered", call, problem, "params.value")
                self.bad_choices.add(call)

    def _check_complete(self, answer: Answer, name: str, offers: _Offers) -> None:
        # Other options may really be gone, as those of a model that is no longer chosen.
        options = items(answer.result or {}, "configOptions")
        values = {option[self.id_key]: option.get("currentValue") for option in options}
        names, wanted = list(values), answer.call.params["value"]
        if name in offers.values and name not in names:
            problem = f"it must list every option, and lacks {quote(name)}"
            self.report("config-incomplete", answer, problem, "result.configOptions")
        elif names == [name] and offers.listed > 1:
            problem = f"it must list every option, and has only one of {offers.listed}"
            self.report("config-dropped", answer, problem, "result.configOptions")
        elif values.get(name, wanted) != wanted and answer.call not in self.bad_choices:
            problem = f"{quote(name)} was set to {quote(wanted)}, and is {quote(values[name])}"
            self.report("config-not-applied", answer, problem, "result.configOptions")


def select_values(options: list[Json]) -> list[str]:
    """The values of a select option, in groups or not."""
    if all(type(option.get("value")) is str for option in options):
        return [option["value"] for option in options]
    return [option["value"] for group in options for option in group["options"]]
