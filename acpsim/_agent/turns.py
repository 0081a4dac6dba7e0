"""The prompts of a session take turns, and a cancel ends the one whose turn it is."""

from typing import Any

import msgspec

from acpsim._agent.scheduler import Fiber, Signal

END_TURN = {"stopReason": "end_turn"}
CANCELLED = {"stopReason": "cancelled"}


class Job(msgspec.Struct, eq=False, kw_only=True):
    """The work on one call. It has a fiber, and a place in a queue, only once it has to wait."""

    fiber: Fiber | None = None
    queued_for: str | None = None
    may_begin: Signal | None = None
    cancelled_with: Any = None

    def cancel(self, answer: Any) -> None:
        """Stop the steps. The call then gets this answer."""
        if self.fiber and self.cancelled_with is None:
            self.cancelled_with = answer
            self.fiber.cancel()


class Turns(dict[str, list[Job]]):
    """For each busy session, the turn that runs and those that wait."""

    def join(self, job: Job, session_id: str) -> Signal:
        """The signal says that it is this job's turn."""
        self.setdefault(session_id, []).append(job)
        job.queued_for, job.may_begin = session_id, Signal()
        return job.may_begin

    def leave(self, job: Job, session_id: str) -> None:
        queue = self[session_id]
        queue.remove(job)
        if not queue:
            del self[session_id]
        elif queue[0].may_begin:
            queue[0].may_begin.set()

    def cancel(self, session_id: str, *, waiting_too: bool = False) -> None:
        for job in self.get(session_id, [])[: None if waiting_too else 1]:
            job.cancel(CANCELLED)
