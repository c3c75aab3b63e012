"""The search for a maximum: one quick attempt, then other derivatives and restarts."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from mle_jax.likelihood import Likelihood, can_be_smoothed
from mle_jax.results import Bools, Floats
from mle_jax.solvers.collapse import collapse
from mle_jax.solvers.derivatives import correct_mode
from mle_jax.solvers.feasible import feasible
from mle_jax.solvers.lines import noise, widths
from mle_jax.solvers.monitor import Monitor
from mle_jax.solvers.newton.driver import final_newton_step, minimize, take
from mle_jax.solvers.newton.health import is_healthy, is_healthy_by_weight
from mle_jax.solvers.newton.regular import if_regular
from mle_jax.solvers.newton.rule import EXACT, STAGNATION, NewtonState
from mle_jax.solvers.nonsmooth.smoothing import if_at_switches
from mle_jax.solvers.nonsmooth.splits import best_splits, without_gradient
from mle_jax.solvers.quasi_newton.subsamples import NEAR, WarmStart
from mle_jax.solvers.rounding import out_of_rounding
from mle_jax.solvers.solution import LEVEL, SAME_MAXIMUM, Solution

# With more parameters than this, Hessians cost too much to spend on a poor chance.
FEW_PARAMETERS = 40
_STEPS, _STEPS_BEFORE_SMOOTHING = 300, 25
# A restart with these options takes short steps, relative to each coordinate's size.
_OTHER_METRIC: dict[str, Any] = {"metric": "relative", "initial_radius": 0.3}


class Stalled(NamedTuple):
    """The best point of a search that found no regular maximum, and what it was searched with.

    Attributes:
        steps: The coordinates of which the likelihood is a step function, each at its best step.
    """

    likelihood: Likelihood
    start: Floats
    state: NewtonState
    steps: Bools | None = None


def maximize(
    likelihood: Likelihood, start: Floats, guess: WarmStart, monitor: Monitor
) -> Solution | Stalled:
    """Search for a regular maximum from `guess`, and from `start` if that fails."""
    # At a kink or an edge Newton's method zigzags, so look for one before it has gone on for long.
    for steps in (_STEPS_BEFORE_SMOOTHING,) * can_be_smoothed(likelihood) + (_STEPS,):
        state, solution = newton_attempt(likelihood, guess, monitor, steps)
        if solution or monitor.is_over:
            return solution or Stalled(likelihood, start, state)
        is_lost, is_collapsed = np.isinf(state.value[0]), False
        if is_lost:
            break
        state = _out_of_rounding(likelihood, start, state)
        if stalled := _at_best_split(likelihood, start, state.point[0], monitor):
            return stalled
        if is_collapsed := bool(collapse(likelihood, state.point, start[None]).any()):
            break
        solution = take(if_at_switches(likelihood, start[None], state), 0)
        if not solution.stopped_short:
            monitor.step(solution.point, solution.value)
            return solution
        if not state.running[0]:
            break
    if is_lost:
        start = feasible(likelihood, start)
    if is_collapsed:
        state = state._replace(running=np.zeros(1, bool))
    elif not has_stopped(likelihood, state):
        reached = start if is_lost else state.point[0]
        mode = correct_mode(likelihood.with_mode(correct_mode(likelihood, start)), reached)
        if is_lost or mode != likelihood.mode:
            likelihood = likelihood.with_mode(mode)
            state, solution = newton_attempt(likelihood, WarmStart(reached), monitor)
            if solution:
                return solution

    # One long step can end where the likelihood only seems unbounded, so restart once even then.
    for point, options in islice(_restarts(likelihood, start, state), 1 if is_collapsed else None):
        if monitor.is_over:
            break
        other = minimize(likelihood, point[None], monitor=monitor, **options)
        other = _out_of_rounding(likelihood, point, other)
        gain = state.value[0] - other.value[0]
        if gain > -LEVEL and (solution := if_healthy(likelihood, other)):
            return solution
        if gain > SAME_MAXIMUM and gain > 30 * noise(likelihood, other.point[0]):
            state = other
    return Stalled(likelihood, start, state)


def restarted(likelihood: Likelihood, starts: Floats) -> Solution:
    """Search a batch of fits again from their starts, as the first restart of `maximize` does."""
    return if_regular(likelihood, minimize(likelihood, starts, steps=60, **_OTHER_METRIC))


def _out_of_rounding(likelihood: Likelihood, start: Floats, state: NewtonState) -> NewtonState:
    """The state itself or, if rounding led it astray, a stopped one at a trustworthy point."""
    points = out_of_rounding(likelihood, start[None], state.point)
    if np.array_equal(points, state.point):
        return state
    return minimize(likelihood, points, steps=1)._replace(running=np.zeros(1, bool))


def _at_best_split(
    likelihood: Likelihood, start: Floats, point: Floats, monitor: Monitor
) -> Stalled | None:
    """Where the search goes on from, if the likelihood is a step function of some coordinates."""
    if not (held := without_gradient(likelihood, np.linspace(start, point, 3))).any():
        return None
    best, steps = best_splits(likelihood, np.where(held, start, point), held)
    if not steps.any():
        return None
    return Stalled(likelihood, start, minimize(likelihood, best[None], monitor=monitor), steps)


def newton_attempt(
    likelihood: Likelihood, guess: WarmStart, monitor: Monitor, steps: int = _STEPS
) -> tuple[NewtonState, Solution | None]:
    """Run Newton's method, and return its state with the solution if that is healthy.

    Where Hessians are costly it stops early, and goes on only if the health check fails.
    """
    state, is_costly = None, likelihood.is_large or likelihood.has_costly_rows
    for tolerance in (NEAR, NEAR, EXACT) if is_costly else (EXACT,):
        bases = None if guess.basis is None else guess.basis[None]
        end = minimize(
            likelihood, guess.point[None], bases, steps=steps, monitor=monitor, tolerance=tolerance
        )
        if monitor.is_over:
            break
        if solution := if_healthy(likelihood, end):
            return end, solution
        if np.isinf(end.value[0]) or not end.decrement[0] < NEAR:
            return end if state is None or end.value[0] < state.value[0] else state, None
        state = end
        guess = WarmStart(state.point[0])
        if state.curvature.is_definite[0]:
            guess = WarmStart(final_newton_step(state)[0][0], state.curvature.basis[0])
    return end, None


def has_stopped(likelihood: Likelihood, state: NewtonState) -> bool:
    """Whether Newton's method sees no gain that the value could show."""
    if np.isinf(state.value[0]):
        return False
    decrement = state.decrement[0]
    return decrement < STAGNATION or decrement < 30 * noise(likelihood, state.point[0])


