"""The general minimizers, set to reach the accuracy that the check asks for and no more.

Like mle_jax, they get the likelihood and no derivatives worked out by hand.
"""

from collections.abc import Callable
from itertools import combinations_with_replacement
from typing import Any, TypeAlias

import numpy as np
from scipy import optimize

from mle_jax.results import Floats

# The total negative log-likelihood, from the free parameters and one column of data.
Cost: TypeAlias = Callable[[Floats, Floats], float]


def gradient_tolerance(rows: int) -> float:
    """A gradient of the mean log-likelihood that leaves about 0.01 standard errors to go."""
    return 0.002 / rows**0.5


def minuit_search() -> Callable[..., Any]:
    """Import iminuit, and return a function from a cost, data and start to a finished `Minuit`."""
    from iminuit import Minuit

    def search(cost: Cost, y: Floats, start: Floats, steps: Any = 0.1, hesse: bool = True) -> Any:
        minuit = Minuit(lambda point: cost(point, y), start)
        minuit.errordef, minuit.errors = Minuit.LIKELIHOOD, steps
        minuit.strategy = 0  # The fastest: it computes no Hessian until asked.
        minuit.migrad()
        if hesse and minuit.hesse().fmin.is_above_max_edm:
            minuit.migrad().hesse()
        return minuit

    return search


def minuit_result(minuit: Any) -> tuple[Floats, Floats, int]:
    """The point, its standard errors, and the number of evaluations."""
    return np.array(minuit.values), np.array(minuit.errors), minuit.nfcn


def scipy_fit(cost: Cost, y: Floats, start: Floats) -> tuple[Floats, Floats, int]:
    """As `minuit_result`, from L-BFGS-B and second differences. It beats `scipy.stats`' `fit`."""
    options = {"gtol": gradient_tolerance(len(y)), "ftol": 0}
    found = optimize.minimize(
        lambda point: cost(point, y) / len(y), start, method="L-BFGS-B", options=options
    )
    step, centre = 1e-4, found.fun * len(y)
    moves, hessian = step * np.eye(len(start)), np.empty((len(start), len(start)))
    singles = [cost(found.x + move, y) for move in moves]
    pairs = list(combinations_with_replacement(range(len(start)), 2))
    for i, j in pairs:
        both = cost(found.x + moves[i] + moves[j], y)
        hessian[i, j] = hessian[j, i] = (both - singles[i] - singles[j] + centre) / step**2
    errors = np.sqrt(np.diag(np.linalg.inv(hessian)))
    return found.x, errors, found.nfev + len(singles) + len(pairs)
