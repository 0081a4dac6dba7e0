"""Seeded stress. ACPSIM_STRESS=full runs it at full size, in a few minutes."""

import gc
import json
import os
import subprocess
import sys
import tracemalloc
from collections import Counter
from random import Random

import anyio
import pytest

from acpsim import fake_agent
from acpsim.steps import ask, crash, hang, parallel, read_file, repeat, run, say, tool
from tests.agent import v2_wire
from tests.wire import (
    ACPSIM,
    ALLOW,
    EVERYTHING,
    NEW,
    SESSION,
    connect,
    line,
    prompt_params,
    said,
    spawn,
)

pytestmark = pytest.mark.anyio

FULL = os.environ.get("ACPSIM_STRESS") == "full"
INPUTS, CYCLES, AGENTS = (1_000_000, 10_000, 1000) if FULL else (3000, 100, 100)

OPTIONS = {
    **dict.fromkeys(["list_sessions", "resume_session", "close_session", "delete_session"], True),
    "logout": True,
    "additional_directories": True,
    "system_prompt": True,
    "modes": ["a"],
    "auth_methods": ["a"],
    "config_options": [{"id": "a", "options": []}],
}
TEXT = [{"type": "text", "text": "a"}]
CALLS = {
    "initialize": {"protocolVersion": 1, "clientCapabilities": EVERYTHING},
    "authenticate": {"methodId": "a"},
    "logout": {},
    "session/new": {**NEW, "systemPrompt": {"mode": "append", "content": TEXT}},
    "session/load": {"sessionId": "other", **NEW, "additionalDirectories": ["/a"]},
    "session/resume": {"sessionId": SESSION, **NEW},
    "session/list": {"cwd": "/project", "cursor": "page+1"},
    "session/close": {"sessionId": "other"},
    "session/delete": {"sessionId": "other"},
    "session/set_mode": {"sessionId": SESSION, "modeId": "a"},
    "session/set_config_option": {"sessionId": SESSION, "configId": "a", "value": "a"},
    "session/prompt": prompt_params("tour"),
    "session/cancel": {"sessionId": SESSION},
    "$/cancel_request": {"requestId": 1},
}
V2_CALLS = CALLS | {
    "initialize": v2_wire.HELLO,
    "auth/login": {"methodId": "a"},
    "auth/logout": {},
    "session/resume": v2_wire.REPLAY,
    "session/set_config_option": {
        "sessionId": SESSION,
        "configId": "a",
        "type": "id",
        "value": "a",
    },
    "session/prompt": {**prompt_params("tour"), "idempotencyKey": "a"},
    "tool_call/cancel": {"sessionId": SESSION, "toolCallId": "call-1"},
    "terminal/cancel": {"sessionId": SESSION, "terminalId": "terminal-1"},
}
RESULTS = [ALLOW, {"content": "a"}, {"terminalId": "t"}, {"output": "", "truncated": False}, {}]
ODD = [None, True, 0, -1, 2**70, 1.5, "", "\ud83d", "é", [], {}, [None], {"\udc00": []}, SESSION]


def mutated(value, random):
    if random.random() < 0.25 or not isinstance(value, dict | list) or not value:
        return random.choice(ODD)
    copy = value.copy()
    key = random.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    if random.random() < 0.2:
        del copy[key]
    else:
        copy[key] = mutated(copy[key], random)
    return copy


def generated_line(random, calls=CALLS):
    method, params = random.choice(list(calls.items()))
    if random.random() < 0.3:
        params = {**params, random.choice(["sessionId", "cwd", "x"]): random.choice(ODD)}
    call = {"method": method, "params": params}
    kinds = [call, {"id": random.randrange(9), **call}]
    kinds += [{"id": random.randrange(30), "result": random.choice(RESULTS)}]
    message = {"jsonrpc": "2.0", **random.choices(kinds, [1, 3, 2])[0]}
    data = json.dumps(mutated(message, random) if random.random() < 0.6 else message).encode()
    if random.random() < 0.15:
        cut = random.randrange(len(data))
        data = (
            data[:cut] + random.randbytes(random.randrange(4)) + data[cut + random.randrange(3) :]
        )
    return data + b"\n"


