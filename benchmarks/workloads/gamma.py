"""One small fit, where fixed costs are all that count."""

import math
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax.scipy import stats

import mle_jax as mle
from benchmarks.model import Model
from benchmarks.peers import minuit_result, minuit_search
from benchmarks.workload import OURS, RECIPE, Answer, Call, Data, Size, Workload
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


def jitted(data: Data, size: Size) -> Call:
    jax.config.update("jax_enable_x64", True)
    solve = jax.jit(lambda data: mle.solve(log_density, data, MODEL.init))

    def call() -> Answer:
        found = solve(data)
        values, errors = ([tree[name] for name in MODEL.start] for tree in found[:2])
        return Answer(np.array(values), np.array(errors))

    return call


WORKLOAD = Workload(
    "Gamma, {rows:,} rows",
    full=Size(1_000),
    quick=Size(1_000),
    simulate=simulate,
    contenders={OURS: MODEL.ours, "iminuit": iminuit, RECIPE: MODEL.recipe},
)
JITTED = replace(
    WORKLOAD,
    title="Gamma by a jitted solve, {rows:,} rows",
    contenders={OURS: jitted, "iminuit": iminuit},
)
