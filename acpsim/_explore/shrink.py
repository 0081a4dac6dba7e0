"""Cuts a failing chaos seed down to the faults that matter."""

from collections.abc import Sequence
from itertools import combinations

from acpsim._agent.agent import fake_agent, supervisor_of
from acpsim._base.errors import InputError
from acpsim._explore.trial import MakeAgent, Scenario, Trials
from acpsim._fault import Fault


async def shrink_chaos(
    scenario: Scenario,
    seed: int,
    *,
    agent: MakeAgent = fake_agent,
    timeout: float | None = None,
    judge: bool = False,
) -> list[Fault]:
    """Find the fewest of a seed's faults under which `scenario(agent)` still fails.

    They are returned, and printed as code to paste. Every single fault and pair is tried; past
    that, no one fault of the result can be left out. Raises InputError if the scenario passes
    under the seed, or fails with no fault at all. A run is as in `sweep_crashes`.
    """
    trials = Trials(scenario, agent, timeout, judge)

    async def fails(faults: Sequence[Fault]) -> bool:
        return (await trials.run(faults))[1] is not None

    healthy, error = await trials.run(())
    if error:
        raise InputError("the scenario fails with no chaos, so there is nothing to cut") from error
    drawn = supervisor_of(healthy).draw_chaos(seed)
    if not await fails(drawn):
        raise InputError(f"the scenario passes under chaos={seed}, so there is nothing to cut")

    for few in (*combinations(drawn, 1), *combinations(drawn, 2)):
        if await fails(few):
            drawn = list(few)
            break
    else:
        untried = list(drawn)
        while untried:
            left_out = untried.pop()
            if await fails(rest := [fault for fault in drawn if fault is not left_out]):
                drawn, untried = rest, list(rest)
    print(f"chaos={seed} fails as this does:\n    fake_agent(faults={drawn!r})")
    return drawn
