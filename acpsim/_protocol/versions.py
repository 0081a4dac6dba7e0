"""The dialect for each version of the protocol."""

from acpsim._protocol.dialect import Dialect
from acpsim._protocol.v1.dialect import V1


def dialect_for(version: int | None = None) -> Dialect:
    """A version that is unknown, or not known yet, is read as v1."""
    return V1
