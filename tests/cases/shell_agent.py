"""An agent that runs its prompt in a shell, and calls that `completed` however it ends.

Its arguments are the shell, by default `sh -c`. Its reply is the output and the exit code.
"""

import json
import subprocess
import sys


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def update(kind, /, **fields):
    change = {"sessionUpdate": kind, **fields}
    send(method="session/update", params={"sessionId": "s", "update": change})


def run(line):
    update("tool_call", toolCallId="t", title=line, kind="execute", status="in_progress")
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    shell = sys.argv[1:] or ["sh", "-c"]
    done = subprocess.run([*shell, line], text=True, start_new_session=True, **streams)
    update("tool_call_update", toolCallId="t", status="completed")
    text = f"{done.stdout}[{done.returncode}]"
    update("agent_message_chunk", content={"type": "text", "text": text})


RESULTS = {
    "initialize": {"protocolVersion": 1},
    "session/new": {"sessionId": "s"},
    "session/prompt": {"stopReason": "end_turn"},
}
for request in map(json.loads, sys.stdin):
    if request["method"] == "session/prompt":
        run(request["params"]["prompt"][0]["text"])
    if "id" in request:
        send(id=request["id"], result=RESULTS[request["method"]])
