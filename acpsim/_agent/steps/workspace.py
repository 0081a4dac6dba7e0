"""The files and commands of an agent that does not use the client's. All are simulated."""

from typing import Any

from acpsim._agent.scheduler import Work
from acpsim._agent.steps.scope import Scope, StepFailed
from acpsim._base.errors import INTERNAL_ERROR, NOT_FOUND, RpcError
from acpsim.steps import Step, tool


def read_file(scope: Scope, path: str, line: int | None, limit: int | None) -> Work[Any]:
    if not scope.tool:
        step = Step("read_file", {"path": path, "line": line, "limit": limit})
        located = [{"path": path}]
        return (
            yield from as_call(scope, tool(f"Read {path}", kind="read", locations=located, do=step))
        )
    if (text := _text_of(scope, path := scope.path(path))) is None:
        reason = f"{path} was not found: the agent reads for itself here; see the option files"
        raise StepFailed(RpcError(NOT_FOUND, reason))
    start = max(line or 1, 1) - 1
    lines = [each + "\n" for each in text.split("\n")]
    lines[-1] = lines[-1].removesuffix("\n")
    return "".join(lines[start : None if limit is None else start + limit])


def write_file(scope: Scope, path: str, content: str) -> Work[None]:
    if not scope.tool:
        step = Step("write_file", {"path": path, "content": content})
        located = [{"path": path}]
        yield from as_call(scope, tool(f"Write {path}", kind="edit", locations=located, do=step))
        return
    path, content = scope.path(path), scope.fill(content)
    if not any(isinstance(item, dict) and item.get("path") == path for item in scope.tool.content):
        texts = {"oldText": _text_of(scope, path), "newText": content}
        scope.tool.added.append({"type": "diff", "path": path, **texts})
    scope.request.connection.store.files[path] = content


def as_call(scope: Scope, call: Step) -> Work[Any]:
    """Play the tool call that shows a step which is outside any, and give that step's result."""
    if not (yield from scope.request.version.steps["tool"](scope, **call.args)) and scope.error:
        raise StepFailed(scope.error, shown=True)
    return scope.result


def end_command(scope: Scope, name: str, output: str, status: dict[str, Any], killed: bool) -> str:
    """Let the tool call around a command know how it has ended, whoever ran it."""
    code = status.get("exitCode")
    if scope.tool:
        scope.tool.raw_output = {"output": output, "exitCode": code}
        if code != 0 and not killed:
            how = f"signal {status.get('signal')}" if code is None else f"code {code}"
            raise StepFailed(RpcError(INTERNAL_ERROR, f"{name} ended with {how}\n{output}"))
    return output


def _text_of(scope: Scope, path: str) -> str | None:
    request = scope.request
    if (written := request.connection.store.files.get(path)) is not None:
        return written
    files = request.connection.options.files.items()
    return next((text for name, text in files if request.resolve(name) == path), None)
