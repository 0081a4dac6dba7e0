"""OpenAI's Chat Completions API, with the `reasoning_content` that compatible servers add."""

from acpsim._net.http import HttpError
from acpsim._protocol.events import field
from acpsim._rpc.messages import Json
from acpsim.services._apis.api import Api
from acpsim.services._conversation import Conversation, objects
from acpsim.services._output import Output, Text, ToolCall

CREATED = 1_700_000_000

_ENDINGS = {
    "end_turn": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "refusal": "content_filter",
}
_CODES = {401: "invalid_api_key", 429: "rate_limit_exceeded"}


class ChatCompletions(Api):
    path = r"/chat/completions"
    example = "/v1/chat/completions"

    def read(self) -> Conversation:
        body = self.body
        read = Conversation(field(str, body, "model"), field(bool, body, "stream"))
        for message in objects(body.get("messages")):
            if message.get("role") == "tool":
                read.add_result(field(str, message, "tool_call_id"), message.get("content"))
            read.add_text(field(str, message, "role"), message.get("content"))
        for tool in objects(body.get("tools")):
            function = field(dict, tool, "function")
            read.tools[field(str, function, "name")] = field(dict, function, "parameters")
        read.schema = field(dict, body, "response_format", "json_schema", "schema")
        return read

    def whole(self, output: Output) -> Json:
        message: Json = {"role": "assistant", "content": None}
        for part in output.parts:
            if isinstance(part, ToolCall):
                message.setdefault("tool_calls", []).append(_call(part))
            else:
                message[_key(part)] = (message.get(_key(part)) or "") + part.text
        choice = {"index": 0, "message": message, "finish_reason": _ENDINGS[output.ending]}
        return self._envelope(output, "chat.completion", choice) | self._usage(output)

    async def stream(self, output: Output) -> None:
        def chunk(delta: Json, ending: str | None = None) -> Json:
            choice = {"index": 0, "delta": delta, "finish_reason": ending}
            return self._envelope(output, "chat.completion.chunk", choice)

        await self.send(chunk({"role": "assistant", "content": ""}))
        calls = 0
        async for part in output.play():
            if isinstance(part, ToolCall):
                await self.send(chunk({"tool_calls": [{"index": calls, **_call(part)}]}))
                calls += 1
            else:
                async for piece in part.pieces():
                    await self.send(chunk({_key(part): piece}))
        await self.send(chunk({}, _ENDINGS[output.ending]))
        if field(bool, self.body, "stream_options", "include_usage"):
            await self.send(chunk({}) | {"choices": []} | self._usage(output))
        await self.request.write(b"data: [DONE]\n\n")

    def error(self, error: HttpError) -> Json:
        return openai_error(error)

    def _envelope(self, output: Output, kind: str, choice: Json) -> Json:
        return {
            "id": f"chatcmpl-{output.number:024}",
            "object": kind,
            "created": CREATED,
            "model": self.conversation.model,
            "choices": [choice],
        }

    def _usage(self, output: Output) -> Json:
        counts = {"prompt_tokens": self.input_tokens, "completion_tokens": output.tokens}
        return {"usage": counts | {"total_tokens": sum(counts.values())}}


def openai_error(error: HttpError) -> Json:
    kind = "server_error" if error.status >= 500 else "invalid_request_error"
    code = _CODES.get(error.status)
    return {"error": {"message": str(error), "type": kind, "param": None, "code": code}}


def _key(text: Text) -> str:
    return "reasoning_content" if text.is_thought else "content"


def _call(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": call.text}
    return {"id": f"call_{call.id}", "type": "function", "function": function}
