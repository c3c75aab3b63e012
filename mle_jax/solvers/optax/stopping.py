"""Early stopping: checking an optimizer on held-out data, and keeping its best point."""

from collections.abc import Callable

import numpy as np

from mle_jax.results import Floats, Validation

_FEWEST_STEPS = 5
# Checks are this share of the steps so far apart, so that they cost little however long the run.
_SPACING = 0.1


class EarlyStopping:
    """The checks of one run.

    Attributes:
        cross_entropy: The function that gives the held-out cross-entropy at a point.
        rows: How many rows a check goes over.
        patience: How many checks that are worse than the best end the run. None never ends it.
        best: The point of the best check.
    """

    best: Floats

    def __init__(
        self, cross_entropy: Callable[[Floats], float], rows: int, patience: int | None
    ) -> None:
        self.cross_entropy, self.rows, self.patience = cross_entropy, rows, patience
        self._steps: list[int] = []
        self._losses: list[float] = []

    def check(self, steps: int, point: Floats) -> None:
        """Record the held-out loss after so many steps, and keep the point if it is the best."""
        loss = self.cross_entropy(point) if np.isfinite(point).all() else np.inf
        self._steps.append(steps)
        self._losses.append(np.inf if np.isnan(loss) else loss)
        if self.history.best == len(self._steps) - 1:
            self.best = point

    def next_check(self, rows_a_step: int) -> int:
        """The step after which a check is due. Steps between checks cover at least its rows."""
        last = self._steps[-1]
        return last + max(_FEWEST_STEPS, int(_SPACING * last), self.rows // rows_a_step)

    @property
    def is_over(self) -> bool:
        # An optimizer that waits leaves the loss as it is, which does not count against it.
        since = self.history.cross_entropy[self.history.best :]
        return self.patience is not None and (since > since[0]).sum() >= self.patience

    @property
    def history(self) -> Validation:
        return Validation(np.array(self._steps), np.array(self._losses))
