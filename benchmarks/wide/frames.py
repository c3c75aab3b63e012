"""Data frames for the regressions: a response "y" and five covariates."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.regression import coefficients, design
from benchmarks.workload import Size
from mle_jax.results import Floats

SLOPES = ["x1", "x2", "x3", "x4", "x5"]
FORMULA = "y ~ " + " + ".join(SLOPES)
LEVELS = 4  # Of a multinomial or ordinal response.
SET_ROWS, CLUSTER_ROWS = 4, 20

# From the linear predictor to the response, and any columns that go with it.
Response: TypeAlias = Callable[[np.random.Generator, Floats], dict[str, Any]]


def simulate(
    response: Response, rng: np.random.Generator, size: Size, **factors: tuple[int, int]
) -> pd.DataFrame:
    """Each factor is given by its most levels, and the fewest rows that they have on average."""
    x = design(rng, size.rows * size.fits, 1 + len(SLOPES))
    eta = x @ coefficients(rng, x.shape[1], intercept=0.5, spread=0.5)
    columns = dict(zip(SLOPES, x.T[1:], strict=True))
    for name, (most, rows) in factors.items():
        levels = min(most, len(x) // rows)
        columns[name] = rng.integers(levels, size=len(x))
        eta += rng.normal(0, 0.3, levels)[columns[name]]
    return pd.DataFrame(columns | response(rng, eta))


def matrix(frame: pd.DataFrame) -> Floats:
    """An intercept and the covariates, a column at a time in memory."""
    return np.array([np.ones(len(frame)), *(frame[name] for name in SLOPES)]).T


def normal(rng: np.random.Generator, eta: Floats) -> dict[str, Any]:
    return {"y": rng.normal(eta)}


def binary(rng: np.random.Generator, eta: Floats) -> dict[str, Any]:
    firm, year = np.divmod(np.arange(len(eta)), CLUSTER_ROWS)
    labels = {"firm": firm, "year": year, "region": firm // 5, "day": np.arange(len(eta)) % 97}
    return {"y": rng.binomial(1, expit(eta)), **labels}


def counts(rng: np.random.Generator, eta: Floats) -> dict[str, Any]:
    return {"y": rng.poisson(np.exp(eta))}


def overdispersed(rng: np.random.Generator, eta: Floats) -> dict[str, Any]:
    return {"y": rng.negative_binomial(2, 2 / (2 + np.exp(eta)))}


def extra_zeros(rng: np.random.Generator, eta: Floats) -> dict[str, Any]:
    z = rng.standard_normal(len(eta))
    return {"y": rng.poisson(np.exp(eta)) * rng.binomial(1, expit(1 - z)), "z": z}


def amounts(rng: np.random.Generator, eta: Floats) -> dict[str, Any]:
    return {"y": rng.gamma(2, np.exp(eta) / 2)}


def times(rng: np.random.Generator, eta: Floats) -> dict[str, Any]:
    time, limit = np.exp(eta) * rng.weibull(1.5, len(eta)), rng.exponential(4, len(eta))
    return {"y": np.minimum(time, limit), "event": time <= limit}


def intervals(rng: np.random.Generator, eta: Floats) -> dict[str, Any]:
    low = np.floor(np.exp(rng.normal(eta))).clip(max=6)
    return {"y": low, "upper": np.where(low < 6, low + 1, np.inf)}


def floored(rng: np.random.Generator, eta: Floats) -> dict[str, Any]:
    return {"y": np.maximum(rng.normal(eta), 0)}


def categories(rng: np.random.Generator, eta: Floats) -> dict[str, Any]:
    return {"y": rng.gumbel(np.outer(eta, np.linspace(0, 1, LEVELS))).argmax(axis=1)}


def grades(rng: np.random.Generator, eta: Floats) -> dict[str, Any]:
    return {"y": np.searchsorted(np.linspace(-1, 2, LEVELS - 1), rng.logistic(eta))}


def choices(rng: np.random.Generator, eta: Floats) -> dict[str, Any]:
    utility = rng.gumbel(eta).reshape(-1, SET_ROWS)
    is_best = utility == utility.max(axis=1, keepdims=True)
    return {"y": is_best.ravel().astype(int), "set": np.arange(len(eta)) // SET_ROWS}
