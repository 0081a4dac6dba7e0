"""What a secret looks like in a text, and in the name of what holds it."""

import re
from collections.abc import Iterator
from typing import TypeAlias

from acpsim._base.match import REDACTED

Span: TypeAlias = tuple[int, int]

_WORDS = ("token", "secret", "password", "passwd", "passphrase", "credential", "credentials")
_HEADERS = ("authorization", "cookie")
_KINDS_OF_KEY = ("api", "access", "private", "secret", "signing")
_VARIABLE_ENDS = ("_KEY", "_PASS", "_PAT", "_AUTH")
_SECRET_WORD = (
    rf"(?i:(?<!progress)(?<!page)(?<!page_)(?:{'|'.join(_WORDS + _HEADERS)})"
    rf"|(?:{'|'.join(_KINDS_OF_KEY)})[-_]?key)|{'|'.join(_VARIABLE_ENDS)}"
)
SECRET_NAME = re.compile(rf"(?:{_SECRET_WORD})\Z")
SECRET_VARIABLE = re.compile(
    r"(?i)(?:^|[-_])(?:token|secret|password|key|pass|pat|auth|dsn)(?:[-_]|$)"
)

# How tokens begin, and how they go on.
_TOKENS = {
    ("sk-", "glpat-"): r"[\w-]{20,}",
    ("sk_live_", "sk_test_", "rk_live_", "rk_test_"): r"\w{16,}",
    ("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_"): r"\w{30,}",
    ("xox",): r"[abeprs]-[\w-]{10,}",
    ("AKIA", "ASIA"): r"[A-Z0-9]{16}\b",
    ("AIza",): r"[\w-]{35,}",
    ("ya29.",): r"[\w.-]{20,}",
    ("hf_", "npm_", "gsk_"): r"[A-Za-z0-9]{30,}",
    ("pypi-", "xai-"): r"[\w-]{40,}",
    ("eyJ",): r"[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*",
}
# A token begins a word, or follows an escaped line end or a colour code.
_TOKEN_START = r"(?:(?<![\w-])|(?<=\\[nrt])|(?<=\[\dm)|(?<=\[\d\dm))"
_VALUE = (
    r"(?:\\?[\"'](?P<quoted>[^\s\"'\\][^\"'\\\r\n]*+)"
    r"|(?P<bare>[^\s\"'\\&,;()\[\]{}<>]++)(?P<code>[(\[{])?)"
)

# The texts that a match can begin with, in any case, and the pattern. Its group is the secret.
_SHAPES = [
    *(
        (starts, rf"{_TOKEN_START}((?:{'|'.join(map(re.escape, starts))}){rest})")
        for starts, rest in _TOKENS.items()
    ),
    (
        ("-----BEGIN",),
        r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?:[\w+/=\s\\:,.]++|-(?!----))*+"
        r"(?:-----END [A-Z ]{0,40}-----)?)",
    ),
    (("bearer",), r"(?i)bearer +((?=[\w.~+/-]{0,64}\d)[\w.~+/-]{8,}=*|[\w.~+/-]{20,}=*)"),
    (
        ("authorization",),
        r"(?i)authorization\\?[\"']?[ \t]*+[:=][ \t]*+\\?[\"']?(?:basic|token) +([\w.~+/-]+=*)",
    ),
    (("cookie",), r"(?i)cookie: *+(?=[\w.-]{1,64}=)([^\r\n\"'\\]+)"),
    (("://",), r"://[^\s/:@\"']*+:([^\s/@\"']++)@"),
    # An env or header entry, in a message that was logged or cut off.
    (('"name"',), r"\"name\": ?\"[\w-]++\", ?\"value\": ?\"((?:[^\"\\]++|\\.)++)"),
    (
        _WORDS + _HEADERS + _KINDS_OF_KEY + _VARIABLE_ENDS,
        rf"(?:{_SECRET_WORD})\\?[\"']?(?P<sign>[ \t]*+[:=](?![:=])[ \t]*+){_VALUE}",
    ),
    (("--",), rf"(?<!\S)--[\w-]{{0,40}}?(?:{_SECRET_WORD}) ++(?!-){_VALUE}"),
]
_PATTERNS = [
    (start.lower().encode(), re.compile(pattern, re.ASCII))
    for starts, pattern in _SHAPES
    for start in starts
]


def find_shapes(text: str) -> Iterator[Span]:
    """Where `text` has the shape of a secret, in no order.

    Searching for the starts first is many times faster than letting the patterns search.
    """
    folded = text.encode("ascii", "replace").lower()  # one byte for each character
    for start, pattern in _PATTERNS:
        position = folded.find(start)
        while position >= 0:
            found = pattern.match(text, position)
            if found and not pattern.groupindex:
                yield found.span(1)
            elif found and _is_value(found):
                yield found.span("quoted" if found["quoted"] else "bare")
            position = folded.find(start, found.end() if found else position + 1)


def _is_value(found: re.Match[str]) -> bool:
    """Tells `token=abc123` from `token = lexer.next()`, `token: str` and `TOKEN=$TOKEN`."""
    value = found["quoted"] or found["bare"]
    if found["code"] or value.startswith(("$", "{", "<", REDACTED)):
        return False
    if found["quoted"]:
        return len(value) >= 4
    has_digit = any(map(str.isdigit, value))
    is_setting = found.groupdict().get("sign") == "=" and (has_digit or found[0][:2].isupper())
    return len(value) >= (4 if is_setting else 8) and (is_setting or has_digit)
