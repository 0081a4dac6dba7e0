"""Draws faults from a seed. Changing a draw changes what every seed means."""

from random import Random

from acpsim._fault import Fault
from acpsim.faults import _legal as legal


def chaos(seed: int) -> list[Fault]:
    """The faults that `fake_agent(chaos=seed)` turns on: the same ones on any Python.

    All are legal, leave the reply and the history as they are, and are small enough to be quick.
    """
    draw = Random(seed).random  # the one method whose values Python keeps the same across versions

    def up_to(most: int) -> int:
        return 1 + int(draw() * most)

    def pause() -> float:
        return up_to(5) / 1000

    # At most one from each group, as they conflict.
    groups = [
        (0.15, [legal.big_frame(size=65_536 + up_to(70_000))]),
        (0.4, [legal.split_utf8()]),
        (0.15, [legal.burst(count=up_to(500))]),
        (0.15, [legal.stderr_flood(size=200_000 + up_to(100_000))]),
        (0.15, [legal.slow_start(seconds=pause())]),
        (0.15, [legal.slow_reader(seconds=pause())]),
        (0.15, [legal.silent_tool(seconds=pause())]),
        (0.25, [legal.idle_update()]),
        (0.5, [legal.id_collision(), legal.string_ids(), legal.id_reuse()]),
        (0.25, [legal.unknown_request()]),
        (0.2, [legal.parallel_permissions(same_call=draw() < 0.5)]),
        (0.2, [legal.odd_options()]),
        (0.2, [legal.read_missing()]),
    ]
    if draw() < 0.2:
        groups.append((1, [legal.coalesce()]))
    else:
        groups.append((0.2, [legal.trickle(size=2 + up_to(30))]))
        groups.append((0.8, [legal.random_splits(seed=up_to(1_000_000))]))
        groups.append((0.5, [legal.random_delays(seed=up_to(1_000_000))]))
    return [group[up_to(len(group)) - 1] for chance, group in groups if draw() < chance]
