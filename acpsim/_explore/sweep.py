"""Crashes the agent at every point of a scenario."""

from dataclasses import dataclass

from acpsim._agent.agent import fake_agent
from acpsim._base.errors import InputError, Mismatch, printable, shorten
from acpsim._explore.crash_points import Crash, crashes_in
from acpsim._explore.trial import MakeAgent, Scenario, Trials, show_in_report


@dataclass(frozen=True)
class CrashPoint:
    """One run of a sweep. `only=id` repeats it; `error` is None if the scenario passed."""

    id: str
    words: str
    error: BaseException | None

    def __str__(self) -> str:
        return self.words


@dataclass(frozen=True)
class SweepReport:
    """The runs of a sweep, in order. A failed sweep's error has one too, as `.report`."""

    points: list[CrashPoint]


class SweepFailed(Mismatch):
    report: SweepReport


async def sweep_crashes(
    scenario: Scenario,
    *,
    agent: MakeAgent = fake_agent,
    depth: int = 1,
    only: str | None = None,
    timeout: float | None = None,
    judge: bool = False,
) -> SweepReport:
    """Run `scenario(agent)` once, then again for each point at which the agent could die.

    Each run has a new agent from `agent()`. It dies at start, or before, inside or after one
    message; the next spawn is healthy, unless `depth` is 2 or more. A run fails if the scenario
    raises, takes over `timeout` seconds (5, or 600 under virtual time), or never reaches the
    point; with `judge`, also if the client broke a rule. The failures are then listed in an
    AssertionError. If the run with no crash fails, its own error is raised.

    The scenario may be async, or block; then it runs on a thread, and its `timeout` is real.
    """
    if type(depth) is not int or depth < 1:
        raise InputError(f"depth counts crashes in a row from 1, so it cannot be {depth!r}")
    trials = Trials(scenario, agent, timeout, judge)
    sweep = _Sweep(trials, None if only is None else str(only).split())
    await sweep.explore((), len(sweep.only) if sweep.only else depth)
    report = SweepReport(sweep.points)
    if not report.points:
        raise InputError(
            "the scenario never spawned the agent that it was given"
            if only is None
            else f"only={only!r} is no point of this scenario; copy one from a sweep's error"
        )
    if failed := [point for point in report.points if point.error]:
        error = SweepFailed(_listing(trials, failed, len(report.points)))
        error.report = report
        raise error from failed[0].error
    return report


class _Sweep:
    def __init__(self, trials: Trials, only: list[str] | None) -> None:
        self._trials = trials
        self.only = only
        self.points: list[CrashPoint] = []
        self._shown = False

    async def explore(self, crashes: tuple[Crash, ...], depth: int) -> None:
        """Run with these crashes, and then with each further one that the run allows."""
        faults = [crash.as_fault() for crash in crashes]
        agent, error = await self._trials.run(faults)
        if not error and faults and faults[-1].name not in agent.fired:
            error = Mismatch("the crash never came: the scenario must do the same each time")
        if error and not self._shown:
            self._shown = True
            show_in_report(agent)
        if error and not crashes:
            error.add_note("This was the sweep's first run, in which nothing crashes.")
            raise error
        if crashes and (error or not self.only or not depth):
            words = ", then ".join(crash.words for crash in crashes)
            self.points.append(CrashPoint(" ".join(c.id for c in crashes), words, error))
        if depth and not error:
            for crash in crashes_in(agent.transcript, crashes[-1].spawn if crashes else 0):
                if not self.only or crash.id == self.only[len(crashes)]:
                    await self.explore((*crashes, crash), depth - 1)


def _listing(trials: Trials, failed: list[CrashPoint], total: int) -> str:
    def name(function: object, otherwise: str) -> str:
        own = getattr(function, "__name__", "")
        return own if own.isidentifier() else otherwise

    same = name(trials.scenario, "...")
    same += "" if trials.make_agent is fake_agent else f", agent={name(trials.make_agent, '...')}"
    same += "" if trials.timeout is None else f", timeout={trials.timeout}"
    same += ", judge=True" if trials.judge else ""
    lines = [f"the scenario failed at {len(failed)} of {total} crash points:"]
    for point in failed:
        reason = shorten(str(point.error).partition("\n")[0], 200)
        lines += [
            printable(f"  {point.words}: {type(point.error).__name__}: {reason}"),
            f'    await sweep_crashes({same}, only="{point.id}")',
        ]
    return "\n".join(lines)
