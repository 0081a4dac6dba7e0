"""The clients of both official SDKs against the fake agent."""

import pytest

from tests.interop.real_clients import (
    assert_agent_fits_schema,
    python_in_memory,
    python_over_stdio,
    texts,
    typescript_over_stdio,
)
from tests.node import needs_node
from tests.schema import definitions, needs_schema

PERMISSION, READ = "session/request_permission", "fs/read_text_file"
ECHO = "héllo \u2028 🌍"
EVERY_CAPABILITY = {
    "fs": {"readTextFile": True, "writeTextFile": True},
    "terminal": True,
    "session": {"compaction": {}, "notices": {}, "configOptions": {"boolean": {}}},
    "subagents": {},
    "plan": {},
    "auth": {"terminal": True},
    "elicitation": {"form": {}, "url": {}},
}


@pytest.fixture(
    scope="module",
    params=[
        python_in_memory,
        python_over_stdio,
        pytest.param(typescript_over_stdio, marks=needs_node),
    ],
)
def play(request, tmp_path_factory):
    """Plays connections, one process each. Gives what the client saw of each, and the agent."""

    def play(*plan):
        folder = tmp_path_factory.mktemp("sdk")
        script = folder / "agent.yaml"
        script.write_text("script: [{when: die, do: [{say: Half}, {crash: 3}]}]")
        return request.param(folder, script, plan)

    return play


@pytest.fixture(scope="module")
def life(play):
    """The five prompts and a crash with a bare client, and then one that serves files."""
    (first, second), agent = play(
        {"prompts": [ECHO, "ask", "malformed", "read", "hang", "die"]},
        {
            "prompts": ["read", "again"],
            "load": "acp-session-1",
            "capabilities": {"fs": {"readTextFile": True}},
        },
    )
    return first, second, agent


@pytest.fixture(scope="module")
def tour(play):
    (seen,), agent = play({"prompts": ["tour"], "capabilities": EVERY_CAPABILITY})
    return seen, agent


def test_the_echo_comes_back(life):
    first, _, _ = life
    assert texts(first["updates"])[0] == ECHO


def test_each_turn_ends_as_it_should(life):
    first, second, _ = life
    assert first["endings"] == [*["end_turn"] * 4, "cancelled", "closed"]
    assert second["endings"] == ["end_turn"] * 2
    assert (first["code"], second["code"]) == (3, 0)


def test_ask_fills_answers_and_malformed_fills_failures(life):
    *_, agent = life
    assert agent.answers[PERMISSION] == {"outcome": {"outcome": "selected", "optionId": "allow"}}
    assert agent.failures[PERMISSION].code == -32602


def test_read_fails_without_a_handler_and_is_answered_with_one(life):
    *_, agent = life
    assert agent.failures[READ].code == -32601
    assert agent.answers[READ] == {"content": "from the client"}


def test_a_new_spawn_loads_the_session_up_to_the_crash(life):
    _, second, _ = life
    asked = texts(second["updates"], "user_message_chunk")
    assert asked == [ECHO, "ask", "malformed", "read", "hang", "die"]
    assert texts(second["updates"]) == [ECHO, "Half", "again"]


def test_only_malformed_and_read_break_a_rule(life):
    *_, agent = life
    broken = [(found.side, found.rule) for found in agent.transcript.violations]
    assert broken == [("agent", "schema"), ("agent", "capability")]


def test_the_tour_brings_no_accusation(tour):
    seen, agent = tour
    assert (seen["endings"], agent.failures) == (["end_turn"], {})
    assert agent.transcript.violations == []


@needs_schema
def test_the_sdk_takes_every_update_and_request_of_the_tour(tour):
    seen, agent = tour
    sent = [m["params"]["update"] for m in agent.sent if m.get("method") == "session/update"]
    kinds = [update["sessionUpdate"] for update in seen["updates"]]
    assert kinds == [update["sessionUpdate"] for update in sent]
    assert len(set(kinds)) == 19
    assert agent.answers.keys() == {
        body["x-method"]
        for name, body in definitions().items()
        if body.get("x-side") == "client" and name.endswith("Response")
    }


@needs_schema
def test_all_that_the_agent_sends_fits_the_schema(life, tour):
    assert_agent_fits_schema(life[-1].transcript)
    assert_agent_fits_schema(tour[-1].transcript)
