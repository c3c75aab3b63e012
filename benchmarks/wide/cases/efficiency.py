"""The Weibull model's Cramér-Rao bound, for which the size counts draws, and a study of it."""

import numpy as np

import mle_jax as mle
from benchmarks import weibull
from benchmarks.wide.case import Case
from benchmarks.workload import OURS, Answer, Call, Data, Size
from benchmarks.workloads.efficiency import WORKLOAD as STUDY
from benchmarks.workloads.efficiency import sample
from mle_jax.results import Floats

SPREAD = 3.0  # About what one draw adds to the log of a variance, as a standard deviation.
BLOCK = 2**14  # Draws that stay in the cache.


def answer(variances: Floats, size: Size) -> Answer:
    return Answer(np.log(variances), np.full(2, SPREAD), replicates=size.rows)


def ours(data: Data, size: Size) -> Call:
    """The tolerance is out of reach, so that it makes all the draws that the peer does."""
    truth = {name: mle.positive(value) for name, value in weibull.TRUTH.items()}

    def call() -> Answer:
        bound = mle.efficiency.cramer_rao(
            weibull.log_density, sample, truth, n=1, tolerance=1e-9, max_draws=size.rows
        )
        return answer(np.diag(bound.cov), size)

    return call


def numpy(data: Data, size: Size) -> Call:
    """It is spared the checks that the bound applies."""
    truth = np.array(list(weibull.TRUTH.values()))

    def call() -> Answer:
        rng, information = np.random.default_rng(1), np.zeros((2, 2))
        for _ in range(size.rows // BLOCK):
            scores = weibull.scores(np.log(truth), np.log(weibull.draw(rng, BLOCK)))
            information += scores @ scores.T / size.rows
        return answer(truth**2 * np.diag(np.linalg.inv(information)), size)

    return call


CASES = {
    "efficiency.cramer_rao": Case(
        "Cramér-Rao bound",
        Size(2**23),
        STUDY.simulate,
        {OURS: ours, "numpy": numpy},
        small=Size(2**17),
        quick=Size(2**16),
    ),
    "efficiency.study": Case(
        "Efficiency study, at each power of ten up to the size",
        Size(1_000, fits=500),
        STUDY.simulate,
        STUDY.contenders,
        small=Size(100, fits=100),
        quick=Size(10, fits=100),
    ),
}
