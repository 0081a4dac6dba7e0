"""Google's Gemini API."""

from typing import Any

from acpsim._net.http import HttpError
from acpsim._protocol.events import field
from acpsim._rpc.codec import encode
from acpsim._rpc.messages import Json
from acpsim.services._apis.api import Api
from acpsim.services._conversation import Conversation, objects
from acpsim.services._output import Output, Part, Text, ToolCall

_ENDINGS = {"max_tokens": "MAX_TOKENS", "refusal": "SAFETY"}
_ERRORS = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


class Gemini(Api):
    path = r"/models/[^/]+:(generateContent|streamGenerateContent|countTokens)"
    example = "/v1beta/models/MODEL:generateContent"

    def read(self) -> Conversation:
        body = self.body
        model, _, action = self.request.path.rpartition("/")[2].rpartition(":")
        read = Conversation(model, action == "streamGenerateContent")
        read.add_text("system", field(list, body, "systemInstruction", "parts"))
        for content in objects(body.get("contents")):
            for part in objects(content.get("parts")):
                if answer := field(dict, part, "functionResponse"):
                    read.add_result(field(str, answer, "id"), _result(answer.get("response")))
            read.add_text(field(str, content, "role") or "user", content.get("parts"))
        for tool in objects(body.get("tools")):
            for function in objects(tool.get("functionDeclarations")):
                read.tools[field(str, function, "name")] = _schema(function, "parameters", "")
        read.schema = _schema(body.get("generationConfig"), "response", "Schema")
        return read

    def token_count(self) -> Json | None:
        counts = self.request.path.endswith(":countTokens")
        return {"totalTokens": self.input_tokens} if counts else None

    def whole(self, output: Output) -> Json:
        return self._response(output, output.parts, is_last=True)

    async def stream(self, output: Output) -> None:
        async for part in output.play():
            if isinstance(part, ToolCall):
                await self.send(self._response(output, [part]))
            else:
                async for piece in part.pieces():
                    await self.send(self._response(output, [Text(piece, part.is_thought)]))
        await self.send(self._response(output, [Text("")], is_last=True))

    def error(self, error: HttpError) -> Json:
        name = _ERRORS.get(error.status, "INTERNAL" if error.status >= 500 else "INVALID_ARGUMENT")
        return {"error": {"code": error.status, "message": str(error), "status": name}}

    def _response(self, output: Output, parts: list[Part], *, is_last: bool = False) -> Json:
        candidate = {"index": 0, "content": {"role": "model", "parts": list(map(_part, parts))}}
        response: Json = {
            "candidates": [candidate],
            "modelVersion": self.conversation.model,
            "responseId": f"{output.number:024}",
        }
        if is_last:
            candidate["finishReason"] = _ENDINGS.get(output.ending, "STOP")
            counts = {"promptTokenCount": self.input_tokens, "candidatesTokenCount": output.tokens}
            response["usageMetadata"] = counts | {"totalTokenCount": sum(counts.values())}
        return response


def _part(part: Part) -> Json:
    if isinstance(part, ToolCall):
        return {"functionCall": {"name": part.name, "args": part.input}}
    return {"text": part.text, "thought": True} if part.is_thought else {"text": part.text}


def _schema(holder: Any, name: str, suffix: str) -> Json:
    """It comes as JSON Schema, or in Google's own dialect of that."""
    schema: Json = field(dict, holder, f"{name}JsonSchema") or field(dict, holder, name + suffix)
    return schema


def _result(response: Any) -> str:
    texts = (field(str, response, key) for key in ("output", "result", "error"))
    return next(filter(None, texts), encode(response).decode())
