"""Both official SDKs' clients against our server. test_network.py runs this file."""

import subprocess
import sys
from pathlib import Path

import pytest

from acpsim import fake_agent
from acpsim.steps import ask, crash, hang

HERE = Path(__file__).parent
CLIENTS = {
    "python": [sys.executable, HERE / "client.py"],
    "typescript": ["node", HERE / "client.js"],
}
TEXT = "héllo \u2028🌍"
SCRIPT = {"hi": TEXT, "ask": [ask(), "Allowed"], "hang": ["Waiting", hang()], "die": crash()}
SHOWN = [
    ("hi", [TEXT, "[end_turn]"]),
    ("hang", ["Waiting", "[cancelled]"]),
    ("load", [TEXT, "Waiting"]),
    ("ask", ["Allowed", "[end_turn]"]),
    ("resume", []),
    ("ask", ["Allowed", "[end_turn]"]),
    ("die", []),
]


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("transport", ["ws", "http"])
@pytest.mark.parametrize("sdk", CLIENTS)
def test_a_cancel_a_load_a_permission_a_resume_and_a_crash(sdk, transport, version):
    agent = fake_agent(script=SCRIPT, resume_session=True, versions=[1, 2])
    with agent.serve() as server:
        args = [getattr(server, transport), str(version), *(prompt for prompt, _ in SHOWN)]
        done = subprocess.run([*CLIENTS[sdk], *args], capture_output=True, timeout=90)
    shown = done.stdout.decode().split("\n")[:-1]
    assert shown == [line for _, lines in SHOWN for line in lines], done.stderr
    assert (done.returncode, len(agent.params_of("session/prompt"))) == (1, 5), done.stderr
    assert [params["protocolVersion"] for params in agent.params_of("initialize")] == [version] * 3
    assert agent.transcript.violations == []
