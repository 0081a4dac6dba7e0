"""Names of tools that are probably slips. A tool may have any name, so none can be refused."""

import re
from collections.abc import Iterator
from typing import get_args

from acpsim._base.names import snake_case
from acpsim._protocol.events import ToolKind
from acpsim.cases._activity import ALIASES, tool_key
from acpsim.cases._case import Behavior, Smart
from acpsim.cases._load import near_miss
from acpsim.cases._run import Run

_KNOWN = (*get_args(ToolKind), *ALIASES)
_MEANT = {
    **{name: name for name in _KNOWN},
    **dict.fromkeys(("exec", "run", "shell", "terminal", "command"), "execute"),
    **dict.fromkeys(("remove", "rm"), "delete"),
    "rename": "move",
}


def doubtful_tools(run: Run, behavior: Behavior, smart: Smart | None = None) -> Iterator[str]:
    """A sentence for each, from the lists in which a name that fits no call fails nothing."""
    seen = {key for call in (*run.calls, *run.questions) for key in call.keys}
    for key, names in (
        ("mustNotUseTools", behavior.must_not_use_tools),
        ("forbiddenTools", behavior.forbidden_tools),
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
