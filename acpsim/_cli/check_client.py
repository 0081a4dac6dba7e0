"""`acpsim check-client`: run a client against every fault."""

from __future__ import annotations

import argparse
import math
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from acpsim._base.errors import InputError, suggestion
from acpsim._cli.command import take_command
from acpsim._cli.console import stdout_console
from acpsim._fault import Fault
from acpsim._judge.rules import RULES
from acpsim.faults._catalogue import ALL, from_words

if TYPE_CHECKING:
    from acpsim._check_client.checker import Checker, Result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] -- COMMAND…"
    parser.epilog = (
        "COMMAND sends one prompt, prints the reply and exits. In it, {agent} stands for the "
        "agent's path, {prompt} for the prompt, {scratch} for the empty folder that it runs in, "
        "and {here} for the current folder."
    )
    add = parser.add_argument
    add(
        "--fault",
        action="append",
        default=[],
        metavar="NAME[:KEY=VALUE,…]",
        help="try only this fault; may be repeated",
    )
    add("--no-reply", action="store_true", help="the client does not print the reply")
    add("--sigint", action="store_true", help="reach the faults about cancelling through SIGINT")
    add(
        "--allow",
        action="append",
        default=[],
        metavar="RULE",
        help="let the client break this rule; may be repeated",
    )
    add("--timeout", type=float, metavar="S", help="the time that a run may take; about 10 s")
    add("--jobs", type=int, metavar="N", help="runs at once; by default three a core, at most 16")
    add(
        "--transcripts",
        default="acpsim-failures",
        metavar="FOLDER",
        help="where the evidence of each fail and warn goes; by default %(default)s",
    )
    add("--json", metavar="FILE", help="write the results as JSON")
    add("--junit", metavar="FILE", help="write the results as JUnit XML")
    take_command(parser)


def run(args: argparse.Namespace) -> int:
    if os.name != "posix":
        raise InputError("this command needs Linux or macOS; on Windows, run it in WSL")
    from acpsim._check_client import report
    from acpsim._check_client.checker import Checker, Settings, cores
    from acpsim._check_client.run import Stopped

    _check_flags(args)
    faults = {words: from_words(words) for words in args.fault} or {f.name: f for f in ALL}
    settings = Settings(
        command=args.command,
        timeout=args.timeout,
        jobs=min(len(faults), args.jobs or min(16, 3 * cores())),
        prints_reply=not args.no_reply,
        sigint=args.sigint,
        allowed_rules=args.allow,
        transcripts=args.transcripts,
    )
    stop = threading.Event()
    checker = Checker(settings, stop)
    done: dict[str, Result] = {}
    unfit = None
    with _stopping_on_signals(stop) as signals, suppress(Stopped):
        unfit = _check(checker, faults, done)
    results = [unfit] if unfit else [done[words] for words in faults if words in done]
    try:
        console = stdout_console()
        if unfit:
            console.print("The client fails with no fault on, so none was tried.")
            report.print_details(console, unfit)
        elif results:
            report.print_results(console, results)
    finally:  # also if the table's reader has left
        if args.json:
            report.write_json(args.json, results, complete=len(done) == len(faults))
        if args.junit:
            report.write_xml(args.junit, results)
    if signals:
        print(f"Stopped after {len(done)} of {len(faults)} faults.", file=sys.stderr)
        return 128 + signals[0]
    if all(result.verdict == "skip" for result in results):
        print("Every fault was skipped, so nothing was tested.", file=sys.stderr)
        return 1
    return int(any(result.verdict == "fail" for result in results))


def _check(checker: Checker, faults: dict[str, Fault], done: dict[str, Result]) -> Result | None:
    """Fill `done`, or return the failure of the run with no fault."""
    console = Console(stderr=True)
    columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("No fault", total=len(faults))
        if unfit := checker.try_healthy():
            return unfit
        bar.update(task, description="Faults")
        for result in checker.try_faults(faults):
            done[result.fault] = result
            bar.advance(task)
    return None


def _check_flags(args: argparse.Namespace) -> None:
    """So that a mistake costs no run."""
    if args.timeout is not None and not 0 < args.timeout < math.inf:
        raise InputError(f"--timeout is a number of seconds above 0, not {args.timeout:g}")
    if args.jobs is not None and args.jobs < 1:
        raise InputError(f"--jobs is at least 1, not {args.jobs}")
    for rule in args.allow:
        if rule not in RULES:
            raise InputError(f"unknown rule {rule!r}{suggestion(rule, RULES)}")
    for flag in ("json", "junit"):
        if (path := getattr(args, flag)) and os.path.isdir(path):
            raise InputError(f"--{flag} takes a file, and {path} is a folder")
    folder = os.path.abspath(args.transcripts)
    while not os.path.exists(folder):
        folder = os.path.dirname(folder)
    if not (os.path.isdir(folder) and os.access(folder, os.W_OK)):
        raise InputError(f"{folder} is no folder to write in; name another with --transcripts")


@contextmanager
def _stopping_on_signals(stop: threading.Event) -> Iterator[list[int]]:
    """A signal only asks the runs to stop, so a second Ctrl-C cannot cut their clean-up short."""
    received: list[int] = []

    def on_signal(number: int, _: object) -> None:
        received.append(number)
        if len(received) == 1:  # `set` takes a lock, which a nested handler would wait for
            stop.set()

    numbers = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]
    wanted = [number for number in numbers if signal.getsignal(number) is not signal.SIG_IGN]
    before = {number: signal.signal(number, on_signal) for number in wanted}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
