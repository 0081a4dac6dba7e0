"""What an agent is set to do: its options, script, hooks and faults, all checked."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from acpsim._agent.faults import CheckedFault, draw_chaos, read_faults
from acpsim._agent.options import BEHAVIOURS, Options, with_changes
from acpsim._agent.script.rules import (
    Answer,
    Hooks,
    Reactions,
    Script,
    fixed_steps,
    read_default,
    read_hooks,
    read_reactions,
    read_script,
)
from acpsim._agent.store import Store
from acpsim._base.match import Series

if TYPE_CHECKING:
    from acpsim._agent.replay.recording import Recording


class Behaviour:
    options = Options()
    methods: Mapping[str, Callable[..., Any]] = MappingProxyType({})
    script = Script([])
    default: Answer | None = None
    reactions: Reactions = MappingProxyType({})
    hooks: Hooks = MappingProxyType({})
    faults: Sequence[CheckedFault] = ()
    chaos: Sequence[CheckedFault] = ()
    replay: Recording | None = None

    def configure(self, given: dict[str, Any], store: Store) -> None:
        """Check all the changes, then make them: a bad one leaves everything as it was."""
        if isinstance(given.get("script"), str | os.PathLike):
            from acpsim._agent.script.file import load_options

            loaded = load_options(given["script"])
            given = {**loaded, **given, "script": loaded.get("script")}
        data = {name: value for name, value in given.items() if name not in BEHAVIOURS}
        options = with_changes(self.options, data) if data else self.options
        read = {name: _read(name, given[name]) for name in BEHAVIOURS if name in given}

        self.options = options
        for name, value in read.items():
            setattr(self, name, value)
            store.forget_counts(f"{name}/")
        self.chaos = [] if options.chaos is None else draw_chaos(options.chaos, self.faults)

    def counts_spawns(self) -> bool:
        """Whether a later process is meant to differ from the first."""
        answers = (self.default, *(rule.answer for rule in self.script.rules))
        sequences = (answer for answer in answers if isinstance(answer, Series))
        return (
            any(each.fault.spawns is not None for each in self.faults)
            or any(step.name == "crash" for answer in sequences for step in fixed_steps(answer))
            or (self.replay is not None and len(self.replay.tracks) > 1)
        )


def _read(name: str, value: Any) -> Any:
    if name == "script":
        return Script([] if value is None else read_script(value))
    if name == "reactions":
        return {} if value is None else read_reactions(value)
    if name == "hooks":
        return {} if value is None else read_hooks(value)
    if name == "faults":
        return [] if value is None else read_faults(value)
    if value is None:
        return {} if name == "methods" else None
    if name == "default":
        return read_default(value)
    if name == "methods":
        from acpsim._rpc.methods import check_methods

        check_methods(value)
        return dict(value)
    from acpsim._agent.replay.recording import Recording

    return Recording(value)
