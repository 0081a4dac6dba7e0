"""Learns what a logger's marks mean, from the messages whose sender the protocol tells.

`send` is the client in an editor's log and the agent in an agent's, so no word is known beforehand.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from acpsim._base.errors import METHOD_NOT_FOUND
from acpsim._protocol.events import field
from acpsim._rpc.messages import Json, RequestId
from acpsim._traffic.events import OTHER, Side
from acpsim._transcript.logs.evidence import opens_connection, sender
from acpsim._transcript.logs.records import Record, messages_of
from acpsim._transcript.logs.words import Mark

_SAMPLE = 2000  # messages to learn from
_BREACHES = 0.26  # the share of a side's kinds of message that the wrong side may have sent
_NAMES_A_KIND = re.compile(r"req|res|notif|call|repl|answer|err|method|param|\bid\b|#")


def sides_of_marks(records: Sequence[Record]) -> dict[Mark, Side]:
    """The side that each mark stands for. Marks that do not tell are left out."""
    seen: Counter[Mark] = Counter()
    sample: list[Record] = []
    for record in records:
        seen[record.mark] += 1
        if len(sample) < _SAMPLE or (seen[record.mark] < 10 and len(sample) < 10 * _SAMPLE):
            sample.append(record)
    if len(seen) < 2:
        return {}
    evidence = _Evidence(messages_of(sample))
    if not (words := evidence.best_words()):
        return {}
    side, word, opposite = words
    sides: dict[Mark, Side] = {}
    for mark in seen:
        against = word not in mark if opposite is None else opposite in mark
        if (word in mark) != against:
            sides[mark] = OTHER[side] if against else side
    return sides if evidence.bears_out(sides, evidence.is_proven(word)) else {}


def sides_of_echo(records: Sequence[Record]) -> dict[Mark, Side]:
    """The two sides, if the client got its own handshake back, as from a terminal, and refused it.

    The calls are then on both sides, and so tell nothing of the marks.
    """
    match list(messages_of(records[:6])):
        case [(sent, hello), (back, copy), *rest] if (
            opens_connection(hello) and hello == copy and sent.mark != back.mark
        ):
            codes = (field(dict, m, "error").get("code") for r, m in rest if r.mark == sent.mark)
            if METHOD_NOT_FOUND in codes:
                return {sent.mark: "client", back.mark: "agent"}
    return {}


class _Evidence:
    """Each kind of message weighs the same, so that a flood of chunks decides nothing."""

    def __init__(self, sample: Iterable[tuple[Record, Json]]) -> None:
        self._marks: Counter[Mark] = Counter()
        self._on: dict[bool, set[str]] = {True: set(), False: set()}  # calls, and answers
        self._pairs: list[tuple[Mark, Mark]] = []
        self._open: dict[RequestId, list[tuple[Mark, Side | None, str]]] = {}
        kinds: dict[Side, dict[str, list[Mark]]] = {s: defaultdict(list) for s in OTHER.values()}
        for record, message in sample:
            self._marks[record.mark] += 1
            self._on["method" in message].update(record.mark)
            side, kind = self._read(record.mark, message)
            if side:
                kinds[side][kind].append(record.mark)
        self._weights: dict[Side, dict[Mark, float]] = {s: defaultdict(float) for s in kinds}
        for side, by_kind in kinds.items():
            for marks in by_kind.values():
                for mark in marks:
                    self._weights[side][mark] += 1 / len(marks) / len(by_kind)

    def is_proven(self, word: str) -> bool:
        """Whether it stands on calls and on answers, and so names neither."""
        return word in self._on[True] and word in self._on[False]

    def best_words(self) -> tuple[Side, str, str | None] | None:
        """A side, its word, and the other side's word if it has one."""
        if not all(self._weights.values()):
            return None
        shares = {side: _by_word(weights) for side, weights in self._weights.items()}
        counts = _by_word(self._marks)
        telling = [
            (round(share - shares[OTHER[side]].get(word, 0), 6), side, word)
            for side in shares
            for word, share in shares[side].items()
            if share > 0.5 and shares[OTHER[side]].get(word, 0) < _BREACHES
        ]
        ranked = [
            (self.is_proven(word), score, counts[word], side, word)
            for score, side, word in telling
            if self.is_proven(word) or not _NAMES_A_KIND.search(word)
        ]
        if not ranked:
            return None
        *_, side, word = max(ranked)
        both = _by_word({mark: n for mark, n in self._marks.items() if word in mark})
        opposites = [
            (score, counts[other] - 2 * both.get(other, 0), other)
            for score, its_side, other in telling
            if its_side != side
        ]
        return side, word, max(opposites)[-1] if opposites else None

    def bears_out(self, sides: dict[Mark, Side], proven: bool) -> bool:
        """A word that tells a phase or a kind puts an answer or an update on the wrong side."""
        same = sum(one in sides and sides[one] == sides.get(other) for one, other in self._pairs)
        wrong = max(
            sum(weight for mark, weight in weights.items() if sides.get(mark, side) != side)
            for side, weights in self._weights.items()
        )
        return 10 * same <= len(self._pairs) and wrong <= _BREACHES * proven

    def _read(self, mark: Mark, message: Json) -> tuple[Side | None, str]:
        """The sender, where the message or its request tells, and its kind."""
        side = sender(message)
        if "method" in message:
            if "id" in message:
                self._open.setdefault(message["id"], []).append((mark, side, message["method"]))
            return side, message["method"]
        asked = self._open.pop(message["id"], [])
        if len(asked) != 1 or (side and side == asked[0][1]):
            return side, ""
        self._pairs.append((asked[0][0], mark))
        return side or OTHER.get(asked[0][1] or ""), f"{asked[0][2]} result"


def _by_word(amounts: dict[Mark, float] | dict[Mark, int]) -> dict[str, float]:
    totals: dict[str, float] = defaultdict(float)
    for mark, amount in amounts.items():
        for word in set(mark):
            totals[word] += amount
    return totals
