"""Content blocks, and the prompt that is made of them."""

from typing import Any, Literal, TypeAlias

from acpsim._protocol.events import StopReason
from acpsim._protocol.shapes import Choice, InSession, Lenient, LenientItems, Shape, Text


class Annotations(Shape):
    audience: LenientItems[list[Literal["assistant", "user"]] | None] = None
    last_modified: Text = None
    priority: Lenient[float | None] = None


class _Block(Shape, tag_field="type", kw_only=True):
    annotations: Lenient[Annotations | None] = None


class TextBlock(_Block, tag="text"):
    text: str


class ImageBlock(_Block, tag="image"):
    data: str
    mime_type: str
    uri: Text = None


class AudioBlock(_Block, tag="audio"):
    data: str
    mime_type: str


class LinkBlock(_Block, tag="resource_link"):
    uri: str
    name: str
    title: Text = None
    description: Text = None
    mime_type: Text = None
    size: Lenient[int | None] = None


class TextResource(Shape):
    uri: str
    text: str
    mime_type: Text = None


class BinaryResource(Shape):
    uri: str
    blob: str
    mime_type: Text = None


class Resource(Choice):
    @staticmethod
    def options(value: Any) -> tuple[Any, ...]:
        match value:
            case {"blob": _}:
                return BinaryResource, TextResource
        return (TextResource,)


class ResourceBlock(_Block, tag="resource"):
    resource: Resource


Block: TypeAlias = TextBlock | ImageBlock | AudioBlock | LinkBlock | ResourceBlock


class Prompt(InSession):
    prompt: list[Block]


class TurnEnd(Shape):
    stop_reason: StopReason
