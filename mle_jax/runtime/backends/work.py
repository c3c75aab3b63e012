"""Counting the work that compiling would save, and what compiling costs.

The unit is about a nanosecond, but no clock is read, so the counts repeat exactly.
"""

import threading

# XLA takes this long to compile any program, and then this long for each step of its plan.
_COMPILING_ANY, _COMPILING_A_STEP = 150_000_000, 400_000
# Python takes this long for a step on scalars, and NumPy for a call on arrays.
_ON_SCALARS, _ON_ARRAYS = 100, 500
# NumPy falls behind XLA by a nanosecond in so many entries: of an array that stays in the core's
# cache, and of a larger one.
_IN_CACHE, _IN_MEMORY, _CACHED_ENTRIES = 8, 2, 2**15


def of_compiling(steps: int) -> int:
    """The work of compiling a program whose plan has this many steps."""
    return _COMPILING_ANY + steps * _COMPILING_A_STEP


def of_step(entries: int, cost: int = 1) -> int:
    """The work of one step in NumPy on so many entries, each of which takes `cost`."""
    if entries <= 1:
        return _ON_SCALARS
    moving = entries // (_IN_CACHE if entries <= _CACHED_ENTRIES else _IN_MEMORY)
    # XLA takes about half as long for what is more than arithmetic.
    return _ON_ARRAYS + moving + entries * (cost - 1) // 2


class WorkCount:
    """A total of work that any thread may add to."""

    def __init__(self) -> None:
        self.total = 0
        self._lock = threading.Lock()

    def add(self, work: int) -> None:
        with self._lock:
            self.total += work
