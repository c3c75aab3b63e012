"""The one test that a fit must pass to report nothing.

Step a little way from the estimate, in a direction that mixes all axes. At a regular maximum the
value and gradient there are what the Hessian predicts. A runaway, an edge, a flat direction, a
kink and a wrong derivative each break that prediction, so one pass over the data rules all out.
"""

import numpy as np

from mle_jax.likelihood import Likelihood, Objective, is_single, rounding
from mle_jax.linalg import along, norm, squared
from mle_jax.results import Array, Bools, Floats
from mle_jax.solvers.newton.driver import final_newton_step, take
from mle_jax.solvers.newton.rule import NewtonState

# In standard errors: the length of the probe, over which a regular maximum is quadratic.
_PROBE = 3e-3
# In standard errors: a fit whose last Newton step is longer than this has not converged.
_FARTHEST = 1e-3**0.5
# The probe may miss the predicted gradient, and the predicted rise, by these shares of them.
_GRADIENT_TOLERANCE = 5e-4
_VALUE_TOLERANCE = 0.02
# The relative error allowed in a Hessian that was taken one step before the estimate.
_STALENESS = 2e-4
# Float32 needs a probe and tolerances this many times as large.
_COARSER_IN_FLOAT32 = 30
# The variance of a score that is 0 but for rounding, where that of others is about 1.
_NO_SCORE = 1e-8


def is_healthy(
    objective: Objective, state: NewtonState, units: Array = 1.0, rounding_bound: Array = 0.0
) -> Bools:
    """Which fits are at a regular maximum.

    `units` is a standard error along each axis, and `rounding_bound` bounds each value's error.
    """
    xp, size = state.value.__array_namespace__(), state.point.shape[1]
    coarser = _COARSER_IN_FLOAT32 if is_single(state.value) else 1
    probe, last_step = coarser * _PROBE, norm(state.curvature.gradient / units)
    is_near = state.curvature.is_definite & (last_step < _FARTHEST)
    gradient, rise = _prediction_errors(objective, state, is_near, probe, units)
    # The prediction error measures the third derivative, which bounds how stale the Hessian is.
    third = norm(gradient) / (probe / 2 + last_step) * size**0.5
    is_fresh = is_near & (third * last_step < coarser * _STALENESS)
    excused = 2 * rounding_bound / (probe**2 / 2)
    healthy = is_fresh & _is_small(gradient / coarser, rise - excused)
    # In a small sample that derivative is large, and a probe in the opposite direction cancels it.
    again = is_fresh & ~healthy
    back, fall = _prediction_errors(objective, state, again, -probe, units)
    rise = xp.maximum(rise, fall) - excused
    return healthy | (again & _is_small((gradient + back) / 2 / coarser, rise))


def is_healthy_by_weight(likelihood: Likelihood, state: NewtonState) -> bool:
    """Run `is_healthy` in shorter units along axes that only rows of small weight decide.

    There the inverse Hessian overstates the variance, so the usual probe would go too far.
    """
    curvature = state.curvature
    if not (likelihood.counts.has_unequal_weights and curvature.is_definite[0]):
        return False
    products = likelihood.outer_products(state.point[0], curvature.basis[0])
    if not np.isfinite(products).all():
        return False
    axes = np.linalg.eigh(products[0])[1]
    units = np.sqrt(typical_weights(products, axes))
    turned = curvature._replace(basis=curvature.basis @ axes, gradient=curvature.gradient @ axes)
    return bool(is_healthy(likelihood, state._replace(curvature=turned), units=units)[0])


def typical_weights(products: Floats, axes: Floats) -> Floats:
    """The typical weight of the rows that decide each axis, capped at the mean weight of 1.

    `products` are from `Likelihood.outer_products`. An axis that no row decides gets 1.
    """
    squared, plain = np.einsum("ia,kij,ja->ka", axes, products, axes)
    return np.where(plain > _NO_SCORE, squared / plain.clip(_NO_SCORE), 1.0).clip(1e-16, 1.0)


def hessian_holds(objective: Objective, state: NewtonState, noise: float) -> bool:
    """Test the Hessian alone at several step sizes, for a fit that is noisy or not quadratic."""
    if not (state.curvature.is_definite[0] and state.decrement[0] < max(1e-8, 30 * noise)):
        return False
    fit = np.ones(1, bool)
    return any(
        np.linalg.norm(sum(_prediction_errors(objective, state, fit, side)[0] for side in (-h, h)))
        / 2
        < 1e-3 + 3 * np.sqrt(noise)
        for h in _PROBE * np.array([1, 1 / 30, 10, 1e-3, 100])
    )


def _prediction_errors(
    objective: Objective, state: NewtonState, wanted: Bools, step: float, units: Array = 1.0
) -> tuple[Floats, Floats]:
    """The relative errors of the predicted gradient and rise, `step` standard errors away.

    On the host only the `wanted` fits are evaluated, and the others get NaN.
    """
    xp = wanted.__array_namespace__()
    if xp is np and not wanted.all():
        gradients, rises = np.full_like(state.point, np.nan), np.full_like(state.value, np.nan)
        if len(fits := np.flatnonzero(wanted)):
            some = objective.only(fits), take(state, fits), wanted[fits]
            gradients[fits], rises[fits] = _prediction_errors(*some, step, units)
        return gradients, rises
    # Probe onward from the Newton step. Where the Hessian was taken, the prediction always holds.
    sizes = np.random.default_rng(0).uniform(1, 2, state.point.shape[1]).astype(state.point.dtype)
    sizes /= np.linalg.norm(sizes)
    direction = xp.where(state.curvature.gradient > 0, -sizes, sizes)
    points, values = final_newton_step(state)
    bases = state.curvature.basis
    move = step * units * direction
    probed, gradients = objective.value_and_grad(points + along(bases, move), bases)
    rise = squared(move) / 2
    error = xp.maximum(abs(probed - values - rise) - 10 * rounding(values), 0)
    return gradients / (step * units) - direction, error / rise


def _is_small(gradient: Floats, rise: Floats) -> Bools:
    return (norm(gradient) < _GRADIENT_TOLERANCE) & (rise < _VALUE_TOLERANCE)
