"""Maxima at a variance of 0 or a correlation of ±1, found without the ridge path."""

import numpy as np

from mle_jax.diagnostics import nears_edge
from mle_jax.likelihood import LOG_STRIDE, Likelihood
from mle_jax.linalg import norm
from mle_jax.parameters import CovarianceParameters
from mle_jax.results import Bools, Floats
from mle_jax.solvers import LEVEL, Solution, Status, holding, take

# An entry of a Cholesky factor counts as 0 within this many standard errors.
_ZERO = 1e-3
# It is then put this many standard errors beside 0, where its correlations are still defined.
_BESIDE_ZERO = 1e-5


def levelled_off(likelihood: Likelihood, start: Floats, point: Floats) -> tuple[Bools, Bools]:
    """The logarithms that have levelled off toward a limit, and the entries that near it."""
    parameters, travel = likelihood.parameters, (point - start) * likelihood.logarithmic
    held, entries = np.zeros(len(point), bool), np.zeros(len(parameters.names), bool)
    for coordinate in np.flatnonzero(abs(travel) > LOG_STRIDE):
        axis = np.sign(travel) * (np.arange(len(point)) == coordinate)
        nears = nears_edge(parameters, point, point + axis)
        if nears.any() and abs(likelihood.at(point + axis) - likelihood.at(point)) < LEVEL:
            held[coordinate], entries = True, entries | nears
    return held, entries


def if_on_edge(likelihood: Likelihood, start: Floats, point: Floats) -> Solution | None:
    """The maximum with the logarithms that have levelled off held, if the rest is regular."""
    (held, entries), travel = levelled_off(likelihood, start, point), point - start
    if (
        not held.any()
        or not (found := take(holding(likelihood, point[None], held[None]), 0)).is_regular
    ):
        return None
    for coordinate in np.flatnonzero(held):
        # A search may have leapt past a peak, onto the plateau.
        back = np.linspace(0, travel[coordinate], 2 + int(abs(travel[coordinate])))
        rises = likelihood.value(found.point - np.outer(back, np.eye(len(point))[coordinate]))
        if not (
            rises.min() > found.value - LEVEL / 100 and rises.max() > found.value + 100 * LEVEL
        ):
            return None
    return found._replace(status=(entries * Status.EDGE).astype(np.int8))


def with_singular_edges(likelihood: Likelihood, solution: Solution) -> Solution:
    """Hold each column of a Cholesky factor that is 0. No other error depends on it there."""
    parameters, errors = likelihood.parameters, norm(solution.basis)
    if not isinstance(parameters, CovarianceParameters) or solution.stopped_short:
        return solution
    held, entries = parameters.singular(solution.point, _ZERO * errors)
    if not held.any():
        return solution
    beside = _BESIDE_ZERO * np.minimum(errors, abs(parameters.start))
    point, axes = np.where(held, beside, solution.point), solution.axes_holding(held)
    basis = np.pad(axes, [(0, 0), (0, len(point) - axes.shape[1])])
    status = np.where(entries & (solution.status == 0), Status.EDGE, solution.status)
    return solution._replace(
        point=point, value=likelihood.at(point), basis=basis, status=status.astype(np.int8)
    )
