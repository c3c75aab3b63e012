"""The one test that a fit must pass to report nothing.

Step a little way from the estimate, in a direction that mixes all axes. At a regular maximum the
value and gradient there are what the Hessian predicts. A runaway, an edge, a flat direction, a
kink and a wrong derivative each break that prediction, so one pass over the data rules all out.
"""

import numpy as np

from mle_jax.likelihood import Objective, along, rounding
from mle_jax.optimize import NewtonState, landing, take
from mle_jax.results import Bools, Floats, Ints

# In standard errors.
_PROBE = 3e-3
# As a share of the predicted gradient, and of the predicted rise.
_SLOPE_TOLERANCE = 5e-4
_VALUE_TOLERANCE = 0.02
# The relative error allowed in a Hessian that was taken one step before the estimate.
_STALENESS = 2e-4


def is_healthy(objective: Objective, state: NewtonState, within: float = 1e-3) -> Bools:
    """Which fits are at a regular maximum, given that their decrement is below `within`."""
    healthy = np.zeros(len(state.value), bool)
    fits = np.flatnonzero(state.frame.is_definite & (state.decrement < within))
    if not len(fits):
        return healthy
    slope, rise = _surprise(objective, state, fits, _PROBE)
    # The surprise grows with the third derivative, which also sets how fast the Hessian changes.
    last_step = np.sqrt(state.decrement[fits])
    third = np.linalg.norm(slope, axis=-1) / (_PROBE / 2 + last_step) * np.sqrt(slope.shape[-1])
    is_fresh = third * last_step < _STALENESS
    healthy[fits] = is_fresh & _is_small(slope, rise)
    # In a small sample that derivative is large, and a probe the other way cancels it.
    if (again := is_fresh & ~healthy[fits]).any():
        back, fall = _surprise(objective, state, fits[again], -_PROBE)
        worst = np.maximum(abs(rise[again]), abs(fall))
        healthy[fits[again]] = _is_small((slope[again] + back) / 2, worst)
    return healthy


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
    objective: Objective, state: NewtonState, fits: Ints, step: float
) -> tuple[Floats, Floats]:
    """The relative errors of the predicted gradient and rise, `step` standard errors away."""
    state = take(state, fits)
    rng, size = np.random.default_rng(0), state.point.shape[1]
    direction = rng.choice([-1, 1], size) * rng.uniform(1, 2, size)
    direction /= np.linalg.norm(direction)
    points, values = landing(state)
    bases = state.frame.basis
    found, slopes = objective.only(fits).slope(points + along(bases, step * direction), bases)
    error = np.maximum(abs(found - values - step**2 / 2) - 10 * rounding(values), 0)
    return slopes / step - direction, error / (step**2 / 2)


def _is_small(slope: Floats, rise: Floats) -> Bools:
    return (np.linalg.norm(slope, axis=-1) < _SLOPE_TOLERANCE) & (rise < _VALUE_TOLERANCE)
