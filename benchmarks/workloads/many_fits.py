"""Thousands of small data sets, each with its own estimates and standard errors."""

import numpy as np

import mle_jax as mle
from benchmarks.peers import minuit_result, minuit_search
from benchmarks.weibull import MODEL, draw, numba_cost
from benchmarks.workload import OURS, Answer, Call, Data, Size, Workload


def simulate(rng: np.random.Generator, size: Size) -> Data:
    return {"y": draw(rng, size.fits, size.rows)}


def ours(data: Data, size: Size) -> Call:
    def call() -> Answer:
        fits = mle.fit_many(MODEL.log_density, data["y"], MODEL.init)
        return Answer(fits.estimates, fits.errors)

    return call


def iminuit(data: Data, size: Size) -> Call:
    search, cost, start = minuit_search(), numba_cost(), MODEL.free_start

    def call() -> Answer:
        results = [minuit_result(search(cost, log_y, start)) for log_y in np.log(data["y"])]
        points, errors, evaluations = map(np.array, zip(*results, strict=True))
        return MODEL.answer(points, errors, evaluations.mean())

    return call


WORKLOAD = Workload(
    "{fits:,} Weibull fits of {rows:,} rows",
    full=Size(100, fits=10_000),
    quick=Size(100, fits=500),
    simulate=simulate,
    contenders={OURS: ours, "iminuit": iminuit},
)
