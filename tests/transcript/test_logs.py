"""Logs as editors and tools write them. All of these are made up."""

import json
import textwrap
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acpsim import InputError, Transcript
from acpsim._cli import main

C, A = "client", "agent"


def call(side, id, method, **params):
    return side, {"jsonrpc": "2.0", **({} if id is None else {"id": id})} | {
        "method": method,
        "params": params,
    }


def result(side, id, **fields):
    return side, {"jsonrpc": "2.0", "id": id, "result": fields}


def chunk(text, session="s"):
    update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
    return call(A, None, "session/update", sessionId=session, update=update)


def prompt(id, session="s"):
    return call(C, id, "session/prompt", sessionId=session, prompt=[{"type": "text", "text": "go"}])


def opening(session="s"):
    return [
        call(C, 0, "initialize", protocolVersion=1),
        result(A, 0, protocolVersion=1),
        call(C, 1, "session/new", cwd="/p", mcpServers=[]),
        result(A, 1, sessionId=session),
    ]


OPTIONS = [{"optionId": "y", "name": "Yes", "kind": "allow_once"}]
PERMISSION = {"sessionId": "s", "toolCall": {"toolCallId": "t"}, "options": OPTIONS}
PLAIN = [
    *opening(),
    prompt(2),
    chunk('é {"jsonrpc": "2.0"} it\'s\n'),
    call(A, 2, "session/request_permission", **PERMISSION),
    result(C, 2, outcome={"outcome": "selected", "optionId": "y"}),
    result(A, 2, stopReason="end_turn"),
]
# Only a mark can tell who sent these.
TALK = [*PLAIN, call(C, None, "_x/seen", n=1), call(A, 77, "_x/ask", n=2), result(C, 77, ok=True)]

dumps = json.dumps


def lines(write):
    """A logger that writes each message from: whether the client sent it, itself, its number."""
    return lambda talk: "".join(write(s == C, m, n) + "\n" for n, (s, m) in enumerate(talk))


def rows(talk, make):
    return [make(side == C, message, n) for n, (side, message) in enumerate(talk)]


def parts(message):
    """A message's kind and its body."""
    if "method" not in message:
        return "response", message.get("result", message.get("error"))
    return "request" if "id" in message else "notification", message["params"]


def zed_row(out, message, n):
    kind, body = parts(message)
    direction = "outgoing" if out else "incoming"
    named = {"id": message.get("id"), "method": message.get("method", "asked")}
    return {"_direction": direction, "_type": kind, **named, "params": body}


def trace_rows(out, message, n):
    kind, body = parts(message)
    row = {"type": kind, "ts": n / 100, **{k: message[k] for k in ("id", "method") if k in message}}
    row |= {"payload": body, "is_error": False} if kind == "response" else {"params": body}
    chain = ["Client", "Proxy(0)", "Agent"][:: 1 if out else -1]
    return "\n".join(dumps({**row, "from": chain[i], "to": chain[i + 1]}) for i in (0, 1))


def hops(out, message, n):
    def renamed(hop):
        return message | {"id": f"{hop}-{message['id']}"} if "id" in message else message

    found = [f"{hop} {'→' if out else '←'} +{n}0ms {dumps(renamed(hop))}" for hop in "01"]
    found = [f"C {'→' if out else '←'} +{n}0ms {dumps(message)}", *found]
    return "\n".join(found if out else found[::-1])


def lisp(value):
    if isinstance(value, dict):
        return "(" + " ".join(f"({key} . {lisp(item)})" for key, item in value.items()) + ")"
    if isinstance(value, list):
        return "[" + " ".join(map(lisp, value)) + "]"
    return "t" if value is True else dumps(value, ensure_ascii=False)


def agent_shell(talk):
    def row(out, message, n):
        return f"((:direction . {'outgoing' if out else 'incoming'}) (:object . {lisp(message)}))"

    text = "(" + "\n ".join(rows(talk, row)) + ")\n"
    return text.replace('"2.0")', "#1#)").replace("#1#", '#1="2.0"', 1).replace("[]", "#2=[]")


def word(out, first="send", second="recv"):
    return first if out else second