def _restarts(
    likelihood: Likelihood, start: Floats, state: NewtonState
) -> Iterator[tuple[Floats, dict[str, Any]]]:
    """Each restart's point and options. Other metrics take other routes to the maximum.

    The last start is scattered, which breaks any symmetry.
    """
    is_costly = likelihood.is_large or len(start) > FEW_PARAMETERS
    if is_costly and (state.curvature.has_linear_axis[0] or has_stopped(likelihood, state)):
        return
    yield start, _OTHER_METRIC
    yield start, {"initial_radius": 0.3}
    # Scattered points cost a marginal likelihood dearly, and symmetry would show in the Hessian.
    is_peak = state.curvature.is_definite[0] and has_stopped(likelihood, state)
    if likelihood.has_row_densities or not is_peak:
        yield scattered(likelihood, [start], np.random.default_rng(0), 1)[0], {}


def scattered(
    likelihood: Likelihood,
    centres: list[Floats],
    rng: np.random.Generator,
    count: int,
    widely: bool = False,
) -> Floats:
    """Points around each centre in turn, as far off as one example would leave them in doubt.

    With `widely`, they go up to ten times as far.
    """
    lengths = np.array([widths(likelihood, centre, likelihood.n / 2) for centre in centres])
    lengths = np.where(likelihood.logarithmic, np.minimum(lengths, 1.0), lengths)
    turn = np.arange(count) % len(centres)
    moves = lengths[turn] * rng.standard_normal(lengths[turn].shape)
    return np.array(centres)[turn] + moves * (10 ** rng.random((count, 1)) if widely else 1)


def if_healthy(likelihood: Likelihood, state: NewtonState) -> Solution | None:
    """The solution of a single fit if it passes either health check, or else None."""
    if not (is_healthy(likelihood, state)[0] or is_healthy_by_weight(likelihood, state)):
        return None
    points, values = final_newton_step(state)
    return Solution.of(likelihood, points[0], values[0], state.curvature.basis[0])
