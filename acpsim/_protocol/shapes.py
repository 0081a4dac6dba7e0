"""What the shapes are built from."""

from typing import Annotated, Any, ClassVar, TypeAlias, TypeVar, get_args

from msgspec import Meta, Struct, field

_T = TypeVar("_T")

# What a receiver forgives. The sender is wrong all the same.
Lenient: TypeAlias = Annotated[_T, Meta(extra={"forgives": "anything"})]
LenientItems: TypeAlias = Annotated[_T, Meta(extra={"forgives": "items"})]
SkippedItems: TypeAlias = Annotated[_T, Meta(extra={"forgives": "only items"})]
NullAsEmpty: TypeAlias = Annotated[_T, Meta(extra={"forgives": "null"})]

Some: TypeAlias = Annotated[list[_T], Meta(min_length=1)]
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


class Custom(Bare, forbid_unknown_fields=False):
    """A member of a union that the protocol does not define."""

    type: str


class Open(Choice):
    """A union of `known` tagged shapes, in which any other tag makes an `other`."""

    known: ClassVar[Any]
    other: ClassVar[Any] = Custom
    tags: ClassVar[frozenset[str]]
    _key: ClassVar[str]

    def __init_subclass__(cls) -> None:
        configs = [shape.__struct_config__ for shape in get_args(cls.known) or [cls.known]]
        cls.tags, cls._key = frozenset(config.tag for config in configs), configs[0].tag_field

    @classmethod
    def options(cls, value: Any) -> tuple[Any, ...]:
        tag = value.get(cls._key) if isinstance(value, dict) else None
        return (cls.known,) if isinstance(tag, str) and tag in cls.tags else (cls.other,)


Offer: TypeAlias = Lenient[Shape | None]


class InSession(Shape):
    session_id: str


class NamedValue(Shape):
    name: str
    value: str


class CancelRequest(Shape):
    request_id: RequestId
