"""Reading part of a file."""

from acpsim._judge.facts import Answer, Call, Check


class Files(Check):
    hears_chunks = False

    def on_call(self, call: Call) -> None:
        if call.method == "fs/read_text_file" and call.sound and call.params.get("line") == 0:
            self.report(
                "line-zero", call, "params.line is 0, and lines count from 1", "params.line"
            )

    def on_answer(self, call: Call, answer: Answer) -> None:
        if call.method != "fs/read_text_file" or not (call.sound and answer.result):
            return
        content, limit = answer.result["content"], call.params.get("limit")
        lines = content.removesuffix("\n").count("\n") + bool(content)
        if limit is not None and lines > limit:
            problem = f"it has {lines} lines, and the limit is {limit}"
            self.report("read-limit", answer, problem, "result.content")
