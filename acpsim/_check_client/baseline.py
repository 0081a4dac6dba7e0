"""The failures that a project expects, in a file that people edit and comment."""

import json
import os
import re
from collections.abc import Collection, Sequence
from typing import Literal

from acpsim._base.errors import InputError, suggestion
from acpsim._check_client.results import Result
from acpsim._files import read_text, write_atomically
from acpsim._files.document import MAX_YAML_SIZE, parse_document

VERSION = 1
Expected = Literal["fail", "warn", "flaky"]

_NEW = f"""\
# What `acpsim check-client` expects of each fault that does not pass: fail, warn or flaky.
version: {VERSION}
expected:
"""
_ENTRY = re.compile(r"""(\s+)(['"]?)([^\s#].*?)\2(:\s+['"]?)(\w+)(['"]?\s*(?:#.*)?)""")


class Baseline:
    """Warnings count only if `strict`. For `updating`, the file may be missing or outdated."""

    def __init__(self, path: str, known: Collection[str], *, strict: bool, updating: bool) -> None:
        self._strict, self._known = strict, known
        if not os.path.exists(path) and not updating:
            raise InputError(f"{path} does not exist; write it with --update-baseline")
        text = read_text(path, MAX_YAML_SIZE) if os.path.exists(path) else ""
        self._text = _NEW if updating and not text.strip() else text
        self._expected = _read(self._text, path, None if updating else known)

    def mark(self, result: Result) -> None:
        """Say how a result stands to the baseline. A fault that was skipped has shown nothing."""
        expected, found = self._expected.get(result.fault), self._entry(result)
        if result.verdict == "skip" or (expected == "warn" and not (found or self._strict)):
            return
        if found and expected in ("flaky", result.verdict):
            result.baseline = "expected"
        elif found:
            result.baseline = "new"
        elif expected and expected != "flaky":
            result.baseline = "gone"

    def update(self, results: Sequence[Result]) -> None:
        """Expect these from now on. An entry stays if this check has not shown it to be wrong."""
        self._expected = {n: e for n, e in self._expected.items() if _is_among(n, self._known)}
        for result in results:
            self.mark(result)
            if found := self._entry(result) if result.baseline == "new" or result.flaky else None:
                self._expected[result.fault] = found
            elif result.baseline == "gone":
                del self._expected[result.fault]
            result.baseline = None
            self.mark(result)

    def write(self, path: str) -> None:
        """Only the lines of entries that have changed are touched, where the layout allows it."""
        if path.lower().endswith(".json"):
            text = json.dumps({"version": VERSION, "expected": self._expected}, indent=2) + "\n"
        elif not _holds(text := _edited(self._text, self._expected), self._expected):
            comments = re.findall(r"(?:^|\s)(#.*\n)", self._text + "\n")
            text = "".join(comments) + _edited(_NEW.partition("\n")[2], self._expected)
        write_atomically(path, text.encode())

    def _entry(self, result: Result) -> Expected | None:
        if result.verdict == "fail" or (result.verdict == "warn" and self._strict):
            return "flaky" if result.flaky else result.verdict
        return None


def _read(text: str, path: str, known: Collection[str] | None = None) -> dict[str, Expected]:
    root = parse_document(text, path)
    root.check_version(VERSION)
    listed = root.fields(("version", "expected")).get("expected")
    entries = listed.entries() if listed else {}
    for name, node in entries.items():
        if known is not None and not _is_among(name, known):
            raise node.error(f"unknown fault {name!r}{suggestion(name, sorted(known))}")
    return {name: node.read(Expected) for name, node in entries.items()}


def _holds(text: str, expected: dict[str, Expected]) -> bool:
    try:
        return _read(text, "") == expected
    except InputError:
        return False


def _is_among(name: str, known: Collection[str]) -> bool:
    return name in known or name.partition(":")[0] in known


def _edited(text: str, expected: dict[str, Expected]) -> str:
    lines, left, indent, end = [], dict(expected), "  ", 0
    for line in text.splitlines():
        if entry := _ENTRY.fullmatch(line):
            indent, name = entry[1], entry[3]
            if name not in left:
                continue
            line = line[: entry.start(5)] + left.pop(name) + entry[6]
        lines.append(line)
        if entry or line.startswith("expected:"):
            end = len(lines)
    keys = {
        name: name if re.fullmatch(r"[\w:=,+.-]*\w", name) else json.dumps(name) for name in left
    }
    lines[end:end] = [f"{indent}{keys[name]}: {left[name]}" for name in left]
    return "\n".join(lines) + "\n"
