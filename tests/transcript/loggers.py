"""Made-up loggers, which write a conversation in the shapes that editors and tools use."""

import csv
import io
import json
import textwrap
from base64 import b64encode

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


def as_csv(*cells):
    csv.writer(text := io.StringIO()).writerow(cells)
    return text.getvalue().strip()


def headed_runs(talk):
    sides = [None, *(side for side, _ in talk)]
    return lines(lambda o, m, n: f"== {word(o)} ==\n" * (sides[n] != sides[n + 1]) + dumps(m))(talk)


def told(message, id_format):
    """What a logger that takes a message apart says of it."""
    id = id_format.format(message["id"]) if "id" in message else ""
    return f"{message.get('method', 'result')} {id}"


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
    "a number": lines(lambda o, m, n: dumps({"seq": n, "dir": int(o), "msg": m})),
    "nested": lines(lambda o, m, n: dumps({"meta": {"direction": word(o)}, "body": m})),
    "under params": lines(lambda o, m, n: dumps({"method": "log", "d": word(o), "params": m})),
    "one side marked": lines(lambda o, m, n: f"{word(o, '> ', '')}{dumps(m)}"),
    "in a name": lines(lambda o, m, n: dumps({"type": f"acp/{word(o)}_{parts(m)[0]}", "m": m})),
    "kinds for sides": lines(lambda o, m, n: f"{word(o, 'REQUEST', 'RESPONSE')}: {dumps(m)}"),
    "methods too": lines(lambda o, m, n: f"{word(o, '-->', '<--')} {told(m, 'id={}')} {dumps(m)}"),
    "context after": lines(lambda o, m, n: f"frame {dumps(m)} {dumps({'dir': word(o)})}"),
    "row above": lines(lambda o, m, n: f"{dumps({'dir': word(o)})}\n{dumps(m)}"),
    "headed runs": headed_runs,
    "sections": lines(lambda o, m, n: f"## {word(o)}\n\n```json\n{dumps(m, indent=2)}\n```\n"),
    "events": lines(lambda o, m, n: f"event: {word(o)}\nid: {n}\ndata: {dumps(m)}\n"),
    "margin": lines(lambda o, m, n: textwrap.indent(dumps(m, indent=2), f"{n:03} {word(o)} ")),
    "suffix": lines(lambda o, m, n: f"{word(o)}: {dumps(m, indent=2)} +3ms"),
    "csv": lines(lambda o, m, n: as_csv(n, word(o), dumps(m))),
    "slog": lines(lambda o, m, n: f"level=debug msg={dumps(f'{word(o)}: {dumps(m)}')}"),
    "repr": lines(lambda o, m, n: f"{word(o)} {dumps(m) + chr(10)!r}"),
    "base64": lines(lambda o, m, n: dumps({word(o): b64encode(dumps(m).encode()).decode()})),
    "echoed": lines(lambda o, m, n: f"{word(o)} {dumps(m)}" + f"\nbad: {dumps(m)}" * (n == 4)),
}
APART = {
    "text apart": lines(lambda o, m, n: f"{word(o)} {told(m, '(id={})')} {dumps(parts(m)[1])}"),
    "label apart": lines(
        lambda o, m, n: f"{word(o)} {told(m, '#{}')}\nBody: {dumps(parts(m)[1], indent=4)}\n"
    ),
    "record apart": lines(
        lambda o, m, n: dumps(
            {"dir": word(o), "kind": parts(m)[0], "id": m.get("id"), "method": m.get("method")}
            | {"payload": parts(m)[1]}
        )
    ),
}
BARE = {
    "lines": lines(lambda o, m, n: dumps(m)),
    "array": lambda talk: dumps([message for _, message in talk]),
    "pretty array": lambda talk: dumps([message for _, message in talk], indent=2),
    "joined": lambda talk: "".join(dumps(message) for _, message in talk),
    "tagged": lines(lambda o, m, n: f"[acp] {dumps(m)}"),
    "kinds only": lines(lambda o, m, n: f"{word('method' in m, 'ask', 'told')} {dumps(m)}"),
    "phases": lines(lambda o, m, n: f"{'setup' if n < 4 else 'turn'} {dumps(m)}"),
    "status rows": lines(lambda o, m, n: f'{{"status":"ok","method":"session/new"}}\n{dumps(m)}'),
}
