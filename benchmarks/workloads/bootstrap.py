"""Refits of resampled rows, each from the maximum, compared by their mean and spread.

The fit comes first and is not timed, nor is what it compiles, on either side.
"""

import numpy as np

import mle_jax as mle
from benchmarks.peers import minuit_result, minuit_search
from benchmarks.weibull import MODEL, draw, numba_cost
from benchmarks.workload import OURS, Answer, Call, Data, Size, Workload
from mle_jax.results import Floats


def simulate(rng: np.random.Generator, size: Size) -> Data:
    return {"y": draw(rng, size.rows)}


def answer(estimates: Floats) -> Answer:
    return Answer(estimates.mean(axis=0), estimates.std(axis=0), replicates=len(estimates))


def ours(data: Data, size: Size) -> Call:
    fit = mle.fit(MODEL.log_density, data["y"], MODEL.init)
    return lambda: answer(fit.bootstrap(size.fits).values)


def iminuit(data: Data, size: Size) -> Call:
    search, cost, log_y = minuit_search(), numba_cost(), np.log(data["y"])
    start, steps, _ = minuit_result(search(cost, log_y, MODEL.free_start))

    def call() -> Answer:
        resamples = np.random.default_rng(1).choice(log_y, (size.fits, size.rows))
        points = [list(search(cost, rows, start, steps, hesse=False).values) for rows in resamples]
        return answer(np.exp(points))

    return call


WORKLOAD = Workload(
    "{fits:,} bootstrap refits of {rows:,} rows",
    full=Size(1_000, fits=1_000),
    quick=Size(1_000, fits=200),
    simulate=simulate,
    contenders={OURS: ours, "iminuit": iminuit},
)
