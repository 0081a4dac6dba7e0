"""Asking the user, through a form or at a URL."""

from typing import Any, Literal

from msgspec import field

from acpsim._protocol.shapes import (
    Choice,
    Count,
    Custom,
    Lenient,
    LenientItems,
    RequestId,
    Shape,
    Text,
)


class Titled(Shape):
    const: str
    title: str
    description: Text = None


class PlainItems(Shape):
    type: Literal["string"]
    enum: list[str]


class TitledItems(Shape):
    any_of: list[Titled]
    type: Any = None


class Items(Choice):
    @staticmethod
    def options(value: Any) -> tuple[Any, ...]:
        match value:
            case {"type": "string"}:
                return PlainItems, TitledItems
            case {"type": str()}:
                return (Custom,)
        return (TitledItems,)


class _Field(Shape, tag_field="type"):
    title: Text = None
    description: Text = None


class StringField(_Field, tag="string"):
    default: Text = None
    min_length: Count | None = None
    max_length: Count | None = None
    pattern: str | None = None
    format: Literal["email", "uri", "date", "date-time"] | None = None
    enum: list[str] | None = None
    one_of: list[Titled] | None = None


class NumberField(_Field, tag="number"):
    default: Lenient[float | None] = None
    minimum: float | None = None
    maximum: float | None = None


class IntegerField(_Field, tag="integer"):
    default: Lenient[int | None] = None
    minimum: int | None = None
    maximum: int | None = None


class BooleanField(_Field, tag="boolean"):
    default: Lenient[bool | None] = None


class ArrayField(_Field, tag="array", kw_only=True):
    items: Items
    default: LenientItems[list[str] | None] = None
    min_items: Count | None = None
    max_items: Count | None = None


class Field(Choice):
    @staticmethod
    def options(value: Any) -> tuple[Any, ...]:
        match value:
            case {"type": "string" | "number" | "integer" | "boolean" | "array"}:
                return (StringField | NumberField | IntegerField | BooleanField | ArrayField,)
        return (Custom,)


class Form(Shape):
    type: Lenient[Literal["object"]] = "object"
    title: Text = None
    description: Text = None
    properties: dict[str, Field] = field(default_factory=dict)
    required: list[str] | None = None


class _Question(Shape):
    mode: str
    message: str


class InSession(_Question, kw_only=True):
    session_id: str
    tool_call_id: Text = None


class InRequest(_Question):
    request_id: RequestId


class FormInSession(InSession):
    requested_schema: Form


class FormInRequest(InRequest):
    requested_schema: Form


class UrlInSession(InSession):
    elicitation_id: str
    url: str


class UrlInRequest(InRequest):
    elicitation_id: str
    url: str


class CustomInSession(InSession, forbid_unknown_fields=False):
    pass


class CustomInRequest(InRequest, forbid_unknown_fields=False):
    pass


class Question(Choice):
    @staticmethod
    def options(value: Any) -> tuple[Any, ...]:
        scopes: tuple[Any, ...]
        match value:
            case {"mode": "form"}:
                scopes = FormInSession, FormInRequest
            case {"mode": "url"}:
                scopes = UrlInSession, UrlInRequest
            case _:
                scopes = CustomInSession, CustomInRequest
        return scopes[::-1] if isinstance(value, dict) and "requestId" in value else scopes


class Accepted(Shape):
    action: Literal["accept"]
    content: dict[str, str | float | bool | list[str]] | None = None


class Refused(Shape):
    action: Literal["decline", "cancel"]


class CustomAnswer(Shape, forbid_unknown_fields=False):
    action: str


class Answer(Choice):
    @staticmethod
    def options(value: Any) -> tuple[Any, ...]:
        match value:
            case {"action": "accept"}:
                return (Accepted,)
            case {"action": "decline" | "cancel"}:
                return (Refused,)
        return (CustomAnswer,)


class Complete(Shape):
    elicitation_id: str
