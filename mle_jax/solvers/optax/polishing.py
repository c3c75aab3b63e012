"""Finishing an optimizer's result by a few Newton steps, where those have a chance."""

import numpy as np

from mle_jax.likelihood import Likelihood
from mle_jax.results import Floats
from mle_jax.solvers.monitor import Monitor
from mle_jax.solvers.newton.search import FEW_PARAMETERS, newton_attempt
from mle_jax.solvers.quasi_newton.subsamples import WarmStart
from mle_jax.solvers.solution import Solution

# Polishing may cost about this many gradients, where a Hessian costs one for each parameter.
_GRADIENTS = 1000
_LANCZOS_STEPS = 30
# In free coordinates: the step of the differences that multiply a vector by the Hessian.
_DIFFERENCE = 1e-7
# As a share of the largest curvature: a more negative one is no error of those differences.
_NEGATIVE = 1e-4


def polished(likelihood: Likelihood, point: Floats, monitor: Monitor) -> Solution | None:
    """The regular maximum that a few Newton steps reach, or None if they reach none."""
    steps = int(np.clip(_GRADIENTS / len(point), 4, 100))
    trial = Monitor(point)
    if solution := newton_attempt(likelihood, WarmStart(point), trial, steps)[1]:
        monitor.record(trial.history)
    return solution


def is_worth_polishing(likelihood: Likelihood, point: Floats) -> bool:
    """Whether to try Newton's method. Where Hessians are costly, negative curvature says no.

    The Lanczos method looks for that curvature with a few gradients.
    """
    if len(point) <= FEW_PARAMETERS:
        return True
    gradient = likelihood.value_and_grad(point[None])[1][0]
    axes, products, following = np.zeros((0, len(point))), [], np.cos(np.arange(len(point)))
    for _ in range(_LANCZOS_STEPS):
        axes = np.linalg.qr(np.vstack([axes, following]).T)[0].T
        moved = likelihood.value_and_grad(point[None] + _DIFFERENCE * axes[-1])[1][0]
        products.append(following := (moved - gradient) / _DIFFERENCE)
        if not np.isfinite(following).all():
            return True
        curvatures = np.linalg.eigvalsh(np.triu(axes @ np.transpose(products)), "U")
        if curvatures[0] < -_NEGATIVE * curvatures[-1]:
            return False
    return True
