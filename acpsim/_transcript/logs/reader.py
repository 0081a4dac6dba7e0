"""Turns a log into events, and says what it took the log for."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

from acpsim._base.errors import INVALID_REQUEST, PARSE_ERROR, InputError, printable, shorten
from acpsim._protocol.events import field, session_of
from acpsim._rpc.codec import read_record
from acpsim._rpc.messages import Json, salvage
from acpsim._traffic.events import OTHER, Event, Side
from acpsim._transcript.contents import Contents, count
from acpsim._transcript.logs import extras
from acpsim._transcript.logs.evidence import (
    is_acp,
    method_named,
    opens_connection,
    sender,
    version_in,
)
from acpsim._transcript.logs.excerpts import in_excerpts
from acpsim._transcript.logs.marks import sides_of_echo, sides_of_marks
from acpsim._transcript.logs.parts import in_parts
from acpsim._transcript.logs.records import BARE, Record, in_document, in_lines, messages_of
from acpsim._transcript.logs.speakers import Speakers, only_side
from acpsim._transcript.logs.words import Mark

_DAY = 86400
_METHOD = re.compile(rb"""method\\*["']+\s*:\s*\\*["']+([\w/$]+)""")
_LISP = re.compile(rb"\(+(?:#\d+=\(+)?:direction\b")


def read_log(lines: Sequence[bytes], name: str) -> Contents:
    """`lines` are all of the file's, without space around them."""
    contents = Contents("proxy", {"end"})
    records = _find(lines, name)
    if _are_fragments(records) and (assembled := list(in_parts(lines))):
        records = assembled
        contents.unseen |= {"agent", "client"}
        contents.notes.append(
            "the log has only parts of messages: a missing id was made up, a body that does not "
            "fit its method was passed over, and some rules cannot be checked"
        )
    _check_protocol(records, name)
    shape = Counter(r.shape for r in records if r.kind != "damaged").most_common(1)[0][0]
    skipped = _skipped_lines(records, lines)
    records, sides = _sift(records, contents.notes)
    later = in_excerpts(records, lines, skipped)[1:]
    if not all(map(_begins_with_handshake, later)):
        contents.notes.append(
            f"the log is pasted together from {len(later) + 1:,} excerpts, "
            "so some rules cannot be checked"
        )
        contents.unseen |= {"agent", "client"}
    if later and _goes_against(sides, records):
        sides = {}  # the marks may be the excerpts' captions, or those of several loggers
    alone = None if sides else only_side(message for _, message in messages_of(records))
    if _begins_midway(records, alone):
        contents.notes.append("the log begins in mid-connection, so some rules cannot be checked")
        contents.unseen.add("start")
    if alone:
        contents.notes.append(
            f"the log has only the {alone}'s side, so some rules cannot be checked"
        )
        contents.unseen.add(OTHER[alone])
    _add_events(contents, records, later, sides, alone)
    by_side = Counter(event.side for event in contents.events if event.kind == "line")
    contents.notes.append(
        f"read as {printable(shape)}: {by_side['client']:,} from the client and "
        f"{by_side['agent']:,} from the agent, "
        f"going by {'the marks beside them' if sides else 'the protocol'}"
    )
    if rebuilt := sum(record.kind in ("rebuilt", "loose") for record in records):
        contents.notes.append(
            f'added the "jsonrpc" that the log lacks to {count(rebuilt, "message")}'
        )
    if skipped:
        first = printable(shorten(lines[skipped[0]][:400].decode(errors="replace"), 60))
        contents.notes.append(
            f"skipped {count(len(skipped), 'line')} without a message, "
            f"from line {skipped[0] + 1}: {first}"
        )
    return contents


def _sift(records: list[Record], notes: list[str]) -> tuple[list[Record], dict[Mark, Side]]:
    """The messages as they were on the wire, and the sides that their marks stand for."""
    if tags := extras.strip_tags(records):
        notes.append(f"took the logger's keys out of each message: {printable(shorten(str(tags)))}")
    ours = extras.without_other_protocols(records)
    if others := len(records) - len(ours):
        notes.append(f"left out {count(others, 'message')} of another protocol, such as MCP")
    if sides := sides_of_echo(ours):
        notes.append("the client gets its own messages back, as when the agent runs in a terminal")
        return ours, sides
    records = extras.without_other_hops(ours)
    if not (sides := sides_of_marks(records)) and any(record.above for record in records):
        for record in records:
            record.mark = record.above
        records = extras.without_other_hops(records)
        sides = sides_of_marks(records)
    records = extras.without_echoes(records, sides) if sides else records
    if copies := len(ours) - len(records):
        notes.append(
            f"left out {count(copies, 'message')} that the log repeats, such as on another hop"
        )
    return records, sides


def _are_fragments(records: list[Record]) -> bool:
    """Whether there is no whole message, and what was rebuilt is not ACP, or lacks its ids."""
    if any(record.kind == "whole" for record in records):
        return False
    messages = [message for _, message in islice(messages_of(records), 100)]
    for message in messages:
        method = method_named(message.get("method", ""))
        if method and not method.notification and "id" not in message:
            return True
    return not any(map(is_acp, messages))


def _find(lines: Sequence[bytes], name: str) -> list[Record]:
    start = next((n for n, line in enumerate(islice(lines, 100)) if _LISP.match(line)), None)
    if start is not None:
        from acpsim._transcript.logs.lisp import read_lisp

        end = max(n for n, line in enumerate(lines) if line.endswith(b")") or n == start) + 1
        text = b"\n".join(lines[start:end]).decode(errors="replace")
        return list(in_document(read_lisp(text, name), "agent-shell's traffic", start, end - start))
    records = list(in_lines(lines))
    whole = [record for record in records if record.kind == "whole"]
    if not whole:
        return records
    # Beside whole messages, a row that has a "method" only tells of one, unless it is logged
    # just as they are, or is all that there is of the other direction.
    marks = {record.mark for record in whole}
    records = [
        record
        for record in records
        if record.kind != "loose"
        and (record.kind != "rebuilt" or record.mark in marks or len(marks) == 1)
    ]
    if 2 * sum(record.shape == BARE for record in whole) > len(whole):
        for record in records:
            _keep_as_written(record, lines[record.line])
    return records


def _keep_as_written(record: Record, line: bytes) -> None:
    """Among bare messages, these are what was on the wire and no doing of a logger."""
    if record.kind == "rebuilt" and record.shape == BARE and record.lines == 1:
        record.kind, record.data = "whole", line
    elif record.kind == "whole" and line.startswith(b"\x1b") and line.endswith(record.data):
        record.data = line


def _check_protocol(records: list[Record], name: str) -> None:
    methods: dict[str, None] = {}
    only_errors = None
    for _, message in messages_of(records):
        if is_acp(message):
            return
        only_errors = only_errors is not False and "error" in message
        methods[shorten(message.get("method", ""), 40)] = None
    if only_errors is None:
        damaged = sum(record.kind in ("damaged", "whole") for record in records)
        raise InputError(
            f"{name} has neither a transcript's header on its first line nor any JSON-RPC message"
            + (f" that can be read; {damaged} are cut off or malformed" if damaged else "")
        )
    if not only_errors:
        named = ", ".join(islice(filter(None, methods), 5))
        raise InputError(
            f"{name} holds JSON-RPC, but not ACP; it may be a log of MCP or LSP"
            + (f" (its methods: {named})" if named else "")
        )


def _skipped_lines(records: list[Record], lines: Sequence[bytes]) -> list[int]:
    used = bytearray(len(lines))
    for line, number in {(record.line, record.lines) for record in records if record.lines > 1}:
        used[line : line + number] = b"\1" * number
    for record in records:
        used[record.line] = 1
    return [n for n, line in enumerate(lines) if line and not used[n]]


def _begins_midway(records: list[Record], alone: Side | None) -> bool:
    """Whether the handshake is missing: a call or two before it is a breach, and no cut."""
    for _, message in islice(messages_of(records), 5):
        if opens_connection(message) or (alone == "agent" and version_in(message) is not None):
            return False
        if alone != "agent" and ("method" not in message or session_of(message.get("params"))):
            break
    return True


def _begins_with_handshake(excerpt: list[Record]) -> bool:
    return any(opens_connection(message) for _, message in messages_of(excerpt[:1]))


def _goes_against(sides: dict[Mark, Side], records: list[Record]) -> bool:
    told = ((sides.get(record.mark), sender(message)) for record, message in messages_of(records))
    return any(marked and side and marked != side for marked, side in told)


def _add_events(
    contents: Contents,
    records: list[Record],
    later_excerpts: list[list[Record]],
    sides: dict[Mark, Side],
    alone: Side | None,
) -> None:
    speakers, process = Speakers(overlap=bool(sides), midway="start" in contents.unseen), 1
    excerpt_at = {excerpt[0].line: excerpt for excerpt in later_excerpts}
    damaged = []
    for record, at in zip(records, _times(records), strict=True):
        if excerpt := excerpt_at.pop(record.line, None):
            speakers.cross_seam((m, alone or sides.get(r.mark)) for r, m in messages_of(excerpt))
        side = alone or sides.get(record.mark)
        if record.kind == "damaged":
            damaged.append(record.line + 1)
            side = side or _sender_of_broken(record.data)
            if record is not records[-1]:
                contents.unseen |= {side} if side else {"agent", "client"}
                contents.events.append(Event(at, process, side or "agent", "cut", record.data))
            continue
        event = Event(at, process, side or "agent", "line", record.data)
        message = event.message or salvage(record.data)
        if record.kind == "stderr" or (message and not side and _is_remark(message)):
            event.side, event.kind = "agent", "stderr"
            event.data = record.data.decode(errors="replace")
        elif message:
            process, event.side = speakers.hear(message, side, len(contents.events))
            event.process = process
        elif not side:
            event.side = _sender_of_broken(record.data) or "agent"
        contents.events.append(event)
    if damaged:
        more = f", like {len(damaged) - 1:,} more" if damaged[1:] else ""
        contents.notes.append(f"the message on line {damaged[0]} is cut off or damaged{more}")
    if speakers.unwelcomed and "agent" not in contents.unseen:
        contents.notes.append(
            "the log lacks the answer to the handshake but has later ones, "
            "so some rules cannot be checked"
        )
        contents.unseen.add("agent")
    if speakers.guesses:
        guessed = count(speakers.guesses, "call")
        contents.notes.append(f"guessed the sender of {guessed} that ACP does not define")


def _sender_of_broken(data: bytes) -> Side | None:
    """The method often survives. Further into what is no JSON, the word may be content."""
    value = read_record(data)
    if value is None and (found := _METHOD.search(data[:120])):
        value = {"method": found[1].decode()}
    return sender({"method": field(str, value, "method")})


def _times(records: list[Record]) -> Iterator[float]:
    """Seconds since the first. They never run backwards, though a log may hold several clocks."""
    now, last = 0.0, None
    for record in records:
        if record.at is not None:
            step = 0.0 if last is None else record.at - last
            if step < -_DAY / 2 and record.at < _DAY:
                step += _DAY  # a time of day, past midnight
            if not -1 < step < 0:  # two threads may log a little out of order
                now, last = now + (step if 0 < step < 1e8 else 0), record.at
        yield round(now, 6)


def _is_remark(message: Json) -> bool:
    """Whether it is the logger's own report of a failure, which acpx prints as an error."""
    if "method" in message or "error" not in message or message["id"] is not None:
        return False
    return message["error"]["code"] not in (PARSE_ERROR, INVALID_REQUEST)
