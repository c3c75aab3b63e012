"""The one test that a fit must pass to report nothing.

Step a little way from the estimate, in a direction that mixes all axes. At a regular maximum the
value and gradient there are what the Hessian predicts. A runaway, an edge, a flat direction, a
kink and a wrong derivative each break that prediction, so one pass over the data rules all out.
"""

from typing import Any

import numpy as np

from mle_jax.likelihood import Likelihood, Objective, along, rounding
from mle_jax.optimize import NewtonState, landing, take
from mle_jax.results import Bools, Floats, Ints

# In standard errors.
_PROBE = 3e-3
_FARTHEST = 1e-3**0.5
# As a share of the predicted gradient, and of the predicted rise.
_SLOPE_TOLERANCE = 5e-4
_VALUE_TOLERANCE = 0.02
# The relative error allowed in a Hessian that was taken one step before the estimate.
_STALENESS = 2e-4
# The variance of a score that is 0 but for rounding, where that of others is about 1.
_NO_SCORE = 1e-8


def is_healthy(objective: Objective, state: NewtonState, units: Any = 1.0) -> Bools:
    """Which fits are at a regular maximum. `units` is a standard error along each axis."""
    healthy = np.zeros(len(state.value), bool)
    distances = np.linalg.norm(state.frame.slope / units, axis=-1)
    fits = np.flatnonzero(state.frame.is_definite & (distances < _FARTHEST))
    if not len(fits):
        return healthy
    slope, rise = _surprise(objective, state, fits, _PROBE, units)
    # The surprise grows with the third derivative, which also sets how fast the Hessian changes.
    last_step = distances[fits]
    third = np.linalg.norm(slope, axis=-1) / (_PROBE / 2 + last_step) * np.sqrt(slope.shape[-1])
    is_fresh = third * last_step < _STALENESS
    healthy[fits] = is_fresh & _is_small(slope, rise)
    # In a small sample that derivative is large, and a probe the other way cancels it.
    if (again := is_fresh & ~healthy[fits]).any():
        back, fall = _surprise(objective, state, fits[again], -_PROBE, units)
        worst = np.maximum(abs(rise[again]), abs(fall))
        healthy[fits[again]] = _is_small((slope[again] + back) / 2, worst)
    return healthy


def is_healthy_by_weight(likelihood: Likelihood, state: NewtonState) -> bool:
    """The same test, in shorter units along axes that only rows of small weight decide.

    There the inverse Hessian overstates the variance, so the usual probe would go too far.
    """
    frame = state.frame
    if not (likelihood.census.has_unequal_weights and frame.is_definite[0]):
        return False
    products = likelihood.outer_products(state.point[0], frame.basis[0])
    if not np.isfinite(products).all():
        return False
    axes = np.linalg.eigh(products[0])[1]
    units = np.sqrt(typical_weights(products, axes))
    turned = frame._replace(basis=frame.basis @ axes, slope=frame.slope @ axes)
    return bool(is_healthy(likelihood, state._replace(frame=turned), units=units)[0])


def typical_weights(products: Floats, axes: Floats) -> Floats:
    """The weight, up to the mean of 1, of the rows that decide each axis. 1 if no row has a say."""
    squared, plain = np.einsum("ia,kij,ja->ka", axes, products, axes)
    return np.where(plain > _NO_SCORE, squared / plain.clip(_NO_SCORE), 1.0).clip(1e-16, 1.0)


def hessian_holds(objective: Objective, state: NewtonState, noise: float) -> bool:
    """A patient test of the Hessian alone, for a fit that is noisy or far from quadratic."""
    if not state.frame.is_definite[0]:
        return False
    fit = np.zeros(1, int)
    return any(
        np.linalg.norm(sum(_surprise(objective, state, fit, side)[0] for side in (-h, h))) / 2
        < 1e-3 + 3 * np.sqrt(noise)
        for h in _PROBE * np.array([1, 1 / 30, 10, 1e-3, 100])
    )


def _surprise(
    objective: Objective, state: NewtonState, fits: Ints, step: float, units: Any = 1.0
) -> tuple[Floats, Floats]:
    """The relative errors of the predicted gradient and rise, `step` standard errors away."""
    state = take(state, fits)
    rng, size = np.random.default_rng(0), state.point.shape[1]
    direction = rng.choice([-1, 1], size) * rng.uniform(1, 2, size)
    direction /= np.linalg.norm(direction)
    points, values = landing(state)
    bases = state.frame.basis
    move = step * units * direction
    found, slopes = objective.only(fits).slope(points + along(bases, move), bases)
    rise = move @ move / 2
    error = np.maximum(abs(found - values - rise) - 10 * rounding(values), 0)
    return slopes / (step * units) - direction, error / rise


def _is_small(slope: Floats, rise: Floats) -> Bools:
    return (np.linalg.norm(slope, axis=-1) < _SLOPE_TOLERANCE) & (rise < _VALUE_TOLERANCE)
