"""Median regression. No contender's errors are comparable, so only the estimates are checked."""

import warnings
from typing import Any

import numpy as np

import mle_jax as mle
from benchmarks.regression import design
from benchmarks.workload import OURS, Answer, Call, Data, Size, Workload
from mle_jax.results import Floats

COLUMNS = 5


def log_density(coef: Any, row: Any) -> Any:
    return -abs(row["y"] - row["x"] @ coef)


def simulate(rng: np.random.Generator, size: Size) -> Data:
    x = design(rng, size.rows, COLUMNS)
    return {"x": x, "y": x.sum(axis=1) + rng.laplace(size=size.rows)}


def answer(coef: Floats, size: Size) -> Answer:
    return Answer(coef, np.full(COLUMNS, size.rows**-0.5))


def ours(data: Data, size: Size) -> Call:
    def call() -> Answer:
        with warnings.catch_warnings(action="ignore", category=mle.FitWarning):
            fit = mle.fit(log_density, data, np.zeros(COLUMNS))
        return answer(fit.values, size)._replace(passes=fit.passes)

    return call


def statsmodels(data: Data, size: Size) -> Call:
    from statsmodels.regression.quantile_regression import QuantReg

    return lambda: answer(QuantReg(data["y"], data["x"]).fit().params, size)


WORKLOAD = Workload(
    f"Median regression, {{rows:,}} × {COLUMNS}",
    full=Size(20_000),
    quick=Size(2_000),
    simulate=simulate,
    contenders={OURS: ours, "statsmodels": statsmodels},
)
