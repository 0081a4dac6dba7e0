"""What a test can see of an agent's processes as they run, and the gates that it opens for them."""

from collections.abc import Callable

from acpsim._base.runtime import Changes


class Monitor:
    def __init__(self) -> None:
        self.open_gates: set[str] = set()
        self.reached_gates: set[str] = set()
        self.used_rules: set[int] = set()
        self.fired: list[str] = []
        self.errors: list[BaseException] = []
        self.changes = Changes()
        self.on_fire: Callable[[str], object] | None = None

    def fire(self, fault: str) -> None:
        if fault not in self.fired:
            self.fired.append(fault)
            if self.on_fire:
                self.on_fire(fault)
