"""General-purpose fitters on the same problems, each with its default settings.

Both get the same float64 negative log-likelihood from JAX, in the coordinates that mle_jax
searches, and iminuit gets its exact gradient.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from benchmarks.sweep.cases import Case, Params
from mle_jax.parameters import Parameters
from mle_jax.results import Floats, trees
from mle_jax.runtime import compiled


class Outcome(NamedTuple):
    """`complained` is any sign of trouble: a failure flag, an exception, or an error not finite."""

    params: Params
    stderr: Params
    complained: bool


class Loss:
    def __init__(self, case: Case) -> None:
        self.layout, self.data = Parameters(case.init), case.data
        self.rows = len(jax.tree.leaves(case.data)[0])

        def total(point: Any, data: Any) -> Any:
            return -jax.vmap(case.log_density, (None, 0))(self.layout.tree(point), data).sum()

        self.total = total

    def on_the_host(self, transform: Callable[[Any], Any] = lambda f: f) -> Callable[[Floats], Any]:
        run = compiled(transform(self.total), self.layout.start, self.data)
        return lambda point: jax.device_get(run(np.array(point, float), self.data))


def statsmodels(loss: Loss) -> tuple[Floats, Floats, bool]:
    from statsmodels.base.model import GenericLikelihoodModel

    value = loss.on_the_host()
    model = GenericLikelihoodModel(np.zeros(loss.rows), loglike=lambda point: -float(value(point)))
    result = model.fit(loss.layout.start, disp=0)
    return result.params, result.cov_params(), result.mle_retvals["converged"]


def iminuit(loss: Loss) -> tuple[Floats, Floats, bool]:
    from iminuit import Minuit

    value, gradient = loss.on_the_host(), loss.on_the_host(jax.grad)
    minuit = Minuit(lambda point: float(value(point)), loss.layout.start, grad=gradient)
    minuit.errordef = Minuit.LIKELIHOOD
    minuit.migrad().hesse()
    return np.array(minuit.values), np.array(minuit.covariance), minuit.valid and minuit.accurate


PEERS = {"statsmodels": statsmodels, "iminuit": iminuit}


def fit_by(peer: str, case: Case) -> Outcome | None:
    """None if the peer raised an exception."""
    loss = Loss(case)
    layout = loss.layout
    try:
        point, cov, converged = PEERS[peer](loss)
        jacobian = layout.jacobian(point, np.eye(layout.size))
        errors = np.sqrt(np.einsum("ij,jk,ik->i", jacobian, cov, jacobian))
    except (ValueError, TypeError, RuntimeError, ArithmeticError):
        return None
    params, stderr = (
        trees.unravel(layout.template, flat) for flat in (layout.values(point), errors)
    )
    return Outcome(params, stderr, not (converged and np.isfinite(errors).all()))
