"""The fake agent's options, and the checks that refuse a bad one at the call."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal, TypedDict

import msgspec

from acpsim._base.errors import InputError, shorten, suggestion
from acpsim._fault import Fault
from acpsim._rpc.codec import encode
from acpsim._rpc.messages import Json
from acpsim._transcript.transcript import Transcript

PromptCapability = Literal["image", "audio", "embeddedContext"]
McpCapability = Literal["http", "sse"]


class AgentOptions(TypedDict, total=False):
    """What `fake_agent` and `configure` take, for editors and type checkers."""

    script: Mapping[Any, Any] | Sequence[tuple[Any, Any]] | str | os.PathLike[str] | None
    hooks: Mapping[str, Any] | None
    methods: Mapping[str, Callable[..., Any]] | None
    faults: Sequence[Fault | str] | None
    replay: Transcript | str | os.PathLike[str] | None
    load_session: bool
    load_error: str | None
    versions: Sequence[Literal[1, 2]]
    protocol_version: int | None
    session_id: str | None
    history: Sequence[str] | None
    config_options: Sequence[Json] | None
    reject_config: str | None
    agent_info: Json | None
    auth_methods: Sequence[str | Json]
    require_auth: bool
    logout: bool
    modes: Sequence[str | Json]
    commands: Sequence[str | Json]
    prompt_capabilities: Sequence[PromptCapability]
    mcp_capabilities: Sequence[McpCapability]
    list_sessions: bool
    page_size: int
    resume_session: bool
    close_session: bool
    delete_session: bool
    additional_directories: bool
    system_prompt: bool | Literal["override"]
    files: Mapping[str, str]
    strict: bool
    replay_pauses: bool
    replay_loose: bool
    chaos: int | None


class Options(msgspec.Struct, frozen=True, kw_only=True):
    """The options that are plain data. A script file can set each of them."""

    load_session: bool = True
    load_error: str | None = None
    versions: Annotated[list[Literal[1, 2]], msgspec.Meta(min_length=1)] = msgspec.field(
        default_factory=lambda: [1]
    )
    protocol_version: Annotated[int, msgspec.Meta(ge=0, le=65535)] | None = None
    session_id: str | None = None
    history: list[str] | None = None
    config_options: list[Json] | None = None
    reject_config: str | None = None
    agent_info: Json | None = None
    auth_methods: list[str | Json] = []
    require_auth: bool = False
    logout: bool = False
    modes: list[str | Json] = []
    commands: list[str | Json] = []
    prompt_capabilities: list[PromptCapability] = []
    mcp_capabilities: list[McpCapability] = []
    list_sessions: bool = False
    page_size: Annotated[int, msgspec.Meta(ge=1)] = 50
    resume_session: bool = False
    close_session: bool = False
    delete_session: bool = False
    additional_directories: bool = False
    system_prompt: bool | Literal["override"] = False
    files: dict[str, str] = {}
    strict: bool = False
    replay_pauses: bool = False
    replay_loose: bool = False
    chaos: int | None = None


# The options that hold behaviour. Each has a check of its own.
BEHAVIOURS = ("methods", "script", "hooks", "faults", "replay")

_NEEDED_KEYS = {
    "config_options": ("id",),
    "auth_methods": ("id", "name"),
    "modes": ("id", "name"),
    "commands": ("name", "description"),
}
_V2_KEYS = {"configId": "id", "methodId": "id", "groupId": "group"}
_CHOICES = {
    "versions": ("1", "2"),
    "prompt_capabilities": ("image", "audio", "embeddedContext"),
    "mcp_capabilities": ("http", "sse"),
    "system_prompt": ("True", "False", "override"),
}


def check_option(name: str, value: Any) -> Any:
    """The value as the agent keeps it: checked, and a copy of what the caller holds."""
    if name not in Options.__struct_fields__:
        known = Options.__struct_fields__ + BEHAVIOURS
        raise InputError(f"unknown option {name!r}{suggestion(name, known)}")
    try:
        encode(value)
        checked = getattr(msgspec.convert({name: msgspec.to_builtins(value)}, Options), name)
    except (msgspec.ValidationError, TypeError, UnicodeError) as error:
        problem = str(error).replace("`$.", "`").removesuffix(f" - at `{name}`")
        choices = f"; choose from {', '.join(_CHOICES[name])}" if name in _CHOICES else ""
        raise InputError(f"{name}={shorten(repr(value))}: {problem}{choices}") from None
    if name in ("config_options", "auth_methods"):
        checked = renamed(checked, _V2_KEYS)
    for item in (checked or ()) if name in _NEEDED_KEYS else ():
        for key in _NEEDED_KEYS[name] if isinstance(item, dict) else ():
            if not isinstance(item.get(key), str):
                raise InputError(f"{name}: {shorten(repr(item))} needs a text for {key!r}")
    return checked


def renamed(items: Any, names: Mapping[str, str]) -> Any:
    """A list of options with other names for their keys, and for those of their groups."""
    if not isinstance(items, list):
        return items
    return [
        {names.get(k, k): renamed(v, names) if k == "options" else v for k, v in item.items()}
        if isinstance(item, dict)
        else item
        for item in items
    ]


def with_changes(options: Options, changes: dict[str, Any]) -> Options:
    checked = {name: check_option(name, value) for name, value in changes.items()}
    return msgspec.structs.replace(options, **checked)
