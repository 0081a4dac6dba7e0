"""Running cases."""

import math
import os
import time
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import anyio

from acpsim._agent.agent import FakeAgent, fake_agent
from acpsim._base.errors import AcpsimError, InputError, RpcError, shorten
from acpsim._client.client import FakeClient, fake_client
from acpsim._process.spawn import AgentSpawnSpec, StrPath
from acpsim._protocol.events import Handshake, Meaning, OpenSession
from acpsim._protocol.versions import dialect_for
from acpsim._transcript.transcript import Transcript
from acpsim.cases._activity import Activity
from acpsim.cases._approval import Approver
from acpsim.cases._case import Case
from acpsim.cases._doubts import doubts
from acpsim.cases._load import load_case, load_cases
from acpsim.cases._mocks import Mocks
from acpsim.cases._offline import MODEL_URL, check_offline
from acpsim.cases._result import CaseResult
from acpsim.cases._rules import ANY_BREACH, ContextMap, Setting
from acpsim.cases._run import Run
from acpsim.cases._services import misses, unused_model
from acpsim.cases._verdict import judge, one_of_each
from acpsim.cases._workspace import anchored, in_memory, on_disk

Source: TypeAlias = Case | StrPath | Mapping[str, Any]
Agent: TypeAlias = FakeAgent | AgentSpawnSpec | Sequence[StrPath]

NO_SANDBOX = (
    "The agent runs in a scratch folder, which is no sandbox: "
    "with tools of its own it can do whatever you can."
)

_GRACE = 2


async def run_case(
    case: Source,
    agent: Agent | None = None,
    *,
    allow_exec: bool = False,
    context_map: ContextMap | None = None,
    auth: str | None = None,
    offline: str | None = None,
) -> CaseResult:
    """Run a case, or a file or a dict that holds one, and judge it.

    `agent` is a FakeAgent, or a real agent's command as a list or an AgentSpawnSpec; by default it
    is the case's `fakeAgent`. A real agent runs in a scratch folder, which is no sandbox. With
    `allow_exec`, its commands that `exec` does not answer really run. `context_map` serves a case
    that has no `contextMap` of its own. `auth` is the id of a method to `authenticate` by, which
    may start a real log-in; without it, none is ever tried. `offline` names the real agent, to aim
    it at the case's `fakeModel`: "claude", "codex", "gemini", "opencode", "qwen" or "other".

    Raises InputError if the case cannot be read, has no agent, or the command is not found.
    """
    if not isinstance(auth, str | None):
        raise InputError(f"auth={shorten(repr(auth))}: give the id of one of the agent's methods")
    case = case if isinstance(case, Case) else load_case(case)
    chosen = choose_agent(case, agent, offline)
    began = time.perf_counter()
    is_real = not isinstance(chosen, FakeAgent)
    mocks, approver = (
        Mocks(case._mocks, run_others=allow_exec and is_real),
        Approver(case._strategy),
    )
    transcript, files, service_calls, notes = Transcript("client"), {}, {}, []
    try:
        async with (
            in_memory(case, chosen, mocks)
            if isinstance(chosen, FakeAgent)
            else on_disk(case, chosen, mocks, offline)
        ) as workspace:
            client = fake_client(
                workspace.process,
                workspace.host,
                lambda request: approver.allows(activity.call_of(request)),
                auth=auth,
                grace=_GRACE,
            )
            activity = Activity(transcript := client.transcript)
            trouble = await _converse(case, client, workspace.cwd, mocks)
        files, service_calls = workspace.files, workspace.service_calls
        if dropped := client._stderr_dropped:
            notes.append(f"the agent flooded its stderr, so {dropped:,} characters were dropped")
    except OSError as error:
        trouble = f"the agent could not be started: {error}"
    if trouble and agent is None and isinstance(chosen, FakeAgent):
        with suppress(AcpsimError):  # the result tells of it, so pytest's teardown must not
            chosen.close()
    run = Run(transcript, mocks.stand_in_calls)
    verdict = judge(
        run, files, case._demands, Setting(case._demands.behavior, case._prompts, context_map)
    )
    failures = [*(mocks.bypassed(run) if is_real else ()), *misses(service_calls)]
    # What a run that broke off has left undone says nothing of the agent's conduct.
    failures += [trouble] if trouble else [*unused_model(service_calls), *verdict.failures]
    notes += [*verdict.warnings, *mocks.unanswered(run, broke_off=bool(trouble))]
    notes += doubts(run, case._demands.behavior, case._strategy.config)
    if trouble:  # a breach may be its cause, and the verdict's failures are left out
        notes += (f"{ANY_BREACH}: {breach}" for breach in one_of_each(run.breaches))
    for title in approver.denied_by_default if failures else ():
        notes.append(f"approvalStrategy denied {title!r}, as it has no `defaultDecision`")
    return CaseResult(
        case=case,
        failures=list(dict.fromkeys(failures)),
        warnings=list(dict.fromkeys(notes)),
        violations=verdict.violations,
        seconds=time.perf_counter() - began,
        text=run.text,
        stop_reason=run.stop_reason,
        tool_calls=[
            {key: getattr(call, key) for key in ("name", "kind", "title", "status", "output")}
            for call in run.calls
        ],
        commands=run.commands,
        files=files,
        digest=run.digest,
        transcript=transcript,
        service_calls=service_calls,
        _stand_in_calls=mocks.stand_in_calls,
    )


