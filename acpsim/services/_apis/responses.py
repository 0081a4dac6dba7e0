"""OpenAI's Responses API."""

from typing import Any

from acpsim._net.http import HttpError
from acpsim._protocol.events import field
from acpsim._rpc.messages import Json
from acpsim.services._apis.api import Api
from acpsim.services._apis.chat import CREATED, openai_error
from acpsim.services._conversation import Conversation, objects
from acpsim.services._output import Output, Part, Text, ToolCall

_INCOMPLETE = {"max_tokens": "max_output_tokens", "refusal": "content_filter"}


class Responses(Api):
    path = r"/responses"
    example = "/v1/responses"

    _sent = 0

    def read(self) -> Conversation:
        body = self.body
        read = Conversation(field(str, body, "model"), field(bool, body, "stream"))
        read.add_text("system", body.get("instructions"))
        read.add_text("user", field(str, body, "input"))
        for item in objects(body.get("input")):
            if item.get("type") in ("function_call_output", "custom_tool_call_output"):
                read.add_result(field(str, item, "call_id"), item.get("output"))
            read.add_text(field(str, item, "role"), item.get("content"))
        for tool in objects(body.get("tools")):
            if tool.get("type") in ("function", "custom"):
                schema = None if tool["type"] == "custom" else field(dict, tool, "parameters")
                read.tools[field(str, tool, "name")] = schema
        read.schema = field(dict, body, "text", "format", "schema")
        return read

    def whole(self, output: Output) -> Json:
        cut = _INCOMPLETE.get(output.ending)
        return {
            "id": f"resp_{output.number:024}",
            "object": "response",
            "created_at": CREATED,
            "model": self.conversation.model,
            "status": "incomplete" if cut else "completed",
            "incomplete_details": cut and {"reason": cut},
            "error": None,
            "output": [_item(output, index, part) for index, part in enumerate(output.parts)],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": self.input_tokens,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": output.tokens,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": self.input_tokens + output.tokens,
            },
        }

    async def stream(self, output: Output) -> None:
        begun = self.whole(Output(output.number)) | {"status": "in_progress", "usage": None}
        await self._send("created", response=begun)
        await self._send("in_progress", response=begun)
        index = 0
        async for part in output.play():
            item = _item(output, index, part)
            empty = {k: type(item[k])() for k in item.keys() & _FILLED_LATER}
            empty |= {"status": "in_progress"}
            await self._send("output_item.added", output_index=index, item=item | empty)
            place = {"item_id": item["id"], "output_index": index}
            if isinstance(part, ToolCall):
                await self._stream_call(part, place)
            else:
                await self._stream_text(part, place)
            await self._send("output_item.done", output_index=index, item=item)
            index += 1
        whole = self.whole(output)
        await self._send(whole["status"], response=whole)

    def error(self, error: HttpError) -> Json:
        return openai_error(error)

    async def fail_in_stream(self, error: HttpError, output: Output) -> None:
        usual = "server_error" if error.status >= 500 else "invalid_prompt"
        code = "rate_limit_exceeded" if error.status == 429 else usual
        failed = {"status": "failed", "error": {"code": code, "message": str(error)}}
        await self._send("failed", response=self.whole(output) | failed)

    async def _stream_call(self, call: ToolCall, place: Json) -> None:
        is_text = isinstance(call.input, str)
        topic = "custom_tool_call_input" if is_text else "function_call_arguments"
        whole = {"input": call.text} if is_text else {"arguments": call.text, "name": call.name}
        await self._send(f"{topic}.delta", **place, delta=call.text)
        await self._send(f"{topic}.done", **place, **whole)

    async def _stream_text(self, text: Text, place: Json) -> None:
        if text.is_thought:
            part, topic = "reasoning_summary_part", "reasoning_summary_text"
            place = place | {"summary_index": 0}
        else:
            part, topic = "content_part", "output_text"
            place = place | {"content_index": 0, "logprobs": []}
        await self._send(f"{part}.added", **place, part=_content(text) | {"text": ""})
        async for piece in text.pieces():
            await self._send(f"{topic}.delta", **place, delta=piece)
        await self._send(f"{topic}.done", **place, text=text.text)
        await self._send(f"{part}.done", **place, part=_content(text))

    async def _send(self, event: str, **fields: Any) -> None:
        await self.send({"type": f"response.{event}", "sequence_number": self._sent, **fields})
        self._sent += 1


_FILLED_LATER = {"content", "summary", "arguments", "input"}


def _item(output: Output, index: int, part: Part) -> Json:
    item: Json
    if isinstance(part, ToolCall):
        item = {"call_id": f"call_{part.id}", "name": part.name}
        if isinstance(part.input, str):
            prefix, item = "ctc", item | {"type": "custom_tool_call", "input": part.text}
        else:
            prefix, item = "fc", item | {"type": "function_call", "arguments": part.text}
    elif part.is_thought:
        prefix, item = "rs", {"type": "reasoning", "summary": [_content(part)]}
    else:
        prefix, item = "msg", {"type": "message", "role": "assistant", "content": [_content(part)]}
    return {"id": f"{prefix}_{output.number:020}{index:04}", "status": "completed", **item}


def _content(text: Text) -> Json:
    if text.is_thought:
        return {"type": "summary_text", "text": text.text}
    return {"type": "output_text", "text": text.text, "annotations": []}