@pytest.mark.parametrize("version", [1, 2])
async def test_no_input_ends_the_agent_or_draws_anything_but_messages(version):
    for seed in range(INPUTS // 200):
        random, agent = Random(seed), fake_agent(**OPTIONS, versions=[1, version])
        if version == 1:
            wire, calls = await connect(agent, EVERYTHING), CALLS
        else:
            wire, calls = await (await v2_wire.spawn(agent)).open(), V2_CALLS
        data = b"".join(generated_line(random, calls) for _ in range(200))
        while data:
            size = random.randrange(1, 4000)
            await wire.write(data[:size])
            data = data[size:]
        await wire.send(id="last", method="_alive")
        await wire.process.stdin.aclose()
        messages = [json.loads(each) for each in (await wire.rest()).splitlines()]
        assert await wire.process.wait() == 0, seed
        assert "last" in [message.get("id") for message in messages], seed
        assert messages == agent.sent[2:], seed
        agent_faults = {
            found.rule for found in agent.transcript.violations if found.side == "agent"
        }
        assert not agent_faults & {"not-json-rpc", "stray-response", "duplicate-response"}, seed


SCRIPT = {
    "stream": say("x" * 600, chunk_size=1),
    "endless": repeat(None, "x" * 5000),
    "work": tool("Work", ask=True, do=parallel(read_file("a"), run("make"))),
    "die": ["bye", crash()],
    "stay": [ask(), hang()],
}
ANSWERS = {
    "session/request_permission": ALLOW,
    "fs/read_text_file": {"content": ""},
    "terminal/create": {"terminalId": "t"},
    "terminal/output": {"output": "", "truncated": False},
}


async def one_life(agent, random):
    """Prompts, cancels and answers in any order, until a crash or a clean end."""
    wire, sessions = await spawn(agent), ["a", "b", "c"]
    await wire.initialize(EVERYTHING)
    for session in sessions:
        await wire.result("session/load", {"sessionId": session, **NEW})
    asked, answered, owed = [], Counter(), []

    async def read():
        message = await wire.read()
        if "method" not in message:
            answered[message["id"]] += 1
        elif "id" in message:
            owed.append(message)

    try:
        for _ in range(random.randrange(30)):
            action = random.random()
            if action < 0.35:
                text = random.choices([*SCRIPT, "hang", "echo"], [2, 1, 4, 0.3, 2, 2, 4])[0]
                asked.append(await wire.begin(text, random.choice(sessions)))
            elif action < 0.5:
                await wire.cancel(random.choice(sessions))
            elif action < 0.55 and asked:
                await wire.send(
                    method="$/cancel_request", params={"requestId": random.choice(asked)}
                )
            elif action < 0.75 and owed:
                request = owed.pop(random.randrange(len(owed)))
                await wire.send(id=request["id"], result=ANSWERS.get(request["method"], {}))
            elif action < 0.98:
                asked.append(await wire.start("_ping", {}))
                while asked[-1] not in answered:
                    await read()
            else:
                agent.crash()
        for session in sessions * len(asked):
            await wire.cancel(session)
        while set(asked) - set(answered):
            await read()
        await wire.process.stdin.aclose()
        while True:
            await read()
    except (anyio.EndOfStream, anyio.BrokenResourceError):
        code = await wire.process.wait()
    assert set(answered.values()) <= {1}
    assert set(answered) == set(asked) if code == 0 else set(answered) <= set(asked)
    return code


async def test_each_request_gets_exactly_one_answer_or_an_eof():
    tasks, codes = len(anyio.get_running_tasks()), set()
    for seed in range(CYCLES // 10):
        random, agent = Random(seed), fake_agent(script=SCRIPT, history=[])
        codes |= {await one_life(agent, random) for _ in range(10)}
        by_agent = [found for found in agent.transcript.violations if found.side == "agent"]
        assert by_agent == [], seed
    assert (codes, len(anyio.get_running_tasks())) == ({0, 1}, tasks)


async def test_crashes_and_respawns_leave_nothing_but_the_transcript():
    agent = fake_agent(load_session=False, session_id=SESSION)

    async def cycles(count):
        for _ in range(count):
            await (await connect(agent)).begin("hang")
            agent.crash()
        agent.transcript.events.clear()
        agent.specs.clear()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    before, after = await cycles(10), await cycles(CYCLES)
    tracemalloc.stop()
    assert after - before < 20_000


async def test_many_agents_at_once():
    replies = {}

    async def chat(number):
        replies[number] = said(await (await connect(fake_agent())).prompt(str(number)))

    async with anyio.create_task_group() as tasks:
        for number in range(AGENTS):
            tasks.start_soon(chat, number)
    assert replies == {number: [str(number)] for number in range(AGENTS)}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_is_steady_while_a_million_chunks_stream(tmp_path):
    (tmp_path / "a.yaml").write_text("script: [{when: go, do: [repeat: {times: null, steps: x}]}]")
    command = [*ACPSIM, "agent", tmp_path / "a.yaml", "--no-load-session"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(line(id=1, method="session/new", params=NEW))
        process.stdin.write(line(id=2, method="session/prompt", params=prompt_params("go")))
        process.stdin.flush()

        def pages_after(chunks):
            assert all(process.stdout.readline() for _ in range(chunks))
            with open(f"/proc/{process.pid}/statm") as statm:
                return int(statm.read().split()[1])

        early, late = pages_after(50_000), pages_after(950_000)
        process.kill()
    assert late - early < 500
