"""A folder of saved conversations that tests read, and write only when told to."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from acpsim._base.errors import InputError, shorten, suggestion
from acpsim._base.tasks import settled
from acpsim._process.spawn import StrPath
from acpsim.conversations._messages import Conversation
from acpsim.conversations._run import Run


class SavedConversations:
    """The files `NAME.json` in `folder`. Nothing is ever written there unless `update` is true.

    The fixture `acp_conversations` is one, with `update` set by `--acp-update-conversations`.
    """

    def __init__(self, folder: StrPath, update: bool = False) -> None:
        self.folder = Path(folder)
        self.update = update

    def path(self, name: str) -> Path:
        """Where the conversation of this name is, or would be."""
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w. -]{0,99}", name):
            raise InputError(
                f"{shorten(repr(name))} cannot name a conversation; use up to 100 letters, "
                "digits, spaces, '.', '_' and '-'"
            )
        return self.folder / f"{name.removesuffix('.json')}.json"

    def load(self, name: str) -> Conversation:
        """Read a saved conversation. If there is none, the error says how to make it."""
        path = self.path(name)
        if not path.exists():
            others = sorted(file.stem for file in self.folder.glob("*.json"))[:50]
            raise InputError(
                f"there is no saved conversation {path}{suggestion(name, others)}\n"
                f"To make it, call `await acp_conversations.restore({name!r}, capture)` in a test, "
                "and run pytest once with --acp-update-conversations"
            )
        return Conversation.load(path)

    async def restore(self, name: str, capture: Callable[[], Any]) -> Conversation:
        """As `load`; but with `update`, first call `capture` and save what it returns.

        `capture` is sync or async, and returns a `Conversation` or a `Run`. If it fails, the
        file stays as it was.
        """
        path = self.path(name)
        if not callable(capture):
            raise InputError("capture is a function, so that it runs only on an update; use lambda")
        if self.update:
            captured = await settled(capture())
            conversation = captured.conversation if isinstance(captured, Run) else captured
            if not isinstance(conversation, Conversation):
                shown = shorten(repr(captured))
                raise InputError(f"capture must return a Conversation or a Run, not {shown}")
            conversation.save(path)
        return self.load(name)

    def __repr__(self) -> str:
        return f"SavedConversations({str(self.folder)!r}, update={self.update})"
