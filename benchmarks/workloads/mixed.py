"""Random effects by Laplace's method, compared by their coefficients and their log-likelihood."""

from functools import partial
from typing import Any

import numpy as np
from scipy import special

import mle_jax as mle
from benchmarks.r import in_r
from benchmarks.workload import OURS, Answer, Call, Contender, Data, Size, Workload
from mle_jax.results import Floats

FIXED = "y ~ x + w + v"
ROWS_A_GROUP = 20
# Stands in for an error, so that log-likelihoods must agree to 0.05 of it.
NATS = 1.0


def grouped(rng: np.random.Generator, size: Size, slope: float, is_binary: bool) -> Data:
    """`v` varies between the groups only."""
    groups = size.rows // ROWS_A_GROUP
    g, (x, w) = rng.integers(groups, size=size.rows), rng.normal(size=(2, size.rows))
    v, first, second = rng.normal(size=(3, groups))[:, g]
    eta = -0.3 + 0.6 * x - 0.4 * w + 0.3 * v + first + slope * (0.4 * first + 0.9 * second) * x
    y = rng.random(size.rows) < special.expit(eta) if is_binary else rng.normal(eta)
    return {"y": y.astype(float), "x": x, "w": w, "v": v, "g": g}


def crossed(rng: np.random.Generator, size: Size) -> Data:
    """Students rate lecturers, some far more often than others, in 28 kinds of course."""
    counts = {"student": size.rows * 3 // 73, "lecturer": size.rows * 11 // 730, "course": 28}
    data = dict(zip("xwv", rng.normal(size=(3, size.rows)), strict=True))
    data["y"] = rng.normal(3 + 0.2 * data["x"], 1.2)
    for (name, count), sd in zip(counts.items(), (0.3, 0.5, 0.1), strict=True):
        data[name] = rng.choice(count, size.rows, p=rng.dirichlet(np.full(count, 2.0)))
        data["y"] += rng.normal(0, sd, count)[data[name]]
    return data


def answer(coef: Floats, errors: Floats, loglik: Any, passes: float | None = None) -> Answer:
    return Answer(np.append(coef, loglik), np.append(errors, NATS), passes)


def ours(model: str, random: str) -> Contender:
    def contender(data: Data, size: Size) -> Call:
        def call() -> Answer:
            fit = getattr(mle.models, model)(f"{FIXED} + {random}", data, nodes=1)
            return answer(fit.params["coef"], fit.stderr["coef"], fit.loglik, fit.passes)

        return call

    return contender


def of_r(package: str, fit: str) -> Contender:
    table = "coef(summary(fit))" + "$cond" * (package == "glmmTMB")

    def contender(data: Data, size: Size) -> Call:
        run = in_r(package, f"fit <- {fit}; c({table}[, 1:2], logLik(fit))", data)
        return lambda: answer(*np.split(run(), [4, 8]))

    return contender


def lmer(random: str) -> Contender:
    """Without the derivatives that it takes only to check its convergence."""
    control = "lmerControl(calc.derivs = FALSE)"
    return of_r("lme4", f"lmer({FIXED} + {random}, frame, REML = FALSE, control = {control})")


def glmm_tmb(random: str) -> Contender:
    return of_r("glmmTMB", f"glmmTMB({FIXED} + {random}, frame, binomial)")


def gpboost(data: Data, size: Size) -> Call:
    from gpboost import GPModel

    x = np.column_stack([np.ones(size.rows), data["x"], data["w"], data["v"]])

    def call() -> Answer:
        model = GPModel(group_data=data["g"], likelihood="bernoulli_logit")
        model.fit(data["y"], x, params={"delta_rel_conv": 1e-9})
        coef, errors = np.asarray(model.get_coef(std_err=True))
        return answer(coef, errors, -model.get_current_neg_log_likelihood())

    return call


INTERCEPT, SLOPE = "(1 | g)", "(1 + x | g)"
CROSSED = "(1 | student) + (1 | lecturer) + (1 | course)"
FULL, QUICK = Size(200_000), Size(4_000)
WORKLOADS = {
    "mixed_logistic": Workload(
        "Logistic with a random intercept, {rows:,} rows in groups of 20",
        FULL,
        QUICK,
        partial(grouped, slope=0.0, is_binary=True),
        {OURS: ours("logistic", INTERCEPT), "gpboost": gpboost, "glmmTMB": glmm_tmb(INTERCEPT)},
    ),
    "mixed_slopes": Workload(
        "Logistic with a correlated random slope, {rows:,} rows in groups of 20",
        FULL,
        QUICK,
        partial(grouped, slope=0.6, is_binary=True),
        {OURS: ours("logistic", SLOPE), "glmmTMB": glmm_tmb(SLOPE)},
    ),
    "mixed_linear": Workload(
        "Gaussian with a correlated random slope, {rows:,} rows in groups of 20",
        FULL,
        QUICK,
        partial(grouped, slope=0.6, is_binary=False),
        {OURS: ours("linear", SLOPE), "lmer": lmer(SLOPE)},
    ),
    "mixed_crossed": Workload(
        "Gaussian with three crossed factors, {rows:,} rows",
        Size(73_000),
        Size(7_300),
        crossed,
        {OURS: ours("linear", CROSSED), "lmer": lmer(CROSSED)},
    ),
}
