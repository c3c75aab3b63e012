"""Data from one distribution: plain, censored or truncated. Limits differ from row to row."""

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.workload import Data, Size

Simulate = Callable[[np.random.Generator, Size], Data]


def plain(family: Any) -> Simulate:
    """`family`, here and below, is a frozen distribution of `scipy.stats`."""
    return lambda rng, size: {"y": family.rvs(size.rows, rng).astype(float)}


def right_censored(family: Any) -> Simulate:
    def simulate(rng: np.random.Generator, size: Size) -> Data:
        y, limit = family.rvs(size.rows, rng), rng.uniform(*family.ppf([0.4, 0.9]), size.rows)
        return {"y": np.minimum(y, limit), "seen": y <= limit}

    return simulate


def left_censored(family: Any) -> Simulate:
    def simulate(rng: np.random.Generator, size: Size) -> Data:
        y, limit = family.rvs(size.rows, rng), rng.uniform(*family.ppf([0.1, 0.5]), size.rows)
        return {"y": np.maximum(y, limit), "seen": y >= limit}

    return simulate


def interval_censored(family: Any) -> Simulate:
    """Each value lies in an interval of width 1 that ends at "y"."""

    def simulate(rng: np.random.Generator, size: Size) -> Data:
        high = family.rvs(size.rows, rng) + rng.random(size.rows)
        return {"low": high - 1, "y": high}

    return simulate


def truncated(family: Any) -> Simulate:
    """Each value is above its row's "entry"."""

    def simulate(rng: np.random.Generator, size: Size) -> Data:
        share = rng.uniform(0.01, 0.5, size.rows)
        return {"entry": family.ppf(share), "y": family.ppf(rng.uniform(share, 1))}

    return simulate


def without_zeros(family: Any) -> Simulate:
    def simulate(rng: np.random.Generator, size: Size) -> Data:
        y = family.rvs(2 * size.rows, rng)
        return {"y": y[y > 0][: size.rows].astype(float)}

    return simulate