TIMED = {
    "text": lines(lambda o, m, n: f"2026-01-01 12:00:00,{n:02}0 FINE {word(o)}: {dumps(m)}"),
    "midnight": lines(
        lambda o, m, n: f"[{f'00:00:00.{n - 1:02}' if n else '23:59:59.99'}] {word(o)} {dumps(m)}"
    ),
    "label": lines(lambda o, m, n: f"2026-01-01T12:00:00.{n:02}Z\n{word(o)}:\n{dumps(m)}"),
    "pretty": lines(lambda o, m, n: f"[12:00:00.{n:02}] {word(o)}\n{dumps(m, indent=2)}\n"),
    "record": lines(lambda o, m, n: dumps({"ts": 1767268800000 + 10 * n, "d": word(o), "m": m})),
    "string": lines(lambda o, m, n: dumps({"tMs": 10.0 * n, "d": word(o), "json": dumps(m)})),
    "row": lines(lambda o, m, n: dumps({"at": n / 100, "event": [word(o), m]})),
    "hops": lines(hops),
    "trace": lines(trace_rows),
}
MARKED = {
    **TIMED,
    "reversed": lines(lambda o, m, n: f"{word(not o)} {dumps(m)}"),
    "word order": lines(lambda o, m, n: f"{word(o, 'zed to kiro', 'kiro to zed')} {dumps(m)}"),
    "kinds too": lines(lambda o, m, n: f"{word(o, '>>', '<<')} {parts(m)[0]} #{n} {dumps(m)}"),
    "colours": lines(lambda o, m, n: f"\x1b[3{int(o)}m{word(o)}\x1b[0m {dumps(m)}"),
    "after": lines(lambda o, m, n: f"span{{pid=1}} wire={dumps(m)} dir={word(o)}"),
    "logfmt": lines(lambda o, m, n: f'level=debug msg="{word(o)}" line={dumps(dumps(m))} n={n}'),
    "python": lines(lambda o, m, n: f"DEBUG:acp:{word(o)} {m}"),
    "bytes": lines(lambda o, m, n: f"DEBUG:acp:{word(o)} {dumps(m).encode()}"),
    "inside": lines(lambda o, m, n: dumps({"_dir": word(o), **m})),
    "key": lines(lambda o, m, n: dumps({word(o): m})),
    "boolean": lines(lambda o, m, n: dumps({"outbound": o, "data": {"message": m}})),
    "text in a record": lines(lambda o, m, n: dumps({"level": 20, "msg": f"{word(o)} {dumps(m)}"})),
    "flat": lines(lambda o, m, n: dumps({"dir": word(o), **m}).replace('"jsonrpc": "2.0", ', "")),
    "opens on the line": lines(lambda o, m, n: f"[acp] {word(o)}: {dumps(m, indent=4)}"),
    "logged twice": lines(
        lambda o, m, n: f"{word(o)} {dumps(m)}" + ("" if o else f"\nparsed {dumps(m)}")
    ),
    "document": lambda talk: dumps(
        {"messages": rows(talk, lambda o, m, n: {"to": word(o), "raw": dumps(m), "payload": m})},
        indent=1,
    ),
    "zed": lambda talk: dumps(rows(talk, zed_row), indent=2),
    "agent-shell": agent_shell,
}
BARE = {
    "lines": lines(lambda o, m, n: dumps(m)),
    "array": lambda talk: dumps([message for _, message in talk]),
    "pretty array": lambda talk: dumps([message for _, message in talk], indent=2),
    "joined": lambda talk: "".join(dumps(message) for _, message in talk),
    "tagged": lines(lambda o, m, n: f"[acp] {dumps(m)}"),
    "kinds only": lines(lambda o, m, n: f"{word('method' in m, 'ask', 'told')} {dumps(m)}"),
    "status rows": lines(lambda o, m, n: f'{{"status":"ok","method":"session/new"}}\n{dumps(m)}'),
}


@pytest.fixture
def load(tmp_path):
    def load(text):
        (path := tmp_path / "a.log").write_text(text, encoding="utf-8")
        return Transcript.load(path)

    return load


def talk_of(transcript):
    wire = ("jsonrpc", "id", "method", "params", "result", "error")
    found = ((event.side, event.message) for event in transcript.events)
    return [(side, {k: v for k, v in m.items() if k in wire}) for side, m in found if m]


