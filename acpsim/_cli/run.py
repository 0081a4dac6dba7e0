"""`acpsim run`: run case files."""

import argparse
import os
import re
import shutil
import signal
import sys
from collections import Counter
from dataclasses import replace
from typing import Any

import anyio
import msgspec
from rich.console import Console
from rich.text import Text

from acpsim._base.errors import InputError, printable
from acpsim._cli.command import AFTER_DASHES, take_command
from acpsim._cli.console import stdout_console
from acpsim._files import write_atomically
from acpsim._files.junit import Status, write_junit
from acpsim._rpc.codec import encode
from acpsim.cases._case import Case
from acpsim.cases._load import load_cases
from acpsim.cases._result import CaseResult, remarks, unchecked
from acpsim.cases._runner import NO_SANDBOX, choose_agent, run_case

_NO_AGENT = "no `fakeAgent`, and no agent's command after `--`"
_MARKS: dict[Status, tuple[str, str]] = {
    "passed": ("PASS", "green"),
    "failed": ("FAIL", "red"),
    "skipped": ("SKIP", "yellow"),
}

# A case that was skipped has no result.
Row = tuple[Case, CaseResult | None]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s PATH… [options] [-- AGENT COMMAND…]"
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a case file, or a folder of them")
    parser.add_argument("--list", action="store_true", help="load and list the cases; run nothing")
    parser.add_argument("--json", metavar="FILE", help="write the results as JSON")
    parser.add_argument("--junit", metavar="FILE", help="write the results as JUnit XML")
    parser.add_argument("--transcripts", metavar="FOLDER", help="save each case's transcript there")
    parser.add_argument(
        "--context",
        action="append",
        default=[],
        type=_context_rule,
        metavar="GLOB=FILE",
        help="the context file for changes to files that match; replaces the default mapping",
    )
    parser.add_argument(
        "--allow-exec",
        action="store_true",
        help="really run those of a real agent's commands that a case's `exec` does not answer",
    )
    parser.add_argument(
        "--auth", metavar="METHOD", help="authenticate by this method; it may start a real log-in"
    )
    parser.add_argument(
        "--strict",
        action="store_true",
        help="fail a case that has a warning, or a key or a rule that is not enforced",
    )
    take_command(parser)


def run(args: argparse.Namespace) -> int:
    cases = _load(args)
    console = stdout_console(soft_wrap=True)
    if args.list:
        if args.json or args.junit:
            raise InputError("--list runs nothing, so there is no result for --json or --junit")
        _list(console, cases)
        return int(args.strict and any(case.unenforced for case in cases))
    runnable = [case for case in cases if args.command or case._fake_agent is not None]
    if not runnable:
        raise InputError(f"nothing can run: there is {_NO_AGENT}")
    for case in runnable:  # so that a mistake costs no run
        choose_agent(case, args.command or None)
    if args.command:
        really = " Its commands that `exec` does not answer really run." * args.allow_exec
        print(NO_SANDBOX + really, file=sys.stderr)
    rows: list[Row] = []
    # As after Ctrl-C, the agent is then killed and its folder removed.
    on_term = signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        anyio.run(_run_all, console, cases, args, rows)
    finally:  # an interrupted run keeps what it has paid for
        signal.signal(signal.SIGTERM, on_term)
        counts = Counter(map(_status, rows))
        _say(console, ", ".join(f"{counts[status]} {status}" for status in _MARKS))
        _write_reports(args, rows)
    return 1 if counts["failed"] else 0


def _load(args: argparse.Namespace) -> list[Case]:
    try:
        return load_cases(args.paths)
    except InputError:
        for word in () if args.command else args.paths[1:]:
            if shutil.which(word) and not word.lower().endswith((".yaml", ".yml", ".json")):
                raise InputError(f"{word} is a program, not a case; {AFTER_DASHES}") from None
        raise


async def _run_all(
    console: Console, cases: list[Case], args: argparse.Namespace, rows: list[Row]
) -> None:
    for number, case in enumerate(cases, 1):
        label = f"[{number}/{len(cases)}] {case.id}"
        result = None
        if args.command or case._fake_agent is not None:
            with console.status(Text(printable(label))):
                result = await run_case(
                    case,
                    args.command or None,
                    allow_exec=args.allow_exec,
                    context_map=dict(args.context),
                    auth=args.auth,
                )
            if args.strict and remarks(result):
                why = "--strict allows no warning, and nothing that is not enforced"
                result = replace(result, failures=[*result.failures, why])
        rows.append(row := (case, result))
        took = f" ({result.seconds:.2f} s)" if result else ""
        _say(console, Text(*_MARKS[_status(row)]), printable(f" {label}{took}"))
        for line in _message(row).split("\n") if _message(row) else ():
            _say(console, printable(f"     {line}"))
        if result and args.transcripts:
            name = re.sub(r"[^\w.-]+", "-", case.id)[:100]
            path = os.path.join(args.transcripts, f"{number:03}-{name}.jsonl")
            result.transcript.save(path)


def _list(console: Console, cases: list[Case]) -> None:
    for case in cases:
        _say(console, Text(printable(case.id), "bold"), printable(f"  {case.name}  ({case.path})"))
        for line in unchecked(case):
            _say(console, printable(f"     {line}"))
    _say(console, f"{len(cases)} case{'s' * (len(cases) != 1)}")


def _write_reports(args: argparse.Namespace, rows: list[Row]) -> None:
    if args.json:
        counts = Counter(map(_status, rows))
        report = {"format": "acpsim-results", "version": 1}
        report |= {status: counts[status] for status in _MARKS}
        data = encode({**report, "results": list(map(_as_json, rows))})
        write_atomically(args.json, _indented(data) + b"\n")
    if args.junit:
        tests = ((r[0].id, _status(r), _message(r), r[1].seconds if r[1] else 0) for r in rows)
        write_junit(args.junit, "acpsim run", tests)


def _indented(data: bytes) -> bytes:
    try:
        return msgspec.json.format(data)
    except msgspec.DecodeError:  # it refuses a lone surrogate, which an agent may send
        return data


def _as_json(row: Row) -> dict[str, Any]:
    case, result = row
    keys = ("id", "name", "path", "category", "tags", "unenforced")
    about = {key: getattr(case, key) for key in keys} | {"status": _status(row)}
    if result is None:
        return about | {"passed": False, "error": _NO_AGENT}
    keys = ("passed", "error", "failures", "warnings", "violations", "text")
    return (
        about
        | {key: getattr(result, key) for key in keys}
        | {
            "stopReason": result.stop_reason,
            "toolCalls": result.tool_calls,
            "commands": result.commands,
            "digest": result.digest,
            "seconds": round(result.seconds, 3),
        }
    )


def _status(row: Row) -> Status:
    return "skipped" if row[1] is None else "passed" if row[1].passed else "failed"


def _message(row: Row) -> str:
    return "\n".join([*row[1].failures, *remarks(row[1])]) if row[1] else _NO_AGENT


def _say(console: Console, *parts: str | Text) -> None:
    console.print(Text.assemble(*parts))


def _context_rule(text: str) -> tuple[str, str | None]:
    glob, equals, file = text.partition("=")
    if not glob or not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is no GLOB=FILE, as in '*.py=python.md'")
    return glob, file or None
