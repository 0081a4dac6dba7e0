"""Combines faults: for an agent, which refuses conflicts, and for each of its processes."""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from acpsim._agent.options import check_option
from acpsim._agent.script import Hook, Hooks, fixed_steps, read_hooks
from acpsim._base.errors import InputError, shorten
from acpsim._fault import HEALTHY, Fault, Wire, changed_settings

_ENDINGS = ("fail", "stop", "crash", "hang")


class ReadyFault:
    """A fault with its hooks and options checked."""

    def __init__(self, fault: Fault) -> None:
        self.fault = fault
        try:
            self.hooks: Hooks = read_hooks(fault.hooks) if fault.hooks else {}
            self.options = {key: check_option(key, value) for key, value in fault.options.items()}
        except InputError as error:
            raise InputError(f"fault {fault.name!r}: {error}") from None
        self.wire = changed_settings(fault.wire)
        self.replaces = {
            method
            for method, hook in self.hooks.items()
            if isinstance(hook, Hook) and any(s.name in _ENDINGS for s in fixed_steps(hook.before))
        }
        # The one option whose effect is noted. A fault with no such setting fires by its hooks.
        self.settings = [*self.wire, *({"require_auth"} & self.options.keys())]

    def conflict_with(self, other: "ReadyFault") -> str | None:
        """Why the two cannot be on in one process, if they cannot."""
        ours, theirs = self.fault, other.fault
        if ours.spawns is not None and not any(map(theirs.applies_to, ours.spawns)):
            return None
        if ours.name == theirs.name:
            return "they are the same fault"
        if ours.name in theirs.conflicts or theirs.name in ours.conflicts:
            return "one undoes the other"
        if both := (self.wire | self.options).keys() & (other.wire | other.options).keys():
            return f"both set {min(both)}"
        if both := self.replaces & other.replaces:
            return f"both replace the answer to {min(both)}"
        return None


def read_faults(faults: object) -> list[ReadyFault]:
    if not isinstance(faults, list | tuple):
        raise InputError(f"faults is a list; write faults=[{shorten(repr(faults))}]")
    ready: list[ReadyFault] = []
    for new in (ReadyFault(_as_fault(item)) for item in faults):
        for old in ready:
            if reason := old.conflict_with(new):
                raise InputError(
                    f"the faults {old.fault.name} and {new.fault.name} conflict: {reason}; "
                    "drop one, or give them different spawns="
                )
        ready.append(new)
    return ready


def draw_chaos(seed: int, beside: Sequence[ReadyFault]) -> list[ReadyFault]:
    """The seed's faults, less those that conflict with the ones that the user named."""
    from acpsim.faults._chaos import chaos

    drawn = map(ReadyFault, chaos(seed))
    return [new for new in drawn if not any(old.conflict_with(new) for old in beside)]


def _as_fault(item: Any) -> Fault:
    if isinstance(item, Fault):
        return item
    if isinstance(item, str):
        from acpsim.faults._catalogue import by_name

        return by_name(item)
    call = f"; call it: {item.__name__}()" if hasattr(item, "__name__") else ""
    raise InputError(f"{shorten(repr(item))} is neither a fault nor the name of one{call}")


class Mischief:
    """The faults that are on in one process."""

    def __init__(self, faults: Iterable[ReadyFault], spawn: int, fired: list[str]) -> None:
        on = [ready for ready in faults if ready.fault.applies_to(spawn)]
        # A fault that replaces an answer comes last, or it would keep the others from firing.
        self.faults = sorted(on, key=lambda ready: bool(ready.replaces)) if on else on
        self._fired = fired
        self.wire: Wire = HEALTHY
        self.options: dict[str, Any] = {}
        for ready in on:
            if ready.wire:  # a fault with only hooks leaves the healthy wire, and its short path
                self.wire = msgspec.structs.replace(self.wire, **ready.wire)
            self.options |= ready.options
            if not ready.settings and not ready.hooks:
                self.fire(ready)

    def fire(self, ready: ReadyFault) -> None:
        if ready.fault.name not in self._fired:
            self._fired.append(ready.fault.name)

    def took_effect(self, setting: str) -> None:
        for ready in self.faults:
            if setting in ready.settings:
                self.fire(ready)
