"""A prompt that is accepted is echoed as a user's message, and one that is refused is not."""

from acpsim._judge.facts import Answer, Call, Check, Facts
from acpsim._protocol.events import Chunk, MessageChange
from acpsim._protocol.validation import quote
from acpsim._rpc.messages import Json


class Prompts(Check):
    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self._echoed: set[tuple[str | None, str]] = set()
        self._awaited: dict[tuple[str | None, str], Answer] = {}
        self._by_key: dict[tuple[str | None, str], str] = {}

    def on_update(self, call: Call, kind: str, update: Json) -> None:
        if kind in ("user_message", "user_message_chunk"):
            self._echoed.add((call.session, update["messageId"]))
            self._awaited.pop((call.session, update["messageId"]), None)

    def on_answer(self, call: Call, answer: Answer) -> None:
        if call.method != "session/prompt" or not call.sound:
            return
        if answer.error:
            self._check_not_inserted(call, answer)
        elif answer.result:
            given, key = answer.result["messageId"], call.params.get("idempotencyKey")
            if key and (first := self._by_key.setdefault((call.session, key), given)) != given:
                problem = f"the key {quote(key)} first got {quote(first)}, and now {quote(given)}"
                self.report("idempotency-key", answer, problem, "result.messageId")
            elif not key and (call.session, given) not in self._echoed:  # a key may be an old one
                self._awaited[call.session, given] = answer

    def finish(self) -> None:
        if "agent" in self.facts.gaps:
            return
        for (_, message_id), answer in self._awaited.items():
            if answer.call.turn and answer.call.turn.ended is not None:
                problem = f"no user's message has the id {quote(message_id)}"
                self.report("prompt-not-echoed", answer, problem, "result.messageId")

    def _check_not_inserted(self, call: Call, answer: Answer) -> None:
        for update in call.turn.updates if call.turn else ():
            match update:
                case MessageChange(role="user", blocks=blocks):
                    pass
                case Chunk(role="user", block=block):
                    blocks = [block]
                case _:
                    continue
            if blocks == call.params["prompt"]:
                problem = "it is an error, though the prompt seems to have been inserted"
                self.report("refused-prompt-echoed", answer, problem, "error")
                return
