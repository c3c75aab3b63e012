"""Newton's method and the health check on a batch of fits, on the host or inside a JAX trace."""

import numpy as np

from mle_jax.likelihood import Likelihood, Pinned, is_single, rounding
from mle_jax.linalg import identities
from mle_jax.results import Array, Bools, Floats
from mle_jax.runtime import Undifferentiable
from mle_jax.solvers.derivatives import correct_mode
from mle_jax.solvers.lines import noise
from mle_jax.solvers.newton.driver import final_newton_step, minimize, write
from mle_jax.solvers.newton.health import hessian_holds, is_healthy
from mle_jax.solvers.newton.rule import NewtonState, select
from mle_jax.solvers.rounding import MOST_ROUNDING
from mle_jax.solvers.solution import Solution, Status, marks

_STEPS = 60
# These decrements end a search. The Newton step that follows unchecked about squares them.
_TOLERANCE, _TOLERANCE_IN_FLOAT32 = 1e-9, 1e-6


def attempt(
    likelihood: Likelihood, starts: Array, bases: Array | None = None, steps: int = _STEPS
) -> Solution:
    """Search for a regular maximum of each fit, with no restart and no diagnosis.

    A fit that finds none is `LOST`. Its value is inf if its start could not be evaluated.
    """
    tolerance = _TOLERANCE_IN_FLOAT32 if is_single(starts) else _TOLERANCE
    state = minimize(likelihood, starts, bases, steps=steps, tolerance=tolerance)
    return if_regular(likelihood, state)


def if_regular(likelihood: Likelihood, state: NewtonState) -> Solution:
    """The solutions of the fits that pass the health check. The others are `LOST`."""
    return _solution(likelihood, state, is_healthy(likelihood, state))


def _solution(likelihood: Likelihood, state: NewtonState, healthy: Array) -> Solution:
    """The solutions after a last Newton step for the healthy fits. The others are `LOST`."""
    points, values = select(healthy, final_newton_step(state), (state.point, state.value))
    solutions = Solution.of(likelihood, points, values, state.curvature.basis)
    lost = ~healthy[:, None] * marks(likelihood.parameters, Status.LOST)
    return solutions._replace(status=solutions.status + lost)


def holding(likelihood: Likelihood, points: Floats, held: Bools, lenient: bool = False) -> Solution:
    """Refit each fit with some coordinates held. It is `LOST` unless the others are healthy.

    `lenient`, for a single fit, allows for rounding and tries each derivative mode.
    """
    values = likelihood.value(points)
    solutions = Solution.of(likelihood, points.copy(), values, 0 * identities(points))
    patterns, pattern = np.unique(held, axis=0, return_inverse=True)
    for number, free in enumerate(~patterns):
        fits = np.flatnonzero(pattern.ravel() == number)
        for mode in (likelihood.modes if lenient else [likelihood.mode]) if free.any() else []:
            try:
                rest = _refitted(likelihood.only(fits).with_mode(mode), points[fits], free, lenient)
            except Undifferentiable:
                continue
            write(solutions, fits, rest)
            if rest.is_regular.all():
                break
    return solutions


def _refitted(likelihood: Likelihood, points: Floats, free: Bools, lenient: bool) -> Solution:
    """Refit the same `free` coordinates in each fit, in the likelihood's derivative mode."""
    rest = Pinned(likelihood, points, free)
    state = minimize(rest, points[:, free], steps=_STEPS, stagnation=_TOLERANCE)
    healthy = is_healthy(rest, state)
    if not healthy.all():
        bounds = likelihood.rounding_bound(rest.points(state.point))
        if (~healthy & (bounds > 10 * rounding(state.value))).any():
            healthy = is_healthy(rest, state, rounding_bound=bounds.clip(max=MOST_ROUNDING))
    if lenient and not healthy[0] and np.isfinite(state.value[0]):
        # Rounding can reject every step, which leaves the Hessian in its first basis.
        state = minimize(rest, state.point, state.curvature.basis, steps=_STEPS)
        healthy[0] = hessian_holds(rest, state, noise(rest, state.point[0]))
        # A Hessian can agree with a gradient that is itself wrong.
        point = rest.points(state.point)[0]
        healthy[0] = healthy[0] and correct_mode(likelihood, point, free) == likelihood.mode
    solutions = _solution(likelihood, state, healthy)
    return solutions._replace(point=rest.points(solutions.point), basis=rest.bases(solutions.basis))
