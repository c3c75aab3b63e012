"""The values that a scalar outcome can take."""

import math
from numbers import Real
from typing import NamedTuple, TypeAlias

from mle_jax.results import Array, InputError

# A support of at most this many whole numbers is summed as it stands, without panels.
_MOST_SUMMED = 128
# An outcome keeps six digits of a distance from an end that is this share of the end's size.
_NEAREST = 1e-10
# The square of the exponential of this is still a float.
_FURTHEST = 300.0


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

    def to_line(self, outcomes: Array) -> Array:
        """Stretch an interval to the whole line, by the logs of the distances from its ends."""
        xp, (has_low, has_high) = outcomes.__array_namespace__(), self._stretched_ends
        if not (has_low or has_high):
            return outcomes
        above_low = xp.log(outcomes - self.low) if has_low else 0.0
        return above_low - (xp.log(self.high - outcomes) if has_high else 0.0)

    def from_line(self, places: Array) -> Array:
        """The inverse of `to_line`."""
        xp, (has_low, has_high) = places.__array_namespace__(), self._stretched_ends
        if has_low and has_high:
            return self.low + (self.high - self.low) * xp.exp(-xp.logaddexp(0.0, -places))
        return (
            self.low + xp.exp(places)
            if has_low
            else self.high - xp.exp(-places)
            if has_high
            else places
        )

    def log_slope(self, places: Array) -> Array:
        """The log of the derivative of `from_line`."""
        xp, (has_low, has_high) = places.__array_namespace__(), self._stretched_ends
        if has_low and has_high:
            return math.log(self.high - self.low) + places - 2 * xp.logaddexp(0.0, places)
        return places * (has_low - has_high)

    @property
    def resolved_places(self) -> tuple[float, float]:
        """The places on the line beyond which outcomes are too large, or too near an end."""
        if not any(self._stretched_ends):
            return -math.inf, math.inf
        width = self.high - self.low if all(self._stretched_ends) else 1.0
        low, high = (
            min(_FURTHEST, math.log(width / abs(end) / _NEAREST))
            if 0 < abs(end) < math.inf
            else _FURTHEST
            for end in self[:2]
        )
        return -low, high

    @property
    def _stretched_ends(self) -> tuple[bool, bool]:
        return (
            self.low > -math.inf and not self.is_discrete,
            self.high < math.inf and not self.is_discrete,
        )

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
