"""Finishing an optimizer's result by a few Newton steps, where those have a chance."""

import numpy as np

from mle_jax.likelihood import Likelihood
from mle_jax.results import Floats
from mle_jax.solvers.monitor import Monitor
from mle_jax.solvers.newton.search import FEW_PARAMETERS, newton_attempt
from mle_jax.solvers.quasi_newton.subsamples import WarmStart
from mle_jax.solvers.solution import Solution

_GRADIENTS = 1000
_LANCZOS_STEPS = 30
_DIFFERENCE = 1e-7
# As a share of the largest curvature: a negative one that differences cannot explain.
_NEGATIVE = 1e-4


def polished(likelihood: Likelihood, point: Floats, monitor: Monitor) -> Solution | None:
    """The regular maximum that a few Newton steps reach. Each costs a gradient a parameter."""
    steps = int(np.clip(_GRADIENTS / len(point), 4, 100))
    trial = Monitor(point)
    if solution := newton_attempt(likelihood, WarmStart(point), trial, steps)[1]:
        monitor.record(trial.history)
    return solution


def is_worth_polishing(likelihood: Likelihood, point: Floats) -> bool:
    """False if Hessians are costly and the Lanczos method finds negative curvature."""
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
