"""Regressions with a formula for the dispersion, and a user's own family beside a built-in one."""

from typing import Any

import numpy as np
from jax.scipy import stats
from scipy import special

import mle_jax as mle
from benchmarks.workload import OURS, Answer, Call, Contender, Data, Size, Workload
from benchmarks.workloads.mixed import FIXED, answer, of_r

POWER = 1.4


def covariates(rng: np.random.Generator, size: Size) -> tuple[Data, Any]:
    x, w, v = rng.normal(size=(3, size.rows))
    return {"x": x, "w": w, "v": v}, 0.3 + 0.5 * x - 0.3 * w + 0.2 * v


def shares(rng: np.random.Generator, size: Size) -> Data:
    data, eta = covariates(rng, size)
    mean, precision = special.expit(eta), np.exp(3 + 0.3 * data["w"])
    return data | {"y": rng.beta(mean * precision, (1 - mean) * precision)}


def amounts(rng: np.random.Generator, size: Size) -> Data:
    """Sums of a Poisson number of gamma amounts, which are Tweedie."""
    data, eta = covariates(rng, size)
    mean, dispersion = np.exp(eta), np.exp(0.2 + 0.3 * data["w"])
    events = rng.poisson(mean ** (2 - POWER) / (dispersion * (2 - POWER)))
    scale = dispersion * (POWER - 1) * mean ** (POWER - 1)
    return data | {"y": rng.gamma(events * (2 - POWER) / (POWER - 1), scale)}


def counts(rng: np.random.Generator, size: Size) -> Data:
    data, eta = covariates(rng, size)
    return data | {"y": rng.poisson(np.exp(eta))}


def ours(family: Any, *modelled: str) -> Contender:
    def contender(data: Data, size: Size) -> Call:
        def call() -> Answer:
            fit = mle.models.regression(
                family, FIXED, data, formulas=dict.fromkeys(modelled, "~ w")
            )
            return answer(fit.params["coef"], fit.stderr["coef"], fit.loglik, fit.passes)

        return call

    return contender


def glmm_tmb(family: str) -> Contender:
    return of_r("glmmTMB", f"glmmTMB({FIXED}, frame, {family}, dispformula = ~ w)")


def own_poisson(data: Data, size: Size) -> Call:
    def poisson(y: Any, rate: Any) -> Any:
        return stats.poisson.logpmf(y, rate)

    return ours(mle.models.family(poisson, {"rate": "log"}, mle.efficiency.integers(0)))(data, size)


FULL, QUICK = Size(200_000), Size(2_000)
WORKLOADS = {
    "beta": Workload(
        "Beta regression with a formula for the precision, {rows:,} rows",
        FULL,
        QUICK,
        shares,
        {OURS: ours("beta", "precision"), "glmmTMB": glmm_tmb("beta_family")},
    ),
    "tweedie": Workload(
        "Tweedie regression with a formula for the dispersion, {rows:,} rows",
        FULL,
        QUICK,
        amounts,
        {OURS: ours("tweedie", "dispersion"), "glmmTMB": glmm_tmb("tweedie")},
    ),
    "own_poisson": Workload(
        "A user's own Poisson family, {rows:,} rows",
        FULL,
        QUICK,
        counts,
        {OURS: own_poisson, "built-in": ours("poisson")},
    ),
}
