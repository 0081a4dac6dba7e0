from contextlib import ExitStack
from pathlib import Path

import pytest

from acpsim import fake_agent, fake_client
from acpsim._check_client.conversation import Conversation
from acpsim._check_client.keys import read_keys
from acpsim._check_client.observation import Observation, Usual
from acpsim._check_client.output import Output
from acpsim._check_client.screen import Terminal
from acpsim._check_client.terminal_verdict import TerminalJudge
from acpsim._check_client.texts import PROMPTS, reply_chunks
from acpsim._check_client.trials import choose_trials
from tests.check_client.checking import check, client, verdicts
from tests.wire import SPEC

FIRST, SECOND = ("".join(reply_chunks(number)) for number in (1, 2))
DEAF = "It hung: the screen shows neither the last reply nor an error."


def test_keys():
    keys = read_keys("", ":Chat<cr><C-c><M-x><esc>a < b<lt><S-Tab>")
    assert keys == [":Chat", "\r", "\x03", "\x1bx", "\x1b", "a < b", "<", "\x1b[Z"]


def test_the_screen_is_what_a_person_sees_however_the_bytes_come():
    modern = "\x1b[>1u\x1b[?2026$p\x1b[?u\x1b[>4;2m\x1b[4:3m\x1bP+q544e\x1b\\\x1b[?6n"
    data = f"wrong\r\x1b[K{modern}\x1b[31mnaïve 世界\x1b[3;2H🌍".encode()
    for size in (1, len(data)):
        with ExitStack() as stack:
            terminal = Terminal(stack)
            for start in range(0, len(data), size):
                terminal.take(0, data[start : start + size])
            assert terminal.shown() == "naïve 世界\n\n 🌍"


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("screen", "usual", "verdict", "reason"),
    [
        ("", Usual(), "fail", DEAF),
        (FIRST, Usual(), "fail", DEAF),
        (f"{FIRST} error", Usual(), "warn", "It lost or garbled the reply"),
        (FIRST + reply_chunks(2)[0], Usual(), "warn", "It lost or garbled the reply"),
        (FIRST + SECOND, Usual(), "pass", "It carried on"),
        ("", Usual(reply=None), "pass", "It carried on"),
    ],
    ids=["blank", "first-reply", "error", "a-chunk", "both-replies", "never-prints"],
)
async def test_a_client_that_sends_prompts_and_hears_nothing(screen, usual, verdict, reason):
    agent = fake_agent(script=dict(zip(PROMPTS, (FIRST, SECOND), strict=True)))
    async with fake_client(await agent.spawn(SPEC)) as sender:
        session = await sender.new_session("/project")
        for prompt in PROMPTS:
            await session.prompt(prompt)
    run = Observation(
        code=None,
        took=0,
        output=Output(screen, ""),
        talk=Conversation(agent.transcript, since=0),
        prompts=2,
        fired=True,
        agent_error="",
        interrupted=False,
        left_agent=False,
        can_approve=True,
    )
    [trial], _ = choose_trials(["stdout-noise"], [], None, [])
    found = TerminalJudge(trial, run, usual).judge()
    assert (found.verdict, found.reason[: len(reason)]) == (verdict, reason)


@pytest.mark.slow
def test_a_sound_client():
    faults = "string-ids error-data exit-at turn-after-cancel turn-after-exit"
    flags = f"--terminal --approve-keys=y<Enter> --cancel-keys=<C-c> {faults}"
    status, results = check(flags, client("in-terminal", "patient"))
    assert (status, set(verdicts(results).values())) == (0, {"pass"})


@pytest.mark.slow
def test_a_client_with_bugs():
    flags = "--terminal --timeout=4 string-ids split-utf8 exit-at unknown-update ignore-cancel"
    bugs = ("decodes-reads", "hides-errors", "brittle", "freezes")
    _, results = check(flags, client("in-terminal", *bugs))
    assert {
        fault: (r["verdict"], r.get("reach", r["reason"][:26])) for fault, r in results.items()
    } == {
        "string-ids": ("skip", "pass --approve-keys"),
        "split-utf8": ("fail", "It lost or garbled the rep"),
        "exit-at": ("fail", "The screen shows no error,"),
        "unknown-update": ("warn", "It lost or garbled the rep"),
        "ignore-cancel": ("skip", "pass --cancel-keys"),
    }
    assert "> hello" in Path(results["exit-at"]["output"]).read_text()
