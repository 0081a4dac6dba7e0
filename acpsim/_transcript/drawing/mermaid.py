"""Draws events as a Mermaid sequence diagram."""

import re
from bisect import bisect_right
from collections.abc import Container, Sequence
from itertools import accumulate

from acpsim._traffic.events import Event
from acpsim._transcript.drawing.rows import Row, rows

# Mermaid refuses a text of more than 50,000 UTF-16 units. The rest is for the heading and the note.
_ROOM = 49_800


def mermaid(events: Sequence[Event], only: Container[int] | None = None) -> str:
    """A diagram that would be too long for Mermaid keeps its start and its end."""
    found = list(rows(events, only=only))
    numbers = {p: n for n, p in enumerate(dict.fromkeys(r.events[0].process for r in found), 1)}

    def participant(process: int) -> str:
        name = f"Agent {process}" if len(numbers) > 1 else "Agent"
        return f"    participant A{numbers[process]} as {name}\n"

    def how_many(part: Sequence[Row], room: int) -> int:
        sizes, named = [], set()
        for row in part[: _ROOM // 10]:
            process = row.events[0].process
            text = _line(row, numbers) + ("" if process in named else participant(process))
            sizes.append(len(text.encode("utf-16-le")) // 2)
            named.add(process)
        return bisect_right(list(accumulate(sizes)), room)

    head, tail, note = found, found[:0], ""
    if how_many(found, _ROOM) < len(found):
        head = found[: how_many(found, _ROOM // 2)]
        tail = found[len(found) - how_many(found[len(head) :][::-1], _ROOM // 2) :]
        left_out = sum(len(row.events) for row in found[len(head) : len(found) - len(tail)])
        note = f"    Note over C: {left_out:,} events left out, to fit Mermaid's limit\n"
    processes = dict.fromkeys(row.events[0].process for row in head + tail)
    lines = ["sequenceDiagram\n    participant C as Client\n", *map(participant, processes)]
    lines += [*(_line(row, numbers) for row in head), note, *(_line(row, numbers) for row in tail)]
    return "".join(lines)


def _line(row: Row, numbers: dict[int, int]) -> str:
    event = row.events[0]
    ends = "C", f"A{numbers[event.process]}"
    source, target = ends if event.side == "client" else ends[::-1]
    # Mermaid gives meaning to most punctuation. Its entities keep that as text.
    text = re.sub(r"""[^\w "'(),./=?!\[\]{}…×-]""", lambda m: f"#{ord(m[0])};", row.text(80))
    if row.style == "note":
        return f"    Note over {source}: {text}\n"
    arrow = {"call": "->>", "answer": "-->>", "noise": "-x"}[row.style]
    return f"    {source}{arrow}{target}: {text}\n"
