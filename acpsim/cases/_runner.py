"""Running cases."""

import math
import os
import time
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
from acpsim.cases._load import load_case, load_cases
from acpsim.cases._result import CaseResult
from acpsim.cases._rules import ANY_BREACH, ContextMap, Setting
from acpsim.cases._run import Run
from acpsim.cases._tool_names import doubtful_tools
from acpsim.cases._verdict import judge, one_of_each
from acpsim.cases._workspace import Commands, Workspace, anchored, in_memory, on_disk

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
) -> CaseResult:
    """Run a case, or a file or a dict that holds one, and judge it.

    `agent` is a FakeAgent, or a real agent's command as a list or an AgentSpawnSpec; by default it
    is the case's `fakeAgent`. A real agent runs in a scratch folder, which is no sandbox. With
    `allow_exec`, its commands that `exec` does not answer really run. `context_map` serves a case
    that has no `contextMap` of its own. `auth` is the id of a method to `authenticate` by, which
    may start a real log-in; without it, none is ever tried.

    Raises InputError if the case cannot be read, has no agent, or the command is not found.
    """
    if not isinstance(auth, str | None):
        raise InputError(f"auth={shorten(repr(auth))}: give the id of one of the agent's methods")
    case = case if isinstance(case, Case) else load_case(case)
    chosen = choose_agent(case, agent)
    began = time.perf_counter()
    commands = Commands(case._mocks, run_others=allow_exec and not isinstance(chosen, FakeAgent))
    transcript, files = Transcript("client"), {}
    try:
        async with (
            in_memory(case, chosen, commands)
            if isinstance(chosen, FakeAgent)
            else on_disk(case, chosen, commands)
        ) as workspace:
            client = _client(case, workspace, auth)
            transcript = client.transcript
            trouble = await _converse(case, client, workspace.cwd)
        files = workspace.files
    except OSError as error:
        trouble = f"the agent could not be started: {error}"
    if trouble and agent is None and isinstance(chosen, FakeAgent):
        with suppress(AcpsimError):  # the result tells of it, so pytest's teardown must not
            chosen.close()
    run = Run(transcript)
    verdict = judge(
        run, files, case._demands, Setting(case._demands.behavior, case._prompts, context_map)
    )
    warnings = [*verdict.warnings, *commands.unmatched]
    warnings += doubtful_tools(run, case._demands.behavior, case._strategy.config)
    if trouble:  # a breach may be its cause, and the verdict's failures are left out
        warnings += (f"{ANY_BREACH}: {breach}" for breach in one_of_each(run.breaches))
    return CaseResult(
        case=case,
        # What a run that broke off has left undone says nothing of the agent's conduct.
        failures=[trouble] if trouble else verdict.failures,
        warnings=list(dict.fromkeys(warnings)),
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
    )


async def run_cases(
    cases: Source | Iterable[Source],
    agent: Agent | None = None,
    *,
    allow_exec: bool = False,
    context_map: ContextMap | None = None,
    auth: str | None = None,
) -> list[CaseResult]:
    """Run cases in turn, as `run_case` does. A folder stands for the case files below it.

    All are read first, so that a bad file costs no run.
    """
    sources = [cases] if isinstance(cases, Case | str | os.PathLike | Mapping) else cases
    loaded: list[Case] = []
    for source in sources:
        if isinstance(source, str | os.PathLike):
            loaded += load_cases([source])
        else:
            loaded.append(source if isinstance(source, Case) else load_case(source))
    for case in loaded:
        choose_agent(case, agent)
    return [
        await run_case(case, agent, allow_exec=allow_exec, context_map=context_map, auth=auth)
        for case in loaded
    ]


def choose_agent(case: Case, agent: Agent | None) -> FakeAgent | AgentSpawnSpec:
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


def _client(case: Case, workspace: Workspace, auth: str | None) -> FakeClient:
    approver = Approver(case._strategy)
    client = fake_client(
        workspace.process,
        workspace.host,
        lambda request: approver.allows(activity.call_of(request)),
        auth=auth,
        grace=_GRACE,
    )
    activity = Activity(client.transcript)
    return client


async def _converse(case: Case, client: FakeClient, cwd: str) -> str | None:
    """Send the prompts. Gives what cut that short, if anything did."""
    step = None

    def awaited() -> str:
        return step or ("authenticate" if client.initialize_result else _method(Handshake))

    try:
        with anyio.move_on_after(case.timeout / 1000) as limit:
            async with client:
                step = _method(OpenSession)
                session = await client.new_session(cwd)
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
        stderr = client.stderr.strip()[-2000:]
        ending = f"; its stderr ends:\n{stderr}" if stderr else ""
        return f"timeout: the agent had not answered {awaited()} after {case.timeout} ms{ending}"
    return None


def _method(meaning: type[Meaning]) -> str:
    dialect = dialect_for()
    return next(m for m in dialect.methods if isinstance(dialect.read_call(m, None), meaning))
