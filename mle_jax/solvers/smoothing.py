"""Reaching a maximum at a kink or on the edge of the support by Newton's method.

The kinks are rounded off and the edge gets a log barrier. Each width's maximum is the start for a
narrower one, as in an interior-point method.
"""

import numpy as np

from mle_jax.likelihood import Likelihood, Pinned, Smoothed, rise_from_switching, rounding
from mle_jax.linalg import norm
from mle_jax.results import Bools, Floats
from mle_jax.solvers.driver import final_newton_step, minimize
from mle_jax.solvers.health import is_healthy
from mle_jax.solvers.solution import Solution, Status, marks

# In nats a row.
_WIDTHS = 20.0 ** -np.arange(8)
# A stage's decrement, in units of its width.
_TOLERANCE = 1e-3
_STEPS_A_WIDTH = 60
# The share of the curvature over one standard error from which switches spoil that error.
KINKED = 0.2
# In standard errors: how near the edge of the support counts as on it.
_ON_EDGE = 1e-5
# The share of its own error by which an entry may follow a kinked one that is off by its error.
_FOLLOWS = 0.15


def at_switches(likelihood: Likelihood, points: Floats, insides: Floats) -> Solution:
    """The maximum near each point. A fit is `LOST` unless all but its switches are regular.

    `insides` are points within the support.
    """
    points, wide, is_followed = _path(likelihood, points + (insides - points) / 100)
    found = Solution.unconverged(likelihood, points, likelihood.value(points), Status.LOST)
    if not len(fits := np.flatnonzero(is_followed)):
        return found
    errors, size = 1 / norm(np.linalg.inv(wide[fits]).mT), points.shape[1]
    own, anchors = likelihood.only(fits.repeat(size)), points[fits.repeat(size)]
    moves = (errors[..., None] * np.eye(size)).reshape(-1, size)
    is_kinked = kinked(own, anchors, moves).reshape(errors.shape)
    beside = own.value(anchors - _ON_EDGE * moves) + own.value(anchors + _ON_EDGE * moves)
    is_on_edge = ~np.isfinite(beside).reshape(errors.shape)
    patterns, pattern = np.unique(is_kinked + 2 * is_on_edge, axis=0, return_inverse=True)
    for number, marked in enumerate(patterns):
        alike = fits[pattern.ravel() == number]
        at = points[alike], wide[alike]
        found.write(alike, _holding(likelihood.only(alike), *at, marked == 1, marked > 1))
    return found


def kinked(likelihood: Likelihood, points: Floats, moves: Floats) -> Bools:
    """Whether switches make much of the curvature, over a move of one standard error each way."""
    back, ahead = (rise_from_switching(likelihood, points, points + s * moves) for s in (-1, 1))
    return abs(back + ahead) > KINKED


def with_kinks(
    likelihood: Likelihood, solutions: Solution, is_kinked: Bools, cross: Floats
) -> Solution:
    """With the entries marked that are kinked or follow those that are.

    `cross` is how far each coordinate moves, in columns for the kinked ones' standard errors.
    """
    parameters = likelihood.parameters
    shifts, errors = (
        norm(parameters.jacobian(solutions.point, m)) for m in (cross, solutions.basis)
    )
    touched = parameters.entries_of(is_kinked) | (shifts > _FOLLOWS * errors)
    status = np.where(touched & (solutions.status == 0), Status.KINK, solutions.status)
    return solutions._replace(status=status.astype(np.int8))


def _path(likelihood: Likelihood, points: Floats) -> tuple[Floats, Floats, Bools]:
    """The end of each fit's path, its basis at the widest smoothing, and whether it got there."""
    is_followed, starts, bases = np.ones(len(points), bool), points, None
    for width in _WIDTHS:
        fits = np.flatnonzero(is_followed)
        objective = Smoothed.of(likelihood.only(fits), width)
        if bases is not None:
            # The path is nearly straight, but near an edge its continuation may be outside.
            is_inside = np.isfinite(objective.value_and_grad(starts[fits])[0])
            starts[fits[~is_inside]] = points[fits[~is_inside]]
        state = minimize(
            objective,
            starts[fits],
            None if bases is None else bases[fits],
            steps=_STEPS_A_WIDTH,
            tolerance=_TOLERANCE,
        )
        reached = np.isfinite(state.value) & (state.decrement < 0.1)
        if bases is None:
            bases, wide = state.curvature.basis.copy(), state.curvature.basis
            reached &= state.curvature.is_definite
        before, points = points, points.copy()
        is_followed[fits], fits = reached, fits[reached]
        points[fits], bases[fits] = state.point[reached], state.curvature.basis[reached]
        starts = points + (points - before) * _WIDTHS[1] * (width < 1)
        # A narrower width would be lost in the rounding of the value.
        if not len(fits) or rounding(state.value[reached]).max() > 1e-2 * _WIDTHS[1]:
            break
    return points, wide, is_followed


def _holding(
    likelihood: Likelihood, points: Floats, wide: Floats, is_kinked: Bools, is_on_edge: Bools
) -> Solution:
    """The solutions with the same coordinates held at their switches, and the rest refitted."""
    parameters, free = likelihood.parameters, ~(is_kinked | is_on_edge)
    bases, healthy = np.zeros_like(wide), np.ones(len(points), bool)
    if free.any():
        rest = Pinned(likelihood, points, free)
        state = minimize(rest, points[:, free], steps=_STEPS_A_WIDTH)
        healthy = is_healthy(rest, state)
        points = rest.points(np.where(healthy[:, None], final_newton_step(state)[0], state.point))
        bases = rest.bases(state.curvature.basis)
    found = Solution.of(likelihood, points, likelihood.value(points), bases)
    found.status[:, parameters.entries_of(is_on_edge)] = Status.SUPPORT
    cross = np.zeros_like(wide)
    if is_kinked.any() and free.any():
        # Between a kinked coordinate and a smooth one, the Hessian needs no smoothing.
        units = norm(wide)[:, None] * np.eye(len(free))
        mixed = likelihood.value_grad_hessian(points, units)[2] / units.sum(axis=1)[..., None]
        cross = bases @ bases.mT @ mixed @ (wide / norm(wide)[..., None] * is_kinked[:, None])
    found = with_kinks(likelihood, found, is_kinked, cross)
    found.status[~healthy] = marks(parameters, Status.LOST)
    return found
