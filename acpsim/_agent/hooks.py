"""Plays the hooks that apply to one call: the faults' first, and then the user's."""

from typing import Any

import msgspec

from acpsim._agent.context import Answered, Context, Scope
from acpsim._agent.functions import play_answer
from acpsim._agent.mischief import ReadyFault
from acpsim._agent.scheduler import Work
from acpsim._agent.script import Hook
from acpsim._protocol.v1.capabilities import has


class _Due(msgspec.Struct):
    """`key` names the counts of the hook's sequences."""

    hook: Hook
    key: str
    fault: ReadyFault | None


class DueHooks:
    def __init__(self, context: Context) -> None:
        link, method = context.link, context.call.method
        self._context = context
        self._next_of = link.shared.next_of
        sources = [
            (ready.hooks, f"faults/{ready.fault.name}/{method}", ready)
            for ready in link.mischief.faults
            if all(has(link.capabilities, need) for need in ready.fault.needs)
        ]
        self._due = [
            _Due(self._next_of(hooks[method], key), key, fault)
            for hooks, key, fault in (*sources, (link.shared.hooks, f"hooks/{method}", None))
            if method in hooks
        ]

    def play(self, when: str) -> Work[None]:
        for due in self._due:
            if answer := self._take(due, when):
                # What a fault says is no part of the conversation, and a load does not repeat it.
                scope = Scope(self._context, remembers=due.fault is None)
                try:
                    yield from play_answer(scope, answer)
                except Answered:
                    if when == "before":
                        raise

    def merge_into(self, result: Any) -> Any:
        for due in self._due:
            if extra := self._take(due, "result"):
                result = _merged(result, extra)
        return result

    def _take(self, due: _Due, part: str) -> Any:
        link = self._context.link
        value = self._next_of(getattr(due.hook, part), f"{due.key}/{part}")
        if value and due.fault and not due.fault.settings and link.output.exit_code is None:
            link.mischief.fire(due.fault)
        return value


def _merged(base: Any, extra: Any) -> Any:
    if not isinstance(base, dict) or not isinstance(extra, dict):
        return extra
    return base | {key: _merged(base.get(key), value) for key, value in extra.items()}
