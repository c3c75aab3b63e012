"""What a case of the wide benchmark consists of."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.workload import OURS, Answer, Call, Size, Workload

SMALL, QUICK = Size(2_000), Size(1_000)


@dataclass(frozen=True, kw_only=True)
class Case(Workload):
    """A workload with a small size beside its full one, and a title that names neither."""

    small: Size = SMALL
    quick: Size = QUICK

    @property
    def sizes(self) -> dict[str, Size]:
        return {"quick": self.quick, "small": self.small, "large": self.full}

    def call(self, scale: str, contender: str = OURS, seed: int = 0) -> Call:
        """The call that is timed at one of `sizes`, set up in this process for a profiler."""
        size = self.sizes[scale]
        return self.contenders[contender](self.data(size, False, seed), size)


def measured_in(unit: float, values: Any) -> Answer:
    """An answer without standard errors, for which `unit` stands in."""
    values = np.asarray(values)
    return Answer(values, np.broadcast_to(unit, values.shape))
