"""What the regression rows share: their covariates and their floor."""

import numpy as np

from benchmarks.workload import Call, Data, Size
from mle_jax.results import Floats


def design(rng: np.random.Generator, rows: int, columns: int) -> Floats:
    """An intercept, then standard normal columns in which neighbours have correlation 0.5."""
    lags = np.abs(np.subtract.outer(np.arange(columns), np.arange(columns)))
    x = rng.standard_normal((rows, columns)) @ np.linalg.cholesky(0.5**lags).T
    x[:, 0] = 1
    return x


def coefficients(rng: np.random.Generator, columns: int, intercept: float, spread: float) -> Floats:
    """Coefficients that give the linear predictor a standard deviation of about `spread`."""
    return np.append(intercept, rng.normal(0, spread / np.sqrt(columns - 1), columns - 1))


def floor(data: Data, size: Size) -> Call:
    """The matrix products of one gradient and one Hessian in NumPy, with no density at all."""
    x = np.hstack([column for column in data.values() if column.ndim == 2])
    coef = np.ones(x.shape[1])

    def call() -> None:
        np.matmul(x @ coef - data["y"], x)
        np.matmul(x.T, x)

    return call
