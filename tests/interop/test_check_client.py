"""`acpsim check-client` on real clients gives the verdicts that its manual lists."""

import json
import re
import shlex
import sys

import pytest

from acpsim._cli import main
from tests.node import INTEROP, needs_node

pytestmark = pytest.mark.slow

ROOT = INTEROP.parent.parent
CLIENTS = ["Python SDK", "TypeScript SDK", "acpx"]


@pytest.fixture
def manual():
    return (ROOT / "docs/check-client.md").read_text(encoding="utf-8")


@pytest.fixture
def check(manual, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)

    def check(client, faults=()):
        command = shlex.split(re.search(rf"^\| {client} \|.*\| `(.*)` \|$", manual, re.M)[1])
        command = [sys.executable if word == "python" else word for word in command]
        flags = ["--sigint", f"--transcripts={tmp_path}", f"--json={tmp_path}/report.json"]
        main(["check-client", *flags, *(f"--fault={name}" for name in faults), "--", *command])
        results = json.loads((tmp_path / "report.json").read_text())["results"]
        return {result["fault"]: result["verdict"] for result in results}

    return check


def listed(manual, client):
    rows = re.findall(r"^\| `([a-z-]+)` \| (\w{4}) \| (\w{4}) \| (\w{4}) \|", manual, re.M)
    return {fault: verdicts[CLIENTS.index(client)] for fault, *verdicts in rows}


def test_the_python_sdk_hangs_on_a_flood_of_stderr(check, manual):
    """Only the faults that tell the clients apart: this one takes long to start."""
    expected = listed(manual, "Python SDK")
    assert expected["stderr-flood"] == "fail"
    assert check("Python SDK", expected) == expected


@needs_node
@pytest.mark.parametrize("client", CLIENTS[1:])
def test_every_fault(client, check, manual):
    found = check(client)
    assert found == dict.fromkeys(found, "pass") | listed(manual, client)
    assert sum(verdict != "skip" for verdict in found.values()) >= 32
