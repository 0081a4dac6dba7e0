"""The results as a table, as JSON and as JUnit XML."""

import json
from collections import Counter
from collections.abc import Sequence

import msgspec
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from acpsim._base.errors import printable
from acpsim._check_client.checker import Result
from acpsim._check_client.verdict import Verdict
from acpsim._files import write_atomically
from acpsim._files.junit import Status, write_junit

_LOOKS: dict[Verdict, tuple[str, Status]] = {
    "pass": ("green", "passed"),
    "fail": ("bold red", "failed"),
    "warn": ("yellow", "passed"),
    "skip": ("dim", "skipped"),
}


def print_results(console: Console, results: Sequence[Result]) -> None:
    columns = Column("Fault", overflow="fold"), Column("Verdict"), Column("Why", overflow="fold")
    table = Table(*columns, box=None, pad_edge=False)
    for result in results:
        verdict = Text(result.verdict, _LOOKS[result.verdict][0])
        table.add_row(Text(printable(result.fault)), verdict, Text(printable(result.reason)))
    console.print(table)
    for result in results:
        if result.repeat:
            console.print()
            print_details(console, result)
    counts = Counter(result.verdict for result in results)
    console.print("\n" + ", ".join(f"{counts[verdict]} {verdict}" for verdict in _LOOKS))


def print_details(console: Console, result: Result) -> None:
    """Lines are not wrapped, so that paths and commands can be copied."""
    lines = "\n  ".join(map(printable, _details(result)))
    mark = Text(result.verdict.upper(), _LOOKS[result.verdict][0])
    console.print(Text.assemble(mark, f" {printable(result.fault)}: {lines}"), soft_wrap=True)


def write_json(path: str, results: Sequence[Result], complete: bool) -> None:
    rows = [msgspec.structs.replace(row, seconds=round(row.seconds, 3)) for row in results]
    report = {"version": 1, "complete": complete, "results": msgspec.to_builtins(rows)}
    write_atomically(path, json.dumps(report, indent=2).encode() + b"\n")


def write_xml(path: str, results: Sequence[Result]) -> None:
    tests = ((r.fault, _LOOKS[r.verdict][1], _message(r), r.seconds) for r in results)
    write_junit(path, "acpsim check-client", tests)


def _message(result: Result) -> str:
    return "warn: " * (result.verdict == "warn") + "\n".join(_details(result))


def _details(result: Result) -> list[str]:
    more = {key: getattr(result, key) for key in ("advice", "transcript", "output", "repeat")}
    return [result.reason, *(f"{key}: {text}" for key, text in more.items() if text)]
