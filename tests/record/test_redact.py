"""The redaction rules. tests/record/test_record.py shows them at work in the command."""

import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acpsim._record.redact import Redactor
from acpsim._record.redacting_log import HOLD, RedactingLog
from tests.client.peers import chunk, line, update_line
from tests.record.made_up import PLAIN, TOKENS
from tests.schema import assert_fits_schema, needs_schema

R = "[redacted]"


@pytest.mark.parametrize("name", TOKENS)
@pytest.mark.parametrize("around", ["{}", "use {} now", '"{}",', "a\\n{}", "\x1b[1m{}\x1b[0m"])
def test_token_shapes(name, around):
    assert Redactor({}).text(around.format(TOKENS[name])) == around.format(R)


@pytest.mark.parametrize(
    "form",
    [
        "export DB_PASSWORD=@ && run",
        "SERVICE_KEY='@'",
        'api_key = "@"',
        '{"clientSecret": "@", "a": 1}',
        r"{\"access_token\":\"@\"}",
        "password: @\nuser: me",
        "curl -H 'Authorization: Bearer @' example.com",
        "Authorization: Basic @",
        "X-Api-Key: @",
        "İß\ud83d PASSWORD=@",
        "login --token @ --verbose",
        "https://example.com/?access_token=@&page=2",
        '"env":[{"name":"A","value":"@',
    ],
)
def test_credentials_in_text(form):
    assert Redactor({}).text(form.replace("@", PLAIN)) == form.replace("@", R)


def test_a_password_in_a_url_and_cookies():
    assert Redactor({}).text("Cookie: a=b; c=d\nHost: x") == f"Cookie: {R}\nHost: x"
    assert Redactor({}).text(f"postgres://me:{PLAIN}@db:5432/x") == f"postgres://me:{R}@db:5432/x"


@pytest.mark.parametrize(
    "text",
    [
        "token = lexer.next_token2()",
        "def login(password: str, token=None): ...",
        "TOKEN=$TOKEN API_KEY=${API_KEY} SECRET=<yours>",
        'if token == "plus": max_tokens=4096',
        "a task-with-a-very-long-name-indeed, sk-learn, a bearer of news",
        "https://example.com:8080/a@b 3f786850e387550fdab836ed7e6dc881de23001b",
        f"TOKEN={R} password: '{R}'",
    ],
)
def test_ordinary_text_stays(text):
    assert Redactor({}).text(text) == text


def test_the_values_of_secret_variables_are_found_anywhere(tmp_path):
    environment = {
        "MY_API_KEY": PLAIN,
        "DB_PASS": 'a "quoted" one',
        "SSH_AUTH_SOCK": str(tmp_path),
        "HAS_TOKEN": "true",
        "KEYBOARD": "qwertyuiop",
    }
    kept = f"{tmp_path} true qwertyuiop"
    text = f'x{PLAIN}x a "quoted" one a \\"quoted\\" one {kept}'
    assert Redactor(environment).text(text) == f"x{R}x {R} {R} {kept}"


def test_arguments():
    given = [
        "--api-key",
        "a b",
        "--token=c",
        "-H",
        "X-Id: d",
        "--token",
        "--fast",
        "DB_PASS=e",
        "f",
    ]
    clean = ["--api-key", R, f"--token={R}", "-H", f"X-Id: {R}", "--token", "--fast"]
    assert Redactor({}).value({"args": given}) == {"args": [*clean, f"DB_PASS={R}", "f"]}


@needs_schema
def test_messages_stay_valid_and_what_they_gave_away_is_remembered():
    servers = [
        {"name": "a", "command": "/a", "args": [], "env": [{"name": "A_TOKEN", "value": PLAIN}]},
        {"type": "http", "name": "b", "url": "/b", "headers": [{"name": "X", "value": "one"}]},
    ]
    form = {"properties": {"password": {"type": "string", "default": "two"}}}
    call = {"sessionUpdate": "tool_call", "toolCallId": "c", "title": PLAIN, "status": "completed"}
    question = {"sessionId": "s", "mode": "form", "message": "", "requestedSchema": form}
    lines = [
        line(id=0, method="session/new", params={"cwd": "/", "mcpServers": servers}),
        line(id=1, method="elicitation/create", params=question),
        line(id=1, result={"action": "accept", "content": {"password": "three", "token": 4}}),
        update_line("s", {**call, "rawInput": {TOKENS["sk"]: 1, "credentials": {"user": "five"}}}),
    ]
    redactor = Redactor({"PASSWORD": "completed", "OTHER_PASSWORD": "sessionId"})
    clean = [json.loads(redactor.line(text.strip().encode())) for text in lines]
    assert_fits_schema(clean, clean)
    assert json.dumps(clean).count(R) == 7
    assert clean[2]["result"]["content"] == {"password": R, "token": 4}
    assert clean[3]["params"]["update"]["rawInput"] == {R: 1, "credentials": {"user": R}}


