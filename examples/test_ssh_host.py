import sys

import pytest

from acpsim import AgentSpawnSpec, fake_client
from acpsim.laws import HOST_LAWS, check_host
from acpsim.ssh import start_ssh_server
from examples.ssh_host import ssh_host

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.skipif(sys.platform != "linux", reason="the host runs GNU coreutils"),
]


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def host():
    async with start_ssh_server() as server:
        login = {"private_key": server.client_key.private_key, "known_hosts": server.known_hosts}
        async with ssh_host(server.host, server.port, **login) as connected:
            yield connected


@pytest.mark.slow
async def test_it_obeys_the_laws(host, tmp_path):
    report = await check_host(lambda: host, folder=tmp_path)
    assert len(report.passed) == len(HOST_LAWS)


async def test_an_agent_runs_through_it(host, tmp_path):
    name = """two words, 'single' "double" $HOME"""
    spec = AgentSpawnSpec(sys.executable, ["-m", "acpsim", "agent", "--session-id", name])
    async with fake_client(await host.spawn(spec)) as client:
        session = await client.new_session(str(tmp_path))
        assert session.id == name
        assert (await session.prompt("hello")).text == "hello"
