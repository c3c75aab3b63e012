"""Intervals of a function of the parameters, as its range along the delta method's own line.

That line is θ ± z Σg / √(g'Σg) in free coordinates. The interval is then exact for any monotone
function of a linear combination, such as an odds ratio, and stays within the function's values.
"""

from collections.abc import Callable

import numpy as np

from mle_jax.parameters import moved
from mle_jax.results import Covariance, Estimate, Floats, Interval, Ints, critical_value

# The function is evaluated at these shares of the line's half-length. The nodes next to the ends
# show a function that turns just before an end.
_NODES = np.array([-1, -0.999, -2 / 3, -1 / 3, 0, 1 / 3, 2 / 3, 0.999, 1])
_REFINEMENTS = 24
_ENTRIES_AT_ONCE = 2**20
# An extreme that the last refinements still move by this share of the error is infinite.
_UNSETTLED = 0.01


def delta_interval(
    estimate: Estimate,
    covariance: Covariance,
    entry: Callable[[Floats, Ints], Floats],
    level: float,
) -> Interval:
    """Return the Wald interval of each of some quantities.

    Args:
        estimate: The fit.
        covariance: The quantities' covariance.
        entry: A function from points, and a quantity's position for each, to its value there.
        level: The coverage.
    """
    factor, errors = covariance.factor, covariance.errors
    reach = covariance.widening * critical_value(level, covariance.df)
    known = np.nan_to_num(covariance.of_entries) * estimate._corrections[:, None]
    ends = np.full((2, len(factor)), np.nan)

    def along(lines: Ints, shares: Floats) -> Floats:
        units = factor[lines] / np.where(errors[lines] > 0, errors[lines], 1)[:, None]
        changes = shares[..., None] * (reach[lines, None] * units @ known.T)[:, None]
        points = moved(estimate, changes).reshape(shares.size, -1)
        return entry(points, np.repeat(lines, shares.shape[1])).reshape(shares.shape)

    wanted = np.flatnonzero(np.isfinite(errors))
    at_once = max(1, _ENTRIES_AT_ONCE // (len(_NODES) * len(known)))
    with np.errstate(all="ignore"):
        for start in range(0, len(wanted), at_once):
            lines = wanted[start : start + at_once]
            values = along(lines, np.tile(_NODES, (len(lines), 1)))
            for end, sign in enumerate((-1, 1)):
                ends[end, lines] = sign * _highest(along, sign, lines, values, errors[lines])
    return Interval(*ends)


def _highest(
    along: Callable[[Ints, Floats], Floats], sign: int, lines: Ints, values: Floats, errors: Floats
) -> Floats:
    """The maximum of `sign * along` on each line, refined wherever it is not at an end."""

    def best_of(nodes: Floats, values: Floats) -> tuple[Floats, Floats]:
        """Return the highest value, and the nodes on either side of it."""
        values = np.where(np.isnan(values), -np.inf, sign * values)
        beside = (values.argmax(axis=1)[:, None] + [-1, 1]).clip(0, nodes.shape[1] - 1)
        return values.max(axis=1), np.take_along_axis(nodes, beside, axis=1)

    highest, brackets = best_of(np.broadcast_to(_NODES, values.shape), values)
    is_inner = ~(highest[:, None] == sign * values[:, [0, -1]]).any(axis=1)
    if is_inner.any():
        trail, brackets = [highest[is_inner]], brackets[is_inner]
        for _ in range(_REFINEMENTS):
            nodes = np.linspace(brackets[:, 0], brackets[:, 1], len(_NODES), axis=1)
            refined, brackets = best_of(nodes, along(lines[is_inner], nodes))
            trail.append(np.maximum(refined, trail[-1]))
        is_pole = trail[-1] - trail[_REFINEMENTS // 2] > _UNSETTLED * errors[is_inner]
        highest[is_inner] = np.where(is_pole, np.inf, trail[-1])
    return highest
