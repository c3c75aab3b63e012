"""All 95 % profile intervals of a mixture of two normals, which has five parameters.

The fit comes first and is not timed, nor is what it compiles, on either side.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.scipy import stats
from scipy.special import expit, ndtri

import mle_jax as mle
from benchmarks.peers import minuit_search
from benchmarks.workload import OURS, Answer, Call, Data, Size, Workload
from mle_jax.results import Floats


def log_density(params: Any, row: Any) -> Any:
    first, second = stats.norm.logpdf(row["y"], params["loc"], params["scale"])
    return jnp.logaddexp(jnp.log(params["share"]) + first, jnp.log1p(-params["share"]) + second)


def simulate(rng: np.random.Generator, size: Size) -> Data:
    is_first = rng.random(size.rows) < 0.3
    return {"y": rng.normal(np.where(is_first, -1.5, 1.5), np.where(is_first, 0.7, 1.2))}


def answer(ends: Floats, passes: float | None = None) -> Answer:
    """The ends of each interval, with the standard error that its width implies."""
    return Answer(ends, np.diff(ends).repeat(2, axis=1) / (2 * ndtri(0.975)), passes)


def ours(data: Data, size: Size) -> Call:
    import pandas  # noqa: F401  confint would import it while being timed.

    init = {
        "share": mle.bounded(0.5, 0, 1),
        "loc": np.array([-1.0, 1.0]),
        "scale": mle.positive(np.ones(2)),
    }
    fit = mle.fit(log_density, data, init)
    return lambda: answer(fit.confint(method="profile").to_numpy())


def minos(data: Data, size: Size) -> Call:
    import numba
    import scipy.stats  # noqa: F401  MINOS would import it while being timed.

    @numba.njit(parallel=True, fastmath=True)
    def cost(point: Floats, y: Floats) -> float:
        share, loc_1, loc_2 = 1 / (1 + np.exp(-point[0])), point[1], point[2]
        rate_1, rate_2, total = np.exp(-point[3]), np.exp(-point[4]), 0.0
        for i in numba.prange(len(y)):
            first = share * rate_1 * np.exp(-0.5 * (rate_1 * (y[i] - loc_1)) ** 2)
            second = (1 - share) * rate_2 * np.exp(-0.5 * (rate_2 * (y[i] - loc_2)) ** 2)
            total -= np.log(first + second)
        return total

    minuit = minuit_search()(cost, data["y"], np.array([0.0, -1.0, 1.0, 0.0, 0.0]))

    def call() -> Answer:
        before = minuit.nfcn
        reach = [(found.lower, found.upper) for found in minuit.minos(cl=0.95).merrors.values()]
        ends = np.array(minuit.values)[:, None] + reach
        return answer(
            np.vstack([expit(ends[0]), ends[1:3], np.exp(ends[3:])]), minuit.nfcn - before
        )

    return call


WORKLOAD = Workload(
    "Five profile intervals, {rows:,} rows",
    full=Size(100_000),
    quick=Size(5_000),
    simulate=simulate,
    contenders={OURS: ours, "iminuit": minos},
)
