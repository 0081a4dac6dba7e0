import sys
from pathlib import Path

import anyio

from acpsim import fake_agent
from acpsim.cases import run_case

EXAMPLES = Path(__file__).parents[2] / "examples/cases"
SAMPLE = Path(__file__).parents[1] / "samples/case-v1.acp.yaml"
ACPSIM_AGENT = [sys.executable, "-m", "acpsim", "agent"]
SHELL_AGENT = [sys.executable, "-I", "-S", str(Path(__file__).with_name("shell_agent.py"))]


def rules(**should):
    return [{"rule": rule, "shouldViolate": value} for rule, value in should.items()]


def play(*steps, agent=None, versions=(1,), **case):
    """Run a case whose agent answers every prompt with these steps."""
    agent = agent or fake_agent(script={lambda text: True: list(steps)}, versions=versions)
    prompt = {} if "prompts" in case else {"prompt": "Go on"}
    commands = [{"matches": "^fail", "code": 1, "stderr": "oops"}, {"matches": ""}]
    return anyio.run(run_case, {**prompt, "exec": commands, **case}, agent)
