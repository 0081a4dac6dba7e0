"""Uses a client in a terminal as a person would: types two prompts, and reads the screen."""

from collections.abc import Callable

from acpsim._check_client.client import Client
from acpsim._check_client.conversation import Conversation
from acpsim._check_client.keys import Keys
from acpsim._check_client.observation import Usual
from acpsim._check_client.output import Output
from acpsim._check_client.screen import Terminal
from acpsim._check_client.texts import PROMPTS
from acpsim._check_client.trials import Trial
from acpsim._protocol.events import Cancel

# By the run's clock: between keys; for a screen that keeps moving; for a client to react.
_MOMENT, _RESTLESS, _REACTION = 0.3, 1.0, 3.0


class Typist:
    def __init__(
        self,
        client: Client,
        terminal: Terminal,
        keys: Keys,
        talk: Callable[[], Conversation],
        usual: Usual,
        limit: float,
    ) -> None:
        self._client, self._terminal, self._keys = client, terminal, keys
        self._talk, self._usual, self._limit = talk, usual, limit
        self._approved: dict[int, float] = {}

    def play(self, trial: Trial) -> bool:
        """Says whether the cancel keys were typed."""
        self._start()
        cancelled = False
        if self._send(PROMPTS[0]):
            if trial.owes.after == "cancel":
                self._client.wait(0.5)
                self._type(self._keys.cancel)
                cancelled = True
                if not self._client.wait(_REACTION, lambda: self._talk().sent(Cancel)):
                    return True
            if trial.owes.after != "overlap":
                self._see_out()
            is_stuck = self._talk().open_permissions() and not self._keys.approve
            if not is_stuck and self._send(PROMPTS[1]):
                self._see_out()
        return cancelled

    def _start(self) -> None:
        self._client.wait(self._limit, lambda: self._terminal.shown() or self._talk().events)
        if self._keys.start:
            self._settle()
            self._type(self._keys.start)
        # Some clients start the agent, or open a session, only for the first prompt.
        still = self._still(lambda: len(self._talk().events), _REACTION)
        self._client.wait(
            self._limit,
            lambda: self._talk().session() or (still() and not self._talk().waiting("client")),
        )
        self._settle()

    def _send(self, prompt: str) -> bool:
        """Whether the prompt went out."""
        before = len(self._talk().turns)
        self._type([prompt, *self._keys.send])
        seconds = _REACTION if self._talk().agent_is_gone() else self._limit
        return self._client.wait(seconds, lambda: len(self._talk().turns) > before)

    def _see_out(self) -> None:
        """Wait for the turns to end and their replies to show, and approve meanwhile."""

        def is_over() -> bool:
            talk = self._talk()
            if asked := talk.open_permissions():
                return not self._approve(asked[0].index)
            return talk.turns[-1].ended is not None or talk.agent_is_gone()

        def is_shown() -> bool:
            talk, output = self._talk(), Output(*self._terminal.texts())
            if reply := talk.reply_in(talk.turns[-1]):
                return self._usual.shows(output, reply)
            return bool(self._usual.complaints(output))

        if self._client.wait(self._limit, is_over):
            talk = self._talk()
            self._client.wait(self._limit if talk.reply_in(talk.turns[-1]) else _REACTION, is_shown)
        self._settle()
        self._terminal.remember()

    def _approve(self, request: int) -> bool:
        """The keys are typed again after a while, as the question may not have been on show."""
        now = self._client.clock.elapsed()
        if self._keys.approve and now >= self._approved.get(request, 0):
            self._settle()
            self._terminal.remember()
            self._type(self._keys.approve)
            self._approved[request] = self._client.clock.elapsed() + _REACTION
        if not self._keys.approve:  # it may approve by itself
            return now < self._approved.setdefault(request, now + _REACTION)
        return True

    def _type(self, keys: list[str]) -> None:
        for key in keys:
            self._terminal.type(key)
            self._client.wait(_MOMENT)

    def _settle(self) -> None:
        self._client.wait(_RESTLESS, self._still(self._terminal.shown, _MOMENT))

    def _still(self, look: Callable[[], object], seconds: float) -> Callable[[], bool]:
        """A test of whether what `look` gives has stayed the same for so long."""
        seen, since = look(), self._client.clock.elapsed()

        def is_still() -> bool:
            nonlocal seen, since
            if (now := look()) != seen:
                seen, since = now, self._client.clock.elapsed()
            return self._client.clock.elapsed() - since >= seconds

        return is_still
