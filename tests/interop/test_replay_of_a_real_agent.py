"""Records acpx against the TypeScript SDK's example agent, and replays that to real clients."""

import shlex
import sys

import pytest

from acpsim import Transcript, fake_agent
from tests.interop.real_clients import (
    InstalledAgent,
    acpx,
    assert_agent_fits_schema,
    play_in_memory,
    texts,
)
from tests.node import EXAMPLE_AGENT, needs_node

pytestmark = [needs_node, pytest.mark.slow]

PROMPT = "Change the configuration"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """The recording's path, and what acpx printed meanwhile."""
    folder = tmp_path_factory.mktemp("recorded")
    path = folder / "recording.jsonl"
    record = [sys.executable, "-m", "acpsim", "record", "--out", path, "--", "node", EXAMPLE_AGENT]
    return path, acpx(shlex.join(map(str, record)), folder, PROMPT)


def updates(transcript):
    sent = transcript.messages("agent")
    return [m["params"]["update"] for m in sent if m.get("method") == "session/update"]


def test_the_recording_has_tool_calls_and_a_permission(recorded):
    transcript = Transcript.load(recorded[0])
    assert [update["sessionUpdate"] for update in updates(transcript)].count("tool_call") == 2
    assert "session/request_permission" in [m.get("method") for m in transcript.messages("agent")]
    assert transcript.violations == []


def test_acpx_prints_the_same_for_the_replay(recorded, tmp_path):
    path, output = recorded
    installed = InstalledAgent(tmp_path / "agent", "--replay", path)
    assert acpx(installed.path, tmp_path, PROMPT) == output
    assert "[tool]" in output
    transcript = installed.seen().transcript
    assert updates(transcript) == updates(Transcript.load(path))
    assert transcript.violations == []
    assert_agent_fits_schema(transcript)


def test_the_python_sdk_gets_the_same_turn(recorded, tmp_path):
    agent = fake_agent(replay=recorded[0])
    (seen,) = play_in_memory(agent, tmp_path, [{"prompts": [PROMPT]}])
    original = updates(Transcript.load(recorded[0]))
    assert seen["endings"] == ["end_turn"]
    assert texts(seen["updates"]) == texts(original)
    assert [u["sessionUpdate"] for u in seen["updates"]] == [u["sessionUpdate"] for u in original]
    assert agent.answers["session/request_permission"]["outcome"]["optionId"] == "allow"
    assert agent.transcript.violations == []
    agent.assert_all_rules_used()
