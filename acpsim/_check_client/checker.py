"""The whole check: a run with no fault, and then one for each fault."""

import os
import re
import shlex
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from zlib import crc32

import msgspec

from acpsim._check_client.command import Command
from acpsim._check_client.observation import Observation
from acpsim._check_client.run import Runner, Stopped
from acpsim._check_client.verdict import Verdict, judge_fault, judge_healthy, needs_sigint
from acpsim._fault import Fault
from acpsim._files import write_atomically
from acpsim.steps import Step

NO_FAULT = "no-fault"
FIRST_TIMEOUT = 30.0
TIMEOUT = 10.0


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    command: Sequence[str]
    timeout: float | None
    jobs: int
    prints_reply: bool
    sigint: bool
    allowed_rules: Sequence[str]
    transcripts: str


class Result(msgspec.Struct, omit_defaults=True):
    """A `fail` or a `warn` has the paths of its evidence, and the command that repeats it."""

    fault: str
    verdict: Verdict
    reason: str
    seconds: float
    advice: str | None = None
    transcript: str | None = None
    output: str | None = None
    repeat: str | None = None


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Checker:
    def __init__(self, settings: Settings, stop: threading.Event) -> None:
        self._settings, self._stop, crowding = settings, stop, settings.jobs / cores()
        self._runner = Runner(Command(settings.command), crowding, settings.allowed_rules, stop)
        self._limit = settings.timeout or TIMEOUT

    def try_healthy(self) -> Result | None:
        """The failure of the run with no fault, if it fails. Raises Stopped."""
        settings = self._settings
        run = self._runner.run(None, settings.timeout or FIRST_TIMEOUT)
        self._limit = settings.timeout or TIMEOUT + 2 * run.took
        found = judge_healthy(run, settings.prints_reply)
        if found is None:
            return None
        reason, advice = found
        return self._with_evidence(Result(NO_FAULT, "fail", reason, run.seconds, advice), run)

    def try_faults(self, faults: Mapping[str, Fault]) -> Iterator[Result]:
        """Results as they come. `faults` has each one's spelling on the command line for a key."""
        # What is likely to take long goes first, so that the cores are busy meanwhile.
        order = sorted(faults.items(), key=lambda item: not _may_take_long(item[1]))
        with ThreadPoolExecutor(self._settings.jobs) as pool:
            try:
                for future in as_completed([pool.submit(self._try, *item) for item in order]):
                    with suppress(Stopped):
                        yield future.result()
            except BaseException:
                self._stop.set()
                raise

    def _try(self, words: str, fault: Fault) -> Result:
        settings, interrupt = self._settings, needs_sigint(fault)
        if interrupt and not settings.sigint:
            return Result(words, "skip", "It needs a cancel: pass --sigint if Ctrl-C sends one.", 0)
        run = self._runner.run(words, self._limit + _pauses(fault.hooks), interrupt=interrupt)
        result = Result(words, *judge_fault(fault, run, settings.prints_reply), run.seconds)
        return self._with_evidence(result, run) if result.verdict in ("fail", "warn") else result

    def _with_evidence(self, result: Result, run: Observation) -> Result:
        stem = os.path.join(self._settings.transcripts, _file_name(result.fault))
        result.output, result.repeat = f"{stem}.log", self._repeat(result.fault)
        output = f"--- stdout\n{run.stdout}\n--- stderr\n{run.stderr}"
        write_atomically(result.output, output.encode())  # which also makes the folder
        if run.transcript.events:
            result.transcript = f"{stem}.jsonl"
            run.transcript.save(result.transcript)
        return result

    def _repeat(self, fault: str) -> str:
        settings = self._settings
        flags = ["--fault", fault] * (fault != NO_FAULT)
        flags += ["--timeout", f"{settings.timeout:g}"] if settings.timeout else []
        flags += ["--no-reply"] * (not settings.prints_reply) + ["--sigint"] * settings.sigint
        flags += [word for rule in settings.allowed_rules for word in ("--allow", rule)]
        return shlex.join(["acpsim", "check-client", *flags, "--", *settings.command])


def _file_name(words: str) -> str:
    """A name of its own for each spelling, that any file system takes."""
    name = re.sub(r"[^A-Za-z0-9=,+-]", "_", words)[:100]
    if name == words.replace(":", "_", 1):
        return name
    return f"{name}-{crc32(os.fsencode(words)):08x}"


def _pauses(part: object) -> float:
    """The seconds for which a fault's hooks keep the client waiting."""
    if isinstance(part, Step):
        return float(part.args.get("seconds", 0)) + _pauses(part.args)
    if isinstance(part, Mapping):
        return max(map(_pauses, part.values()), default=0)
    return sum(map(_pauses, part)) if isinstance(part, list | tuple) else 0


def _may_take_long(fault: Fault) -> bool:
    waits = _pauses(fault.hooks) or fault.wire.outlive_shutdown or needs_sigint(fault)
    return bool(waits) or fault.outcome == "error" or fault.name == "stderr-flood"
