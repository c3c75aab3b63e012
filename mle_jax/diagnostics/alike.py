"""Confirming for a whole batch the problem that one of its fits was found to have.

Many small data sets often share one: a uniform's end, a median, a variance at 0, a single row.
Given which it is, a few passes over the batch can prove the same of the others.
"""

import numpy as np

from mle_jax.diagnostics.path import NARROWEST_BAND
from mle_jax.likelihood import Likelihood, Pinned, can_be_smoothed
from mle_jax.results import Bools, Floats, any_in_row
from mle_jax.solvers import (
    LOG_STRIDE,
    Solution,
    Status,
    at_switches,
    final_newton_step,
    hangs_on_last_digits,
    is_healthy,
    minimize,
)


def alike(likelihood: Likelihood, starts: Floats, found: Solution, model: Solution) -> Solution:
    """The solutions of the fits that prove to be like `model`. The others stay `LOST`."""
    if model.has(Status.SUPPORT, Status.KINK) and can_be_smoothed(likelihood):
        return at_switches(likelihood, found.point, starts)
    held, points = ~any_in_row(model.basis), found.point
    causes = set(model.status.tolist()) - {Status.REGULAR}
    bases, passed = np.zeros_like(found.basis), np.isfinite(found.value)
    if Status.COLLAPSE in causes:
        points = minimize(likelihood, points).point
        passed &= hangs_on_last_digits(likelihood, points).any(axis=1)
        status = np.where(passed[:, None], model.status, found.status)
        return found._replace(
            point=points, value=likelihood.value(points), basis=bases, status=status
        )
    if causes not in ({Status.EDGE}, {Status.RUNAWAY}):
        return found
    if not held.all():
        rest = Pinned(likelihood, points, ~held)
        state = minimize(rest, points[:, ~held], steps=30)
        passed &= is_healthy(rest, state)
        points = rest.points(np.where(passed[:, None], final_newton_step(state)[0], state.point))
        bases = rest.bases(state.curvature.basis)
    values, travel = likelihood.value_and_grad(points)[0], (points - starts) * held
    # A logarithm is on an edge at one end of its range, and runs away at the other.
    is_same_way = (travel * (model.point - starts) > 0) | ~likelihood.logarithmic
    passed &= is_same_way[:, held].all(axis=1) & _levels_off(likelihood, points, values, travel)
    status = np.where(passed[:, None], model.status, found.status)
    return Solution.of(likelihood, points, values, bases)._replace(status=status)


def _levels_off(likelihood: Likelihood, points: Floats, values: Floats, travel: Floats) -> Bools:
    """Whether the value is level further on, and rises gradually all the way back to the start."""
    longest = abs(travel[:, likelihood.logarithmic]).max(axis=1, initial=LOG_STRIDE)
    shares = np.linspace(0, 1, 25)[1:, None] * (1 + LOG_STRIDE / longest / 2)
    further, *back = (
        likelihood.value_and_grad(points - share[:, None] * travel)[0] - values
        for share in (-LOG_STRIDE / longest, *shares)
    )
    rises, band = np.array(back), NARROWEST_BAND / 10
    is_gradual = ((rises > band) & (rises < 0.1)).any(axis=0) & (rises[-1] > 1e-3)
    return (abs(further) < band) & (rises > -band).all(axis=0) & is_gradual
