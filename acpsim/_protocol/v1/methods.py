"""ACP v1's methods by name."""

from acpsim._protocol.dialect import fits as is_spotless
from acpsim._protocol.events import session_of, text_of
from acpsim._protocol.v1.dialect import V1
from acpsim._protocol.v1.table import METHODS

__all__ = ["METHODS", "is_spotless", "session_of", "text_of"]

accept_params, accept_result, load_shape = V1.accept_params, V1.accept_result, V1.shape
check_spelling = V1.check_spelling
