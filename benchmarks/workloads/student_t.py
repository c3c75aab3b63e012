"""A Student-t distribution: few parameters, many rows."""

import math
from typing import Any

import numpy as np
from jax.scipy import stats

from benchmarks.model import Model
from benchmarks.peers import minuit_result, minuit_search, scipy_fit
from benchmarks.workload import OURS, RECIPE, Call, Data, Size, Workload
from mle_jax.results import Floats


def log_density(params: Any, row: Any) -> Any:
    return stats.t.logpdf(row["y"], params["df"], params["loc"], params["scale"])


MODEL = Model(log_density, {"df": 10.0, "loc": 0.0, "scale": 1.0}, positive=("df", "scale"))


def simulate(rng: np.random.Generator, size: Size) -> Data:
    return {"y": 1 + 2 * rng.standard_t(4, size.rows)}


def log_normalizer(df: float, scale: float) -> float:
    return math.lgamma(df / 2) - math.lgamma((df + 1) / 2) + np.log(np.sqrt(df * np.pi) * scale)


def iminuit(data: Data, size: Size) -> Call:
    import numba

    search = minuit_search()

    @numba.njit(parallel=True, fastmath=True)
    def total(y: Floats, loc: float, precision: float) -> float:
        result = 0.0
        for i in numba.prange(len(y)):
            result += np.log(1 + precision * (y[i] - loc) ** 2)
        return result

    def cost(point: Floats, y: Floats) -> float:
        df, loc, scale = np.exp(point[0]), point[1], np.exp(point[2])
        return len(y) * log_normalizer(df, scale) + (df + 1) / 2 * total(y, loc, scale**-2 / df)

    return lambda: MODEL.answer(*minuit_result(search(cost, data["y"], MODEL.free_start)))


def scipy(data: Data, size: Size) -> Call:
    def cost(point: Floats, y: Floats) -> float:
        df, loc, scale = np.exp(point[0]), point[1], np.exp(point[2])
        total = np.log(1 + (y - loc) ** 2 * (scale**-2 / df)).sum()
        return len(y) * log_normalizer(df, scale) + (df + 1) / 2 * total

    return lambda: MODEL.answer(*scipy_fit(cost, data["y"], MODEL.free_start))


WORKLOAD = Workload(
    "Student-t, {rows:,} rows",
    full=Size(1_000_000),
    quick=Size(20_000),
    simulate=simulate,
    contenders={OURS: MODEL.ours, "iminuit": iminuit, "scipy": scipy, RECIPE: MODEL.recipe},
)