def test_lines_keep_their_bytes_unless_they_hold_a_secret():
    redact, token = Redactor({}).line, TOKENS["github"].encode()
    for kept in (b'{ "a" : 1.0, "b": "\\u00e9\\ud83d" }', b"\xff noise"):
        assert redact(kept) == kept
    assert redact(b"\xff " + token) == b"\xff [redacted]"
    assert redact(b'{"a":"%b","a":1}' % token) == b'{"a":1}'
    assert redact(b'["\\u0067%b"]' % token[1:]) == b'["[redacted]"]'


@pytest.mark.slow
@pytest.mark.parametrize(
    "unit",
    ["token=", "token ", "eyJ", "eyJ-", "://a:", "Bearer ", "--a", "cookie: a", " ", "\\neyJ"],
)
def test_repetitive_text_is_read_to_its_end(unit):
    text = f"{unit * (1_000_000 // len(unit))}\n{TOKENS['sk']}"
    assert Redactor({}).text(text).endswith(f"\n{R}")


class Log:
    def __init__(self):
        self.events = []
        self.log = RedactingLog(Redactor({"A_KEY": PLAIN}), lambda *e: self.events.append(e))

    def say(self, at, text, session="s"):
        self.log.add(at, "agent", "line", update_line(session, chunk(text)).strip().encode())

    def texts(self):
        messages = [json.loads(data) for _, _, kind, data in self.events if kind == "line"]
        return [m["params"]["update"]["content"]["text"] for m in messages if "params" in m]


@settings(max_examples=60)
@given(st.sampled_from([PLAIN, *TOKENS.values()]), st.sets(st.integers(0, 360), max_size=30))
def test_a_secret_is_found_however_it_is_split(secret, cuts):
    text = f"one {secret} two {secret}\n"
    edges = [0, *sorted(cuts), None]
    pieces = [text[start:end] for start, end in pairwise(edges)]
    log = Log()
    for piece in pieces:
        log.say(0, piece)
        log.say(0, "", session="another")
        log.log.add(0, "agent", "stderr", piece)
    log.log.finish(0)
    assert len(log.texts()) == 2 * len(pieces)
    assert "".join(log.texts()) == f"one {R} two {R}\n"
    assert "".join(e[3] for e in log.events if e[2] == "stderr") == f"one {R} two {R}\n"


def test_a_chunk_waits_for_a_while_and_later_events_wait_behind_it():
    log = Log()
    log.say(0, "a " + PLAIN[:5])
    log.log.add(0.1, "client", "eof", None)
    log.say(HOLD / 2, PLAIN[5:] + " b")
    log.log.release(HOLD / 2)
    assert log.events == []
    log.log.release(HOLD)
    assert (log.texts(), [event[0] for event in log.events]) == ([f"a {R}"], [0, 0.1])
    log.log.release(2 * HOLD)
    assert log.texts() == [f"a {R}", " b"]


def test_of_a_secret_that_stalls_only_the_start_is_kept():
    log = Log()
    log.say(0, PLAIN[:5])
    log.log.release(HOLD)
    log.say(5, PLAIN[5:])
    log.log.finish(5)
    assert log.texts() == [PLAIN[:5], R]


def test_a_secret_across_the_limit_of_a_stderr_line():
    log = Log()
    for piece in ("." * 2**20 + PLAIN[:5], PLAIN[5:]):
        log.log.add(0, "agent", "stderr", piece)
        assert len(log.events) == 1
    log.log.finish(0)
    assert "".join(event[3] for event in log.events) == "." * 2**20 + R
