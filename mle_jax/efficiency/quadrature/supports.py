"""The values that a scalar outcome can take."""

import math
from numbers import Real
from typing import Any, NamedTuple

from mle_jax.results import InputError


class Support(NamedTuple):
    """An interval, or the whole numbers in it. Either end may be infinite."""

    low: float
    high: float
    is_discrete: bool = False

    @staticmethod
    def of(given: Any) -> "Support":
        if isinstance(given, Support):
            return given
        is_pair = isinstance(given, tuple | list) and len(given) == 2
        if not (is_pair and all(isinstance(end, Real) for end in given) and given[0] < given[1]):
            raise InputError(
                "support must be two numbers (low, high), such as (0, np.inf), or for counts "
                f"mle.efficiency.integers(low, high); got {given!r:.60}."
            )
        return Support(float(given[0]), float(given[1]))

    def __str__(self) -> str:
        return f"{'integers' * self.is_discrete}({self.low:g}, {self.high:g})"


def integers(low: float = 0, high: float = math.inf) -> Support:
    """The whole numbers from `low` to `high`, both included, as a `support`."""
    ends = low, high
    are_whole = all(isinstance(end, Real) and (math.isinf(end) or end % 1 == 0) for end in ends)
    if not (are_whole and low < high):
        raise InputError(f"integers(low, high) needs whole or infinite ends, in order; got {ends}.")
    return Support(float(low), float(high), True)
