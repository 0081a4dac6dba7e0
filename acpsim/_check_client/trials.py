"""What is tried on a client: the catalogue's faults, the script's, and a turn after trouble."""

from collections.abc import Iterator, Mapping, Sequence
from inspect import signature
from typing import Any

import msgspec
from msgspec.structs import replace

from acpsim._base.errors import InputError, suggestion
from acpsim._check_client.agent import Plan
from acpsim._fault import Fault, Owes, Transport
from acpsim.faults._catalogue import MAKERS, catalogue, from_words
from acpsim.steps import Step

NO_FAULT = "no-fault"
NO_FAULT_THEN = "no-fault-then"


class Trial(msgspec.Struct, frozen=True):
    """`name` is as the command line spells it. `fault` says what the client owes."""

    name: str
    fault: Fault
    plan: Plan
    named: bool = False

    @property
    def owes(self) -> Owes:
        return self.fault._owes

    @property
    def is_second_turn(self) -> bool:
        """Whether it is no fault of the agent's, and tries the turn after a bad one."""
        return self.plan.fault is None and self.plan.first_turn is not None

    @property
    def pauses(self) -> float:
        """The seconds for which the client has to wait."""
        slow = 2 * (self.plan.first_turn == "slow")
        return 0 if self.owes.ends_first else _pauses(self.fault.hooks) + slow

    @property
    def may_take_long(self) -> bool:
        owes, fault = self.owes, self.fault
        stalls = owes.ends_agent or owes.ends_first or owes.deadline or "stderr" in fault.name
        return bool(stalls or "huge" in fault.name or self.pauses)

    def mismatch(self, version: int, transport: Transport) -> str | None:
        """Why it is not for such a client."""
        if transport not in self.fault.transports:
            return f"It has no meaning over {transport}."
        return None if version in self.fault.versions else f"It has no meaning in ACP v{version}."


def _second_turn(after: str, first_turn: Any, summary: str, advice: str, **fields: Any) -> Trial:
    fault = Fault(f"turn-after-{after}", "legal", summary, advice=advice, **fields)
    return Trial(fault.name, fault, Plan(first_turn=first_turn))


HEALTHY = Trial(NO_FAULT, Fault(NO_FAULT, "legal", "the agent is healthy"), Plan())
HEALTHY_THEN = Trial(
    NO_FAULT_THEN,
    Fault(NO_FAULT_THEN, "legal", "a healthy agent's session is resumed", _owes=Owes(after="load")),
    Plan(),
)
SECOND_TURNS = [
    _second_turn(
        "error",
        "fail",
        "the first turn fails, and the second must work",
        "A failed turn leaves the session marked as busy, or ends the client; reset the turn's "
        "state however it ends.",
    ),
    _second_turn(
        "cancel",
        "hold",
        "the first turn is cancelled, and the second must work",
        "A cancel outlasts its turn, and blocks or mutes the next; clear it when the turn ends.",
        _owes=Owes(after="cancel"),
    ),
    _second_turn(
        "exit",
        "exit",
        "the agent exits in the first turn, and its next process is healthy",
        "The dead process or its session is used again; start the agent anew and load or open a "
        "session, or report the exit.",
        outcome="error",
    ),
]


def choose_trials(
    named: Sequence[str], skipped: Sequence[str], edition: int | None, own: Sequence[Fault]
) -> tuple[list[Trial], set[str]]:
    """The trials, and every name that a trial can have. `own` are the script's faults."""
    extras = {trial.name: trial for trial in (*SECOND_TURNS, *_own_trials(own))}
    known = {*MAKERS, *extras, NO_FAULT, NO_FAULT_THEN}
    for name in {*skipped} - known - {*named}:
        raise InputError(f"--skip: unknown fault {name!r}{suggestion(name, sorted(known))}")
    usual = {fault.name: _trial(fault.name, fault) for fault in catalogue(edition)}
    usual |= {k: t for k, t in extras.items() if edition != 1 or not t.is_second_turn}
    chosen = {w: replace(extras.get(w) or _trial(w, from_words(w)), named=True) for w in named}
    return [trial for name, trial in (chosen or usual).items() if name not in skipped], known


def _trial(words: str, fault: Fault) -> Trial:
    # An agent that soon exits by itself would let off a client that only waits for that.
    lingers = fault._owes.ends_first and "seconds" in signature(MAKERS[fault.name]).parameters
    spelling = f"{words}:seconds=600" if lingers and ":" not in words else words
    return Trial(words, fault, _plan(fault, spelling))


def _own_trials(faults: Sequence[Fault]) -> Iterator[Trial]:
    for index, fault in enumerate(faults):
        parameters = (fault.code or "").partition("(")[2][:-1].replace(", ", ",")
        name = f"{fault.name}:{parameters}" if parameters else fault.name
        yield Trial(name, fault, _plan(fault, index))


def _plan(fault: Fault, which: str | int) -> Plan:
    first_turns: dict[str, Any] = {"cancel": "hold", "overlap": "slow"}
    return Plan(fault=which, first_turn=first_turns.get(fault._owes.after))


def _pauses(part: object) -> float:
    if isinstance(part, Step):
        return float(part.args.get("seconds", 0)) + _pauses(part.args)
    if isinstance(part, Mapping):
        return max(map(_pauses, part.values()), default=0)
    return sum(map(_pauses, part)) if isinstance(part, list | tuple) else 0
