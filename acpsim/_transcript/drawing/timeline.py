"""Draws events as lines of text."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence

from acpsim._judge.rules import Violation
from acpsim._traffic.events import Event
from acpsim._transcript.drawing.rows import WIDTH, Row, rows


def timeline(events: Sequence[Event]) -> str:
    return "\n".join(timeline_lines(events)) or "(no events)"


def head_and_tail(
    events: Sequence[Event], findings: Iterable[Violation] = (), head: int = 12, tail: int = 40
) -> str:
    """A timeline for a failure's report. Between its ends are only the first rows with errors."""
    found = list(rows(events, [one for one in findings if one.severity == "error"]))
    draw = _drawer(events, WIDTH)
    kept = {*range(head), *range(len(found) - tail, len(found))}
    kept.update([n for n, row in enumerate(found) if row.findings and n not in kept][:10])
    lines, left_out = [], 0
    for n, row in enumerate(found):
        if n in kept:
            lines += [f"… {left_out:,} events left out …"] * bool(left_out) + draw(row)
        left_out = 0 if n in kept else left_out + len(row.events)
    return "\n".join(lines) or "(no events)"


def timeline_lines(
    events: Sequence[Event],
    findings: Iterable[Violation] = (),
    only: Container[int] | None = None,
    width: int = WIDTH,
) -> Iterator[str]:
    """A row for each event: its index, its time, its process if there are several, and what it was.

    `width` is that of the last column. Findings stand under their rows.
    """
    draw = _drawer(events, width)
    for row in rows(events, findings, only, width):
        yield from draw(row)


def finding_line(finding: Violation) -> str:
    return f"^ {finding.severity}, {finding.side}: {finding.message} [{finding.rule}]"


def _drawer(events: Sequence[Event], width: int) -> Callable[[Row], list[str]]:
    digits = len(str(len(events) - 1))
    latest = max((event.at for event in events), default=0)
    time_width = max(7, len(f"{latest:.3f}"))
    several = any(event.process != events[0].process for event in events)

    def draw(row: Row) -> list[str]:
        event = row.events[0]
        if row.style == "note":
            who = "client         " if event.side == "client" else "          agent"
        else:
            who = "client -> agent" if event.side == "client" else "client <- agent"
        time = f" {event.at:{time_width}.3f}" if latest else ""
        process = f" {event.process}" if several else ""
        line = f"{row.index:>{digits}}{time}  {who}{process}  {row.text(width)}"
        return [line, *(f"{'':{digits}}  {finding_line(one)}" for one in row.findings)]

    return draw
