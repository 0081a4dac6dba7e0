"""`acpsim lint`: judge a transcript. Violations give exit status 1; warnings do not."""

import argparse
import json

import msgspec

from acpsim._cli.show import add_file_argument, load_with_notes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_file_argument(parser)
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")


def run(args: argparse.Namespace) -> int:
    transcript = load_with_notes(args.file)
    found = transcript._judge()
    violations = [finding for finding in found if finding.severity == "error"]
    warnings = [finding for finding in found if finding.severity == "warning"]
    if args.json:
        report = {"violations": violations, "warnings": warnings, "notes": transcript.notes}
        print(json.dumps({"version": 1, **report}, indent=2, default=msgspec.structs.asdict))
    else:
        for finding in found:
            print(f"{finding.severity}: {finding}")
        counts = _count(len(violations), "violation"), _count(len(warnings), "warning")
        print(f"{' and '.join(counts)} in {_count(len(transcript.events), 'event')}")
    return 1 if violations else 0


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
