"""Matchers, which pick an answer by a text, and sequences of answers."""

import re
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from acpsim._base.errors import InputError, shorten

Matcher: TypeAlias = str | re.Pattern[str] | Callable[[str], object]

# What a recording holds in place of a secret. In a replay it matches anything.
REDACTED = "[redacted]"


class Series:
    """What `sequence` returns. It holds no position: whoever plays it counts the uses."""

    def __init__(self, answers: tuple[Any, ...]) -> None:
        self.answers = answers

    def at(self, uses: int) -> Any:
        """The answer that is due after `uses` earlier ones."""
        return self.answers[min(uses, len(self.answers) - 1)]

    def __repr__(self) -> str:
        return f"sequence({', '.join(map(repr, self.answers))})"


def sequence(*answers: Any) -> Series:
    """Give the first answer the first time, the second the next time, and the last ever after.

    The position belongs to the agent or the host, so one sequence can serve many tests.
    """
    if not answers:
        raise InputError("sequence() needs at least one answer")
    if any(isinstance(answer, Series) for answer in answers):
        raise InputError("a sequence cannot hold a sequence; list all the answers in one")
    return Series(answers)


def check_matcher(matcher: object) -> None:
    if isinstance(matcher, re.Pattern):
        if not isinstance(matcher.pattern, str):
            raise InputError(f"{matcher!r} matches bytes; compile it from a str")
    elif not isinstance(matcher, str) and not callable(matcher):
        raise InputError(
            f"{matcher!r} is no matcher; use an exact text, re.compile(…) or a function of the text"
        )


def match(matcher: Matcher, text: str) -> object:
    """Something true if `text` matches: for a pattern, which is searched, the `re.Match`."""
    if isinstance(matcher, str):
        return matcher.strip() == text
    if isinstance(matcher, re.Pattern):
        return matcher.search(text)
    return matcher(text)


def describe(matcher: Matcher) -> str:
    if isinstance(matcher, str | re.Pattern):
        return repr(matcher)
    code = getattr(matcher, "__code__", None)
    where = f" ({code.co_filename}:{code.co_firstlineno})" if code else ""
    return f"{getattr(matcher, '__name__', matcher)}{where}"


def explain_miss(matchers: Iterable[Matcher], text: str) -> str:
    """Name the rule that comes nearest to `text`, and show where the two differ."""
    from difflib import SequenceMatcher, ndiff

    rules = list(matchers)
    texts = {m: m if isinstance(m, str) else m.pattern for m in rules if not callable(m)}
    if not texts:
        return f"the rules are {', '.join(map(describe, rules))}" if rules else "there are no rules"
    got = shorten(text, 300)
    nearest = max(texts, key=lambda rule: SequenceMatcher(None, texts[rule][:300], got).ratio())
    wanted = shorten(texts[nearest], 300)
    difference = "".join(ndiff([f"{wanted!r}\n"], [f"{got!r}\n"]))
    return f"the nearest rule is {shorten(describe(nearest), 300)}\n{difference.rstrip()}"
