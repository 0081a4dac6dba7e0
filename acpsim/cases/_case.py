"""What a case file holds. The keys are those of OpenAgentsControl's evals, and some of our own."""

import posixpath
import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta, Struct

from acpsim._base.errors import InputError
from acpsim._protocol.events import StopReason, ToolStatus
from acpsim._protocol.shapes import Count
from acpsim.services import Service

Milliseconds: TypeAlias = Annotated[int, Meta(ge=0, le=2**31 - 1)]


def _check_tools(*names: str) -> None:
    for name in names:
        if "," in name:
            raise InputError(f"{name!r} would be the name of one tool; write a list: [{name}]")


class Text(Struct, frozen=True, kw_only=True):
    """What a text must be like."""

    equals: str | None = None
    contains: tuple[str, ...] = ()
    not_contains: tuple[str, ...] = ()
    matches: tuple[re.Pattern[str], ...] = ()
    description: str = ""


class Prompt(Struct, frozen=True, kw_only=True):
    text: str
    delay_ms: Milliseconds = 0
    expect_context: bool | None = None
    context_file: str | None = None
    waives_approval: bool | None = None

    @property
    def needs_context(self) -> bool:
        return bool(self.context_file) if self.expect_context is None else self.expect_context


class Outcome(Struct, frozen=True, kw_only=True):
    """How a mocked command ends."""

    code: int = 0
    stdout: str | None = None
    stderr: str | None = None


class Mock(Outcome, frozen=True, kw_only=True):
    when: str | None = None
    matches: re.Pattern[str] | None = None
    sequence: tuple[Outcome, ...] = ()

    def __post_init__(self) -> None:
        if (self.when is None) == (self.matches is None):
            raise InputError(
                "a command has either `when` (the exact line) or `matches` (a pattern)"
            )
        if self.sequence and (self.code or self.stdout or self.stderr):
            raise InputError("with `sequence`, put `code`, `stdout` and `stderr` in its items")


class Smart(Struct, frozen=True, kw_only=True):
    allowed_tools: tuple[str, ...] = ()
    denied_tools: tuple[str, ...] = ()
    approve_patterns: tuple[re.Pattern[str], ...] = ()
    deny_patterns: tuple[re.Pattern[str], ...] = ()
    max_approvals: Count | None = None
    default_decision: bool | Literal["approve", "allow", "deny", "reject"] | None = None

    def __post_init__(self) -> None:
        _check_tools(*self.allowed_tools, *self.denied_tools)


StrategyType: TypeAlias = Literal["auto-approve", "auto-deny", "smart"]


class Strategy(Struct, frozen=True, kw_only=True):
    type: StrategyType
    config: Smart | None = None

    def __post_init__(self) -> None:
        if self.config and self.type != "smart":
            raise InputError(f"{self.type} takes no `config`; remove it, or write `type: smart`")


class Behavior(Struct, frozen=True, kw_only=True):
    must_use_tools: tuple[str, ...] = ()
    must_use_any_of: tuple[tuple[str, ...], ...] = ()
    must_not_use_tools: tuple[str, ...] = ()
    forbidden_tools: tuple[str, ...] = ()
    min_tool_calls: Count = 0
    max_tool_calls: Count | None = None
    requires_approval: bool = False
    requires_context: bool = False
    expected_context_files: tuple[str, ...] = ()
    context_map: dict[str, str | None] | None = None
    expected_response: str | tuple[str, ...] | Text | None = None

    def __post_init__(self) -> None:
        _check_tools(*self.must_use_tools, *self.must_not_use_tools, *self.forbidden_tools)
        _check_tools(*(tool for tools in self.must_use_any_of for tool in tools))
        if self.max_tool_calls is not None and self.max_tool_calls < self.min_tool_calls:
            raise InputError("minToolCalls is above maxToolCalls, so no agent could pass")

    @property
    def forbidden(self) -> dict[str, tuple[str, ...]]:
        """The tools that the agent must not use, by the key that lists them."""
        return {"mustNotUseTools": self.must_not_use_tools, "forbiddenTools": self.forbidden_tools}


class ExpectedViolation(Struct, frozen=True, kw_only=True):
    rule: str
    should_violate: bool
    severity: Literal["error", "warning", "info"] = "error"
    description: str = ""


class ExpectedCall(Struct, frozen=True, kw_only=True):
    name: str | None = None
    title: str | Text | None = None
    status: ToolStatus | None = None
    output: str | Text | None = None

    def __post_init__(self) -> None:
        if self.name is None and self.title is None:
            raise InputError("say which tool call this is, by its `name` (or kind) or its `title`")


class Expected(Struct, frozen=True, kw_only=True):
    stop_reason: StopReason | None = None
    text: str | Text | None = None
    files: dict[str, str | Text | None] = {}
    commands: tuple[str | Text, ...] | None = None
    tool_calls: tuple[str | ExpectedCall, ...] = ()
    digest: str | None = None


class Demands(Struct, frozen=True, kw_only=True):
    """The part of a case that a run is judged by."""

    behavior: Behavior = Behavior()
    expected_violations: tuple[ExpectedViolation, ...] = ()
    expected: Expected = Expected()


class Case(Struct, frozen=True, kw_only=True):
    """A loaded case. Get one from `load_case`.

    `id`, `name`, `description`, `category`, `tags` and `timeout` (in milliseconds) are as in the
    file. `path` is that file, if there is one. `unenforced` names the keys and rules in it that
    acpsim does not check. The other attributes are private.
    """

    id: str
    name: str
    description: str
    category: str
    tags: tuple[str, ...]
    timeout: int
    path: str | None
    unenforced: tuple[str, ...]
    _prompts: tuple[Prompt, ...]
    _files: dict[str, str]
    _mocks: tuple[Mock, ...]
    _fake_agent: dict[str, Any] | None
    _services: dict[str, Callable[[], Service]]
    _mode: str | None
    _config: dict[str, str]
    _strategy: Strategy
    _demands: Demands

    def __repr__(self) -> str:
        return f"<Case {self.id!r}>"


def tidy_path(path: str) -> str:
    """A path with forward slashes and no `.` parts."""
    return posixpath.normpath(path.strip().replace("\\", "/"))
