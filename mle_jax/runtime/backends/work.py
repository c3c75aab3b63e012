"""Counting work. Its unit is about a nanosecond, but no clock is read, so counts repeat exactly."""

import threading

# What XLA takes to compile any program, and then each step of its plan.
_COMPILING_ANY, _COMPILING_A_STEP = 200_000_000, 500_000


def compiling(steps: int) -> int:
    """The work of compiling a program of so many steps."""
    return _COMPILING_ANY + steps * _COMPILING_A_STEP


class Tally:
    """A total of work that any thread may add to."""

    def __init__(self) -> None:
        self.total = 0
        self._lock = threading.Lock()

    def add(self, work: int) -> None:
        with self._lock:
            self.total += work
