"""Anthropic's Messages API."""

from acpsim._net.http import HttpError
from acpsim._protocol.events import field
from acpsim._rpc.messages import Json
from acpsim.services._apis.api import Api
from acpsim.services._conversation import Conversation, objects
from acpsim.services._output import Output, Part, ToolCall

_SIGNATURE = "YWNwc2lt"
_ERRORS = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


class Messages(Api):
    path = r"/messages(/count_tokens)?"
    example = "/v1/messages"

    def read(self) -> Conversation:
        body = self.body
        read = Conversation(field(str, body, "model"), field(bool, body, "stream"))
        read.add_text("system", body.get("system"))
        for message in objects(body.get("messages")):
            for block in objects(message.get("content")):
                if block.get("type") == "tool_result":
                    read.add_result(field(str, block, "tool_use_id"), block.get("content"))
            read.add_text(field(str, message, "role"), message.get("content"))
        for tool in objects(body.get("tools")):
            read.tools[field(str, tool, "name")] = field(dict, tool, "input_schema")
        read.schema = field(dict, body, "output_config", "format", "schema")
        return read

    def token_count(self) -> Json | None:
        counts = self.request.path.endswith("/count_tokens")
        return {"input_tokens": self.input_tokens} if counts else None

    def whole(self, output: Output) -> Json:
        return {
            "id": f"msg_{output.number:024}",
            "type": "message",
            "role": "assistant",
            "model": self.conversation.model,
            "content": [_block(part) for part in output.parts],
            "stop_reason": output.ending,
            "stop_sequence": None,
            "usage": {"input_tokens": self.input_tokens, "output_tokens": output.tokens},
        }

    async def stream(self, output: Output) -> None:
        empty = self.whole(Output(output.number)) | {"stop_reason": None}
        await self.send({"type": "message_start", "message": empty})
        index = 0
        async for part in output.play():
            await self._stream_block(index, part)
            index += 1
        ending = {"stop_reason": output.ending, "stop_sequence": None}
        usage = {"output_tokens": output.tokens}
        await self.send({"type": "message_delta", "delta": ending, "usage": usage})
        await self.send({"type": "message_stop"})

    def error(self, error: HttpError) -> Json:
        usual = "api_error" if error.status >= 500 else "invalid_request_error"
        kind = _ERRORS.get(error.status, usual)
        return {"type": "error", "error": {"type": kind, "message": str(error)}}

    async def _stream_block(self, index: int, part: Part) -> None:
        async def send(event: str, **fields: Json) -> None:
            await self.send({"type": f"content_block_{event}", "index": index, **fields})

        block = _block(part)
        if isinstance(part, ToolCall):
            await send("start", content_block=block | {"input": {}})
            await send("delta", delta={"type": "input_json_delta", "partial_json": part.text})
        else:
            kind = block["type"]
            await send("start", content_block=dict.fromkeys(block, "") | {"type": kind})
            async for piece in part.pieces():
                await send("delta", delta={"type": f"{kind}_delta", kind: piece})
            if part.is_thought:
                await send("delta", delta={"type": "signature_delta", "signature": _SIGNATURE})
        await send("stop")


def _block(part: Part) -> Json:
    if isinstance(part, ToolCall):
        return {
            "type": "tool_use",
            "id": f"toolu_{part.id}",
            "name": part.name,
            "input": part.input,
        }
    if part.is_thought:
        return {"type": "thinking", "thinking": part.text, "signature": _SIGNATURE}
    return {"type": "text", "text": part.text}
