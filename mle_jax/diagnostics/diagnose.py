"""From the end of a search to a solution that names its problems."""

import numpy as np

from mle_jax.diagnostics.examine import examine
from mle_jax.likelihood import Likelihood, rounding
from mle_jax.results import Floats
from mle_jax.solvers import (
    STATIONARY,
    Monitor,
    NewtonState,
    Solution,
    Stalled,
    Status,
    WarmStart,
    collapse,
    correct_mode,
    has_stopped,
    if_healthy,
    maximize,
    minimize,
    minimize_nonsmooth,
)

_ROUNDS = 5


def diagnose(found: Solution | Stalled, monitor: Monitor) -> Solution:
    """Examine a stalled search, and go on with it for as long as that turns up better points."""
    if isinstance(found, Solution):
        return found
    likelihood, start, state, steps = found
    if np.isinf(state.value[0]):
        return Solution.unconverged(likelihood, start, likelihood.at(start), Status.LOST)
    for _ in range(_ROUNDS):
        if state.running[0] and not monitor.is_over:
            state = minimize(likelihood, state.point, steps=1000, monitor=monitor)
        if monitor.is_over:
            break
        point, is_settled = state.point[0], True
        if not has_stopped(likelihood, state) and not collapse(likelihood, point, start).any():
            likelihood = likelihood.with_mode(correct_mode(likelihood, point))
            point, is_settled = minimize_nonsmooth(likelihood, point, start, monitor)
            state = _resumed(likelihood, point, state, monitor)
        if monitor.is_over:
            break
        if solution := if_healthy(likelihood, state):
            return solution
        examined = examine(likelihood, state, start, steps)
        if isinstance(examined, Solution) and (is_settled or not examined.converged):
            return examined
        if examined is None:
            break
        if not isinstance(examined, Solution):
            state = _resumed(likelihood, examined, state, monitor)
    return Solution.unconverged(likelihood, state.point[0], state.value[0], Status.LOST)


def _resumed(
    likelihood: Likelihood, point: Floats, before: NewtonState, monitor: Monitor
) -> NewtonState:
    state = minimize(likelihood, point[None], monitor=monitor)
    # On the boundary or at a kink the derivatives may not be finite, although the value is.
    if np.isinf(state.value[0]):
        return before._replace(
            point=point[None], value=likelihood.value(point[None]), running=state.running
        )
    return state


def judge(likelihood: Likelihood, point: Floats, otherwise: Status) -> Solution:
    """The solution at a point that is to be reported as it is, if no search improves on it."""
    value, monitor = likelihood.at(point), Monitor(point)
    if np.isfinite(value):
        floor = value - STATIONARY - 10 * rounding(value)
        monitor.begin(point, goal=floor)
        solution = diagnose(maximize(likelihood, point, WarmStart(point), monitor), monitor)
        if solution.value >= floor and not monitor.is_over:
            return solution._replace(point=point, value=value)
    return Solution.unconverged(likelihood, point, value, otherwise)
