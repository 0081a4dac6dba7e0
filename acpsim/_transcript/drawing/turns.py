"""Draws a transcript as its user saw it: turn by turn, with the updates folded."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence

from acpsim._base.errors import printable, shorten
from acpsim._judge.rules import Violation
from acpsim._protocol.events import AskPermission, Decision, Update, field, text_of
from acpsim._traffic.content import Content, Message
from acpsim._traffic.events import Event
from acpsim._traffic.exchanges import Exchange, Turn
from acpsim._traffic.traffic import Traffic
from acpsim._transcript.drawing.rows import WHOLE, summary_of
from acpsim._transcript.drawing.timeline import finding_line


def turn_lines(
    events: Sequence[Event],
    traffic: Traffic,
    findings: Iterable[Violation],
    only: Container[int] | None,
    width: int,
) -> Iterator[str]:
    """Each turn that began among `only`, and then the findings that belong to no turn."""
    exchanges: dict[Turn | None, list[Exchange]] = defaultdict(list)
    for exchange in traffic.exchanges:
        exchanges[exchange.turn].append(exchange)
    found: dict[Turn | None, list[str]] = defaultdict(list)
    for finding in findings:
        at = traffic.at[finding.event]
        if only is None or finding.event in only:
            found[at.turn if at else None].append(
                f"  {finding_line(finding)} at event {finding.event}"
            )
    for number, turn in enumerate(traffic.turns, 1):
        if only is not None and not any(one.index in only for one in exchanges[turn]):
            continue
        span = f"from event {turn.began}"
        if turn.ended is not None:
            seconds = events[turn.ended].at - events[turn.began].at
            span = f"events {turn.began} to {turn.ended}" + f", {seconds:.1f} s" * (seconds > 0)
        yield printable(f"turn {number}, {span}, session {shorten(str(turn.session))}")
        for label, text in _parts(turn, exchanges[turn]):
            if width == WHOLE:
                shown = printable(text, keep_lines=True).replace("\n", "\n" + " " * 11)
            else:
                shown = shorten(printable(text[: width + 1]), width)
            yield f"  {label:<8} {shown}"
        yield from found[turn]
    if not traffic.turns:
        yield "(no turns: there is no prompt here)"
    if found[None]:
        yield from ["outside the turns", *found[None]]


def _parts(turn: Turn, exchanges: list[Exchange]) -> Iterator[tuple[str, str]]:
    blocks = (text_of(block) or f"[{field(str, block, 'type')}]" for block in turn.blocks)
    yield "user", "\n".join(blocks)
    content, decisions = Content(), {}
    for exchange in exchanges:
        if isinstance(exchange.meaning, Update):
            content.add(exchange.meaning)
        elif isinstance(exchange.meaning, AskPermission):
            said = exchange.answer and exchange.answer.meaning
            granted = "allowed" if isinstance(said, Decision) and said.granted else "not allowed"
            call = content.change_call(exchange.meaning.tool)
            decisions[call] = f" ({granted if exchange.answer else 'asked, with no answer'})"
    for part in content.parts:
        if not isinstance(part, Message):
            yield "tool", summary_of(part) + decisions.get(part, "")
        elif part.role != "user":
            yield part.role, part.text
    if turn.error:
        yield "error", f"{turn.error.get('code')} {turn.error.get('message')}"
    else:
        yield "end", "(none)" if turn.ended is None else turn.stop_reason or "(no reason given)"
