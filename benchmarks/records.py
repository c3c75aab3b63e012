"""What a run measured."""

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
