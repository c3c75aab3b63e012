"""The values that a scalar outcome can take."""

import math
from numbers import Real
from typing import NamedTuple, TypeAlias

from mle_jax.results import InputError

# A support of at most this many whole numbers is summed as it stands, without panels.
_MOST_SUMMED = 128


class Support(NamedTuple):
    """An interval, or the whole numbers in it. Either end may be infinite."""

    low: float
    high: float
    is_discrete: bool = False

    @staticmethod
    def of(given: "SupportLike") -> "Support":
        """Read a user's `support`."""
        if isinstance(given, Support):
            return given
        is_pair = isinstance(given, tuple | list) and len(given) == 2
        if not (is_pair and all(isinstance(end, Real) for end in given) and given[0] < given[1]):
            raise InputError(
                "support must be two numbers (low, high), such as (0, np.inf), or for counts "
                f"mle.efficiency.integers(low, high); got {given!r:.60}."
            )
        return Support(float(given[0]), float(given[1]))

    @property
    def is_summed(self) -> bool:
        """Whether it has so few whole numbers that all of them are summed."""
        return self.is_discrete and self.high - self.low < _MOST_SUMMED

    def __str__(self) -> str:
        return f"{'integers' * self.is_discrete}({self.low:g}, {self.high:g})"


SupportLike: TypeAlias = Support | tuple[float, float]


def integers(low: float = 0, high: float = math.inf) -> Support:
    """Describe the support of a count.

    Args:
        low: The least value: a whole number, or -inf.
        high: The greatest value: a whole number, or inf.

    Returns:
        The whole numbers from `low` to `high`, both included, to be passed as `support`.

    Examples:
        >>> print(mle.efficiency.integers(0, 10))
        integers(0, 10)
    """
    ends = low, high
    are_whole = all(isinstance(end, Real) and (math.isinf(end) or end % 1 == 0) for end in ends)
    if not (are_whole and low < high):
        raise InputError(f"integers(low, high) needs whole or infinite ends, in order; got {ends}.")
    return Support(float(low), float(high), True)
