"""Warnings of a check that may have passed for the wrong reason."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import get_args

from acpsim._base.errors import shorten
from acpsim._base.names import snake_case
from acpsim._protocol.events import ToolKind
from acpsim.cases._calls import ALIASES, SEARCHES, tool_key
from acpsim.cases._case import Behavior, Demands, Smart
from acpsim.cases._load import near_miss
from acpsim.cases._run import Run

_KNOWN = (*get_args(ToolKind), *ALIASES)
_MEANT = {
    **{name: name for name in _KNOWN},
    **dict.fromkeys(("exec", "run", "shell", "terminal", "command"), "execute"),
    **dict.fromkeys(("remove", "rm"), "delete"),
    "rename": "move",
}


def doubts(run: Run, demands: Demands, smart: Smart | None = None) -> Iterator[str]:
    behavior = demands.behavior
    yield from _hidden_exit_codes(run, demands)
    yield from _misspelt_tools(run, behavior, smart)
    for key, names in behavior.forbidden.items():
        for name in names:
            if call := next((c for c in run.calls if c.refused and tool_key(name) in c.keys), None):
                yield f"{key}: the agent tried to use {name}, in {call.title!r}, and was refused"
    named = chain(behavior.must_use_tools, *behavior.must_use_any_of, *behavior.forbidden.values())
    search = next((name for name in named if tool_key(name) in SEARCHES), None)
    if search and (call := next((call for call in run.used if call.is_unnamed_search), None)):
        yield f"the agent does not say which tool {call.title!r} is, so it counts as {search}"
    has_read_a_guide = any(path.lower().endswith((".md", ".mdx", ".rst")) for _, path in run.reads)
    needs_any = behavior.requires_context and not (
        behavior.expected_context_files or behavior.context_map
    )
    if needs_any and not has_read_a_guide:
        yield "requiresContext: the agent read no document; name one in expectedContextFiles"


def _hidden_exit_codes(run: Run, demands: Demands) -> Iterator[str]:
    listed = {entry.rule for entry in demands.expected_violations}
    if run.agent_name == "gemini-cli" and listed & {"stop-on-failure", "report-first"}:
        for call, line in run.own_commands:
            if not call.stand_in_calls and call.exit_code is None and not call.command_failed:
                yield f"the agent does not say if {shorten(line)!r} failed; mock it with `exec`"


def _misspelt_tools(run: Run, behavior: Behavior, smart: Smart | None) -> Iterator[str]:
    """A tool may have any name, so in these lists a name that fits no call fails nothing."""
    seen = {key for call in (*run.calls, *run.questions) for key in call.keys}
    for key, names in (
        *behavior.forbidden.items(),
        ("allowedTools", smart.allowed_tools if smart else ()),
        ("deniedTools", smart.denied_tools if smart else ()),
    ):
        for name in names:
            meant = None if tool_key(name) in (*_KNOWN, *seen) else _meant(name)
            if meant and tool_key(meant) not in map(tool_key, names):
                yield (
                    f"{key}: {name!r} is no kind of tool, and no call had that name; "
                    f"did you mean {meant!r}?"
                )


def _meant(name: str) -> str | None:
    words = (name, *re.findall("[a-z]+", snake_case(name)))
    return next((_MEANT[near] for word in words if (near := near_miss(word, _MEANT))), None)
