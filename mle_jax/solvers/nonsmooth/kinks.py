"""Reaching a minimum that Newton's method cannot: at a kink, or on the support's boundary."""

import numpy as np

from mle_jax.likelihood import Likelihood, Objective, rounding
from mle_jax.results import Bools, Floats
from mle_jax.solvers.lines import noise, widths
from mle_jax.solvers.monitor import Monitor
from mle_jax.solvers.nonsmooth.boundary import along_boundary
from mle_jax.solvers.nonsmooth.smoothing import Switches
from mle_jax.solvers.quasi_newton.descent import minimize_by_descent
from mle_jax.solvers.solution import LEVEL

_RESTARTS = 8
# In standard errors: a point that is nearer than this to a kink counts as at it.
_NEAR = 0.01


def minimize_nonsmooth(
    objective: Objective, point: Floats, inside: Floats, monitor: Monitor
) -> tuple[Floats, bool]:
    """The best point reachable without curvature, and whether it is a minimum.

    `inside` is a point within the support.
    """
    rng, value = np.random.default_rng(0), objective.at(point)
    for _ in range(_RESTARTS):
        before, lengths, is_sure = value, widths(objective, point), True
        axes = _axes(objective, point, lengths, rng)
        end = minimize_by_descent(objective, point, axes, steps=200 + 100 * len(point))
        if end.values:
            point, value = end.point, end.value
        nearby = point + 1e-6 * lengths * rng.standard_normal((8 + 2 * len(point), len(point)))
        if len(point) > 1 and not np.isfinite(objective.value(nearby)).all():
            # NumPy and XLA round differently, so they can disagree on which side a point lies. The
            # thousands of passes that follow would otherwise change from one to the other midway.
            objective.compile()
            # Descent stalls anywhere on the boundary, so there a stall does not prove a minimum.
            point, is_sure = along_boundary(objective, point, inside, lengths)
            value = objective.at(point)
        monitor.step(point, value)
        if monitor.is_over or before - value < 1e-7 + 100 * rounding(value):
            return point, is_sure
    return point, False


def _axes(objective: Objective, point: Floats, lengths: Floats, rng: np.random.Generator) -> Floats:
    """Axes along which nearby gradients are of one size, so that no valley is too narrow to follow.

    Where too many of those points are outside the support, it returns the coordinates' `lengths`.
    """
    size = len(point)
    nearby = point + lengths * rng.standard_normal((4 + 3 * size, size))
    values, gradients = objective.value_and_grad(nearby)
    gradients = (gradients * lengths)[np.isfinite(values + gradients.sum(axis=1))]
    if len(gradients) < 2 * size or not gradients.any():
        return lengths
    _, spreads, turn = np.linalg.svd(gradients, full_matrices=False)
    return lengths[:, None] * turn.T / np.maximum(spreads / spreads[0], 1e-10)


def hidden_switches(likelihood: Likelihood, point: Floats, smooth: Bools) -> Switches:
    """The kinks and edges that values show, among the coordinates thought to be `smooth`."""
    moves, value = np.diag(widths(likelihood, point)), likelihood.at(point)
    level = LEVEL + 30 * noise(likelihood, point)

    def rises(step: float) -> Floats:
        return np.array([likelihood.value(point + s * moves) - value for s in (-step, step)])

    near, quadratic, far = rises(_NEAR).sum(axis=0), rises(4 * _NEAR).sum(axis=0) / 16, rises(3.0)
    is_on_edge = ~(np.isfinite(near) & np.isfinite(far).any(axis=0)) & smooth
    # Between two kinks the value may be level, as between the middle two rows of a median.
    is_uneven = (abs(near - quadratic) > quadratic / 10 + level) | (abs(near) < LEVEL)
    is_kinked = (near > 2 * quadratic + level) | (is_uneven & (far > level).all(axis=0))
    return Switches((is_kinked & smooth & ~is_on_edge)[None], is_on_edge[None], moves[None])
