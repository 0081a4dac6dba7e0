"""What the pytest plugin does for a test that uses acpsim."""

from inspect import unwrap
from traceback import walk_tb
from typing import Any

import pytest

from acpsim._agent.agent import FakeAgent, supervisor_of
from acpsim._base.errors import InputError, suggestion
from acpsim._fault import LEGALITIES, Fault

_MOST_TRANSCRIPTS = 3


def allowed_rules(node: pytest.Item) -> set[str]:
    allowed = {rule for marker in node.iter_markers("acp_allow") for rule in marker.args}
    if allowed:
        from acpsim._judge.rules import RULES

        for name in allowed - RULES.keys():
            raise InputError(f"acp_allow: unknown rule {name!r}{suggestion(name, RULES)}")
    return allowed


def judge_client(agent: FakeAgent, allowed: set[str]) -> None:
    for child in supervisor_of(agent).children:
        if child.stdout.buffer:  # the client owes no answer to what it has not even read
            child.exit(-9)
    if broken := [found for found in agent.client_violations if found.rule not in allowed]:
        rules = ", ".join(dict.fromkeys(f'"{found.rule}"' for found in broken))
        pytest.fail(
            "\n  ".join(["the client broke the protocol:", *map(str, broken[:20])])
            + f"\nIf that is what the test is about, add @pytest.mark.acp_allow({rules})",
            pytrace=False,
        )


def chosen_faults(node: pytest.Item) -> list[Fault]:
    marker = node.get_closest_marker("acp_faults")
    return _choose(*marker.args, **marker.kwargs) if marker else _choose()


def close_all(agents: list[FakeAgent], item: pytest.Item) -> None:
    """Close the agents, and raise the first error of a script that the test itself has not seen."""
    test = getattr(unwrap(getattr(item, "function", object)), "__code__", None)
    unseen = []
    for agent in agents:
        try:
            agent.close()
        except BaseException as error:  # pytest.fail raises one
            if not any(frame.f_code is test for frame, _ in walk_tb(error.__traceback__)):
                unseen.append(error)
    if unseen:
        raise unseen[0]


def sections(agents: list[FakeAgent]) -> list[tuple[str, str]]:
    """A title and a text for each of the last agents that were spawned."""
    spawned = [(n, agent) for n, agent in enumerate(agents, 1) if agent.transcript.events]
    found = []
    for number, agent in spawned[-_MOST_TRANSCRIPTS:]:
        supervisor = supervisor_of(agent)
        lines = [str(agent.transcript)]
        if faults := supervisor.faults:
            lines.insert(0, f"faults={faults!r}")
        if supervisor.chaos_seed is not None:
            lines.insert(0, f"chaos={supervisor.chaos_seed}")
        which = f" of agent {number} of {len(agents)}" if len(agents) > 1 else ""
        found.append((f"acpsim transcript{which}", "\n".join(lines)))
    return found


def _choose(*named: Any, legality: Any = None, exclude: Any = ()) -> list[Fault]:
    from acpsim.faults._catalogue import ALL, by_name

    kinds = [legality] if isinstance(legality, str) else legality or LEGALITIES
    for kind in set(kinds) - set(LEGALITIES):
        raise InputError(f"acp_faults: unknown legality {kind!r}{suggestion(kind, LEGALITIES)}")
    left_out = {by_name(name).name for name in ([exclude] if isinstance(exclude, str) else exclude)}
    faults = [each if isinstance(each, Fault) else by_name(each) for each in named] or ALL
    if chosen := [f for f in faults if f.legality in kinds and f.name not in left_out]:
        return chosen
    raise InputError("acp_faults: no fault is left; give names or a legality that agree")
