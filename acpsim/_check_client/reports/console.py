"""The results as text for a terminal or a log."""

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from acpsim._base.errors import printable
from acpsim._check_client.results import Report, Result, cures, why_skipped

_STYLES = {"pass": "green", "fail": "bold red", "warn": "yellow", "skip": "dim"}
GONE = "It no longer fails; remove it from the baseline, or pass --update-baseline."


def print_report(console: Console, report: Report) -> None:
    """Only the table is wrapped, so that paths and commands can be copied."""
    columns = Column("Fault", overflow="fold"), Column("Verdict"), Column("Why", overflow="fold")
    table = Table(*columns, box=None, pad_edge=False)
    for result in report.results:
        verdict = Text(result.label, _STYLES[result.verdict])
        table.add_row(Text(printable(result.fault)), verdict, Text(printable(why_skipped(result))))
    console.print(table)
    for group in reversed(report.problems()):  # a reader of a log begins at its end
        console.print()
        print_problem(console, group)
    if unreached := report.unreached():
        console.print("\nNot reached:")
        for why, faults in unreached.items():
            console.print(printable(f"  {', '.join(faults)}: {why}"), soft_wrap=True)
    console.print(f"\n{report.counts()}")


def print_problem(console: Console, group: list[Result]) -> None:
    first, names = group[0], printable(", ".join(result.fault for result in group))
    lines = "\n  ".join(map(printable, details(group)))
    mark = Text(first.verdict.upper() + first.label[4:], _STYLES[first.verdict])
    console.print(Text.assemble(mark, f" {names}: {lines}"), soft_wrap=True)


def details(group: list[Result]) -> list[str]:
    """The reason, and then labelled lines. The evidence is that of the first."""
    first, advice = group[0], cures(group)
    lines = [GONE if first.baseline == "gone" else why_skipped(first)]
    for text, faults in advice.items():
        lines.append(f"advice{' for ' + ', '.join(faults) if len(advice) > 1 else ''}: {text}")
    lines += [f"last from the {line}" for line in first.last]
    lines += [f"stderr: {line}" for line in first.stderr]
    paths = {key: getattr(first, key) for key in ("transcript", "output", "repeat")}
    return lines + [f"{key}: {text}" for key, text in paths.items() if text]
