"""What follows a fit as it runs: its history, its best point and its budget."""

from collections.abc import Sequence

import numpy as np

from mle_jax.results import Floats
from mle_jax.runtime import Progress


class Monitor:
    """Records every step of one fit, and says when its solvers must stop.

    Attributes:
        history: The value after each step, on the scale of all rows.
        best: The best point on all rows, or the latest on some of them until there is one.
    """

    def __init__(self, start: Floats, progress: Progress | None = None, unit: float = 1.0) -> None:
        self.history: list[float] = []
        self._progress, self._unit = progress, unit
        self.begin(start)

    def begin(self, start: Floats, max_steps: int | None = None, goal: float = -np.inf) -> None:
        """Note a new start. The search ends after `max_steps` steps, or at a value below `goal`."""
        self.best, self._best_value, self._goal = start, np.inf, goal
        self._budget = np.inf if max_steps is None else max_steps

    @property
    def is_over(self) -> bool:
        """Whether the search has used up its steps or reached its goal."""
        return self._budget < 0 or self._best_value < self._goal

    def step(self, point: Floats, value: float, share: float = 1.0) -> None:
        """Note a step on a share of the rows."""
        if self.is_over:
            return
        if share == 1 and value < self._best_value:
            self.best, self._best_value = point, value
        elif self._best_value == np.inf:
            self.best = point
        self.record([value / share])

    def record(self, values: Sequence[float] | Floats) -> None:
        """Add the values of some steps to the history, and charge them to the budget."""
        self.history.extend(values)
        self._budget -= len(values)
        if self._progress is not None:
            self._progress.advance(len(values), f"loglik {-values[-1] / self._unit:,.8g}")
