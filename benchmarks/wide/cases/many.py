"""Data that comes in pieces: a fit for each, or one fit of a stream of them."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import mle_jax as mle
from benchmarks.wide import frames, regressors
from benchmarks.wide.case import Case
from benchmarks.wide.frames import SLOPES, matrix
from benchmarks.workload import OURS, Answer, Call, Data, Size
from benchmarks.workloads import many_fits

START, CHUNKS = np.zeros(1 + len(SLOPES)), 20


def predictor(coef: Any, row: Any) -> Any:
    return jnp.array([1, *(row[name] for name in SLOPES)]) @ coef


def poisson(coef: Any, row: Any) -> Any:
    return row["y"] * predictor(coef, row) - jnp.exp(predictor(coef, row))


def logistic(coef: Any, row: Any) -> Any:
    return jax.nn.log_sigmoid((2 * row["y"] - 1) * predictor(coef, row))


def simulate_groups(rng: np.random.Generator, size: Size) -> Data:
    return frames.simulate(frames.counts, rng, size, group=(size.fits, size.rows))


def our_groups(data: Data, size: Size) -> Call:
    def call() -> Answer:
        fits = mle.fit_many(poisson, data, START, by="group", cov_type="robust")
        return Answer(fits.estimates, fits.errors)

    return call


def statsmodels_groups(data: Data, size: Size) -> Call:
    from statsmodels.discrete.discrete_model import Poisson

    options = regressors.newton(size.rows) | {"cov_type": "HC0"}

    def call() -> Answer:
        x, y = matrix(data), data["y"].to_numpy()
        fits = [
            Poisson(y[rows], x[rows], hasconst=True, check_rank=False).fit(START, **options)
            for rows in data.groupby("group").indices.values()
        ]
        return Answer(np.array([fit.params for fit in fits]), np.array([fit.bse for fit in fits]))

    return call


def chunks(frame: Data) -> list[Data]:
    step = len(frame) // CHUNKS
    return [frame[start : start + step] for start in range(0, len(frame), step)]


def our_stream(data: Data, size: Size) -> Call:
    pieces = chunks(data)

    def call() -> Answer:
        fit = mle.fit(logistic, mle.stream(lambda: iter(pieces)), START)
        return Answer(fit.values, fit.errors, fit.passes)

    return call


def scikit_learn_stream(data: Data, size: Size) -> Call:
    """It joins the chunks, and so is spared the bound on memory."""
    pieces = chunks(data)
    fit = regressors.scikit_learn_search("LogisticRegression", regressors.logistic)
    return lambda: fit(pd.concat(pieces))


FEW = {"small": Size(100, fits=20), "quick": Size(100, fits=10)}
CASES = {
    "many.plain": Case(
        "Weibull fits",
        Size(100, fits=5_000),
        many_fits.simulate,
        many_fits.WORKLOAD.contenders,
        **FEW,
    ),
    "many.robust": Case(
        "Poisson regressions by group, robust errors",
        Size(100, fits=1_500),
        simulate_groups,
        {OURS: our_groups, "statsmodels": statsmodels_groups},
        **FEW,
    ),
    "stream": Case(
        f"Logistic regression of a stream of {CHUNKS} chunks",
        Size(1_000_000),
        partial(frames.simulate, frames.binary),
        {OURS: our_stream, "scikit-learn": scikit_learn_stream},
    ),
}
