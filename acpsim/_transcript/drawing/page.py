"""Draws events as HTML that needs no network, alone on a page or within a report."""

from base64 import b64encode
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from hashlib import sha256
from html import escape
from importlib.resources import files
from itertools import islice

import msgspec

from acpsim._base.errors import printable
from acpsim._judge.rules import Violation
from acpsim._traffic.events import Event
from acpsim._transcript.contents import count
from acpsim._transcript.drawing.rows import WHOLE, Row, rows

_BLOCK = 100  # rows that a browser lays out together, and only once they are in view
_WIDTH = 240
_BODY = 20_000
_LISTED = 100


def text(value: object) -> str:
    """Any text, as HTML that shows it."""
    return escape(printable(str(value), keep_lines=True))


def page(title: str, body: str, style: str = "") -> str:
    """A whole page around some HTML. It runs no script but ours, and loads nothing."""
    base, script = ((files(__package__) / f"page.{x}").read_text("utf-8") for x in ("css", "js"))
    digest = b64encode(sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    return (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{text(title)}</title>\n<style>\n{base}{style}</style>\n"
        f"<body>\n{body}\n<script>{script}</script>\n</body>\n</html>\n"
    )


def transcript_html(
    events: Sequence[Event],
    findings: Sequence[Violation] = (),
    *,
    anchor: str = "event",
    only: Container[int] | None = None,
    full: bool = False,
) -> str:
    """The findings, a search box, and rows that open to their messages, with ids `anchor-N`."""
    timed = any(event.at for event in events)
    several = any(event.process != events[0].process for event in events)
    drawn = (
        _row(row, anchor, timed, several, WHOLE if full else _BODY)
        for row in rows(events, findings, only, WHOLE if full else _WIDTH)
    )
    blocks = []
    while block := list(islice(drawn, _BLOCK)):
        blocks.append(f'<div class="block" style="--rows:{len(block)}">\n{"".join(block)}</div>')
    listed = _findings([one for one in findings if only is None or one.event in only], anchor)
    return (
        f'<section class="transcript">{"".join(listed)}\n'
        '<div class="search"><input type="search" placeholder="Show only rows that contain…" '
        'aria-label="Show only rows that contain"><output></output></div>\n'
        f"{''.join(blocks) or '<p>No events.</p>'}</section>"
    )


def _findings(findings: list[Violation], anchor: str) -> Iterator[str]:
    if not findings:
        return
    errors = sum(one.severity == "error" for one in findings)
    counts = f"{count(errors, 'error')} and {count(len(findings) - errors, 'warning')}"
    yield f'<details class="findings"{" open" * bool(errors)}><summary>{counts}</summary><ul>'
    for one in sorted(findings, key=lambda one: one.severity)[:_LISTED]:
        link = f'<a href="#{escape(anchor)}-{one.event}">event {one.event}</a>'
        yield f'<li class="{one.severity}">{link} {_finding(one)}</li>'
    if len(findings) > _LISTED:
        yield f"<li>and {len(findings) - _LISTED:,} more, each at its row</li>"
    yield "</ul></details>"


def _finding(one: Violation) -> str:
    rule = f'<a href="{escape(one.spec)}" rel="noreferrer">{one.rule}</a>'
    return f"<b>{one.severity}, {one.side}:</b> {text(one.message)} [{rule}]"


def _row(row: Row, anchor: str, timed: bool, several: bool, limit: int) -> str:
    event = row.events[0]
    who = event.side + f" {event.process}" * several
    if row.style != "note":
        who = f"{who} →" if event.side == "client" else f"← {who}"
    time = f"<time>{event.at:.3f}</time>" if timed else ""
    found = "".join(f'<p class="{one.severity}">{_finding(one)}</p>' for one in row.findings)
    return (
        f'<div class="row {event.side} {row.style}" id="{escape(anchor)}-{row.index}">'
        f"<details><summary><i>{row.index}</i>{time}<em>{who}</em>"
        f"<span><b>{text(row.head)}</b> {text(printable(row.detail[:_WIDTH]))}</span></summary>"
        f"<pre>{text(_body(row, limit))}</pre></details>{found}</div>\n"
    )


def _body(row: Row, limit: int) -> str:
    """What a row opens to: its message, or all the text of a folded run."""
    event = row.events[0]
    if event.kind == "stderr" or len(row.events) > 1:
        whole = row.piece
    elif event.kind not in ("line", "cut"):
        whole = f"{row.head} {row.detail}"
    else:
        data = event.data
        if row.style != "noise":
            with suppress(msgspec.DecodeError):  # a lone surrogate
                data = msgspec.json.format(data)
        whole = data.decode(errors="backslashreplace")
    if len(whole) <= limit:
        return whole
    return f"{whole[:limit]}\n… {len(whole) - limit:,} characters left out"
