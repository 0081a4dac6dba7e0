"""What was read from a transcript's file or a log."""

import msgspec

from acpsim._traffic.events import Event, Observer


class Contents(msgspec.Struct):
    observer: Observer
    unseen: set[str]
    events: list[Event] = msgspec.field(default_factory=list)
    notes: list[str] = msgspec.field(default_factory=list)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
