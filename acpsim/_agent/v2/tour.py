"""The prompt `tour`: every update and call of v2 that can be part of a turn."""

from acpsim._agent.request import Request
from acpsim._agent.steps.scope import text_block
from acpsim._agent.v1 import tour as v1
from acpsim._agent.v1.tour import FILE, send
from acpsim._agent.v2 import advertised
from acpsim._protocol.events import has
from acpsim.steps import (
    Steps,
    background,
    elicit,
    plan,
    read_file,
    rewrite,
    run,
    say,
    think,
    tool,
    update,
    write_file,
)


def tour(request: Request) -> Steps:
    questions = {
        "elicitation.form": elicit("Which colour do you like?", v1.FORM),
        "elicitation.url": elicit("Have a look at this page.", url="https://example.com/"),
    }
    return [
        _opening(request),
        plan({"content": "Show everything", "status": "in_progress"}),
        say("A draft."),
        rewrite("This message has been rewritten.\n"),
        v1.content_blocks(request),
        _tools(request),
        [ask for need, ask in questions.items() if has(request.connection.capabilities, need)],
        v1.named_plans(),
        send("notice", severity="info", title="This is only a tour"),
        v1.compaction(request),
        v1.subagent(request, f"greeting-{request.number}"),
        plan({"content": "Show everything", "status": "completed"}),
        send("usage_update", used=1200, size=200_000, cost={"amount": 0.01, "currency": "USD"}),
        say("That was the tour."),
    ]


def _opening(request: Request) -> Steps:
    connection, thought = request.connection, f"thought-{request.number}"
    commands = advertised.commands(connection.options)
    commands["availableCommands"] += [{"name": "tour", "description": "Show everything"}]
    options = advertised.config_options(connection, request.session)
    return [
        send("user_message_chunk", content=text_block(", please")),
        send("session_info_update", title="A tour of ACP"),
        update(commands),
        send("config_option_update", configOptions=options),
        send("agent_thought", messageId=thought, content=[text_block("A tour is wanted.")]),
        think("I will show each kind of message."),
    ]


def _tools(request: Request) -> Steps:
    search = f"search-{request.number}"
    found = {"type": "content", "content": text_block("Nothing found")}
    chunk = send("tool_call_content_chunk", toolCallId=search, content=found)
    echo = run("echo acpsim tour", output="acpsim tour\n", cancellable=True)
    return [
        tool(
            f"Write {FILE}",
            kind="edit",
            ask=True,
            do=write_file(FILE, v1.NOTE),
            locations=[{"path": FILE}],
        ),
        tool(f"Read {FILE}", kind="read", do=read_file(FILE, line=1, limit=1)),
        tool("Search", kind="search", tool_call_id=search, cancellable=True, do=chunk),
        tool("Run echo", kind="execute", do=echo),
        background(tool("Watch for changes"), run("echo in the background")),
    ]
