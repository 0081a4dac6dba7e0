"""ACP v1's methods, and what a forgiving receiver makes of their params and results."""

import re
from functools import cache, lru_cache
from importlib import import_module
from typing import Any, Literal, cast

import msgspec

from acpsim._base.errors import INVALID_PARAMS, InputError, RpcError
from acpsim._base.names import snake_case
from acpsim._rpc.messages import Json


class Method(msgspec.Struct, frozen=True):
    """`side` handles it, and the spec's `page` tells of it. Its shapes are named, not imported."""

    side: Literal["agent", "client", "both"]
    page: str
    params: str
    result: str | None = None

    @property
    def notification(self) -> bool:
        return self.result is None


_EMPTY = "Shape"
_SESSION = "InSession"
_TERMINAL = "workspace.InTerminal"

METHODS = {
    "initialize": Method(
        "agent", "initialization", "initialization.Initialize", "initialization.Initialized"
    ),
    "authenticate": Method("agent", "authentication", "initialization.Authenticate", _EMPTY),
    "logout": Method("agent", "authentication", _EMPTY, _EMPTY),
    "session/new": Method("agent", "session-setup", "sessions.New", "sessions.Created"),
    "session/load": Method("agent", "session-setup", "sessions.Load", "sessions.Opened"),
    "session/resume": Method("agent", "session-setup", "sessions.Resume", "sessions.Opened"),
    "session/close": Method("agent", "session-setup", _SESSION, _EMPTY),
    "session/list": Method("agent", "session-list", "sessions.List", "sessions.Page"),
    "session/delete": Method("agent", "session-delete", _SESSION, _EMPTY),
    "session/set_mode": Method("agent", "session-modes", "settings.SetMode", _EMPTY),
    "session/set_config_option": Method(
        "agent", "session-config-options", "settings.SetOption", "settings.ConfigOptions"
    ),
    "session/prompt": Method("agent", "prompt-turn", "content.Prompt", "content.TurnEnd"),
    "session/cancel": Method("agent", "prompt-turn", _SESSION),
    "session/update": Method("client", "prompt-turn", "updates.SessionUpdate"),
    "session/request_permission": Method(
        "client", "tool-calls", "tools.AskPermission", "tools.Permission"
    ),
    "fs/read_text_file": Method(
        "client", "file-system", "workspace.ReadFile", "workspace.FileText"
    ),
    "fs/write_text_file": Method("client", "file-system", "workspace.WriteFile", _EMPTY),
    "terminal/create": Method(
        "client", "terminals", "workspace.CreateTerminal", "workspace.Terminal"
    ),
    "terminal/output": Method("client", "terminals", _TERMINAL, "workspace.Output"),
    "terminal/wait_for_exit": Method("client", "terminals", _TERMINAL, "workspace.Exit"),
    "terminal/kill": Method("client", "terminals", _TERMINAL, _EMPTY),
    "terminal/release": Method("client", "terminals", _TERMINAL, _EMPTY),
    "elicitation/create": Method(
        "client", "elicitation", "elicitation.Question", "elicitation.Answer"
    ),
    "elicitation/complete": Method("client", "elicitation", "elicitation.Complete"),
    "$/cancel_request": Method("both", "cancellation", "CancelRequest"),
}


def accept_params(method: str, params: Any) -> Json:
    """The params as a forgiving receiver takes them, or RpcError -32602 that names the field.

    They are the same object if all is well, and otherwise a copy without what is forgiven. None
    counts as {}. The params of a method outside the protocol are not checked.
    """
    try:
        # With no `dec_hook` this takes half the time, and only params with a choice miss it.
        msgspec.convert(params, _params_shape(method))
    except (msgspec.ValidationError, UnicodeEncodeError):
        return _accept(METHODS[method].params if method in METHODS else None, params, "params")
    spotless: Json = params
    return spotless


def accept_result(method: str, result: Any) -> Json:
    """As `accept_params`, for the result of a request."""
    known = METHODS.get(method)
    return _accept(known.result if known else None, result, "result")


def session_of(params: Any) -> str | None:
    session_id = params.get("sessionId") if isinstance(params, dict) else None
    return session_id if isinstance(session_id, str) else None


def text_of(block: Any) -> str | None:
    """The text of a content block, or None if it is of another type, or broken."""
    match block:
        case {"type": "text", "text": str(text)}:
            return text
    return None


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


@cache
def load_shape(name: str) -> Any:
    topic, _, shape = name.rpartition(".")
    module = f"v1.types.{topic}" if topic else "shapes"
    return getattr(import_module(f"acpsim._protocol.{module}"), shape)


def is_spotless(value: Any, shape: Any) -> bool:
    """The quick check. False does not mean wrong: `flaws.examine` has the last word."""
    try:
        msgspec.convert(value, shape, dec_hook=_choose)
    except (msgspec.ValidationError, UnicodeEncodeError):  # the latter for a lone surrogate
        return False
    return True


@lru_cache(maxsize=64)
def _params_shape(method: str) -> Any:
    return load_shape(METHODS[method].params) if method in METHODS else dict


def _choose(choice: Any, value: Any) -> Any:
    msgspec.convert(value, choice.options(value)[0], dec_hook=_choose)
    return choice()


def _accept(name: str | None, value: Any, part: str) -> Json:
    accepted: Json = {} if value is None else value
    if name is None or is_spotless(accepted, load_shape(name)):
        return accepted
    from acpsim._protocol.validation import examine

    mended, flaws = examine(accepted, load_shape(name), part)
    for flaw in flaws:
        if flaw.weight == "refused":
            raise RpcError(INVALID_PARAMS, f"Invalid {part}: {flaw}")
    return cast(Json, mended)
