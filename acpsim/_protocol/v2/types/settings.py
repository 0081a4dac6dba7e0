"""A session's config options and commands."""

from typing import Any

from acpsim._protocol.shapes import (
    Choice,
    Custom,
    InSession,
    Lenient,
    LenientItems,
    Open,
    Shape,
    SkippedItems,
    Some,
    Text,
)
from acpsim._protocol.v1.types.settings import Value


class ValueGroup(Shape):
    group_id: str
    name: str
    options: LenientItems[Some[Value]]


class Values(Choice):
    @staticmethod
    def options(value: Any) -> tuple[Any, ...]:
        match value:
            case [{"groupId": _}, *_]:
                return Some[ValueGroup], Some[Value]
        return (Some[Value],)


class _Option(Shape, kw_only=True):
    config_id: str
    name: str
    description: Text = None
    category: Text = None


class SelectOption(_Option, tag_field="type", tag="select"):
    current_value: str
    options: Values


class BooleanOption(_Option, tag_field="type", tag="boolean"):
    current_value: bool


class CustomOption(_Option, forbid_unknown_fields=False):
    type: str


class ConfigOption(Open):
    known = SelectOption | BooleanOption
    other = CustomOption


class ConfigOptions(Shape):
    config_options: SkippedItems[list[ConfigOption]]


class SetSelectOption(InSession, tag_field="type", tag="id"):
    config_id: str
    value: str


class SetBooleanOption(InSession, tag_field="type", tag="boolean"):
    config_id: str
    value: bool


class SetCustomOption(InSession, forbid_unknown_fields=False):
    type: str
    config_id: str
    value: Any


class SetOption(Open):
    known = SetSelectOption | SetBooleanOption
    other = SetCustomOption


class TextInput(Shape, tag_field="type", tag="text"):
    hint: str


class CommandInput(Open):
    known = TextInput


class SlashCommand(Shape, tag_field="type", tag="command"):
    name: str
    description: str
    input: Lenient[CommandInput | None] = None


class CustomCommand(Custom):
    name: str
    description: str


class Command(Open):
    known = SlashCommand
    other = CustomCommand
