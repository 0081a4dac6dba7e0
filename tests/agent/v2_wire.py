"""The client of tests/wire.py, speaking ACP v2."""

from acpsim import fake_agent
from tests import wire
from tests.wire import ALLOW, SESSION, SPEC, updates

HELLO = {"protocolVersion": 2, "info": {"name": "test", "version": "1"}}
RESUME = {"sessionId": SESSION, "cwd": "/project"}
REPLAY = {**RESUME, "replayFrom": {"type": "start"}}


def outline(messages):
    """A word for each message: its state, kind of update, method, or `result` or `error`."""

    def word(message):
        if not (found := updates([message])):
            return message.get("method", "result" if "result" in message else "error")
        update = found[0]
        if update["sessionUpdate"] == "state_update":
            return update.get("stopReason", update["state"])
        return update.get("status", update["sessionUpdate"])

    return " ".join(map(word, messages))


class Wire(wire.Wire):
    async def initialize(self, capabilities=None):
        return await self.result("initialize", {**HELLO, "capabilities": capabilities or {}})

    async def up_to(self, *words, grants=True):
        """The messages up to the first with one of these words in its outline."""
        messages = []
        while not messages or outline(messages[-1:]) not in words:
            messages.append(message := await self.read())
            if grants and message.get("method") == "session/request_permission":
                await self.send(id=message["id"], result=ALLOW)
            elif message.get("method") == "elicitation/create":
                await self.send(id=message["id"], result={"action": "accept"})
        return messages

    async def prompt(self, text, session=SESSION):
        await self.begin(text, session)
        return await self.up_to("end_turn", "error", "refusal")


async def spawn(agent):
    return Wire(await agent.spawn(SPEC))


async def start(capabilities=None, **options):
    """An agent of both versions, and a v2 client that has a session with it."""
    agent = fake_agent(**{"versions": [1, 2], **options})
    return agent, await (await spawn(agent)).open(capabilities)
