"""What the client is given to send, and what the agent replies."""

PROMPTS = ("hello", "and again")


def reply_chunks(number: int) -> tuple[str, ...]:
    """The n-th reply of a run. No chunk is in two replies, and none has anything to mark up."""
    if number == 1:  # each chunk has a multi-byte character, for `split-utf8`
        return "Ça va, ", "naïve 世界 ", "and 🌍 too"
    return f"Voilà {number}, ", f"réponse 答案 {number} ", f"by 🌙 {number} then"
