"""What the tests of `acpsim check-client` share."""

import json
import sys
from pathlib import Path

from acpsim._cli import main

CLIENT = Path(__file__).with_name("client.py")


def client(*flaws):
    return [sys.executable, "-I", "-S", str(CLIENT), "{agent}", *flaws]


def in_shell(script, *flaws):
    """A shell script, in which `"$@"` runs the client."""
    return ["sh", "-c", script, "sh", *client(*flaws)]


def check(flags, command):
    """The exit status, and each fault's result. Bare words among the flags name faults."""
    words = []
    for word in flags.split():
        words += [word] if word.startswith("--") else ["--fault", word]
    status = main(["check-client", "--json", "report.json", *words, "--", *command])
    results = json.loads(Path("report.json").read_text())["results"]
    return status, {result["fault"]: result for result in results}


def verdicts(results):
    return {fault: result["verdict"] for fault, result in results.items()}
