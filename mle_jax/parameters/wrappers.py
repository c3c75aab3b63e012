"""How a user attaches a constraint to a start."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mle_jax.parameters.constraints import (
    Box,
    Constraint,
    Fixed,
    Joint,
    Ordered,
    PositiveDefinite,
    Simplex,
)
from mle_jax.results import Floats, InputError, refuse_traced


@dataclass(frozen=True, eq=False)
class Constrained:
    """A leaf of `init`: a start, and the set that the estimate stays in."""

    value: Floats
    constraint: Constraint

    def spans(self, low: float, high: float) -> bool:
        """Whether each entry is free to take any value between these two, and no other."""
        floor, ceiling = self.constraint.limits(self.value.shape)
        is_joint = isinstance(self.constraint, Joint)
        return not is_joint and bool(np.all(floor == low) and np.all(ceiling == high))


def as_floats(value: Any, what: str) -> Floats:
    """A float64 copy of a number or an array."""
    refuse_traced(what, value)
    try:
        return np.asarray(value).astype(np.float64, casting="same_kind")
    except (TypeError, ValueError) as error:
        remedy = " Make its real and imaginary parts two parameters." * ("complex" in str(error))
        raise InputError(
            f"{what} must be a number or an array of numbers; got {value!r:.60}.{remedy}"
        ) from None


def bounded(x: ArrayLike, low: ArrayLike, high: ArrayLike) -> Constrained:
    """A parameter that starts at `x` and stays strictly between `low` and `high`.

    The limits broadcast against `x`, and either may be infinite.
    """
    value = as_floats(x, "A start")
    try:
        ends = [as_floats(end, "A limit") for end in (low, high)]
        ends = [np.broadcast_to(end, value.shape) if end.ndim else end for end in ends]
    except ValueError as error:
        raise InputError(f"The limits of bounded() do not suit its start: {error}") from None
    if not (ends[0] < ends[1]).all():
        raise InputError(f"bounded(x, low, high) needs low < high; got {ends[0]} and {ends[1]}.")
    return Constrained(value, Box(*ends))


def positive(x: ArrayLike) -> Constrained:
    """A parameter that starts at `x` and stays above 0, such as a scale or a rate."""
    return bounded(x, 0.0, np.inf)


def simplex(x: ArrayLike) -> Constrained:
    """Probabilities: positive entries that sum to 1 along the last axis."""
    return Constrained(as_floats(x, "A start"), Simplex())


def ordered(x: ArrayLike) -> Constrained:
    """Entries that strictly increase along the last axis, such as cut points."""
    return Constrained(as_floats(x, "A start"), Ordered())


def positive_definite(x: ArrayLike) -> Constrained:
    """A covariance matrix, or a stack of them."""
    return Constrained(as_floats(x, "A start"), PositiveDefinite())


def fixed(x: ArrayLike) -> Constrained:
    """A parameter held at `x`. Its standard error is 0, and AIC and BIC do not count it."""
    value = as_floats(x, "A fixed value")
    return Constrained(value, Fixed(value))
