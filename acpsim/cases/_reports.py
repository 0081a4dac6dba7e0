"""What is kept of a run of cases: its results as JSON and for JUnit, and transcripts."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from copy import copy
from typing import Any, get_args

import msgspec

from acpsim._files import write_atomically
from acpsim._files.junit import Status
from acpsim._record.redact import Redactor
from acpsim._record.redacting_log import redacted
from acpsim._rpc.codec import encode
from acpsim._transcript.transcript import Transcript
from acpsim.cases._case import Case
from acpsim.cases._result import CaseResult, remarks

# A case with its result, or with why it was skipped.
Row = tuple[Case, CaseResult | str]


def without_secrets(transcript: Transcript, headers: Iterable[tuple[str, str]] = ()) -> Transcript:
    """A real agent inherits our environment, and may print what it holds."""
    tokens = {f"{name}_TOKEN": value.rpartition(" ")[2] for name, value in headers}
    clean = copy(transcript)
    clean.events = redacted(transcript.events, Redactor({**os.environ, **tokens}))
    return clean


def write_json(path: str, rows: list[Row], complete: bool) -> None:
    counts = Counter(map(status_of, rows))
    report = {"format": "acpsim-results", "version": 1, "complete": complete}
    report |= {status: counts[status] for status in get_args(Status)}
    data = encode({**report, "results": list(map(_as_json, rows))})
    write_atomically(path, _indented(data) + b"\n")


def junit_tests(rows: list[Row]) -> Iterator[tuple[str, Status, str, float]]:
    """CI services keep one result for each name."""
    uses = Counter(case.id for case, _ in rows)
    for case, result in rows:
        name = case.id if uses[case.id] == 1 else f"{case.id} ({case.path})"
        seconds = 0 if isinstance(result, str) else result.seconds
        yield name, status_of((case, result)), message_of((case, result)), seconds


def _indented(data: bytes) -> bytes:
    try:
        return msgspec.json.format(data)
    except msgspec.DecodeError:  # it refuses a lone surrogate, which an agent may send
        return data


def _as_json(row: Row) -> dict[str, Any]:
    case, result = row
    keys = ("id", "name", "path", "category", "tags", "unenforced")
    about = {key: getattr(case, key) for key in keys} | {"status": status_of(row)}
    if isinstance(result, str):
        return about | {"passed": False, "error": result}
    keys = ("passed", "error", "failures", "warnings", "violations", "text")
    return (
        about
        | {key: getattr(result, key) for key in keys}
        | {
            "stopReason": result.stop_reason,
            "toolCalls": result.tool_calls,
            "commands": result.commands,
            "digest": result.digest,
            "seconds": round(result.seconds, 3),
        }
    )


def status_of(row: Row) -> Status:
    return "skipped" if isinstance(row[1], str) else "passed" if row[1].passed else "failed"


def message_of(row: Row) -> str:
    return row[1] if isinstance(row[1], str) else "\n".join([*row[1].failures, *remarks(row[1])])