async def run_cases(
    cases: Source | Iterable[Source],
    agent: Agent | None = None,
    *,
    allow_exec: bool = False,
    context_map: ContextMap | None = None,
    auth: str | None = None,
    offline: str | None = None,
) -> list[CaseResult]:
    """Run cases in turn, as `run_case` does. A folder stands for the case files below it.

    All are read first, so that a bad file costs no run.
    """
    sources = [cases] if isinstance(cases, Case | str | os.PathLike | Mapping) else cases
    loaded: list[Case] = []
    for source in sources:
        if isinstance(source, str | os.PathLike):
            loaded += load_cases([source], warnings.warn)
        else:
            loaded.append(source if isinstance(source, Case) else load_case(source))
    for case in loaded:
        choose_agent(case, agent, offline)
    return [
        await run_case(
            case, agent, allow_exec=allow_exec, context_map=context_map, auth=auth, offline=offline
        )
        for case in loaded
    ]


def missing_key(case: Case, has_agent: bool, offline: str | None) -> str | None:
    """The key for lack of which a run of many cases leaves this one out."""
    if has_agent:
        return "fakeModel" if offline and MODEL_URL not in case._services else None
    return "fakeAgent" if case._fake_agent is None else None


def choose_agent(
    case: Case, agent: Agent | None, offline: str | None
) -> FakeAgent | AgentSpawnSpec:
    if offline is not None:
        check_offline(offline)
        if agent is None or isinstance(agent, FakeAgent):
            raise InputError("offline needs the command of a real agent")
        if MODEL_URL not in case._services:
            raise InputError(f"{case.path or case.id} has no `fakeModel`, so it cannot run offline")
    if isinstance(agent, FakeAgent):
        return agent
    if isinstance(agent, AgentSpawnSpec) or (isinstance(agent, list | tuple) and agent):
        return anchored(agent)
    if agent is not None:
        raise InputError(
            f"agent={shorten(repr(agent))}: give a FakeAgent, or a command as a list, "
            'as in ["my-agent", "--acp"]'
        )
    if case._fake_agent is None:
        raise InputError(f"{case.path or case.id} has no `fakeAgent`, so it needs an agent")
    try:
        return fake_agent(**case._fake_agent)
    except InputError as error:
        raise InputError(f"{case.path or case.id}: fakeAgent: {error}") from None


async def _converse(case: Case, client: FakeClient, cwd: str, mocks: Mocks) -> str | None:
    """Send the prompts. Gives what cut that short, if anything did."""
    step = None

    def awaited() -> str:
        return step or ("authenticate" if client.initialize_result else _method(Handshake))

    try:
        with anyio.move_on_after(case.timeout / 1000) as limit:
            async with client:
                step = _method(OpenSession)
                session = await client.new_session(cwd)
                mocks.transcript = client.transcript
                for number, prompt in enumerate(case._prompts, 1):
                    step = f"prompt {number}"
                    limit.deadline += prompt.delay_ms / 1000
                    await anyio.sleep(prompt.delay_ms / 1000)
                    await session.prompt(prompt.text)
                limit.deadline = math.inf  # an agent that is slow to exit has still answered
    except RpcError as error:
        return f"the agent answered {awaited()} with an error: {error}"
    except AcpsimError as error:
        return f"at {awaited()}, {error}"
    if limit.cancelled_caught:
        stderr = "\n".join(client.stderr.strip()[-2000:].split("\n")[-20:])
        ending = ", which is the limit for all prompts together" * (len(case._prompts) > 1)
        ending += f"; its stderr ends:\n{stderr}" if stderr else ""
        return f"timeout: the agent had not answered {awaited()} after {case.timeout} ms{ending}"
    return None


def _method(meaning: type[Meaning]) -> str:
    dialect = dialect_for()
    return next(m for m in dialect.methods if isinstance(dialect.read_call(m, None), meaning))
