"""Which names say that their value is a secret."""

import re
from functools import lru_cache
from typing import Literal, TypeAlias

# A name that ends in a secret word is "sure". With more words after it, the value must tell.
Secrecy: TypeAlias = Literal["sure", "likely"] | None

_ANYWHERE = (
    *("token", "secret", "password", "passwd", "passphrase", "credential", "credentials"),
    *("authorization", "cookie"),
    *(f"{kind}key" for kind in ("api", "access", "private", "secret", "signing", "encryption")),
)
_NOT_FIRST = ("pass", "pwd")
_IN_CAPITALS = ("key", "pat", "auth", "pw")
_HARMLESS = ("progresstoken", "pagetoken")
# What follows a secret word in a name, if the value is only about the secret.
_ABOUT = frozenset({
    "algorithm", "at", "count", "description", "dir", "endpoint", "env", "expires", "expiry",
    "file", "format", "header", "id", "kind", "label", "length", "limit", "method", "mode", "name",
    "path", "provider", "scope", "scopes", "size", "sock", "source", "ttl", "type", "uri", "url",
    "usage", "var", "version",
})  # fmt: skip

# Each secret name holds one of these, in some case.
STEMS = ("token", "secret", "pass", "credential", "auth", "cookie", "key", "pw", "_pat")

# The recorder's own variables are few, so any doubt counts against them.
SECRET_VARIABLE = re.compile(
    r"(?i)(?:^|[-_])(?:token|secret|password|key|pass|pat|auth|dsn)(?:[-_]|$)"
)


def secrecy(name: str) -> Secrecy:
    return _secrecy(name[-100:])


def describes(name: str) -> bool:
    """Whether a member of a secret, such as its `type` or `provider`, is only about it."""
    return not _ABOUT.isdisjoint(_words(name)[-1:])


def looks_random(value: str) -> bool:
    """Whether a value could be a made-up secret, and is no word, number, sentence or path."""
    is_mixed = re.search(r"\d", value) and re.search("[A-Za-z]", value)
    is_place = re.search(r"\s|://|^[/.~]|/[\w-]++\.\w{1,4}\b", value)
    return len(value) >= 8 and bool(is_mixed) and not is_place


@lru_cache(4096)
def _secrecy(name: str) -> Secrecy:
    name = re.split(r"[^\w-]", name)[-1]  # `token.py` is a file, and `db.token` a setting
    words = _words(name)
    for index in reversed(range(len(words))):
        word, so_far = words[index], "".join(words[: index + 1])
        if word in _ABOUT:
            break
        is_short = word in _NOT_FIRST or (word in _IN_CAPITALS and f"_{word.upper()}" in name)
        if (so_far.endswith(_ANYWHERE) and not so_far.endswith(_HARMLESS)) or (index and is_short):
            return "sure" if index == len(words) - 1 else "likely"
    return None


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
