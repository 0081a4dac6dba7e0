"""What a secret looks like in a text."""

import re
from collections.abc import Iterator
from typing import TypeAlias

Span: TypeAlias = tuple[int, int]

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
# A token begins a word, or follows an escaped line end or a colour code that has lost its escape.
_TOKEN_START = (
    r"(?:(?<![A-Za-z0-9])(?<![A-Za-z0-9]-)|(?<=\\[nrt])|(?<=\[\dm)|(?<=[\[;]\d\dm)|(?<=\[K))"
)
_ARGUMENT = r"(?![$-])((?:(?<=[\"'])[^\"'\r\n]++|[^\s\"']++)(?:[\"']\w[^\s\"']*+)*+)"
_IN_COMMAND = r"\b[^\n|;]{0,400}?"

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
    # A password may hold `@` and `/`, but a port with a path is none.
    (
        ("://",),
        r"://[^\s/:\"']{0,100}+:(?![$]?[{]|\d++[/?#,])([^\s\"]{1,200}?)@(?![^\s/\"',]{0,200}@)",
    ),
    (
        ("curl",),
        rf"curl{_IN_COMMAND} (?:-[a-zA-Z]{{0,5}}u ?|--(?:proxy-)?user[ =])"
        rf"[^\s:]{{0,100}}+:{_ARGUMENT}",
    ),
    (("mysql", "mariadb"), rf"m(?:ysql|ariadb)\w*+ (?:[^\n|;]{{0,400}}? )?-p[\"']?{_ARGUMENT}"),
    (("sshpass",), rf"sshpass -p ?[\"']?{_ARGUMENT}"),
    ((" login",), rf" login{_IN_COMMAND} -p [\"']?{_ARGUMENT}"),
    # An env or header entry, in a message that was logged or cut off.
    (('"name"',), r"\"name\": ?\"[\w-]++\", ?\"value\": ?\"((?:[^\"\\]++|\\.)++)"),
]
_PATTERNS = [
    (start.lower(), re.compile(pattern, re.ASCII))
    for starts, pattern in _SHAPES
    for start in starts
]
STARTS = [start for start, _ in _PATTERNS]


def fold(text: str) -> bytes:
    """The text in lower case, with one byte for each character."""
    return text.encode("ascii", "replace").lower()


def occurrences(part: str, folded: bytes) -> Iterator[int]:
    """Searching for where a pattern can start is many times faster than letting it search."""
    wanted = part.encode()
    position = folded.find(wanted)
    while position >= 0:
        yield position
        position = folded.find(wanted, position + 1)


def find_shapes(text: str, folded: bytes) -> Iterator[Span]:
    """Where `text` has the shape of a secret, in no order."""
    for start, pattern in _PATTERNS:
        done = 0
        for position in occurrences(start, folded) if start.encode() in folded else ():
            if position >= done and (found := pattern.match(text, position)):
                done = found.end()
                yield found.span(1)
