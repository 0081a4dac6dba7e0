"""A tool call, from its first message to its last."""

from typing import Any

from acpsim._agent.scheduler import Cancelled, Unwind, Work
from acpsim._agent.steps.interpreter import play
from acpsim._agent.steps.scope import Answered, Scope, StepFailed, ToolCall, given, text_content
from acpsim._agent.turns import CANCELLED
from acpsim._rpc.messages import Json
from acpsim.steps import Step


class ToolPlay:
    """A `tool` step that is playing. `last_fields` join its last message."""

    def __init__(
        self,
        scope: Scope,
        title: str,
        kind: str,
        name: str | None,
        ask: bool,
        status: str,
        do: tuple[Step, ...],
        output: str | None,
        fields: Json,
    ) -> None:
        fields = scope.with_paths(fields)
        call_id = fields.pop("toolCallId", None) or scope.new_call_id()
        self.call = ToolCall(call_id, fields.get("content", []))
        self.last_fields: Json = {}
        self._outer, self._scope = scope, scope.branch(tool=self.call)
        self._title, self._asks, self._status = scope.fill(title), ask, status
        self._do, self._output, self._raw_output = do, output, fields.pop("rawOutput", None)
        self._described = given(kind=kind, name=name) | fields

    def announce(self, **more: Any) -> None:
        self._scope.request.message = None
        opening = {"title": self._title, "status": "pending", **self._described, **more}
        self._send(opening, first=True)

    def play(self) -> Work[bool]:
        scope, status, version = self._scope, self._status, self._scope.request.version
        try:
            yield from scope.flushed()
            if self._asks:
                asking = scope.branch(fills=False)
                yield from version.steps["ask"](asking, self._title, None, self._described)
            if status != "pending":
                self._send({"status": "in_progress"})
            yield from play(scope, self._do)
            text = None if self._output is None else scope.fill(self._output)
        except StepFailed as failure:
            status, text, scope.error = "failed", failure.error.message, failure.error
        except Unwind as unwind:
            ending = unwind.answer if isinstance(unwind, Answered) else None
            by_cancel = isinstance(unwind, Cancelled) or ending is CANCELLED
            self._send({"status": version.cancelled if by_cancel else "failed"} | self.last_fields)
            raise
        self._outer.result, self._outer.error = scope.result, scope.error
        self._end(status, text)
        yield from scope.flushed()
        return status != "failed"

    def _end(self, status: str, text: str | None) -> None:
        call = self.call
        added = call.added if text is None else [*call.added, text_content(text)]
        raw_output = call.raw_output if self._raw_output is None else self._raw_output
        news = given(content=[*call.content, *added] if added else None, rawOutput=raw_output)
        if status in ("completed", "failed") or news or self.last_fields:
            self._send({"status": status, **news, **self.last_fields})

    def _send(self, fields: Json, *, first: bool = False) -> None:
        version = self._scope.request.version
        self._scope.update(version.tool_call({"toolCallId": self.call.id, **fields}, first=first))


def tool(scope: Scope, cancellable: bool = False, **args: Any) -> Work[bool]:
    if cancellable:
        raise scope.cannot("tool(cancellable=True)")
    playing = ToolPlay(scope, **args)
    playing.announce()
    return playing.play()
