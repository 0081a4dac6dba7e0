"""`acpsim faults`: the catalogue."""

import argparse
import inspect

from acpsim._fault import Fault
from acpsim._rpc.codec import encode
from acpsim.faults._catalogue import ALL, MAKERS

_FIELDS = ("name", "legality", "summary", "outcome", "needs", "rule")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="as JSON")
    form.add_argument("--markdown", action="store_true", help="as a Markdown table")


def run(args: argparse.Namespace) -> int:
    if args.json:
        faults = [
            {name: getattr(fault, name) for name in _FIELDS} | {"parameters": _parameters(fault)}
            for fault in ALL
        ]
        print(encode({"version": 1, "faults": faults}).decode())
    elif args.markdown:
        _print_markdown()
    else:
        _print_table()
    return 0


def _parameters(fault: Fault) -> dict[str, object]:
    parameters = inspect.signature(MAKERS[fault.name]).parameters
    return {name: p.default for name, p in parameters.items() if name != "spawns"}


def _print_markdown() -> None:
    print("| Fault | Legality | On the wire | Outcome | Parameters | Needs | Breaks |")
    print("|---|---|---|---|---|---|---|")
    for fault in ALL:
        parameters = [f"{name}={value!r}" for name, value in _parameters(fault).items()]
        lists = (parameters, fault.needs, [fault.rule] if fault.rule else [])
        quoted = [", ".join(f"`{item}`" for item in items) for items in lists]
        cells = [f"`{fault.name}`", fault.legality, fault.summary, fault.outcome, *quoted]
        print(f"| {' | '.join(cells)} |")


def _print_table() -> None:
    from rich.table import Column, Table

    from acpsim._cli.console import stdout_console

    names = Column("Fault", no_wrap=True), Column("Legality", no_wrap=True)
    table = Table(*names, "On the wire", box=None)
    for fault in ALL:
        parameters = ", ".join(_parameters(fault))
        summary = f"{fault.summary} ({parameters})" if parameters else fault.summary
        table.add_row(fault.name, fault.legality, summary)
    stdout_console().print(table)
