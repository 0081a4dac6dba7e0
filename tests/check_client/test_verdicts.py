import pytest

from acpsim import faults
from tests.check_client.checking import check, client, in_shell, verdicts

slow = pytest.mark.slow


@slow
def test_a_sound_client_passes_all_that_it_reaches():
    status, results = check("--sigint", client())
    assert (status, list(results)) == (0, [fault.name for fault in faults.ALL])
    others = {
        name: result["reason"] for name, result in results.items() if result["verdict"] != "pass"
    }
    assert others.pop("escape-prefix").startswith("It lost or garbled the reply")
    assert others == {
        "load-replay": "It never calls session/load.",
        "hold-permission": "It had answered the permission request before it cancelled.",
        "read-missing": "It does not advertise fs.readTextFile.",
        "null-result": "It calls no method whose result is empty.",
        "shell-command": "It does not advertise terminal.",
    }


def test_each_verdict():
    flaws = ("decodes-reads", "guesses", "brittle", "always-succeeds")
    flags = "split-utf8 odd-options exit-at unknown-update stdout-noise load-replay ignore-cancel"
    status, results = check(flags, client(*flaws))
    assert status == 1
    expected = {
        "split-utf8": ("fail", "It lost or garbled the reply"),
        "odd-options": ("fail", "It broke the rule permission-option at event"),
        "exit-at": ("fail", "It exited with status 0, though the turn never ended."),
        "unknown-update": ("warn", "It lost or garbled the reply"),
        "stdout-noise": ("pass", "It reported an error."),
        "load-replay": ("skip", "It never calls session/load."),
        "ignore-cancel": ("skip", "It needs a cancel: pass --sigint"),
    }
    assert verdicts(results) == {fault: verdict for fault, (verdict, _) in expected.items()}
    for fault, (_, reason) in expected.items():
        assert results[fault]["reason"].startswith(reason)


@slow
def test_a_hang_says_where_things_stood():
    flags = "--timeout=2 --sigint stderr-flood unknown-request exit-at eof-before-exit:seconds=0"
    flaws = ("unread-stderr", "mute", "spins-at-eof", "patient")
    _, results = check(f"{flags} ignore-cancel", client(*flaws))
    assert set(verdicts(results).values()) == {"fail"}
    assert [
        r["reason"].removeprefix("It hung: when its time was up, ") for r in results.values()
    ] == [
        "the agent was writing to stderr, which blocks unless the client reads it.",
        "it had not answered the agent's _acpsim/unknown.",
        "the agent had exited.",
        "the agent had exited.",
        "it still waited for the turn that it had cancelled.",
    ]


@slow
@pytest.mark.parametrize(
    ("flags", "flaws", "verdict", "reason"),
    [
        ("error-data", "", "pass", "though not the reason in its data"),
        ("error-data", "always-succeeds", "fail", "though the turn failed"),
        ("auth-required", "always-succeeds", "fail", "though no turn took place"),
        ("exit-at", "aborts", "fail", "It died of SIGKILL"),
        ("exit-at:start=true", "", "pass", "It reported an error"),
        ("exit-at:spawns=1", "reconnects", "pass", "It printed the reply"),
        ("exit-at:spawns=1", "", "fail", "It did not recover"),
        ("eof-before-exit:spawns=1", "always-succeeds", "fail", "It did not recover"),
        ("exit-at:spawns=2", "", "skip", "did not start the agent that often"),
        ("exit-at:after=99", "", "skip", "never came to the fault"),
        ("ignore-shutdown", "abandons", "warn", "left the agent running"),
        ("split-utf8", "as-json", "pass", "It printed the reply"),
        ("split-utf8", "colours", "pass", "It printed the reply"),
        ("--no-reply big-frame", "quiet", "pass", "It carried on"),
        ("--no-reply unknown-update", "quiet brittle", "warn", "what weather?"),
        ("--allow=relative-path crlf", "relative-cwd", "pass", "It printed the reply"),
        ("--timeout=2 slow-start:seconds=2.5", "", "pass", "It printed the reply"),
        ("--sigint hold-permission", "asks-its-user patient", "pass", "It cancelled the turn"),
        (
            "--sigint --timeout=2 hold-permission",
            "asks-its-user patient forgets-permissions",
            "fail",
            "had not answered the agent's session/request_permission",
        ),
        ("--sigint cancel-as-end-turn", "no-cancel", "skip", "sent no session/cancel"),
    ],
)
def test_one_fault(flags, flaws, verdict, reason):
    status, results = check(flags, client(*flaws.split()))
    (result,) = results.values()
    assert (result["verdict"], status) == (verdict, int(verdict in ("fail", "skip"))), result
    assert reason in result["reason"]


@slow
def test_trouble_before_the_fault_is_no_skip():
    once = in_shell('mkdir "{here}/ran" && "$@"')
    _, results = check("big-frame", once)
    assert results["big-frame"]["verdict"] == "fail"
    assert results["big-frame"]["reason"].endswith("That was before the fault took effect.")


@pytest.mark.parametrize(
    ("command", "reason", "advice"),
    [
        (["echo", "{agent}"], "never started the agent", "Check that {agent} stands"),
        (client("quiet"), "it printed nothing", "pass --no-reply"),
        (client("relative-cwd"), "broke the rule relative-path", "pass --allow relative-path"),
        pytest.param(client("no-prompt"), "It sent no prompt", "Put {prompt}", marks=slow),
        pytest.param(in_shell('"$@"; exit 3'), "status 3", "exit with status 0", marks=slow),
        pytest.param(in_shell('"$@"; sleep 600'), "It hung", "raise --timeout", marks=slow),
    ],
)
def test_a_client_that_fails_with_no_fault_gets_advice(command, reason, advice, capsys):
    status, results = check("--timeout=2", command)
    assert (status, verdicts(results)) == (1, {"no-fault": "fail"})
    output = capsys.readouterr().out
    assert reason in output
    assert advice in output