def pasted(text):
    return f"It hangs:\n\n<details>\n\n```json\n{textwrap.indent(text, '  ')}\n```\nThanks {{me}}\n"


@pytest.mark.parametrize("wrap", [str, pasted])
@pytest.mark.parametrize("shape", [*MARKED, *BARE])
def test_each_message_is_found_on_its_side(load, shape, wrap):
    talk = TALK if shape in MARKED else PLAIN
    transcript = load(wrap((MARKED | BARE)[shape](talk)))
    assert talk_of(transcript) == talk
    assert (transcript.violations, len(transcript.events)) == ([], len(talk))


@pytest.mark.parametrize("shape", TIMED)
def test_times_are_used(load, shape):
    times = [event.at for event in load(TIMED[shape](TALK)).events]
    assert times == pytest.approx([n / 100 for n in range(len(TALK))], abs=1e-5)


def test_notes_say_what_was_read_and_skipped(load):
    assert load("# run 1\n\n" + MARKED["record"](TALK) + "bye\n").notes == [
        'read as JSON records, with messages under "m": 6 from the client and 6 from the agent, '
        "going by the marks beside them",
        "skipped 2 lines without a message, from line 1: # run 1",
    ]
    assert "guessed the sender of 2 calls" in " ".join(load(BARE["lines"](TALK)).notes)
    assert "left out 24 messages" in load(MARKED["hops"](TALK)).notes[0]


@pytest.mark.parametrize("shape", ["text", "record", "zed"])
def test_a_mark_shows_a_call_from_the_wrong_side(load, shape):
    transcript = load(MARKED[shape]([*TALK, (C, chunk("x")[1])]))
    assert [(v.rule, v.side) for v in transcript.violations] == [("wrong-direction", C)]


@pytest.mark.parametrize(
    "line", ['{"id":9,"result":{}}', "\x1b]0;title\x07" + dumps(chunk("x")[1])]
)
def test_a_broken_message_among_bare_ones_is_still_an_error(load, line):
    transcript = load(BARE["lines"](PLAIN) + line)
    assert [(v.rule, v.side) for v in transcript.violations] == [("not-json-rpc", A)]


@pytest.mark.parametrize("shape", ["lines", "text"])
@pytest.mark.parametrize("side", [C, A])
def test_a_one_sided_log(load, side, shape):
    talk = [row for row in TALK if row[0] == side]
    transcript = load((BARE | MARKED)[shape](talk))
    assert (talk_of(transcript), transcript.violations, transcript.warnings) == (talk, [], [])
    assert transcript.notes[0].startswith(f"the log has only the {side}'s side")


