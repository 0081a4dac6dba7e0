"""Combines faults: for an agent, which refuses conflicts, and for each of its processes."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any

from msgspec.structs import replace

from acpsim._agent.monitor import Monitor
from acpsim._agent.options import Options, check_option
from acpsim._agent.scheduler import Scheduler, Work
from acpsim._agent.script.rules import Hook, Hooks, fixed_steps, read_hooks
from acpsim._base.errors import InputError, shorten
from acpsim._fault import Fault, Outlet, Process, Stage, changed_settings
from acpsim._process.child import Child
from acpsim._rpc.peer import Peer

_ENDINGS = ("fail", "stop", "crash", "hang")
_NOTED_OPTIONS = {"require_auth", "reject_busy"}


class CheckedFault:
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
        # A fault with no setting whose effect is noted fires by its hooks.
        self.settings = [*self.wire, *(_NOTED_OPTIONS & self.options.keys())]

    def conflict_with(self, other: "CheckedFault") -> str | None:
        """Why the two cannot be on in one process, if they cannot."""
        ours, theirs = self.fault, other.fault
        if ours.spawns is not None and not any(map(theirs.applies_to, ours.spawns)):
            return None
        if ours.name == theirs.name:
            return "they are the same fault"
        if ours.name in theirs.conflicts or theirs.name in ours.conflicts:
            return "one undoes the other"
        both = (self.wire | self.options).keys() & (other.wire | other.options).keys()
        if both := both - {"_stages"}:
            return f"both set {min(both)}"
        if {s for s, _ in ours.wire._stages} & {s for s, _ in theirs.wire._stages}:
            return "both change the same messages"
        if both := self.replaces & other.replaces:
            return f"both replace the answer to {min(both)}"
        return None


def read_faults(faults: object) -> list[CheckedFault]:
    if not isinstance(faults, list | tuple):
        raise InputError(f"faults is a list; write faults=[{shorten(repr(faults))}]")
    checked: list[CheckedFault] = []
    for new in (CheckedFault(_as_fault(item)) for item in faults):
        for old in checked:
            if reason := old.conflict_with(new):
                raise InputError(
                    f"the faults {old.fault.name} and {new.fault.name} conflict: {reason}; "
                    "drop one, or give them different spawns="
                )
        checked.append(new)
    return checked


def draw_chaos(seed: int, beside: Sequence[CheckedFault]) -> list[CheckedFault]:
    """The seed's faults, less those that conflict with the ones that the user named."""
    from acpsim.faults._chaos import chaos

    drawn = map(CheckedFault, chaos(seed))
    return [new for new in drawn if not any(old.conflict_with(new) for old in beside)]


def _as_fault(item: Any) -> Fault:
    if isinstance(item, Fault):
        return item
    if isinstance(item, str):
        from acpsim.faults._catalogue import by_name

        return by_name(item)
    call = f"; call it: {item.__name__}()" if hasattr(item, "__name__") else ""
    raise InputError(f"{shorten(repr(item))} is neither a fault nor the name of one{call}")


class ActiveFaults:
    """The faults that are on in one process: at first, none."""

    on: Sequence[CheckedFault] = ()
    stages: Sequence[Stage] = ()
    options: Mapping[str, Any] = MappingProxyType({})
    _chosen: Sequence[CheckedFault] = ()

    def turn_on(
        self,
        faults: list[CheckedFault],
        monitor: Monitor,
        output: Outlet,
        peer: Peer,
        scheduler: Scheduler,
        child: Child,
    ) -> None:
        from acpsim.faults._stages import compile_wire

        self._monitor = monitor
        self._process = process = Process(output, peer, child, partial(_call_later, scheduler))
        # A fault that replaces an answer comes last, or it would keep the others from firing.
        self._chosen = sorted(faults, key=lambda each: bool(each.replaces))
        self._speak(1)
        self.options = {name: value for each in faults for name, value in each.options.items()}
        ranked = [
            (rank, stage(setting, partial(monitor.fire, each.fault.name), process), each.fault)
            for each in faults
            for rank, stage, setting in compile_wire(each.wire)
        ]
        self._owners = {stage: fault for _, stage, fault in sorted(ranked, key=lambda r: r[0])}
        self.stages = list(self._owners)
        for each in faults:
            if not each.settings and not each.hooks:
                monitor.fire(each.fault.name)

    def applied_to(self, options: Options) -> Options:
        changed: Options = self.wrap("on_options", lambda: replace(options, **self.options))()
        return changed

    def agree_on(self, version: int) -> int:
        """The version to speak, where the handshake gives this one. Faults for others go off."""
        if not self._chosen:
            return version
        self._speak(version)
        if off := [each.fault.name for each in self._chosen if each not in self.on]:
            note = f"acpsim: not for ACP v{version}, and so off: {', '.join(off)}\n"
            self._process.output.warn(note)
        spoken: int = self.wrap("on_version", lambda version: version)(version)
        self._speak(spoken)
        return spoken

    def wrap(self, hook: str, action: Callable[..., Any]) -> Callable[..., Any]:
        """`action` as the stages have it: each one's `hook` is given the action so far."""
        for stage in self.stages:
            if hasattr(stage, hook):
                action = partial(self._through, self._owners[stage], getattr(stage, hook), action)
        return action

    def note_use_of(self, option: str) -> None:
        for each in self.on:
            if option in each.settings:
                self._monitor.fire(each.fault.name)

    def _speak(self, version: int) -> None:
        self._process.version = version
        self.on = [each for each in self._chosen if version in each.fault.versions]

    def _through(
        self, fault: Fault, hook: Callable[..., Any], action: Callable[..., Any], *args: Any
    ) -> Any:
        return hook(action, *args) if self._process.version in fault.versions else action(*args)


def _call_later(scheduler: Scheduler, seconds: float, callback: Callable[[], None]) -> None:
    def wait() -> Work[None]:
        yield scheduler.timer(seconds)
        callback()

    scheduler.start(wait())
