"""ACP v1's methods by name."""

import re

from acpsim._base.errors import InputError
from acpsim._base.names import snake_case
from acpsim._protocol.dialect import fits as is_spotless
from acpsim._protocol.events import session_of, text_of
from acpsim._protocol.v1.dialect import V1
from acpsim._protocol.v1.table import METHODS

__all__ = ["METHODS", "is_spotless", "session_of", "text_of"]

accept_params, accept_result, load_shape = V1.accept_params, V1.accept_result, V1.shape


def check_spelling(method: str) -> None:
    """Refuse a slip of the pen. Other unknown names may be an extension's, or a newer ACP's."""
    # session/set_model is an unstable method, one letter from a stable one.
    if method in METHODS or method == "session/set_model" or method.startswith("_"):
        return
    from difflib import get_close_matches

    words = set(re.split("[/_]", snake_case(method)))
    near = get_close_matches(method, METHODS, n=1, cutoff=0.8)
    near += [name for name in METHODS if words <= set(re.split("[/_]", name))]
    if near:
        raise InputError(f"unknown method {method!r}; did you mean {near[0]!r}?")
