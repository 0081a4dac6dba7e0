"""Finds what a log holds beyond one connection's messages: copies, other protocols and tags."""

import json
from collections import Counter
from collections.abc import Container, Sequence

from acpsim._rpc.codec import encode, read_record
from acpsim._traffic.events import Side
from acpsim._transcript.logs.evidence import is_acp, opens_connection, sender
from acpsim._transcript.logs.records import Record, messages_of
from acpsim._transcript.logs.words import ENVELOPE, Mark

_SAMPLE = 2000
_NEAR = 20  # how many messages may stand between one and its echo


def without_other_protocols(records: list[Record]) -> list[Record]:
    """An agent may log its talk with MCP servers too, under words of its own."""
    ours: set[str] = set()
    theirs: set[str] = set()
    for record, message in messages_of(records[:_SAMPLE]):
        if is_acp(message):
            ours.update(record.mark)
        elif opens_connection(message) and "capabilities" in (message.get("params") or ()):
            theirs.update(record.mark)
    theirs = {word for word in theirs - ours if " " not in word}
    return [record for record in records if theirs.isdisjoint(record.mark)] if theirs else records


def without_other_hops(records: list[Record]) -> list[Record]:
    """Drop the marks whose messages repeat those of another, as in a chain of proxies.

    The client's own hop is kept: the first to show its calls, and the one that answers their ids.
    """
    if len({record.mark for record in records[:_SAMPLE]}) < 2:
        return records
    sample = list(messages_of(records[:_SAMPLE]))
    totals = Counter(record.mark for record, _ in sample)
    last = {record.mark: n for n, (record, _) in enumerate(sample)}
    began: dict[Mark, int] = {}
    repeats: Counter[tuple[Mark, Mark]] = Counter()
    recent: dict[str, Mark] = {}
    sides: dict[Mark, Side] = {}
    with_agent: set[Mark] = set()
    last_side = None
    for n, (record, message) in enumerate(sample):
        began.setdefault(record.mark, n)
        if side := sender(message):
            sides.setdefault(record.mark, side)
            if side == "agent":
                with_agent.add(record.mark)
            if side != last_side:  # a call that is made again once it was answered is no copy
                recent, last_side = {}, side
        content = json.dumps({**message, "id": None}, sort_keys=True)
        if (first := recent.setdefault(content, record.mark)) != record.mark:
            repeats[first, record.mark] += 1
    pairs = [
        (first, copy)
        for (first, copy), count in repeats.items()
        if 3 * count >= max(totals[first], totals[copy], 4)
        and began[copy] < last[first]  # or else it is a second run
    ]
    # Where the agent's messages are only among the copies, as after a terminal's echo, those stay.
    irreplaceable = with_agent - {first for first, _ in pairs}
    dropped = {
        first if copy in irreplaceable and first not in with_agent else copy
        for first, copy in pairs
        if sides.get(first) != "agent"
    }
    ids = {
        message["id"]
        for record, message in sample
        if "id" in message and record.mark not in dropped and sender(message) == "client"
    }
    answers = Counter(r.mark for r, m in sample if "method" not in m and m["id"] in ids)
    for source in {first for first, _ in pairs if sides.get(first) == "agent"}:
        hops = [source, *(copy for first, copy in pairs if first == source)]
        dropped |= set(hops) - {max(reversed(hops), key=answers.__getitem__)}
    return [record for record in records if record.mark not in dropped]


def without_echoes(records: list[Record], directed: Container[Mark]) -> list[Record]:
    """Among messages with a direction, one without may be quoted, as in an error on stderr."""
    values: dict[int, object] = {}

    def value(n: int) -> object:
        if n not in values:
            values[n] = read_record(records[n].data)
        return values[n]

    def is_echo(n: int) -> bool:
        near = range(max(n - _NEAR, 0), min(n + _NEAR, len(records)))
        return any(records[m].mark in directed and value(m) == value(n) for m in near)

    kept = []
    for n, record in enumerate(records):
        values.pop(n - _NEAR - 1, None)
        if record.mark in directed or record.kind != "whole" or not is_echo(n):
            kept.append(record)
    return kept


def strip_tags(records: Sequence[Record]) -> list[str]:
    """Take out the keys that the logger put into every message, and name them."""
    keys = [message.keys() - ENVELOPE for _, message in messages_of(records[:_SAMPLE])]
    tags = set.intersection(*keys) if keys else set()
    for record, message in messages_of(records if tags else ()):
        record.data = encode({key: item for key, item in message.items() if key not in tags})
    return sorted(tags)
