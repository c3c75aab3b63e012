"""Newton's method and the health check on a batch of fits, on the host or inside a JAX trace."""

from typing import NamedTuple

from mle_jax.likelihood import Objective
from mle_jax.results import Array
from mle_jax.solvers.driver import final_newton_step, minimize
from mle_jax.solvers.health import is_healthy

_STEPS = 60
_TOLERANCE = 1e-9


class Attempt(NamedTuple):
    """Where each fit ended, as arrays with a leading axis of fits.

    Attributes:
        values: The negative log-likelihood: inf where the start could not be evaluated.
        bases: Where a fit is healthy, columns whose outer product is its inverse Hessian.
        healthy: Whether it is at a regular maximum.
    """

    points: Array
    values: Array
    bases: Array
    healthy: Array


def attempt(objective: Objective, starts: Array, bases: Array | None = None) -> Attempt:
    """Search for a regular maximum of each fit, with no restart and no diagnosis."""
    xp = starts.__array_namespace__()
    state = minimize(objective, starts, bases, steps=_STEPS, tolerance=_TOLERANCE)
    healthy = is_healthy(objective, state)
    points, values = final_newton_step(state)
    points = xp.where(healthy[:, None], points, state.point)
    return Attempt(points, values, state.curvature.basis, healthy)
