"""An efficiency study of the Weibull model: simulate, fit from the truth, and tabulate.

The loop is spared the Cramér-Rao bound and the generalization error, which the study also finds.
"""

from typing import Any

import jax
import numpy as np
from scipy.special import ndtri

import mle_jax as mle
from benchmarks.peers import scipy_fit
from benchmarks.weibull import TRUTH, draw, log_density, numpy_cost
from benchmarks.workload import OURS, Answer, Call, Data, Size, Workload
from mle_jax.results import Floats

LEVEL = 0.95


def sample(key: jax.Array, params: Any) -> jax.Array:
    return params["scale"] * jax.random.exponential(key) ** (1 / params["shape"])


def sizes(largest: int) -> list[int]:
    return [10**power for power in range(1, len(str(largest - 1)))] + [largest]


def answer(bias: Floats, variance: Floats, coverage: Floats, replicates: int) -> Answer:
    """Two means over the replicates, each with the standard deviation of one replicate."""
    spreads = np.sqrt([variance, np.full_like(coverage, LEVEL * (1 - LEVEL))])
    return Answer(np.array([bias, coverage]), spreads, replicates=replicates)


def ours(data: Data, size: Size) -> Call:
    import pandas  # noqa: F401  to_frame would import it while being timed.

    truth = {name: mle.positive(value) for name, value in TRUTH.items()}
    order = [(n, name) for n in sizes(size.rows) for name in TRUTH]

    def call() -> Answer:
        study = mle.efficiency.study(
            log_density, sample, truth, sizes=sizes(size.rows), replicates=size.fits
        )
        table = study.to_frame().set_index(["n", "parameter"]).loc[order]
        bias, variance, coverage = table[["bias", "variance", "coverage"]].to_numpy().T
        return answer(bias, variance, coverage, size.fits)

    return call


def scipy(data: Data, size: Size) -> Call:
    truth = np.log(list(TRUTH.values()))

    def tabulate(rng: np.random.Generator, n: int) -> list[Floats]:
        fits = [scipy_fit(numpy_cost, np.log(draw(rng, n)), truth) for _ in range(size.fits)]
        points, errors, _ = map(np.array, zip(*fits, strict=True))
        misses = np.exp(points) - np.exp(truth)
        is_covered = np.abs(points - truth) < ndtri((1 + LEVEL) / 2) * errors
        return [misses.mean(axis=0), misses.var(axis=0), is_covered.mean(axis=0)]

    def call() -> Answer:
        rng = np.random.default_rng(1)
        bias, variance, coverage = np.hstack([tabulate(rng, n) for n in sizes(size.rows)])
        return answer(bias, variance, coverage, size.fits)

    return call


WORKLOAD = Workload(
    "Efficiency study, sizes 10 to {rows:,}, {fits:,} replicates",
    full=Size(10_000, fits=2_000),
    quick=Size(100, fits=200),
    simulate=lambda rng, size: {},
    contenders={OURS: ours, "scipy": scipy},
)
