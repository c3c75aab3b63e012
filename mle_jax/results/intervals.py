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
    reach = np.multiply.outer([-1, 1], special.ndtri(0.5 + level / 2) * stderr)
    with np.errstate(all="ignore"):
        below, above = value - floor, ceiling - value
        logit = np.log(below / above) + reach * (1 / below + 1 / above)
        ends = np.select(
            [reach == 0, np.isfinite(below + above), np.isfinite(below), np.isfinite(above)],
            [
                value,
                floor + (ceiling - floor) * special.expit(logit),
                floor + below * np.exp(reach / below),
                ceiling - above * np.exp(-reach / above),
            ],
            value + reach,
        )
    return Interval(*ends)
