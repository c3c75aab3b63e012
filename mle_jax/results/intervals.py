"""Confidence intervals that need only an estimate and its standard error."""

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from mle_jax.lazy import scipy_special
from mle_jax.results.arrays import Floats
from mle_jax.results.problems import InputError


class Interval(NamedTuple):
    """The ends `(low, high)`, which are numbers for one quantity and arrays for several."""

    low: Any
    high: Any

    def __repr__(self) -> str:
        return f"Interval(low={self.low!s}, high={self.high!s})"


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise InputError(f"level must lie between 0 and 1, such as 0.95; got {level!r}.")


def normal_quantile(chance: Any) -> Any:
    """The normal quantile, without SciPy, whose import would take longer than a small fit."""
    return _each(lambda p: math.inf if p == 1 else NormalDist().inv_cdf(p), chance)


def _normal_tail(z: Floats) -> Floats:
    return _each(math.erfc, z * math.sqrt(0.5)) / 2


def _each(function: Callable[[float], float], values: Any) -> Any:
    results = np.fromiter(map(function, np.ravel(values).tolist()), float)
    return results.reshape(np.shape(values))[()]


def critical_value(level: float, df: Floats | float | None = None) -> Any:
    """The half-width of an interval in standard errors: from the normal, or from t given `df`."""
    check_level(level)
    upper = 0.5 + level / 2
    return normal_quantile(upper) if df is None else scipy_special.stdtrit(df, upper)


def two_sided(z: Floats, df: Floats | float | None = None) -> Floats:
    """The p-value of a statistic that is normal, or t given `df`."""
    return 2 * (_normal_tail(abs(z)) if df is None else scipy_special.stdtr(df, -abs(z)))


def wald_interval(
    value: Floats,
    stderr: Floats,
    level: float,
    floor: Floats | float = -np.inf,
    ceiling: Floats | float = np.inf,
    df: Floats | float | None = None,
) -> Interval:
    """A Wald interval inside (floor, ceiling), symmetric on the scale that `shifted` uses."""
    reach = critical_value(level, df) * stderr
    return Interval(*(shifted(value, change, floor, ceiling) for change in (-reach, reach)))


def shifted(
    value: Floats, change: Floats, floor: Floats | float, ceiling: Floats | float
) -> Floats:
    """The value after a step that is `change` to first order, and stays inside the limits.

    The step is on the log scale where one limit is finite, and on the logit scale where both are.
    """
    if np.isinf(floor).all() and np.isinf(ceiling).all():
        return value + change
    with np.errstate(all="ignore"):
        # Work with the change from the value, so that distant limits cost no digits.
        below, above, size = np.divide(1, value - floor), np.divide(1, ceiling - value), abs(change)
        behind, ahead = np.where(change > 0, below, above), np.where(change > 0, above, below)
        logit = size * (behind + ahead)
        length = -np.expm1(-logit) / (np.exp(-logit) * behind + ahead)
        length = np.where((logit > 0) & (size > 0), length, size)
    return np.clip(value + np.sign(change) * length, floor, ceiling)
