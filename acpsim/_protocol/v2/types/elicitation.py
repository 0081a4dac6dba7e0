"""Asking the user, through a form or at a URL."""

from typing import Any, Literal

from acpsim._protocol.shapes import Choice, Count, Custom, Open, Shape, Some, Text
from acpsim._protocol.v1.types import elicitation as v1

Complete = v1.Complete


class PlainItems(Shape):
    type: Literal["string"]
    enum: Some[str]


class TitledItems(Shape):
    any_of: Some[v1.Titled]
    type: Any = None


class Items(Choice):
    @staticmethod
    def options(value: Any) -> tuple[Any, ...]:
        ours = {v1.PlainItems: PlainItems, v1.TitledItems: TitledItems, Custom: Custom}
        return tuple(ours[option] for option in v1.Items.options(value))


class StringField(Shape, tag_field="type", tag="string"):
    title: Text = None
    description: Text = None
    default: Text = None
    min_length: Count | None = None
    max_length: Count | None = None
    format: str | None = None
    enum: Some[str] | None = None
    one_of: Some[v1.Titled] | None = None


class ArrayField(v1.ArrayField, tag="array", kw_only=True):
    items: Items  # type: ignore[assignment]


class Field(Open):
    known = StringField | v1.NumberField | v1.IntegerField | v1.BooleanField | ArrayField


class Form(Shape):
    type: Literal["object"]
    properties: dict[str, Field]
    title: Text = None
    description: Text = None
    required: list[str] | None = None


class FormInSession(v1.InSession):
    requested_schema: Form


class _InRequest(v1.InRequest):
    request_id: int | str  # never null


class FormInRequest(_InRequest):
    requested_schema: Form


class UrlInRequest(_InRequest):
    elicitation_id: str
    url: str


class CustomInRequest(_InRequest, forbid_unknown_fields=False):
    pass


class Question(Choice):
    @staticmethod
    def options(value: Any) -> tuple[Any, ...]:
        ours = {
            v1.FormInSession: FormInSession,
            v1.FormInRequest: FormInRequest,
            v1.UrlInRequest: UrlInRequest,
            v1.CustomInRequest: CustomInRequest,
        }
        return tuple(ours.get(option, option) for option in v1.Question.options(value))


class Accepted(Shape):
    action: Literal["accept"]
    content: dict[str, Any] | None = None


class Answer(Choice):
    @staticmethod
    def options(value: Any) -> tuple[Any, ...]:
        options = v1.Answer.options(value)
        return (Accepted,) if v1.Accepted in options else options