@pytest.mark.parametrize("shape", ["lines", "record", "pretty", "zed", "document"])
def test_a_log_that_is_cut_anywhere_accuses_nobody(load, shape):
    text = (BARE | MARKED)[shape](PLAIN)
    for cut in range(0, len(text) // 2, 37):
        for part in (text[cut:], text[: len(text) - cut]):
            transcript = load(part)
            assert transcript.violations == []
            assert all(row in PLAIN for row in talk_of(transcript))
            assert len(talk_of(transcript)) >= 3


@pytest.mark.parametrize("place", range(len(PLAIN) - 1))
def test_a_message_that_the_logger_shortened_accuses_nobody(load, place):
    def write(out, message, n):
        return f"{word(out)} {dumps(message)[:30] + '…' if n == place else dumps(message)}"

    transcript = load(lines(write)(PLAIN))
    assert transcript.violations == []
    assert (transcript.events[place].kind, transcript.events[place].side) == (
        "cut",
        PLAIN[place][0],
    )
    assert f"the message on line {place + 1} is cut off or damaged" in transcript.notes


def test_agents_that_run_at_once_are_told_apart(load):
    end = result(A, 2, stopReason="end_turn")
    talk = [
        *opening(),
        *opening("t"),
        prompt(2),
        chunk("a"),
        end,
        prompt(2, "t"),
        chunk("b", "t"),
        end,
    ]
    transcript = load(MARKED["text"](talk))
    assert [event.process for event in transcript.events] == [1] * 4 + [2] * 4 + [1] * 3 + [2] * 3
    assert transcript.violations == []


def test_both_sides_use_one_id_and_a_session_forks(load):
    hello, _, *rest = opening()
    offer = {"sessionCapabilities": {"fork": {}}}
    talk = [hello, call(A, 0, "_x/token"), result(A, 0, protocolVersion=1, agentCapabilities=offer)]
    talk += [result(C, 0, token="t"), *rest, prompt(2)]
    talk += [call(C, 3, "session/fork", sessionId="s", cwd="/p"), result(A, 3, sessionId="f")]
    talk += [
        result(A, 2, stopReason="end_turn"),
        prompt(4, "f"),
        result(A, 4, stopReason="refusal"),
    ]
    transcript = load(BARE["lines"](talk))
    assert (talk_of(transcript), transcript.violations) == (talk, [])


def test_zeds_errors_and_stderr(load):
    talk = [
        *opening(),
        prompt(2),
        (A, {"jsonrpc": "2.0", "id": 2, "error": {"code": 1, "message": "no"}}),
    ]
    stderr = {"_direction": "stderr", "_type": "stderr", "id": None, "params": "boom"}
    transcript = load(dumps([*rows(talk, zed_row), stderr]))
    assert talk_of(transcript) == talk
    assert (transcript.events[-1].kind, transcript.events[-1].data) == ("stderr", "boom\n")


MCP = [
    call(C, 0, "initialize", protocolVersion="2025-06-18", capabilities={}),
    result(A, 0, protocolVersion="2025-06-18", capabilities={}),
    call(C, 1, "tools/list"),
]
DOUBLING = " ".join(f"#{n + 1}=[#{n}# #{n}#]" for n in range(60))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"level":"info"}\nready\n', "nor any JSON-RPC message"),
        ('> {"jsonrpc":"2.0","id":1,"meth\n', "1 are cut off"),
        (BARE["lines"](MCP), r"no message of ACP.*initialize, tools/list"),
        (agent_shell(TALK)[:-30], "brackets or quotes do not close"),
        ("(((:direction . #7#)))", "label #7# is not defined"),
        ("(((:direction . " + "(" * 5000 + ")" * 5003, "nested too deeply"),
        (f'(((:direction . [#0="{"x" * 9999}" {DOUBLING}])))', "labels repeat too much"),
    ],
    ids=range(7),
)
def test_a_file_with_no_acp_is_refused_with_the_cause(load, text, cause):
    with pytest.raises(InputError, match=cause):
        load(text)


JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-1, 3)
    | st.floats()
    | st.sampled_from(["", "s", "{", "2.0"]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["id", "ts"]), inner)
    ),
    max_leaves=4,
)


def spoil(value, random, junk):
    """The value with one part, at any depth, replaced."""
    if not value or not isinstance(value, dict | list) or random.random() < 0.2:
        return junk
    copy = value.copy()
    key = random.choice(list(value) if isinstance(value, dict) else range(len(value)))
    copy[key] = spoil(value[key], random, junk)
    return copy


@settings(derandomize=True, database=None, deadline=None, max_examples=80)
@given(st.sampled_from([*MARKED, *BARE]), st.integers(), JSON, st.binary(max_size=6))
def test_generated_logs_are_read_or_refused(tmp_path_factory, shape, seed, junk, noise):
    random = Random(seed)
    talk = [random.choice(TALK) if random.random() < 0.2 else row for row in TALK]
    for n in random.sample(range(len(talk)), 3):
        key = random.choice([key for key in talk[n][1] if key != "jsonrpc"])
        talk[n] = talk[n][0], talk[n][1] | {key: spoil(talk[n][1][key], random, junk)}
    data = bytearray((MARKED | BARE)[shape](talk).encode())
    for _ in range(random.randrange(3)):
        start = random.randrange(len(data))
        data[start : start + random.randrange(40)] = noise
    (path := tmp_path_factory.getbasetemp() / "generated.log").write_bytes(data)
    page = str(path.with_suffix(".html"))
    for command in (["lint"], ["show"], ["show", "--turns"], ["show", "--html", page]):
        assert main([*command, str(path)]) in (0, 1, 2)
