"""The modes and config options that cases set through a session."""

import pytest

from acpsim import AcpsimError, fake_agent
from acpsim.steps import update
from tests.client.peers import opened

pytestmark = pytest.mark.anyio
FAST = {"id": "fast", "name": "Fast", "type": "boolean", "currentValue": False}


def select(name, *values, **more):
    options = [{"value": value, "name": value} for value in values]
    fields = {"type": "select", "currentValue": values[0], "options": options}
    return {"id": name, "name": name, **fields, **more}


async def test_a_mode_is_set_as_the_session_offers_it():
    agent = fake_agent(modes=["ask", "code"])
    async with opened(agent) as (_, session):
        await session._set_mode("code")
        with pytest.raises(AcpsimError, match="no mode 'cod'; did you mean 'code'"):
            await session._set_mode("cod")
    assert [params["modeId"] for params in agent.params_of("session/set_mode")] == ["code"]
    agent = fake_agent(config_options=[select("way", "ask", "code", category="mode")])
    async with opened(agent) as (_, session):
        await session._set_mode("code")
    assert agent.params_of("session/set_config_option")[0]["configId"] == "way"


async def test_an_option_is_checked_against_the_latest_list():
    offer = update({"sessionUpdate": "config_option_update", "configOptions": [select("n", "1")]})
    agent = fake_agent(config_options=[FAST, select("model", "a", "b")], script={"go": offer})
    async with opened(agent) as (_, session):
        await session._set_config("fast", "true")
        await session._set_config("model", "b")
        with pytest.raises(AcpsimError, match="no model 'z'; choose from a, b"):
            await session._set_config("model", "z")
        with pytest.raises(AcpsimError, match="no mode 'ask'; it offers none"):
            await session._set_mode("ask")
        await session.prompt("go")
        with pytest.raises(AcpsimError, match="no config option 'model'; choose from n"):
            await session._set_config("model", "a")
    assert [p["value"] for p in agent.params_of("session/set_config_option")] == [True, "b"]
    assert agent.client_violations == []
