"""Plays the hooks that apply to one call: the faults', a profile's, and then the user's."""

from typing import Any

import msgspec

from acpsim._agent.faults import CheckedFault
from acpsim._agent.request import Request
from acpsim._agent.scheduler import Work
from acpsim._agent.script.functions import play_answer
from acpsim._agent.script.rules import Hook, Hooks
from acpsim._agent.steps.scope import Answered, Scope
from acpsim._protocol.events import has


class _Due(msgspec.Struct):
    """`key` names the counts of the hook's sequences."""

    hook: Hook
    key: str
    fault: CheckedFault | None


class DueHooks:
    def __init__(self, request: Request) -> None:
        connection, method = request.connection, request.call.method
        self._request = request
        self._next_of = connection.store.next_of
        sources: list[tuple[Hooks, str, CheckedFault | None]] = [
            (each.hooks, f"faults/{each.fault.name}", each)
            for each in connection.faults.on
            if all(has(connection.capabilities, need) for need in each.fault.needs)
        ]
        behaviour = connection.behaviour
        sources += [(behaviour.habits, "like", None), (behaviour.hooks, "hooks", None)]
        aliases = request.method.aliases
        names = (*aliases(request), method) if aliases else (method,)
        self._due: list[_Due] = []
        for hooks, owner, fault in sources:
            if (name := next((name for name in names if name in hooks), None)) is not None:
                key = f"{owner}/{name}"
                self._due.append(_Due(self._next_of(hooks[name], key), key, fault))

    def play(self, when: str) -> Work[None]:
        for due in self._due:
            if answer := self._take(due, when):
                refuses = isinstance(answer, tuple) and answer[0].name == "fail"
                if (begin := self._request.method.begin) and when == "before" and not refuses:
                    begin(self._request)
                # What a fault says is no part of the conversation, and a load does not repeat it.
                scope = Scope(self._request, remembers=due.fault is None)
                try:
                    yield from play_answer(scope, answer)
                except Answered:
                    if when == "before":
                        raise

    def merge_into(self, result: Any) -> Any:
        for due in self._due:
            if extra := self._take(due, "result"):
                result = _merged(result, Scope(self._request).payload(extra))
        return result

    def _take(self, due: _Due, part: str) -> Any:
        connection = self._request.connection
        value = self._next_of(getattr(due.hook, part), f"{due.key}/{part}")
        if value and due.fault and not due.fault.settings and connection.output.exit_code is None:
            connection.monitor.fire(due.fault.fault.name)
        return value


def _merged(base: Any, extra: Any) -> Any:
    if not isinstance(base, dict) or not isinstance(extra, dict):
        return extra
    return base | {key: _merged(base.get(key), value) for key, value in extra.items()}
