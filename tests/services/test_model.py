"""The model's script. official_clients.py holds each API's wire to its official client."""

import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from acpsim import InputError, Mismatch, sequence, steps
from acpsim.services import model_service
from acpsim.steps import fail, hang, read_file, run, say, tool, write_file
from tests.net.talk import dial, fetch

SAMPLE = Path(__file__).parents[1] / "samples/model-v1.yaml"
CWD = {"role": "developer", "content": "Working directory: /my project\nPlatform: linux"}


def user(*texts):
    return {"role": "user", "content": [{"type": "input_text", "text": text} for text in texts]}


def function(name, *required, **optional):
    properties = {key: {"type": kind} for key, kind in optional.items()}
    schema = {"properties": {key: {} for key in required} | properties, "required": required}
    return {"type": "function", "name": name, "parameters": schema}


def ask(model, *history, **more):
    """The last item of the response: its text, or the tool call."""
    response = fetch(f"{model.url}/v1/responses", "POST", {"input": history, **more})
    if response.status != 200:
        return response.status, response.json["error"]["message"]
    item = response.json["output"][-1]
    return item["content"][0]["text"] if "content" in item else item


def result(call, text="ok"):
    return {"type": "function_call_output", "call_id": call["call_id"], "output": text}


SHELL = function("exec_command", "cmd", sandbox_permissions="string")


@pytest.mark.parametrize(
    ("step", "offered", "given"),
    [
        (
            read_file("a", line=3, limit=2),
            function("Read", "file_path", offset="integer", limit="integer"),
            {"file_path": "/my project/a", "offset": 3, "limit": 2},
        ),
        (read_file("/a"), function("read", "filePath", limit="integer"), {"filePath": "/a"}),
        (read_file("a"), SHELL, {"cmd": "cat '/my project/a'"}),
        (read_file("/a", line=2, limit=2), SHELL, {"cmd": "sed -n 2,3p /a"}),
        (
            tool("Edit", ask=True, do=write_file("a", "{{1}} in {{session.cwd}}")),
            function("write_file", "file_path", "content"),
            {"file_path": "/my project/a", "content": "$(x) {{prompt}} in /my project"},
        ),
        (
            write_file("/a", "1\n\n2\n"),
            {"type": "custom", "name": "apply_patch"},
            "*** Begin Patch\n*** Add File: /a\n+1\n+\n+2\n*** End Patch",
        ),
        (
            run("echo {{1}}"),
            SHELL,
            {"cmd": "echo '$(x) {{prompt}}'", "sandbox_permissions": "require_escalated"},
        ),
        (
            run("make", cwd="/b", env={"A": "1 2"}),
            function("shell", command="array"),
            {"command": ["sh", "-c", "cd /b && env 'A=1 2' make"]},
        ),
        (
            tool("Glob", raw_input={"of": ["{{0}}"]}),
            function("Glob"),
            {"of": ["go $(x) {{prompt}}"]},
        ),
    ],
)
def test_a_step_becomes_the_agents_own_tool(step, offered, given):
    with model_service({re.compile("go (.*)"): step}, strict=True) as model:
        history = [CWD, user("go $(x) {{prompt}}")]
        call = ask(model, *history, tools=[function("other"), offered])
        assert call["name"] == offered["name"]
        assert (call.get("input") or json.loads(call["arguments"])) == given
        assert ask(model, *history, result(call)) == "Done."


@pytest.mark.parametrize(
    ("step", "error"),
    [(run("ls"), "no tool is known to do run; .* Glob"), (tool("Glb"), "did you mean 'Glob'")],
)
def test_a_tool_that_is_not_offered(step, error):
    with pytest.raises(Mismatch, match=error), model_service({"go": step}, strict=True) as model:
        assert ask(model, user("go"), tools=[function("Glob")])[0] == 400


def test_conversations_with_one_prompt_keep_their_own_answers():
    answers = sequence([tool("a"), "first {{result}}"], [tool("a"), "second {{result}}"])
    with model_service({"go": answers}) as model:
        one, two = ask(model, user("go")), ask(model, user("go"))
        assert ask(model, user("go"), result(one, "1")) == "first 1"
        assert ask(model, user("go"), result(two, "2")) == "second 2"
        assert ask(model, user("go"), result(one, "again")) == "first again"


