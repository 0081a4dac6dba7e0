"""Reads the times that loggers write, as seconds since a moment of their own."""

import re
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

_CLOCK = re.compile(
    r"(?:(?<!\d)(\d{4})[-/](\d\d)[-/](\d\d)[T _]|(?<![\d:]))(\d\d?):(\d\d):(\d\d)(?:[.,](\d{1,9}))?"
)
_ELAPSED = re.compile(
    r"(?<![\w.])(\d{1,19}(?:\.\d{1,9})?) ?(ms|s)\b|^\W{0,9}(\d{1,19}\.\d+|\d{10,19})\b"
)
_KEY = re.compile(
    r"(?i)[_@]*(?:ts|t|at|time|timestamp|date|elapsed|offset|rel|mono\w*?|\w+(?:_|(?-i:(?=A)))at)"
    r"(?:_?(?:unix|epoch|utc|iso))?_?(ns|us|ms|millis|s|secs?|seconds)?|(ms)"
)
_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "millis": 1e-3}


def time_in_text(text: str) -> float | None:
    if clock := _CLOCK.search(text):
        hours, minutes, seconds = map(int, clock.group(4, 5, 6))
        of_day = hours * 3600 + minutes * 60 + seconds + float(f"0.{clock[7] or 0}")
        return _midnight(*clock.group(1, 2, 3)) + of_day
    if elapsed := _ELAPSED.search(text):
        return _seconds(float(elapsed[1] or elapsed[3]), elapsed[2])
    return None


def time_in_field(key: str, value: Any) -> float | None:
    if (unit := _unit_of(key)) is None:
        return None
    if type(value) is str:
        return time_in_text(value[:100])
    if type(value) not in (int, float) or not 0 <= value < 1e20:
        return None
    return _seconds(value, unit)


@lru_cache(maxsize=256)
def _unit_of(key: str) -> str | None:
    """The unit that a key names, which may be empty; None if it does not name a time."""
    found = _KEY.fullmatch(key) if len(key) < 40 else None
    return found and (found[1] or found[2] or "").lower()


def _seconds(value: float, unit: str | None) -> float:
    if unit:
        return value * _SECONDS.get(unit, 1)
    # The size of a time since 1970 tells its unit. Smaller whole numbers are milliseconds.
    for least, scale in ((1e17, 1e-9), (1e14, 1e-6), (1e11, 1e-3), (1e9, 1)):
        if value >= least:
            return value * scale
    return value / 1000 if type(value) is int else value


@lru_cache(maxsize=16)
def _midnight(year: str | None, month: str, day: str) -> float:
    try:
        return datetime(int(year), int(month), int(day), tzinfo=UTC).timestamp() if year else 0
    except ValueError:
        return 0
