"""The prompt `tour`: every update, content block and call that the client's capabilities allow.

Real clients do what they are asked, so it writes one plainly named file and runs only `echo`.
"""

from typing import Any

from acpsim._agent import offers
from acpsim._agent.context import Context, chunk, text_block
from acpsim._protocol.v1.capabilities import has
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

_NOTE = "Written by the acpsim tour. You may delete this file.\n"
_DOT = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR42mNoAAAAggCB2kUIOwAAAABJRU5ErkJggg=="
)
_SILENCE = "UklGRiYAAABXQVZFZm10IBAAAAABAAEAQB8AAEAfAAABAAgAZGF0YQIAAACAgA=="
_FORM = {"type": "object", "properties": {"colour": {"type": "string", "title": "A colour"}}}


def tour(context: Context) -> Steps:
    extras: dict[str, Steps] = {
        "terminal": _terminal(),
        "elicitation.form": elicit("Which colour do you like?", _FORM),
        "elicitation.url": elicit("Have a look at this page.", url="https://example.com/"),
        "plan": _named_plans(),
        "session.notices": _update("notice", severity="info", title="This is only a tour"),
        "session.compaction": _compaction(context),
        "subagents": _subagent(context),
    }
    capabilities = context.link.capabilities
    return [
        _opening(context),
        plan({"content": "Show everything", "status": "in_progress"}),
        _blocks(context),
        _files(context),
        [steps for capability, steps in extras.items() if has(capabilities, capability)],
        plan({"content": "Show everything", "status": "completed"}),
        _update("usage_update", used=1200, size=200_000, cost={"amount": 0.01, "currency": "USD"}),
        say("That was the tour."),
    ]


def _update(kind: str, **fields: Any) -> Step:
    return update({"sessionUpdate": kind, **fields})


def _opening(context: Context) -> Steps:
    link, session = context.link, context.session
    commands = offers.commands(link.options)
    commands["availableCommands"] += [{"name": "tour", "description": "Show everything"}]
    return [
        update(chunk("user_message_chunk", text_block("tour"))),
        _update("session_info_update", title="A tour of ACP"),
        update(commands),
        _update("current_mode_update", currentModeId=session.mode or "default"),
        _update("config_option_update", configOptions=offers.config_options(link, session)),
        think("I will show each kind of message."),
    ]


def _blocks(context: Context) -> Steps:
    from urllib.parse import quote

    uri = "file://" + quote(context.resolve(FILE), errors="replace")
    blocks = [
        text_block("Here is each kind of content.\n"),
        {"type": "image", "mimeType": "image/png", "data": _DOT},
        {"type": "audio", "mimeType": "audio/wav", "data": _SILENCE},
        {"type": "resource_link", "name": FILE, "uri": uri},
        {"type": "resource", "resource": {"uri": uri, "text": _NOTE}},
        {"type": "resource", "resource": {"uri": uri + ".png", "blob": _DOT}},
    ]
    return [update(chunk("agent_message_chunk", block)) for block in blocks]


def _files(context: Context) -> Steps:
    capabilities = context.link.capabilities
    diff = {"type": "diff", "path": FILE, "newText": _NOTE}
    write = [write_file(FILE, _NOTE)] * has(capabilities, "fs.writeTextFile")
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


def _named_plans() -> Steps:
    entry = {"content": "Remove this plan", "priority": "low", "status": "pending"}
    return [
        _update("plan_update", plan={"type": "items", "planId": "tour", "entries": [entry]}),
        _update("plan_update", plan={"type": "markdown", "planId": "tour", "content": "# A plan"}),
        _update("plan_removed", planId="tour"),
    ]


def _compaction(context: Context) -> Steps:
    named = {"compactionId": f"compaction-{context.number}"}
    return [
        _update("compaction_update", **named, status="in_progress"),
        _update("compaction_summary_chunk", **named, content=text_block("A tour took place.")),
        _update("compaction_update", **named, status="completed"),
    ]


def _subagent(context: Context) -> Steps:
    parent = context.session.id
    child, message = f"{parent}-child-{context.number}", f"message-{context.number}"
    said = chunk("agent_message_chunk", text_block("Hello from a subagent."))
    ends = {"senderSessionId": parent, "recipientSessionId": child}
    return [
        _update("subagent_update", sessionId=child, title="A helper", state={"state": "running"}),
        tool("Delegate", content=[{"type": "session", "sessionId": child}]),
        _update("session_message", messageId=message, **ends),
        _update("session_message_chunk", messageId=message, content=text_block("Say hello.")),
        notify("session/update", {"sessionId": child, "update": said}),
        _update(
            "subagent_update", sessionId=child, state={"state": "idle", "stopReason": "end_turn"}
        ),
    ]
