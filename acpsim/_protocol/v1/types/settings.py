"""A session's modes and config options."""

from typing import Any, Literal, TypeAlias

from acpsim._protocol.shapes import Choice, InSession, LenientItems, Shape, Text


class Mode(Shape):
    id: str
    name: str
    description: Text = None


class Modes(Shape):
    current_mode_id: str
    available_modes: LenientItems[list[Mode]]


class SetMode(InSession):
    mode_id: str


class Value(Shape):
    value: str
    name: str
    description: Text = None


class ValueGroup(Shape):
    group: str
    name: str
    options: LenientItems[list[Value]]


class Values(Choice):
    @staticmethod
    def options(value: Any) -> tuple[Any, ...]:
        match value:
            case [{"group": _}, *_]:
                return list[ValueGroup], list[Value]
        return (list[Value],)


class _Option(Shape, tag_field="type", kw_only=True):
    id: str
    name: str
    description: Text = None
    category: Text = None


class SelectOption(_Option, tag="select"):
    current_value: str
    options: Values


class BooleanOption(_Option, tag="boolean"):
    current_value: bool


ConfigOption: TypeAlias = SelectOption | BooleanOption


class ConfigOptions(Shape):
    config_options: LenientItems[list[ConfigOption]]


class SetSelectOption(InSession):
    config_id: str
    value: str
    type: Any = None


class SetBooleanOption(InSession):
    config_id: str
    value: bool
    type: Literal["boolean"]


class SetOption(Choice):
    @staticmethod
    def options(value: Any) -> tuple[Any, ...]:
        match value:
            case {"type": "boolean"}:
                return (SetBooleanOption,)
        return (SetSelectOption,)
