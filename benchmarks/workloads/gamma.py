"""One small fit, where fixed costs are all that count."""

import math
from typing import Any

import numpy as np
from jax.scipy import stats

from benchmarks.model import Model
from benchmarks.peers import minuit_result, minuit_search
from benchmarks.workload import OURS, RECIPE, Call, Data, Size, Workload
from mle_jax.results import Floats


def log_density(params: Any, row: Any) -> Any:
    return stats.gamma.logpdf(row["y"], params["shape"], scale=params["scale"])


MODEL = Model(log_density, {"shape": 1.0, "scale": 1.0}, positive=("shape", "scale"))


def simulate(rng: np.random.Generator, size: Size) -> Data:
    return {"y": rng.gamma(2.5, 1.5, size.rows)}


def iminuit(data: Data, size: Size) -> Call:
    """With a NumPy cost, since at this size numba would never repay its compilation."""
    search = minuit_search()

    def cost(point: Floats, y: Floats) -> float:
        shape, scale = np.exp(point)
        log_normalizer = math.lgamma(shape) + shape * point[1]
        return len(y) * log_normalizer + (y / scale - (shape - 1) * np.log(y)).sum()

    return lambda: MODEL.answer(*minuit_result(search(cost, data["y"], MODEL.free_start)))


WORKLOAD = Workload(
    "Gamma, {rows:,} rows",
    full=Size(1_000),
    quick=Size(1_000),
    simulate=simulate,
    contenders={OURS: MODEL.ours, "iminuit": iminuit, RECIPE: MODEL.recipe},
)
