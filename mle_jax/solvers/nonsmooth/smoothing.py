"""Reaching a maximum at a kink or on the edge of the support by Newton's method.

The kinks are rounded off and the edge gets a log barrier. Each width's maximum is the start for a
narrower one, as in an interior-point method.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mle_jax.likelihood import Likelihood, Smoothed, can_be_smoothed, rise_from_switching, rounding
from mle_jax.linalg import norm
from mle_jax.results import Bools, Floats
from mle_jax.solvers.newton.driver import minimize, take, write
from mle_jax.solvers.newton.regular import holding
from mle_jax.solvers.newton.rule import STAGNATION, NewtonState
from mle_jax.solvers.solution import LEVEL, Solution, Status

# In nats a row: the width of the smoothing at each stage.
_WIDTHS = 20.0 ** -np.arange(8)
# A stage ends at this decrement, in units of its width. It is only a start for the next.
_TOLERANCE = 1e-3
_STEPS_A_WIDTH = 60
# Kinks that make more than this share of the curvature over a standard error spoil that error.
KINKED = 0.2
# In standard errors: a point that is nearer than this to the edge of the support is on it.
_ON_EDGE = 1e-5
# An entry is marked too if a kinked one's error moves it by more than this share of its own.
_FOLLOWS = 0.15


class Switches(NamedTuple):
    """The coordinates that stand at a kink or on the edge of the support, in a batch of fits.

    Attributes:
        wide: Axes that are about one standard error long.
    """

    is_kinked: Bools
    is_on_edge: Bools
    wide: Floats

    @property
    def held(self) -> Bools:
        return self.is_kinked | self.is_on_edge

    def marked(self, likelihood: Likelihood, rest: Solution) -> Solution:
        """Add the statuses of kinks and edges to `rest`, which has these coordinates held."""
        points, bases, wide, cross = rest.point, rest.basis, self.wide, np.zeros_like(self.wide)
        on_edge = likelihood.parameters.entries_of(self.is_on_edge) & (rest.status == 0)
        if self.is_kinked.any() and bases.any():
            # Between a kinked coordinate and a smooth one, the Hessian needs no smoothing.
            errors = norm(wide)[..., None]
            units = errors * np.eye(points.shape[1])
            mixed = likelihood.value_grad_hessian(points, units)[2] / errors
            moves = wide / errors * self.is_kinked[..., None]
            cross = bases @ bases.mT @ mixed @ moves
        if on_edge.any():
            # An underflow, or a solver that gives up, looks like the end of the support.
            edge = np.where(likelihood.nears_underflow(points), Status.ROUNDING, Status.SUPPORT)
            edge[:] = Status.LOST if likelihood.failures else edge
            rest = rest._replace(status=np.where(on_edge, edge[:, None], rest.status))
        return with_kinks(likelihood, rest, self.is_kinked, cross)


def if_at_switches(likelihood: Likelihood, starts: Floats, state: NewtonState) -> Solution:
    """The maxima of the fits that kinks or the edge of the support stalled. Others are `LOST`."""
    maxima = Solution.unconverged(likelihood, state.point.copy(), state.value.copy(), Status.LOST)
    if not can_be_smoothed(likelihood):
        return maxima
    # Many smooth densities choose among formulas, or check their parameters. Spare those the cost.
    legs = pairwise([starts, state.point, state.trial])
    has_switched = np.any([abs(rise_from_switching(likelihood, *leg)) > LEVEL for leg in legs], 0)
    is_blocked = ~(state.running & np.isfinite(likelihood.value(state.trial)))
    fits = np.flatnonzero(has_switched | (is_blocked & (state.decrement > STAGNATION)))
    if len(fits):
        inward = state.point[fits] + (starts - state.point)[fits] / 100
        points, wide, is_followed = _path(likelihood.only(fits), inward)
        is_far = ~is_followed & (state.value[fits] > likelihood.examples_a_fit / _WIDTHS[1])
        if len(far := np.flatnonzero(is_far)):
            some = likelihood.only(fits[far])
            write((points, wide, is_followed), far, _path(some, _approached(some, inward[far])))
        fits, points, wide = fits[is_followed], points[is_followed], wide[is_followed]
    if len(fits):
        some = likelihood.only(fits)
        switches = _switches(some, points, wide)
        reached = switches.marked(some, holding(some, points, switches.held))
        is_higher = reached.value < (state.value + LEVEL + 100 * rounding(state.value))[fits]
        write(maxima, fits[is_higher], take(reached, is_higher))
    return maxima


def _switches(likelihood: Likelihood, points: Floats, wide: Floats) -> Switches:
    """The coordinates of each point that stand at a kink or on the edge of the support."""
    errors, size = 1 / norm(np.linalg.inv(wide).mT), points.shape[1]
    each = np.arange(len(points)).repeat(size)
    repeated, anchors = likelihood.only(each), points[each]
    moves = (errors[..., None] * np.eye(size)).reshape(-1, size)
    beside = repeated.value(anchors - _ON_EDGE * moves) + repeated.value(anchors + _ON_EDGE * moves)
    is_on_edge = ~np.isfinite(beside).reshape(errors.shape)
    is_kinked = kinked(repeated, anchors, moves).reshape(errors.shape)
    return Switches(is_kinked & ~is_on_edge, is_on_edge, wide)


def kinked(likelihood: Likelihood, points: Floats, moves: Floats) -> Bools:
    """Whether switches make much of the curvature, over a move of one standard error each way."""
    back, ahead = (rise_from_switching(likelihood, points, points + s * moves) for s in (-1, 1))
    return abs(back + ahead) > KINKED


def with_kinks(
    likelihood: Likelihood, solutions: Solution, is_kinked: Bools, cross: Floats
) -> Solution:
    """Mark the entries that are kinked, and those that move with them.

    `cross` has a column for each kinked coordinate: the move of all as that one goes one error.
    """
    parameters = likelihood.parameters
    shifts = norm(parameters.jacobian(solutions.point, cross))
    errors = norm(parameters.jacobian(solutions.point, solutions.basis))
    touched = parameters.entries_of(is_kinked) | (shifts > _FOLLOWS * errors)
    status = np.where(touched & (solutions.status == 0), Status.KINK, solutions.status)
    return solutions._replace(status=status.astype(np.int8))


def _approached(likelihood: Likelihood, points: Floats) -> Floats:
    """Better points, by wider smoothing. Where rows lose many nats, a width of 1 is sharp."""
    width = np.nan_to_num(likelihood.value(points), posinf=0.0).max() / likelihood.examples_a_fit
    while width > 1:
        smoothed = Smoothed.of(likelihood, width)
        points = minimize(smoothed, points, steps=_STEPS_A_WIDTH, tolerance=_TOLERANCE).point
        width *= _WIDTHS[1]
    return points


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
        axes = None if bases is None else bases[fits]
        state = minimize(objective, starts[fits], axes, steps=_STEPS_A_WIDTH, tolerance=_TOLERANCE)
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
