"""Checks a choice of mode or config option against what a session offers."""

from acpsim._base.errors import AcpsimError, suggestion
from acpsim._client.version import Request, Version
from acpsim._protocol.events import field
from acpsim._rpc.messages import Json


class Settings:
    """`opened` is the result that opened the session, and `latest` whatever last listed options."""

    def __init__(self, version: Version, session_id: str, opened: Json, latest: Json) -> None:
        self._version, self._id, self._opened = version, session_id, opened
        listed = [option for option in field(list, latest, "configOptions") if type(option) is dict]
        self._options = {field(str, option, version.OPTION_ID): option for option in listed}

    def mode(self, mode: str) -> Request:
        if modes := self._version.modes(self._opened, self._id):
            _check("mode", mode, list(modes))
            return modes[mode]
        named = (name for name, found in self._options.items() if found.get("category") == "mode")
        if (name := next(named, None)) is None:
            raise AcpsimError(f"the session has no mode {mode!r}; it offers none")
        return self.option(name, mode)

    def option(self, name: str, value: str) -> Request:
        _check("config option", name, list(self._options))
        option = self._options[name]
        is_boolean = option.get("type") == "boolean"
        entries = field(list, option, "options")
        values = [v for entry in entries for v in field(list, entry, "options") or [entry]]
        choices = ["true", "false"] if is_boolean else [field(str, v, "value") for v in values]
        _check(name, value, choices)
        return self._version.set_option(self._id, name, value == "true" if is_boolean else value)


def _check(what: str, choice: str, choices: list[str]) -> None:
    if choice not in choices:
        hint = suggestion(choice, choices) or "; it offers none"
        raise AcpsimError(f"the session has no {what} {choice!r}{hint}")