def test_a_retry_takes_the_next_of_a_sequence():
    with model_service(SAMPLE) as model:
        assert [ask(model, user("deploy")) for _ in "ab"] == [(429, "Slow down"), "Deployed"]
    assert [(call.status, call.error) for call in model.calls] == [(429, None), (200, None)]


def test_what_agents_add_is_not_the_prompt():
    reminder = "<system-reminder>hello</system-reminder>"
    with model_service({"hello": "wrong", "go": [tool("a"), "on"]}, strict=True) as model:
        history = [user("hello", "[Request interrupted by user]", reminder, f" go\n{reminder}")]
        assert ask(model, *history, result(ask(model, *history)), user(reminder)) == "on"


def test_side_requests_use_up_no_rule():
    title = {"format": {"schema": {"properties": {"title": {}}}}}
    own = {"format": {"schema": {"properties": {"title": {}, "year": {}}}}}
    with model_service({re.compile("go"): sequence("first", "second")}, strict=True) as model:
        assert list(json.loads(ask(model, user("go"), text=title))) == ["title"]
        assert ask(model, user("go"), instructions="You are a title generator.") != "first"
        assert fetch(f"{model.url}/api/hello", "HEAD").status == 404
        assert ask(model, user("go"), text=own) == "first"
    rules = ["side: title", "side: title", "side: probe", "re.compile('go')"]
    assert [call.rule for call in model.calls] == rules


def test_misses_name_what_is_nearest():
    with model_service(SAMPLE) as model:
        assert ask(model, user("helo"))[0] == 404
        assert fetch(f"{model.url}/v1/completions", "POST", {}).status == 404
        assert fetch(f"{model.url}/v1/messages", "POST", b"[").status == 400
    prompt, path, body = (call.error for call in model.calls)
    assert "the nearest rule is 'hello'" in prompt
    assert "the nearest is POST /v1/chat/completions" in path
    assert "not a JSON object" in body


@pytest.mark.parametrize(
    "path", ["messages", "chat/completions", "responses", "models/m:countTokens"]
)
@pytest.mark.parametrize("odd", [None, 1, "x", [1, {"content": 1, "parts": [2]}], {"format": []}])
def test_no_shape_of_a_request_breaks_it(path, odd):
    keys = ("messages", "input", "contents", "tools", "text", "system", "model", "generationConfig")
    with model_service({}) as model:
        assert fetch(f"{model.url}/{path}", "POST", dict.fromkeys(keys, odd)).status in (200, 404)


def test_a_hang_streams_what_came_before_and_ends_with_the_service():
    body = json.dumps({"input": "go", "stream": True}).encode()
    head = b"POST /responses HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(body)
    with model_service({"go": [say("Half"), hang()]}) as model, dial(model.url) as sock:
        sock.sendall(head + body)
        with sock.makefile("rb") as lines:
            assert any(b"event: response.output_item.done" in line for line in lines)
            model.close()
            assert b"response.completed" not in lines.read()


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        (steps.crash(), "a model has no step crash"),
        (fail("x", -32000), "an HTTP status"),
        (steps.stop("cancelled"), "a model's reasons"),
        (steps.parallel("a", "b"), "each branch is one tool call"),
        (sequence("a", lambda turn: "b"), "not a function"),
    ],
)
def test_what_a_model_cannot_do_is_refused(answer, error):
    with pytest.raises(InputError, match=f"rule 'go': .*{error}"):
        model_service({"go": answer})


def test_a_file_may_hold_the_bare_rules_and_errors_name_its_line(tmp_path):
    (path := tmp_path / "model.yaml").write_text("hi: Hello\n")
    with model_service(path) as model:
        assert ask(model, user("hi")) == "Hello"
    path.write_text("hi: Hello\ngo: [{wait: gate}]\n")
    with pytest.raises(InputError, match="model.yaml:2: .*no step wait"):
        model_service(path)


@pytest.mark.parametrize(("flags", "code"), [([], 0), (["--strict"], 1)])
@pytest.mark.slow
def test_the_command(flags, code):
    argv = [sys.executable, "-m", "acpsim", "model", SAMPLE, *flags]
    with subprocess.Popen(
        argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as served:
        try:
            served.url = json.loads(served.stdout.readline())["url"]
            assert ask(served, user("hello")) == "Hi there"
            assert ask(served, user("helo"))[0] == 404
        finally:
            served.send_signal(signal.SIGTERM)
        assert "no rule of the model matches the prompt 'helo'" in served.stderr.read()
    assert served.returncode == code
