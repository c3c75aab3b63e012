"""Estimates that nearly cancel each other, and the scattered restarts that they get.

Two peaks of opposite sign on one spot can imitate a third shape. Such a maximum is often a lower
one, and no line along a single coordinate leads away from it.
"""

import numpy as np

from mle_jax.diagnostics.ridge import typical_sizes
from mle_jax.likelihood import Likelihood, rounding
from mle_jax.linalg import along, norm
from mle_jax.results import Bools, Floats
from mle_jax.runtime import POINTS_A_LINE
from mle_jax.solvers import LEVEL, Solution, Status, conditional_errors, take

# A fit with nearly redundant estimates is restarted from this many scattered points.
RESTARTS = 24
# With more parameters, restarts would cost far more than the fit, and cover too little to help.
_MOST_PARAMETERS = 100
# An error this many times as large as with the others held marks a nearly redundant estimate.
_INFLATED = 5.0
# In nats: a larger fall one standard error along a ridge shows a curve. A straight one falls 1/2.
_CURVED = 1.5


def is_nearly_redundant(
    likelihood: Likelihood, sample: Likelihood, solutions: Solution, starts: Floats
) -> Bools:
    """Which fits lie on a narrow, curved ridge, or run away along one.

    Collinear columns make a straight ridge, which has no other maximum. A ridge that is straight
    in the rows of `sample` needs no pass over all rows.
    """
    if starts.shape[1] > _MOST_PARAMETERS:
        return np.zeros(len(starts), bool)
    inflation = norm(solutions.basis) / conditional_errors(solutions)
    # The log odds of a simplex all share the error of its last entry, which is no redundancy.
    inflation[:, likelihood.parameters.in_simplex] = 0
    is_curved = (inflation > _INFLATED).any(axis=1)
    for rows in dict.fromkeys([sample, likelihood]):
        if len(fits := np.flatnonzero(is_curved)):
            some = take(solutions, fits)
            widest = some.basis[np.arange(len(fits)), inflation[fits].argmax(axis=1)]
            ridge = along(some.basis, widest / norm(widest)[:, None])[:, None]
            line = some.point[:, None] + np.linspace(-1, 1, POINTS_A_LINE)[:, None] * ridge
            first, middle, last = rows.only(fits).values_on_lines(line).T[:: POINTS_A_LINE // 2]
            is_curved[fits] = ~((first + last) / 2 - middle < _CURVED * rows.share)
    if len(fits := np.flatnonzero((solutions.status == Status.RUNAWAY).sum(axis=1) > 1)):
        # Under separation the likelihood is concave all the way from the start.
        line = np.linspace(starts[fits], solutions.point[fits], POINTS_A_LINE, axis=1)
        values = sample.only(fits).values_on_lines(line)
        bends_back = np.diff(values, 2) < -LEVEL - 10 * rounding(values[:, 1:-1])
        is_curved[fits] |= bends_back.any(axis=1)
    return is_curved


def scattered_starts(likelihood: Likelihood, starts: Floats) -> Floats:
    """`RESTARTS` points around each start in turn, spread by 0.1 to 1 times the typical sizes."""
    rng, sizes = np.random.default_rng(0), typical_sizes(likelihood, starts, starts)
    moves = np.geomspace(0.1, 1, RESTARTS)[:, None] * rng.normal(size=(RESTARTS, starts.shape[1]))
    return np.concatenate(starts[:, None] + sizes[:, None] * moves)
