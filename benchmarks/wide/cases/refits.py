"""Inference that fits again: profiles, the bootstrap and the information matrix test.

The first fit is not timed, nor is what it compiles, on either side.
"""

import numpy as np

import mle_jax as mle
from benchmarks import weibull
from benchmarks.peers import minuit_result, minuit_search
from benchmarks.wide.case import Case
from benchmarks.workload import OURS, Answer, Call, Data, Size
from benchmarks.workloads import bootstrap, efficiency, profiles
from mle_jax.results import Floats


def answer(statistic: float, pvalue: float, size: Size) -> Answer:
    """The statistic is not random, and one replicate's part in the p-value varies by under 0.5."""
    values = np.array([np.sqrt(size.rows * statistic), pvalue])
    return Answer(values, np.array([0.1, 0.5]), replicates=size.fits)


def ours(data: Data, size: Size) -> Call:
    fit = mle.fit(weibull.log_density, data["y"], weibull.MODEL.init)

    def call() -> Answer:
        test = fit.information_matrix_test(efficiency.sample, size.fits)
        return answer(test.statistic, test.pvalue, size)

    return call


def iminuit(data: Data, size: Size) -> Call:
    search, cost, observed = minuit_search(), weibull.numba_cost(), np.log(data["y"])
    start, steps, _ = minuit_result(search(cost, observed, weibull.MODEL.free_start))

    def disagreement(log_y: Floats) -> float:
        minuit = search(cost, log_y, start, steps)
        scores = weibull.scores(np.array(minuit.values), log_y)
        ratios = np.linalg.eigvals(np.array(minuit.covariance) @ scores @ scores.T)
        return (np.log(ratios.real) ** 2).sum()

    def call() -> Answer:
        draws = np.random.default_rng(1).weibull(np.exp(start[0]), (size.fits, size.rows))
        statistic = disagreement(observed)
        larger = sum(disagreement(log_y) >= statistic for log_y in start[1] + np.log(draws))
        return answer(statistic, (1 + larger) / (1 + size.fits), size)

    return call


FEW = {"small": Size(200, fits=200), "quick": Size(100, fits=50)}
CASES = {
    "interval.profile": Case(
        "Five profile intervals", Size(100_000), profiles.simulate, profiles.WORKLOAD.contenders
    ),
    "interval.bootstrap": Case(
        "Bootstrap",
        Size(2_000, fits=1_000),
        bootstrap.simulate,
        bootstrap.WORKLOAD.contenders,
        **FEW,
    ),
    "test.information_matrix": Case(
        "Information matrix test",
        Size(2_000, fits=500),
        bootstrap.simulate,
        {OURS: ours, "iminuit": iminuit},
        **FEW,
    ),
}
