"""Spellings of a key: ACP's camelCase, Python's snake_case, and kebab-case."""

import re
from functools import lru_cache


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|-", "_", name).lower()


def camel_case(name: str) -> str:
    """A leading underscore, as in `_meta`, stays."""
    return re.sub(r"(?<=[A-Za-z0-9])[_-]([a-z])", lambda match: match[1].upper(), name)


@lru_cache(maxsize=1024)
def fold(name: str) -> str:
    """What all the spellings of a name share: `loadSession`, `load_session`, `Load-Session`."""
    return re.sub(r"[\s_-]", "", name).lower()
