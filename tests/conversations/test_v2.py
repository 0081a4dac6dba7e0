"""Conversations with agents on ACP v2."""

import re

import pytest

from acpsim import fake_agent
from acpsim.conversations import Agent, Conversation, Step, run_conversation
from acpsim.steps import rewrite, say, think, tool

pytestmark = pytest.mark.anyio
BOTH = {"versions": [1, 2]}


async def test_a_run_gives_the_same_conversation_in_both_versions(tmp_path):
    async def saved(version):
        work = [think("hm"), say("one"), tool("Edit", kind="edit", ask=True), say("two")]
        coder = fake_agent(versions=[version], script={re.compile("go$"): work})
        critic = fake_agent(versions=[3 - version], script={re.compile("two"): "fine"})
        agents = [Agent(n, "", a.spawn, client=BOTH) for n, a in (("a", coder), ("b", critic))]
        run = await run_conversation(agents, [Step("a", "go"), Step("b")])
        heard = Conversation.from_transcript(coder.transcript, "a")
        assert heard.messages == run.conversation.messages[:-1]
        run.conversation.save(path := tmp_path / f"{version}.json")
        return Conversation.load(path)

    conversation = await saved(2)
    assert [message.text for message in conversation.messages] == ["go", "one", "", "two", "fine"]
    assert conversation == await saved(1)


async def test_a_draft_that_was_rewritten_is_left_out():
    agent = fake_agent(versions=[2], script={"go": [say("draft"), rewrite("final")]})
    run = await run_conversation([Agent("a", "", agent.spawn, client=BOTH)], [Step("a", "go")])
    assert [message.text for message in run.conversation.messages] == ["go", "final"]
