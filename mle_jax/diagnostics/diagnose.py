"""From the end of a search to a solution that names its problems."""

from dataclasses import replace

import numpy as np

from mle_jax.diagnostics.examine import examine
from mle_jax.likelihood import Likelihood, rounding
from mle_jax.results import Floats
from mle_jax.solvers import (
    STATIONARY,
    Listener,
    NewtonState,
    Solution,
    Stalled,
    WarmStart,
    collapse,
    correct_mode,
    has_stopped,
    if_healthy,
    maximize,
    minimize,
    minimize_nonsmooth,
    unconverged,
)

_ROUNDS = 5
_LOST = "Try a start nearer the data, starts=10, or constraints on the parameters."


def diagnose(found: Solution | Stalled, listener: Listener) -> Solution:
    """Examine a stalled search, and go on with it for as long as that turns up better points."""
    if isinstance(found, Solution):
        return found
    likelihood, start, state = found
    if np.isinf(state.value[0]):
        return unconverged(
            likelihood.parameters, start, likelihood.at(start), likelihood.mode, _LOST
        )
    for _ in range(_ROUNDS):
        if state.running[0]:
            state = minimize(likelihood, state.point, steps=1000, listener=listener)
        point, is_settled = state.point[0], True
        if not has_stopped(likelihood, state) and not collapse(likelihood, point, start).any():
            likelihood = likelihood.with_mode(correct_mode(likelihood, point))
            point, is_settled = minimize_nonsmooth(likelihood, point, start, listener)
            state = _resumed(likelihood, point, state, listener)
        if solution := if_healthy(likelihood, state):
            return solution
        examined = examine(likelihood, state, start)
        if isinstance(examined, Solution) and (is_settled or not examined.converged):
            return examined
        if examined is None:
            break
        if not isinstance(examined, Solution):
            state = _resumed(likelihood, examined, state, listener)
    return unconverged(
        likelihood.parameters, state.point[0], state.value[0], likelihood.mode, _LOST
    )


def _resumed(
    likelihood: Likelihood, point: Floats, before: NewtonState, listener: Listener
) -> NewtonState:
    state = minimize(likelihood, point[None], listener=listener)
    # On the boundary or at a kink the derivatives may not be finite, although the value is.
    if np.isinf(state.value[0]):
        return before._replace(
            point=point[None], value=likelihood.value(point[None]), running=state.running
        )
    return state


def judge(likelihood: Likelihood, point: Floats, advice: str) -> Solution:
    """The solution at a point that is to be reported as it is."""
    value = likelihood.at(point)
    if np.isfinite(value):
        floor = value - STATIONARY - 10 * rounding(value)
        listener = _until_below(floor)
        try:
            solution = diagnose(maximize(likelihood, point, WarmStart(point), listener), listener)
        except _Improved:
            pass
        else:
            if solution.value >= floor:
                return replace(solution, point=point, value=value)
    return unconverged(likelihood.parameters, point, value, likelihood.mode, advice)


class _Improved(Exception):
    """A search from the point got somewhere better, so the point is no maximum."""


def _until_below(floor: float) -> Listener:
    def listen(point: Floats, value: float) -> None:
        if value < floor:
            raise _Improved

    return listen
