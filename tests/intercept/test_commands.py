"""Which commands go to the host, which are refused, and which run for real."""

import asyncio
import os
import re
import shlex
import subprocess
from pathlib import Path

import anyio
import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from acpsim import AgentSpawnSpec, InputError, Mismatch, fake_agent, memory_host

pytestmark = pytest.mark.anyio


async def run(command, **options):
    return await anyio.run_process(command, stdin=subprocess.DEVNULL, **options)


@pytest.fixture
def real_agent(tmp_path, monkeypatch):
    """Puts a `my-agent` on PATH that prints its arguments. Gives the file that it touches."""
    path = tmp_path / "my-agent"
    path.write_text(f'#!/bin/sh\n: > {tmp_path}/ran\nfor a; do printf "%s\\0" "$a"; done\n')
    path.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("AGENT", "my-agent")
    monkeypatch.setenv("TWO", "a  b")
    monkeypatch.chdir(tmp_path)
    return tmp_path / "ran"


async def test_the_spec(host, monkeypatch):
    monkeypatch.setenv("SAME", "1")
    monkeypatch.setenv("CHANGED", "1")
    env = {**os.environ, "CHANGED": "2", "NEW": "3"}
    with host.intercept("my-agent"):
        await run([Path("/opt/my-agent"), b"--acp", "a b"], env=env, cwd=Path("not/there"))
        await run(["my-agent"], env={"SAME": "1"})
    assert host.spawned == [
        AgentSpawnSpec(
            "/opt/my-agent", ["--acp", "a b"], {"CHANGED": "2", "NEW": "3"}, "not/there"
        ),
        AgentSpawnSpec("my-agent"),
    ]


@pytest.mark.parametrize(
    ("command", "env"),
    [
        ("my-agent", {}),
        ("exec my-agent --acp;", {}),
        (
            "A=1 B='x y' C=$TWO my-agent 'a;b' \"c | d\" '' e\\ f # no",
            {"A": "1", "B": "x y", "C": "a  b"},
        ),
        ('$AGENT $TWO "$TWO" \'$TWO\' "\\$TWO" ${TWO}x $UNSET "$UNSET" ~/x a~ a#b', {}),
        ("my-agent \\\n --acp\n", {}),
        ("A=1 exec env B=2 my-agent x=y", {"A": "1", "B": "2"}),
        ("sh -c 'exec my-agent \"a b\"'", {}),
        (["bash", "-e", "-c", "A=1 my-agent --acp"], {"A": "1"}),
        (["sh", "-c", 'exec "$0" "$@"', "my-agent", "a b", "c"], {}),
        (["sh", "-c", 'exec "$0" "$@"', "my-agent"], {}),
        (["/usr/bin/env", "A=1", "my-agent", "--acp"], {"A": "1"}),
    ],
)
async def test_a_shell_line_is_read_as_the_shell_reads_it(host, real_agent, command, env):
    with host.intercept("my-agent"):
        await run(command)
    assert not real_agent.exists()
    args = (await run(command)).stdout.decode().split("\0")[:-1]
    assert host.spawned == [AgentSpawnSpec("my-agent", args, env)]


@pytest.mark.parametrize(
    "command",
    [
        "cd . && my-agent",
        "my-agent | cat",
        "my-agent 2>log",
        "2>log my-agent",
        "true\nmy-agent",
        "(my-agent)",
        'echo "$(my-agent)"',
        "echo `my-agent`",
        "if true; then my-agent; fi",
        ["timeout", "5", "my-agent"],
        ["env", "-u", "X", "my-agent"],
        ["nohup", "sh", "-c", "my-agent"],
    ],
)
async def test_a_part_of_something_larger_is_refused(host, real_agent, command):
    with pytest.raises(Mismatch, match="does more than run my-agent"), host.intercept("my-agent"):
        await run(command)
    assert not real_agent.exists() and not host.spawned


@given(st.lists(st.text(st.sampled_from("ab \t\n'\"\\$`;&|<>()#~={}@1é"))))
async def test_quoted_arguments_come_through(args):
    host = memory_host(spawn=fake_agent().spawn)
    with host.intercept("my-agent"):
        await run(shlex.join(["my-agent", *args]))
    assert host.spawned == [AgentSpawnSpec("my-agent", args)]


async def test_patterns_and_functions_see_the_whole_line(host):
    with host.intercept(re.compile(r"my-npx .*acp"), lambda line: line == "other 'a b'"):
        await run(["my-npx", "-y", "x-acp"])
        await run("exec my-npx x-acp")
        await run(["other", "a b"])
        await run("cd . && my-npx x-acp")
    assert [(spec.command, *spec.args) for spec in host.spawned] == [
        ("my-npx", "-y", "x-acp"),
        ("my-npx", "x-acp"),
        ("other", "a b"),
        ("/bin/sh", "-c", "cd . && my-npx x-acp"),
    ]


async def test_other_commands_are_untouched(host, real_agent):
    with host.intercept("my-agent"):
        assert (await run(["echo", "my-agent"])).stdout == b"my-agent\n"
        found = await run("if command -v my-agent; then echo 'my-agent; x'; fi")
        assert found.stdout.endswith(b"/my-agent\nmy-agent; x\n")
        assert subprocess.check_output("echo $X", shell=True, env={"X": "$X"}) == b"$X\n"
        with pytest.raises(FileNotFoundError):
            await run(["my-agent-2"])
        async with await anyio.open_process(["cat"]) as cat:
            assert os.getpgid(cat.pid) == os.getpgid(0)
            os.kill(cat.pid, 9)
            assert await cat.wait() == -9
        await run(["my-agent"])
    assert len(host.spawned) == 1


@pytest.mark.parametrize(
    "start",
    [
        lambda: subprocess.run(["my-agent"]),
        lambda: subprocess.Popen("exec my-agent", shell=True, stdout=subprocess.PIPE),
        lambda: subprocess.Popen(["alias"], executable="my-agent"),
        lambda: os.system("my-agent"),
        lambda: os.popen("my-agent"),
        lambda: os.posix_spawnp("my-agent", ["my-agent"], os.environ),
        lambda: trio.run(trio.lowlevel.open_process, ["my-agent"]),
        lambda: trio.run(trio.run_process, ["my-agent"]),
    ],
)
def test_other_ways_to_start_it_are_refused_even_if_the_client_hides_that(host, real_agent, start):
    with pytest.raises(Mismatch, match="install_agent") as at_end, host.intercept("my-agent"):
        with pytest.raises(Mismatch) as at_once:
            start()
        assert "refused to start" in str(at_once.value)
    assert at_end.value is at_once.value and not real_agent.exists()
    subprocess.run(["my-agent"])
    assert real_agent.exists()


@pytest.mark.parametrize("command", [["my-agent"], "exec my-agent"])
def test_uvloop_is_refused(host, real_agent, command):
    uvloop = pytest.importorskip("uvloop")
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        with pytest.raises(Mismatch, match="uvloop cannot"), host.intercept("my-agent"):
            assert runner.run(run(["echo", "hi"])).stdout == b"hi\n"
            runner.run(run(command))
        assert not real_agent.exists()
        runner.run(run(command))
    assert real_agent.exists()


@pytest.mark.parametrize(
    ("commands", "message"),
    [
        ((), "needs a command"),
        (("",), "names a program"),
        (("npx my-agent",), "re.compile"),
        ((["my-agent"],), "no matcher"),
    ],
)
def test_bad_matchers(host, commands, message):
    with pytest.raises(InputError, match=message):
        host.intercept(*commands)
