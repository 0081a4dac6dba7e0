"""Finds the values that a text gives to secret names, and tells them from source code."""

import re
from collections.abc import Iterator

from acpsim._base.match import REDACTED
from acpsim._record.secret_names import STEMS, looks_random, secrecy
from acpsim._record.secret_shapes import Span, occurrences

_QUOTE = r"""\\?["'`]"""
_NAME_AND_SIGN = re.compile(
    rf"""(?P<name>[\w-]{{1,64}}+)(?P<closed>{_QUOTE}\]?)?(?:
        (?P<sign>(?::\ \w++(?=\ =))?[ \t]*+(?::=|=>|[:=](?![:=]))[ \t]*+)
      | (?P<pair>(?:[\s,]|\\n){{1,80}}+(?:{_QUOTE})?(?i:[a-z]{{0,12}}?value)(?:{_QUOTE})?
                 [ \t]*+[:=][ \t]*+)
      | (?P<beside>>|,\ ?(?={_QUOTE})|[ \t]++(?:is:?\ )?+(?!-))
    )""",
    re.ASCII | re.VERBOSE,
)
_QUOTED = re.compile(rf"[bru]?({_QUOTE})(?!\s)((?:(?!\1)(?:[^\\\r\n]|\\.))++)")
# A quote or a backslash may stand in a password, but not one that closes a string or ends a line.
_BARE = re.compile(r"""(?:[^\s"'`\\&<]++|["'`](?=\w)|\\(?![nrt"'])|&(?!&)|<(?!/))++""")
_REFERENCE = re.compile(r"\$[({]|\$[A-Za-z_]\w*+(?![^/:.,;)])|[{<]|(?:\w+ )?%s\b")
_CALL = re.compile(r"""[\w.]++[(\[](?:["')]|$)""")
_CODE = re.compile(r"[(\[]|[A-Za-z_.]++[(\[{,;)<]|\w*[._][\w.]*+[(\[]")
_ENOUGH_TO_TELL = 200  # characters of a value


def find_assigned(text: str, folded: bytes) -> Iterator[Span]:
    for stem in STEMS:
        done = 0
        for position in occurrences(stem, folded):
            found = _NAME_AND_SIGN.match(text, position) if position >= done else None
            if found and (span := _secret_after(found)):
                done = span[1]
                yield span


def _secret_after(found: re.Match[str]) -> Span | None:
    text, start = found.string, found.end()
    earlier = text[max(found.start() - 64, 0) : found.start()]
    lead = earlier.rstrip("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-")
    name, mark = earlier[len(lead) :] + found["name"], lead[-1:]
    certainty = "sure" if (mark, name.lower()) == (";", "pwd") else secrecy(name)
    if certainty is None or (found["beside"] and certainty != "sure"):
        return None
    if found["pair"] and not re.search(r"(?i)(?:name|key)\W{1,6}$", lead):
        return None
    is_quoted = bool(re.match(f"[bru]?{_QUOTE}", text[start : start + 3]))

    def value(limit: int) -> Span:
        if is_quoted:
            return quoted.span(2) if (quoted := _QUOTED.match(text, start, limit)) else (0, 0)
        bare = whole[0] if (whole := _BARE.match(text, start, limit)) else ""
        if found["sign"] == "=" and mark in ("?", "&", ";"):  # a query, or a connection string
            bare = bare.partition(mark.replace("?", "&"))[0]
        return start, start + len(bare.rstrip(",;)]}>"))

    begin, end = value(start + _ENOUGH_TO_TELL)
    head = text[begin:end]
    is_variable = found["sign"] == "=" and name.isupper()
    if _REFERENCE.match(head) or text.startswith(REDACTED, begin):
        return None
    if not is_quoted and (_CALL if is_variable else _CODE).match(
        text, start, start + len(head) + 1
    ):
        return None
    if certainty == "likely":
        is_secret = looks_random(head) or (is_variable and len(head) >= 6 and not head.isdigit())
    elif found["beside"] and not name.startswith("--"):
        is_secret = looks_random(head) and len(head) >= 10
    elif is_quoted or is_variable or found["pair"]:
        is_secret = len(head) >= 4
    else:
        is_secret = len(head) >= (4 if found["sign"] == "=" else 8) and bool(re.search(r"\d", head))
    if not is_secret:
        return None
    return (begin, end) if len(head) < _ENOUGH_TO_TELL / 2 else value(len(text))
