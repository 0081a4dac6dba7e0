"""Content blocks, and the prompt that is made of them."""

from typing import Annotated

from msgspec import Meta

from acpsim._protocol.shapes import (
    Count,
    InSession,
    Lenient,
    LenientItems,
    Open,
    Shape,
    Some,
    Text,
)
from acpsim._protocol.v1.types.content import Resource


class Annotations(Shape):
    audience: LenientItems[list[str] | None] = None
    last_modified: Text = None
    priority: Lenient[Annotated[float, Meta(ge=0, le=1)] | None] = None


class _Block(Shape, tag_field="type", kw_only=True):
    annotations: Lenient[Annotations | None] = None


class TextBlock(_Block, tag="text"):
    text: str


class AudioBlock(_Block, tag="audio"):
    data: str
    mime_type: str


class ImageBlock(AudioBlock, tag="image"):
    uri: Text = None


class Icon(Shape):
    src: str
    mime_type: Text = None
    sizes: LenientItems[list[str] | None] = None
    theme: Text = None


class LinkBlock(_Block, tag="resource_link"):
    uri: str
    name: str
    title: Text = None
    description: Text = None
    icons: LenientItems[list[Icon] | None] = None
    mime_type: Text = None
    size: Lenient[Count | None] = None


class ResourceBlock(_Block, tag="resource"):
    resource: Resource


class Block(Open):
    known = TextBlock | ImageBlock | AudioBlock | LinkBlock | ResourceBlock


class Prompt(InSession):
    prompt: Some[Block]
    idempotency_key: Annotated[str, Meta(min_length=1, max_length=255)] | None = None


class Inserted(Shape):
    message_id: str
