"""Finds where a person has pasted a log together, and so may have left messages out."""

import re
from bisect import bisect
from collections.abc import Sequence
from itertools import groupby

from acpsim._transcript.logs.records import Record

# Markdown's fences and headings, HTML's blocks, and the signs for an omission. A single `#` is
# none, as loggers write such comments within a run.
_SEAM = re.compile(
    r"[>\s]*(?:```|~~~|#{2,6} |</?(?:pre|code|details)\b)"
    r"|\W{0,9}(?:\.\.\.|…|(?i:snip|omitted|truncated)\b)"
)


def in_excerpts(
    records: Sequence[Record], lines: Sequence[bytes], skipped: Sequence[int]
) -> list[list[Record]]:
    """The stretches that no seam divides. A logger's own lines among the messages are none."""
    seams = [n for n in skipped if _is_seam(lines, n)]
    return [list(group) for _, group in groupby(records, lambda one: bisect(seams, one.line))]


def _is_seam(lines: Sequence[bytes], n: int) -> bool:
    leads_in = lines[n].endswith(b":") and n + 1 < len(lines) and not lines[n + 1]  # as prose does
    return leads_in or bool(_SEAM.match(lines[n][:80].decode(errors="replace")))
