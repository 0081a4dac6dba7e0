"""Where the wire settings make a write end, and pause."""

import re
from collections.abc import Callable

from acpsim._agent.mischief import Mischief

_MOST_PIECES = 256
_LONGEST_PAUSE = 0.002


class Shaper:
    def __init__(self, mischief: Mischief) -> None:
        self._mischief = mischief
        self._draw_split = _draws(mischief.wire.split_seed)
        self._draw_pause = _draws(mischief.wire.delay_seed)

    def shape(self, data: bytes) -> tuple[float, list[int]]:
        """The seconds to wait before writing `data`, and the offsets at which a read must end."""
        wire, took_effect = self._mischief.wire, self._mischief.took_effect
        splits: set[int] = set()
        pause = 0.0
        if wire.piece_size:
            size = max(wire.piece_size, -(-len(data) // _MOST_PIECES))
            splits.update(range(size, len(data), size))
            took_effect("piece_size")
        if wire.split_characters and (lead := re.search(rb"[\xc2-\xf4]", data)):
            splits.add(lead.end())
            took_effect("split_characters")
        if draw := self._draw_split:
            splits.update(int(draw() * len(data)) for _ in range(int(draw() * 4)))
            took_effect("split_seed")
        if (draw := self._draw_pause) and draw() < 0.25:
            pause = draw() * _LONGEST_PAUSE
            took_effect("delay_seed")
        return pause, sorted(splits - {0, len(data)})


def shaper_for(mischief: Mischief) -> Shaper | None:
    wire = mischief.wire
    seeded = wire.split_seed is not None or wire.delay_seed is not None
    return Shaper(mischief) if seeded or wire.piece_size or wire.split_characters else None


def _draws(seed: int | None) -> Callable[[], float] | None:
    if seed is None:
        return None
    from random import Random

    return Random(seed).random  # the one method whose values Python keeps the same across versions
