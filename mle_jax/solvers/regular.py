"""Newton's method and the health check on a batch of fits, on the host or inside a JAX trace."""

from mle_jax.likelihood import Likelihood, is_single
from mle_jax.results import Array
from mle_jax.solvers.driver import final_newton_step, minimize
from mle_jax.solvers.health import is_healthy
from mle_jax.solvers.solution import Solution, Status, marks

_STEPS = 60
_TOLERANCE, _TOLERANCE_IN_FLOAT32 = 1e-9, 1e-6


def attempt(likelihood: Likelihood, starts: Array, bases: Array | None = None) -> Solution:
    """Search for a regular maximum of each fit, with no restart and no diagnosis.

    A fit that finds none is `LOST`. Its value is inf if its start could not be evaluated.
    """
    xp = starts.__array_namespace__()
    tolerance = _TOLERANCE_IN_FLOAT32 if is_single(starts) else _TOLERANCE
    state = minimize(likelihood, starts, bases, steps=_STEPS, tolerance=tolerance)
    healthy = is_healthy(likelihood, state)[:, None]
    points, values = final_newton_step(state)
    found = Solution.of(
        likelihood, xp.where(healthy, points, state.point), values, state.curvature.basis
    )
    return found._replace(
        status=found.status + ~healthy * marks(likelihood.parameters, Status.LOST)
    )
