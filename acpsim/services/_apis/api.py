"""What each API has to say for itself."""

from typing import ClassVar

from acpsim._net.http import HttpError
from acpsim._net.request import Request
from acpsim._rpc.codec import encode
from acpsim._rpc.messages import Json
from acpsim.services._conversation import Conversation
from acpsim.services._output import Output, estimate_tokens


class Api:
    """Reads one request, and writes its answer. `path` is a pattern for the end of its paths."""

    path: ClassVar[str]
    example: ClassVar[str]

    def __init__(self, request: Request, body: Json) -> None:
        self.request = request
        self.body = body
        self.input_tokens = estimate_tokens(len(request.body))
        self.conversation = self.read()

    def read(self) -> Conversation:
        raise NotImplementedError

    def token_count(self) -> Json | None:
        """The answer, if the request only asks how many tokens it has."""
        return None

    def whole(self, output: Output) -> Json:
        raise NotImplementedError

    async def stream(self, output: Output) -> None:
        raise NotImplementedError

    def error(self, error: HttpError) -> Json:
        raise NotImplementedError

    async def fail_in_stream(self, error: HttpError, output: Output) -> None:
        await self.send(self.error(error))

    async def send(self, data: Json) -> None:
        """An event is named after its `type`, in the APIs where it has one."""
        name = f"event: {data['type']}\n".encode() if "type" in data else b""
        await self.request.write(name + b"data: " + encode(data) + b"\n\n")
