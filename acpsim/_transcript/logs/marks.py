"""Learns what a logger's marks mean, from the messages that only one side can send.

`send` is the client in an editor's log and the agent in an agent's, so no word is known beforehand.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from acpsim._rpc.messages import Json, NoMessage, parse
from acpsim._traffic.events import OTHER, Side
from acpsim._transcript.logs.evidence import sender
from acpsim._transcript.logs.records import Mark, Record

_SAMPLE = 2000  # messages to learn from


def messages_of(records: Iterable[Record]) -> Iterator[tuple[Record, Json]]:
    for record in records:
        try:
            yield record, parse(record.data)
        except NoMessage:
            continue


def sides_of_marks(records: Sequence[Record]) -> dict[Mark, Side]:
    """The side that each mark stands for. Marks that do not tell are left out."""
    seen: Counter[Mark] = Counter()
    sample: list[Record] = []
    for record in records:
        seen[record.mark] += 1
        if len(sample) < _SAMPLE or (seen[record.mark] < 10 and len(sample) < 10 * _SAMPLE):
            sample.append(record)
    counts: dict[Side, Counter[str]] = {"agent": Counter(), "client": Counter()}
    totals: Counter[Side] = Counter()
    kinds: dict[str, set[tuple[bool, bool]]] = defaultdict(set)
    for record, message in messages_of(sample):
        for word in record.mark:
            kinds[word].add(("method" in message, "id" in message))
        if side := sender(message):
            counts[side].update(set(record.mark))
            totals[side] += 1
    if len(totals) < 2:
        return {}
    telling: dict[str, tuple[float, Side]] = {}
    for side, words in counts.items():
        for word, count in words.items():
            here, there = count / totals[side], counts[OTHER[side]][word] / totals[OTHER[side]]
            if here > 0.5 and there <= here / 3:  # and not 0, as a side may break the protocol
                telling[word] = here - there, side
    # A word that goes with one kind of message may name that kind, and not a direction.
    if all(len(kinds[word]) < 2 for word in telling):
        return {}
    best = {mark: max((telling[w] for w in mark if w in telling), default=None) for mark in seen}
    return {mark: found[1] for mark, found in best.items() if found}


def repeating_marks(records: Sequence[Record]) -> set[Mark]:
    """The marks whose messages repeat those of another, as on each hop of a chain of proxies.

    The client's own hop is kept: the first to show its calls, and the one that answers their ids.
    """
    if len({record.mark for record in records[:_SAMPLE]}) < 2:
        return set()
    sample = list(messages_of(records[:_SAMPLE]))
    totals = Counter(record.mark for record, _ in sample)
    repeats: Counter[tuple[Mark, Mark]] = Counter()
    recent: dict[str, Mark] = {}
    sides: dict[Mark, Side] = {}
    last_side = None
    for record, message in sample:
        if side := sender(message):
            sides.setdefault(record.mark, side)
            if side != last_side:  # a call that is made again once it was answered is no copy
                recent, last_side = {}, side
        content = json.dumps({**message, "id": None}, sort_keys=True)
        if (first := recent.setdefault(content, record.mark)) != record.mark:
            repeats[first, record.mark] += 1
    pairs = [
        (first, copy)
        for (first, copy), count in repeats.items()
        if 3 * count >= max(totals[first], totals[copy], 4)
    ]
    dropped = {copy for first, copy in pairs if sides.get(first) != "agent"}
    ids = {
        message["id"]
        for record, message in sample
        if "id" in message and record.mark not in dropped and sender(message) == "client"
    }
    answers = Counter(r.mark for r, m in sample if "method" not in m and m["id"] in ids)
    for source in {first for first, _ in pairs if sides.get(first) == "agent"}:
        hops = [source, *(copy for first, copy in pairs if first == source)]
        dropped |= set(hops) - {max(hops, key=answers.__getitem__)}
    return dropped
