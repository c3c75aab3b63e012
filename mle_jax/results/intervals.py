"""Confidence intervals that need only an estimate and its standard error."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from mle_jax.results.arrays import Floats
from mle_jax.results.problems import InputError


class Interval(NamedTuple):
    """`(low, high)`: numbers for one quantity, arrays for several."""

    low: Any
    high: Any

    def __repr__(self) -> str:
        return f"Interval(low={self.low!s}, high={self.high!s})"


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise InputError(f"level must lie between 0 and 1, such as 0.95; got {level!r}.")


def wald_interval(
    value: Floats, stderr: Floats, level: float, floor: Any = -np.inf, ceiling: Any = np.inf
) -> Interval:
    """A Wald interval inside (floor, ceiling).

    It is symmetric on the log scale where one end of the range is finite, and on the logit
    scale where both are.
    """
    check_level(level)
    reach = special.ndtri(0.5 + level / 2) * stderr
    with np.errstate(all="ignore"):
        # As a change from the value, so that distant limits cost no digits.
        behind, ahead = 1 / np.array(
            [[ceiling - value, value - floor], [value - floor, ceiling - value]]
        )
        logit = reach * (behind + ahead)
        change = -np.expm1(-logit) / (np.exp(-logit) * behind + ahead)
        change = np.where((logit > 0) & (reach > 0), change, reach)
    return Interval(np.maximum(value - change[0], floor), np.minimum(value + change[1], ceiling))
