"""The prompt `tour`: every update, content block and call that the client's capabilities allow.

Real clients do what they are asked, so it writes one plainly named file and runs only `echo`.
"""

from typing import Any

from acpsim._agent.request import Request
from acpsim._agent.steps.scope import text_block
from acpsim._agent.v1 import advertised, settings
from acpsim._protocol.events import has
from acpsim.steps import (
    Step,
    Steps,
    elicit,
    notify,
    plan,
    read_file,
    run,
    say,
    think,
    tool,
    update,
    write_file,
)

FILE = "acpsim-tour.txt"

NOTE = "Written by the acpsim tour. You may delete this file.\n"
_DOT = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR42mNoAAAAggCB2kUIOwAAAABJRU5ErkJggg=="
)
_SILENCE = "UklGRiYAAABXQVZFZm10IBAAAAABAAEAQB8AAEAfAAABAAgAZGF0YQIAAACAgA=="
FORM = {"type": "object", "properties": {"colour": {"type": "string", "title": "A colour"}}}


def tour(request: Request) -> Steps:
    extras: dict[str, Steps] = {
        "terminal": _terminal(),
        "elicitation.form": elicit("Which colour do you like?", FORM),
        "elicitation.url": elicit("Have a look at this page.", url="https://example.com/"),
        "plan": named_plans(),
        "session.notices": send("notice", severity="info", title="This is only a tour"),
        "session.compaction": compaction(request),
        "subagents": subagent(request),
    }
    capabilities = request.connection.capabilities
    return [
        _opening(request),
        plan({"content": "Show everything", "status": "in_progress"}),
        content_blocks(request),
        _files(request),
        [steps for capability, steps in extras.items() if has(capabilities, capability)],
        plan({"content": "Show everything", "status": "completed"}),
        send("usage_update", used=1200, size=200_000, cost={"amount": 0.01, "currency": "USD"}),
        say("That was the tour."),
    ]


def send(kind: str, **fields: Any) -> Step:
    return update({"sessionUpdate": kind, **fields})


def _opening(request: Request) -> Steps:
    connection, session = request.connection, request.session
    commands = advertised.commands(connection.options)
    commands["availableCommands"] += [{"name": "tour", "description": "Show everything"}]
    return [
        update(request.version.chunk("user", text_block("tour"))),
        send("session_info_update", title="A tour of ACP"),
        update(commands),
        send("current_mode_update", currentModeId=session.mode or "default"),
        send("config_option_update", configOptions=settings.config_options(connection, session)),
        think("I will show each kind of message."),
    ]


def content_blocks(request: Request) -> Steps:
    from urllib.parse import quote

    uri = "file://" + quote(request.resolve(FILE), errors="replace")
    blocks = [
        text_block("Here is each kind of content.\n"),
        {"type": "image", "mimeType": "image/png", "data": _DOT},
        {"type": "audio", "mimeType": "audio/wav", "data": _SILENCE},
        {"type": "resource_link", "name": FILE, "uri": uri},
        {"type": "resource", "resource": {"uri": uri, "text": NOTE}},
        {"type": "resource", "resource": {"uri": uri + ".png", "blob": _DOT}},
    ]
    return [update(request.version.chunk("agent", block)) for block in blocks]


def _files(request: Request) -> Steps:
    capabilities = request.connection.capabilities
    diff = {"type": "diff", "path": FILE, "newText": NOTE}
    write = [write_file(FILE, NOTE)] * has(capabilities, "fs.writeTextFile")
    read = tool(f"Read {FILE}", kind="read", do=read_file(FILE, line=1, limit=1))
    return [
        tool(
            f"Write {FILE}",
            kind="edit",
            ask=True,
            do=write,
            content=[diff],
            locations=[{"path": FILE}],
        ),
        [read] * has(capabilities, "fs.readTextFile"),
    ]


def _terminal() -> Steps:
    return [
        tool("Run echo", kind="execute", do=run("echo acpsim tour", output_byte_limit=1024)),
        tool("Run echo, and kill it", kind="execute", do=run("echo acpsim tour", kill_after=0)),
    ]


def named_plans() -> Steps:
    entry = {"content": "Remove this plan", "priority": "low", "status": "pending"}
    return [
        send("plan_update", plan={"type": "items", "planId": "tour", "entries": [entry]}),
        send("plan_update", plan={"type": "markdown", "planId": "tour", "content": "# A plan"}),
        send("plan_removed", planId="tour"),
    ]


def compaction(request: Request) -> Steps:
    named = {"compactionId": f"compaction-{request.number}"}
    return [
        send("compaction_update", **named, status="in_progress"),
        send("compaction_summary_chunk", **named, content=text_block("A tour took place.")),
        send("compaction_update", **named, status="completed"),
    ]


def subagent(request: Request, message_id: str | None = None) -> Steps:
    parent = request.session.id
    child, message = f"{parent}-child-{request.number}", f"message-{request.number}"
    said = request.version.chunk("agent", text_block("Hello from a subagent."), message_id)
    ends = {"senderSessionId": parent, "recipientSessionId": child}
    return [
        send("subagent_update", sessionId=child, title="A helper", state={"state": "running"}),
        tool("Delegate", content=[{"type": "session", "sessionId": child}]),
        send("session_message", messageId=message, **ends),
        send("session_message_chunk", messageId=message, content=text_block("Say hello.")),
        notify("session/update", {"sessionId": child, "update": said}),
        send("subagent_update", sessionId=child, state={"state": "idle", "stopReason": "end_turn"}),
    ]
