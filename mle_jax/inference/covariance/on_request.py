"""Errors of a few quantities, on request, in a fit too large for a dense Hessian."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mle_jax.inference.handle import Handle
from mle_jax.likelihood import Likelihood
from mle_jax.linalg import ImplicitCurvature, inverse_factor
from mle_jax.results import Array, Bools, Floats, InputError, trees
from mle_jax.runtime import compiled, host_algebra
from mle_jax.solvers import equilibrated

MOST_QUANTITIES = 100

# The step for differences of gradients, in units in which the Hessian's rows are of one size.
_STEP = 1e-4
# The step, in standard errors, over which the gradient must change as the Hessian predicts.
_PROBE = 0.03
# The share by which the check may miss, which is about twice the error of a standard error.
_TOLERANCE = 0.01
# Conjugate gradients stop at this relative residual. A variance is then right to about its square.
_RESIDUAL = 1e-5


def check_few(quantities: int) -> None:
    if quantities > MOST_QUANTITIES:
        raise InputError(
            f"Above 2,000 free parameters, errors come for at most {MOST_QUANTITIES} numbers at a "
            f"time; got {quantities:,}. Ask for fewer."
        )


def errors_on_request(handle: Handle, gradients: Floats) -> tuple[Floats, Floats]:
    """Return two covariance factors for the quantities that have these gradients.

    The first is of the entries, and holds only for those quantities. The second is of the
    quantities, with a row of NaN for each that is not at a regular maximum.
    """
    likelihood, point = handle.checked(), handle.solution.point
    parameters = likelihood.parameters
    with host_algebra(0):
        pulled = _in_coordinates(likelihood, point, gradients)
        if handle.elimination:
            factor = inverse_factor(handle.elimination.solve, pulled) * np.sqrt(handle.inflation)
            # As in a smaller fit, nothing that depends on an irregular entry has an error.
            holds: Any = ~gradients[:, handle.solution.status > 0].any(axis=1)
            holds &= (pulled @ factor).any(axis=1) | ~pulled.any(axis=1)
        else:
            factor, holds = _by_conjugate_gradients(likelihood, point, pulled)
            holds &= ~handle.solution.stopped_short
    return parameters.jacobian(point, factor), np.where(holds[:, None], pulled @ factor, np.nan)


def _in_coordinates(likelihood: Likelihood, point: Floats, gradients: Floats) -> Floats:
    """Carry gradients in the entries back to gradients in the free coordinates."""

    def pulled(point: Array, gradients: Array) -> Array:
        _, pull = jax.vjp(lambda x: trees.ravel(likelihood.parameters.tree(x), jnp), point)
        return jax.vmap(pull)(gradients)[0]

    return np.asarray(compiled(pulled, point, gradients)(point, gradients))


def _by_conjugate_gradients(
    likelihood: Likelihood, point: Floats, gradients: Floats
) -> tuple[Floats, Bools]:
    """Return a factor of the covariance, and for which quantities it holds.

    It holds where the gradient changes as the Hessian predicts, along the quantity's own line.
    """
    # In these units the Hessian's rows are of one size, which conjugate gradients need.
    units = equilibrated(likelihood, point)
    gradients = gradients * units

    def differences(vectors: Floats, steps: Floats | float) -> Floats:
        """Multiply each column by the Hessian, as a central difference of gradients."""
        moves = (steps * vectors).T * units
        ahead, behind = (likelihood.value_and_grad(point + sign * moves)[1] for sign in (1, -1))
        return ((ahead - behind) * units).T / (2 * steps)

    def product(vectors: Floats) -> Floats:
        return differences(vectors, _STEP / abs(vectors).max(axis=0, initial=1e-300))

    curvature = ImplicitCurvature(product, np.ones(len(point)), _RESIDUAL)
    factor = inverse_factor(curvature.solve, gradients)

    of_quantities = gradients @ factor
    errors = np.linalg.norm(of_quantities, axis=1)
    lines = factor @ of_quantities.T / np.where(errors > 0, errors, 1.0)
    changes = differences(lines, _PROBE)
    misses = np.linalg.norm(changes * errors - gradients.T, axis=0)
    holds = abs((changes * lines).sum(axis=0) - 1) < _TOLERANCE
    holds &= misses < 10 * _TOLERANCE * np.linalg.norm(gradients, axis=1)
    return units[:, None] * factor, holds | ~gradients.any(axis=1)
