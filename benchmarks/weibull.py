"""The two-parameter Weibull model of the rows that make many small fits."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from benchmarks.model import Model
from benchmarks.peers import Cost
from mle_jax.results import Floats

TRUTH = {"shape": 1.5, "scale": 2.0}


def log_density(params: Any, y: Any) -> Any:
    z = params["shape"] * (jnp.log(y) - jnp.log(params["scale"]))
    return jnp.log(params["shape"]) - jnp.log(y) + z - jnp.exp(z)


MODEL = Model(log_density, {"shape": 1.0, "scale": 1.0}, positive=("shape", "scale"))


def draw(rng: np.random.Generator, *shape: int) -> Floats:
    return TRUTH["scale"] * rng.weibull(TRUTH["shape"], shape)


def numpy_cost(point: Floats, log_y: Floats) -> float:
    """Up to a constant. It takes the logs of the data, so that a peer computes those only once."""
    z = np.exp(point[0]) * (log_y - point[1])
    return (np.exp(z) - z).sum() - len(z) * point[0]


def scores(point: Floats, log_y: Floats) -> Floats:
    """Each row's gradient, by differences, with the parameters along axis 0."""
    step = 1e-6
    moved = point + step * np.eye(3, 2, k=-1)
    z = np.exp(moved[:, :1]) * (log_y - moved[:, 1:])
    logs = moved[:, :1] + z - np.exp(z)
    return (logs[1:] - logs[0]) / step


def numba_cost() -> Cost:
    """The same as one loop, compiled when first called. Threads would only slow so short a one."""
    import numba

    @numba.njit(fastmath=True)
    def cost(point: Floats, log_y: Floats) -> float:
        shape, total = np.exp(point[0]), 0.0
        for value in log_y:
            z = shape * (value - point[1])
            total += np.exp(z) - z
        return total - len(log_y) * point[0]

    return cost
