"""What a run measured."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from benchmarks.workload import FLOOR, OURS, RECIPE, Answer, Size


@dataclass(frozen=True)
class Cell:
    """One contender on one workload.

    Attributes:
        status: "unchecked" has no other answer to compare with. "timed out" never finished a call.
        note: Why it was skipped or failed, or how far its answer is from the reference.
        seconds: The time of each call, in order.
        peak_bytes: The most host memory in use during the first call, above that before it.
        answer: That of the last call.
    """

    status: Literal["ok", "unchecked", "mismatch", "skipped", "failed", "timed out"]
    note: str = ""
    seconds: tuple[float, ...] = ()
    peak_bytes: int | None = None
    answer: Answer | None = field(default=None, repr=False)

    @property
    def first(self) -> float | None:
        return self.seconds[0] if self.seconds else None

    @property
    def warm(self) -> float | None:
        return min(self.seconds[1:], default=None)

    @property
    def passes(self) -> float | None:
        return self.answer.passes if self.answer else None


@dataclass(frozen=True)
class Row:
    """One workload, with a cell for each contender that was asked to run."""

    name: str
    title: str
    size: Size
    cells: dict[str, Cell]

    @property
    def peers(self) -> list[str]:
        return [name for name in self.cells if name not in (OURS, RECIPE, FLOOR)]

    @property
    def is_our_failure(self) -> bool:
        return OURS in self.cells and self.cells[OURS].status not in ("ok", "unchecked")

    def fastest(self, rivals: Sequence[str], call: str) -> str | None:
        """Which of `rivals` has the least time for `call`, which is "first" or "warm"."""
        times = {name: time for name, cell in self.cells.items() if (time := getattr(cell, call))}
        return min(filter(times.__contains__, rivals), key=times.__getitem__, default=None)

    def speedup(self, rivals: Sequence[str], call: str) -> float | None:
        """That rival's time over ours."""
        if (best := self.fastest(rivals, call)) and self.fastest([OURS], call):
            return getattr(self.cells[best], call) / getattr(self.cells[OURS], call)
        return None
