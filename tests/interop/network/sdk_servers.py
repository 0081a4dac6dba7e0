"""`connect` against the servers of both official SDKs, with TLS. test_network.py runs this file."""

import ssl
import subprocess
import sys

import anyio
import pytest
import trustme

from acpsim import AgentExited, connect, fake_client
from tests.node import INTEROP

pytestmark = pytest.mark.anyio

SERVERS = {
    "python": [sys.executable, INTEROP / "network/server.py"],
    "typescript": ["node", INTEROP / "network/server.js"],
}
KEY = {"Authorization": "made-up"}


@pytest.fixture(scope="module", params=SERVERS)
def server(request, tmp_path_factory):
    """Its address, and a context that trusts it."""
    authority, pem = trustme.CA(), tmp_path_factory.mktemp("tls") / "server.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    authority.configure_trust(context := ssl.create_default_context())
    with subprocess.Popen([*SERVERS[request.param], pem, pem], stdout=subprocess.PIPE) as process:
        try:
            yield f"127.0.0.1:{int(process.stdout.readline())}/acp", context
        finally:
            process.kill()


@pytest.fixture(params=["wss", "https"])
def scheme(request):
    return request.param


async def test_a_session_with_a_permission_a_cancel_a_load_and_a_resume(server, scheme):
    async def open_client():
        return fake_client(await connect(f"{scheme}://{server[0]}", headers=KEY, ssl=server[1]))

    async def cancel_soon():
        await session.wait_for("agent_message_chunk", 3)
        await session.cancel()

    text = "héllo \u2028\r\n🌍" * 30_000
    with anyio.fail_after(30):
        async with await open_client() as first:
            session = await first.new_session("/project")
            assert (await session.prompt(text)).text == text
            assert (await session.prompt("ask")).text == "yes"
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(cancel_soon)
                assert (await session.prompt("hang")).stop_reason == "cancelled"
        async with await open_client() as second:
            loaded = await second.load_session(session.id, "/project")
            assert [each["content"]["text"] for each in loaded.updates] == [text, "yes", "hang"]
            assert (await loaded.prompt("again")).text == "again"
        async with await open_client() as third:
            resumed = await third.resume_session(session.id, "/project")
            assert (await resumed.prompt("ask")).text == "yes"
    assert [client.process.returncode for client in (first, second, third)] == [0, 0, 0]


@pytest.mark.parametrize(("headers", "version"), [({}, 2), ({"Only-V1": "1"}, 1)])
async def test_v2_and_the_fall_back_to_v1(server, scheme, headers, version):
    async def open_client():
        process = await connect(f"{scheme}://{server[0]}", headers=KEY | headers, ssl=server[1])
        return fake_client(process, versions=[1, 2])

    with anyio.fail_after(30):
        async with await open_client() as first:
            assert first.initialize_result["protocolVersion"] == version
            session = await first.new_session("/project")
            assert (await session.prompt("one")).text == "one"
        async with await open_client() as second:
            loaded = await second.load_session(session.id, "/project")
            assert [each["content"]["text"] for each in loaded.updates] == ["one"]
            assert (await loaded.prompt("two")).text == "two"


async def test_a_refusal_and_an_unknown_authority_name_their_cause(server, scheme):
    url = f"{scheme}://{server[0]}"
    with pytest.raises((ConnectionError, AgentExited), match="refused with 401 Unauthorized"):
        async with fake_client(await connect(url, ssl=server[1])):
            pass
    with pytest.raises(ConnectionError, match="certificate verify failed"):
        await connect(url, headers=KEY)
