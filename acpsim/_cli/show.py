"""`acpsim show`: draw a transcript."""

import argparse
import sys

from acpsim._base.errors import printable
from acpsim._transcript.transcript import Transcript


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_file_argument(parser)
    parser.add_argument("--mermaid", action="store_true", help="print a Mermaid sequence diagram")


def run(args: argparse.Namespace) -> int:
    transcript = load_with_notes(args.file)
    print(transcript.mermaid().rstrip() if args.mermaid else str(transcript))
    return 0


def add_file_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="FILE", help="a transcript, or a log with one JSON-RPC message a line"
    )


def load_with_notes(path: str) -> Transcript:
    transcript = Transcript.load(path)
    for note in transcript.notes:
        print(f"{printable(path)}: {note}", file=sys.stderr)
    return transcript
