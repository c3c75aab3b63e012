"""With few groups, the likelihood can have several maxima in a variance. This finds them."""

from collections.abc import Iterator

import numpy as np

from mle_jax.latents.integrated.marginal_term import marginal_term_of
from mle_jax.likelihood import Likelihood
from mle_jax.linalg import norm
from mle_jax.parameters import CovarianceParameters
from mle_jax.results import Floats, Ints
from mle_jax.solvers import Solution, minimize_by_descent

# A variance needs no scan if it is more than this many standard errors from 0.
_NEAR_ZERO = 4.0
# The scan multiplies a variance's coordinate by these: its estimate, or on an edge its start.
_UP, _DOWN = (1.5, 2.5, 4.0, 8.0, 16.0), (0.6, 0.35, 0.2, 0.1, 1e-3)
_FROM_EDGE = 0.1, 0.2, 0.4, 0.7, 1.1, 1.7, 3.0, 6.0
# The scan crosses no valley that is deeper than this many nats.
_DEEPEST = 3.0
# A refit that is as high as the maximum ends at this decrement.
_ROUGHLY = 1e-3
_MOST_STEPS = 20


def toward_other_maxima(likelihood: Likelihood, solution: Solution) -> Iterator[Floats]:
    """Points where the profile of a variance rises again."""
    for coordinate in _uncertain_variances(likelihood, solution):
        is_free = solution.basis[coordinate].any()
        origin = (solution.point if is_free else likelihood.parameters.start)[coordinate]
        is_log = likelihood.logarithmic[coordinate]
        for factors in map(np.array, (_UP, _DOWN) if is_free else (_FROM_EDGE,)):
            places = origin + np.log(factors) if is_log else origin * factors
            yield from _first_rise(likelihood, solution, coordinate, places)


def _uncertain_variances(likelihood: Likelihood, solution: Solution) -> Ints:
    parameters, is_log, errors = likelihood.parameters, likelihood.logarithmic, norm(solution.basis)
    is_near = (errors == 0) | (np.where(is_log, 1, abs(solution.point)) < _NEAR_ZERO * errors)
    if isinstance(parameters, CovarianceParameters):
        return parameters.diagonals[is_near[parameters.diagonals]]
    if (is_near := is_near & is_log).any():
        is_near &= np.any(marginal_term_of(likelihood).scale_coordinates(solution.point), axis=0)
    return np.flatnonzero(is_near)


def _first_rise(
    likelihood: Likelihood, solution: Solution, coordinate: int, places: Floats
) -> Iterator[Floats]:
    held = np.arange(len(solution.point)) == coordinate
    point, axes, last = solution.point, solution.axes_holding(held), 0.0
    # The others start where their covariance with this coordinate takes them.
    moves = solution.basis @ solution.basis[coordinate]
    slopes = moves / moves[coordinate] if moves[coordinate] else 1.0 * held
    for place in places:
        moved = point + (place - point[coordinate]) * slopes
        end = minimize_by_descent(
            likelihood, moved, axes, steps=_MOST_STEPS, tolerance=_ROUGHLY, rival=solution.value
        )
        point, fall = end.point, end.value - solution.value
        if fall < last - _ROUGHLY:
            yield point
        if not last - _ROUGHLY <= fall < _DEEPEST:
            return
        last = fall
