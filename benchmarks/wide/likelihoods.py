"""The distributions' likelihoods in NumPy, for the general minimizers.

Each point holds the logs of the positive parameters.
"""

from functools import partial

import numpy as np
from scipy.special import gammaincc, gammaln, log_ndtr

from benchmarks.weibull import numpy_cost
from benchmarks.wide.minimizers import Total
from benchmarks.workload import Data
from mle_jax.results import Floats

_TINY = 1e-12  # It keeps a step outside the support finite, so that the search can come back.


def weibull(data: Data) -> Total:
    return partial(numpy_cost, log_y=np.log(data["y"]))


def weibull_right(data: Data) -> Total:
    seen, hidden = map(np.log, _split(data))
    return lambda point: numpy_cost(point, seen) + _weibull_hazard(point, hidden)


def weibull_truncated(data: Data) -> Total:
    log_y, log_entry = np.log(data["y"]), np.log(data["entry"])
    return lambda point: numpy_cost(point, log_y) - _weibull_hazard(point, log_entry)


def lognormal_left(data: Data) -> Total:
    seen, hidden = map(np.log, _split(data))

    def total(point: Floats) -> float:
        misses, sigma = seen - point[0], np.exp(point[1])
        tails = log_ndtr((hidden - point[0]) / sigma).sum()
        return misses @ misses / (2 * sigma**2) + len(seen) * point[1] - tails

    return total


def gev(data: Data) -> Total:
    def total(point: Floats) -> float:
        z = _reduced(data["y"], *point)
        return len(z) * point[1] + (1 + point[2]) * z.sum() + np.exp(-z).sum()

    return total


def gev_interval(data: Data) -> Total:
    def total(point: Floats) -> float:
        low, high = (np.exp(-np.exp(-_reduced(data[end], *point))) for end in ("low", "y"))
        return -np.log(np.maximum(high - low, _TINY)).sum()

    return total


def genpareto(data: Data) -> Total:
    y = data["y"]
    return lambda point: len(y) * point[0] + (1 + point[1]) * _reduced(y, 0, *point).sum()


def negative_binomial(data: Data, without_zeros: bool = False) -> Total:
    y = data["y"]
    rows, counted = len(y), y.sum()

    def total(point: Floats) -> float:
        size, log_odds = np.exp(-point[1]), point.sum()
        log_one_plus = np.logaddexp(0, log_odds)
        ways = gammaln(y + size).sum() - rows * gammaln(size)
        log_mass = np.log(-np.expm1(-size * log_one_plus)) if without_zeros else 0
        return (counted + rows * size) * log_one_plus - counted * log_odds - ways + rows * log_mass

    return total


def gamma_right(data: Data) -> Total:
    seen, hidden = _split(data)
    summed, logs = seen.sum(), np.log(seen).sum()

    def total(point: Floats) -> float:
        shape, scale = np.exp(point)
        exact = len(seen) * (gammaln(shape) + shape * point[1]) + summed / scale - shape * logs
        return exact + logs - np.log(gammaincc(shape, hidden / scale)).sum()

    return total


def hyperbolic_secant(data: Data) -> Total:
    y = data["y"]
    return lambda p: len(y) * p[1] + np.log(np.cosh((y - p[0]) * np.exp(-p[1]))).sum()


def _split(data: Data) -> tuple[Floats, Floats]:
    return data["y"][data["seen"]], data["y"][~data["seen"]]


def _weibull_hazard(point: Floats, log_y: Floats) -> float:
    return np.exp(np.exp(point[0]) * (log_y - point[1])).sum()


def _reduced(y: Floats, loc: float, log_scale: float, shape: float) -> Floats:
    """The scale on which a GEV is a Gumbel, and a generalized Pareto an exponential."""
    return np.log(np.maximum(1 + (y - loc) * (shape * np.exp(-log_scale)), _TINY)) / shape
