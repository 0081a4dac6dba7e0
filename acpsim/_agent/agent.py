"""The fake agent as a test sees it."""

from __future__ import annotations

import os
import sys
import threading
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn, Self

from acpsim import _registry
from acpsim._agent.program import AgentProgram
from acpsim._agent.shared import Shared
from acpsim._agent.views import Arrivals, responses
from acpsim._base.errors import InputError, Mismatch, RpcError
from acpsim._base.match import describe
from acpsim._base.runtime import Loop, current_loop
from acpsim._process.child import SIGKILL, Child
from acpsim._protocol.v1.methods import check_spelling
from acpsim._rpc.messages import Json, error_from_json
from acpsim._traffic.events import ProcessLog
from acpsim._transcript.transcript import Transcript

if TYPE_CHECKING:
    from acpsim._judge.rules import Violation
    from acpsim._process.spawn import AgentSpawnSpec, HostProcess


class FakeAgent:
    """A scripted ACP agent. Its sessions and its transcript span all its processes.

    `crash`, `release`, `close` and every view work from any thread.
    """

    def __init__(self, **options: Any) -> None:
        self._shared = Shared()
        if options:
            self._shared.configure(options)
        self._lock = threading.Lock()
        self.specs: list[AgentSpawnSpec] = []
        self.transcript = Transcript("agent")
        self._arrivals = Arrivals(self.transcript)
        if _registry.agents is not None:
            _registry.agents.append(self)

    def configure(self, **options: Any) -> None:
        """Change options. `faults`, `chaos` and `replay` apply from the next spawn."""
        self._shared.configure(options)

    async def spawn(self, spec: AgentSpawnSpec) -> HostProcess:
        """Start a new process in memory. Pass this method as `memory_host(spawn=agent.spawn)`."""
        from acpsim._process.memory import MemoryProcess

        loop = current_loop()
        await loop.checkpoint()
        started = {"command": spec.command, "args": list(spec.args), "cwd": spec.cwd}
        with self._lock:
            self.specs.append(spec)
            number = self._shared.store.count("spawn")
            child = self._start(loop, self.transcript._log(number, loop.now), number, started)
        if self._shared.faults or self._shared.replay:  # nothing else acts before any input
            child.run()
        return MemoryProcess(child, loop)

    def serve_stdio(
        self,
        *,
        transcript: str | os.PathLike[str] | None = None,
        state: str | os.PathLike[str] | None = None,
    ) -> NoReturn:
        """Be this agent on the real stdin and stdout, then exit the program with its exit code.

        With `transcript`, events are appended to that file as they happen, and not kept in memory.
        `state` is a file that carries sessions, sequences and the spawn count between processes.
        Meanwhile `print` goes to stderr, and async functions run on asyncio in another thread.
        """
        self._serve_stdio(transcript, state, keep=True)

    def crash(self, code: int = 1) -> None:
        """End every live process. What it wrote stays readable, and writes to it fail."""
        for child in list(self._shared.live):
            child.exit(code)

    def release(self, gate: str) -> None:
        """Open a gate for good: every `wait(gate)` step goes on, now or when it is reached."""
        self._shared.open_gates.add(gate)
        for child in list(self._shared.live):
            child.wake()

    def close(self) -> None:
        """Kill every live process. If a script had an error since the last close, raise it."""
        self.crash(-SIGKILL)
        errors, self._shared.errors = self._shared.errors, []
        if errors:
            raise errors[0]

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self.close()

    @property
    def received(self) -> list[Json]:
        """Every message from the client, in order."""
        return self.transcript.messages("client")

    @property
    def sent(self) -> list[Json]:
        """Every message to the client, in order. One that a crash cut off is not among them."""
        return self.transcript.messages("agent")

    @property
    def answers(self) -> dict[str, Any]:
        """For each method that the agent called, the client's latest result."""
        return {name: r["result"] for name, r in responses(self.transcript) if "result" in r}

    @property
    def failures(self) -> dict[str, RpcError]:
        """For each method that the agent called, the client's latest error."""
        failed = ((name, r) for name, r in responses(self.transcript) if "error" in r)
        return {name: error_from_json(response["error"]) for name, response in failed}

    @property
    def client_violations(self) -> list[Violation]:
        """The client's breaches of the protocol."""
        return [found for found in self.transcript.violations if found.side == "client"]

    @property
    def fired(self) -> list[str]:
        """The names of the faults that have taken effect."""
        return list(self._shared.fired)

    def params_of(self, method: str) -> list[Any]:
        """The params of the requests and notifications received for a method."""
        return [self._arrivals.params(method, index) for index in range(self._count(method))]

    async def wait_for(self, method: str, count: int = 1, timeout: float | None = 10) -> Any:
        """The params of the `count`-th call of a method, at once if it has come.

        Raises TimeoutError, with what did come, after `timeout` seconds.
        """
        import anyio

        await current_loop().checkpoint()
        with anyio.move_on_after(timeout):
            await self._shared.changes.until(partial(self._has_come, method, count))
        return self._awaited(method, count, timeout)

    def wait_for_sync(self, method: str, count: int = 1, timeout: float | None = 10) -> Any:
        """`wait_for` for a thread other than the client's: it blocks."""
        self._shared.changes.until_sync(partial(self._has_come, method, count), timeout)
        return self._awaited(method, count, timeout)

    def assert_all_rules_used(self) -> None:
        """Raise Mismatch if a rule has matched no prompt, or a replay has calls left."""
        shared = self._shared
        rules = enumerate(shared.script)
        unused = [describe(rule.matcher) for index, rule in rules if index not in shared.used_rules]
        unused += shared.replay.unplayed(shared.store) if shared.replay else []
        if unused:
            raise Mismatch("\n  ".join(["the client never sent what matches these:", *unused]))

    def __repr__(self) -> str:
        return f"<FakeAgent: {len(self.specs)} spawned, {len(self._shared.live)} live>"

    def _start(self, loop: Loop, log: ProcessLog, number: int, started: Json) -> Child:
        log.add("client", "spawn", started)
        return Child(loop, partial(AgentProgram, self._shared, log, number))

    def _serve_stdio(self, transcript: Any, state: Any, *, keep: bool) -> NoReturn:
        from acpsim._files.programs import as_typed
        from acpsim._process.stdio import StdioLoop

        loop = StdioLoop()
        if state is not None:
            from acpsim._agent.state_file import FileStore

            self._shared.store = FileStore(as_typed(state))
        elif self._shared.counts_spawns():
            print("acpsim: without --state, every process is the first spawn", file=sys.stderr)
        number = self._shared.store.count("spawn")
        if transcript is not None:
            from acpsim._transcript.writer import TranscriptWriter

            log = TranscriptWriter(as_typed(transcript), "agent").log(loop.now)
        elif keep:
            log = self.transcript._log(number, loop.now)
        else:
            log = ProcessLog(lambda event: None, number, loop.now, 0)
        started = {"command": sys.argv[0], "args": sys.argv[1:], "cwd": os.getcwd()}
        loop.serve(self._start(loop, log, number, started))

    def _count(self, method: str) -> int:
        with self._lock:
            came = self._arrivals.count(method)
        if not came and method not in self._shared.methods:
            check_spelling(method)  # or a test that expects none would pass for ever
        return came

    def _has_come(self, method: str, count: int) -> bool:
        if count < 1:
            raise InputError(f"count starts at 1, so it cannot be {count}")
        return self._count(method) >= count or bool(self._shared.errors)

    def _awaited(self, method: str, count: int, timeout: float | None) -> Any:
        if (came := self._count(method)) >= count:
            return self._arrivals.params(method, count - 1)
        if self._shared.errors:
            raise self._shared.errors[0]
        spawned = "" if self.transcript.events else "; it has not been spawned"
        raise TimeoutError(
            f"{came} of {count} {method} came in {timeout} s; "
            f"the agent received {self._arrivals.summary()}{spawned}"
        )


def fake_agent(**options: Any) -> FakeAgent:
    """Make a fake agent. It needs no clean-up, and no event loop until it is spawned.

    Without a `script`, the prompt picks what it does: `ask`, `malformed`, `read`, `hang`, `tour`,
    or else an echo. An unknown option or a bad value raises InputError here. The options are
    listed in docs/agent.md.
    """
    return FakeAgent(**options)
