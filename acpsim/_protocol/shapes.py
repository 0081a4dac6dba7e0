"""What the shapes are built from."""

from typing import Annotated, Any, TypeAlias, TypeVar

from msgspec import Meta, Struct, field

_T = TypeVar("_T")

# What a receiver forgives. The sender is wrong all the same.
Lenient: TypeAlias = Annotated[_T, Meta(extra={"forgives": "anything"})]
LenientItems: TypeAlias = Annotated[_T, Meta(extra={"forgives": "items"})]
NullAsEmpty: TypeAlias = Annotated[_T, Meta(extra={"forgives": "null"})]

Count: TypeAlias = Annotated[int, Meta(ge=0)]
Text: TypeAlias = Lenient[str | None]
Flag: TypeAlias = Lenient[bool]
RequestId: TypeAlias = int | str | None


class Bare(Struct, rename="camel", forbid_unknown_fields=True):
    """An object of the protocol.

    Unknown fields are legal. They are forbidden here only so that one `msgspec.convert` tells a
    valid message from one that needs a closer look.
    """


class Shape(Bare, kw_only=True):
    """An object that may carry `_meta`. With no other field, it is the empty object."""

    meta: Lenient[dict[str, Any] | None] = field(default=None, name="_meta")


class Choice:
    """A union that msgspec cannot express: one with no tag, or with room for unknown tags."""

    @staticmethod
    def options(value: Any) -> tuple[Any, ...]:
        """The types that `value` may have, the likeliest first."""
        raise NotImplementedError


Offer: TypeAlias = Lenient[Shape | None]


class InSession(Shape):
    session_id: str


class NamedValue(Shape):
    name: str
    value: str


class CancelRequest(Shape):
    request_id: RequestId
