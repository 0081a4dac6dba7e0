"""What the processes of one agent share: its behaviour, its store, and what the test can see."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from acpsim._agent.mischief import ReadyFault, draw_chaos, read_faults
from acpsim._agent.options import BEHAVIOURS, Options, with_changes
from acpsim._agent.script import Hooks, Rule, fixed_steps, read_hooks, read_script
from acpsim._agent.store import Store
from acpsim._base.match import Series
from acpsim._base.runtime import Changes

if TYPE_CHECKING:
    from acpsim._agent.link import Link
    from acpsim._agent.replay.recording import Recording
    from acpsim._process.child import Child

_DEFAULTS = Options()


class Shared:
    def __init__(self) -> None:
        self.options = _DEFAULTS
        self.methods: Mapping[str, Callable[..., Any]] = {}
        self.script: list[Rule] = []
        self.hooks: Hooks = {}
        self.faults: list[ReadyFault] = []
        self.chaos: list[ReadyFault] = []
        self.replay: Recording | None = None

        self.store = Store()
        self.live: dict[Child, Link] = {}
        self.open_gates: set[str] = set()
        self.used_rules: set[int] = set()
        self.fired: list[str] = []
        self.errors: list[BaseException] = []
        self.changes = Changes()

    def configure(self, given: dict[str, Any]) -> None:
        """Check all the changes, then make them: a bad one leaves everything as it was."""
        if isinstance(given.get("script"), str | os.PathLike):
            from acpsim._agent.script_file import load_options

            path = given.pop("script")
            given = {"script": None, **load_options(path), **given}
        data = {name: value for name, value in given.items() if name not in BEHAVIOURS}
        options = with_changes(self.options, data) if data else self.options
        read = {name: _read(name, given[name]) for name in BEHAVIOURS if name in given}

        self.options = options
        for name, value in read.items():
            setattr(self, name, value)
            self.store.forget_counts(f"{name}/")
        if "script" in read:
            self.used_rules.clear()
        self.chaos = [] if options.chaos is None else draw_chaos(options.chaos, self.faults)
        for link in list(self.live.values()):
            link.take_options()

    def counts_spawns(self) -> bool:
        """Whether a later process is meant to differ from the first."""
        sequences = (rule.answer for rule in self.script if isinstance(rule.answer, Series))
        return (
            any(ready.fault.spawns is not None for ready in self.faults)
            or any(step.name == "crash" for answer in sequences for step in fixed_steps(answer))
            or (self.replay is not None and len(self.replay.tracks) > 1)
        )

    def next_of(self, value: Any, key: str) -> Any:
        """The answer that is due from a sequence. Anything else is its own answer."""
        return value.at(self.store.count(key) - 1) if isinstance(value, Series) else value


def _read(name: str, value: Any) -> Any:
    if name == "script":
        return [] if value is None else read_script(value)
    if name == "hooks":
        return {} if value is None else read_hooks(value)
    if name == "faults":
        return [] if value is None else read_faults(value)
    if value is None:
        return {} if name == "methods" else None
    if name == "methods":
        from acpsim._rpc.methods import check_methods

        check_methods(value)
        return dict(value)
    from acpsim._agent.replay.recording import Recording

    return Recording(value)
