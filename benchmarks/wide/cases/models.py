"""Every formula model, on five covariates, with standard errors."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.special import gammaln, log_ndtr, ndtr

from benchmarks.model import Model
from benchmarks.wide import frames, regressors
from benchmarks.wide.case import Case
from benchmarks.wide.frames import FORMULA, LEVELS, SLOPES, matrix
from benchmarks.wide.minimizers import Likelihood, Total, minimizers
from benchmarks.workload import OURS, Contender, Data, Size
from mle_jax.results import Floats


def negative_binomial(frame: Data) -> Total:
    x, y = matrix(frame), frame["y"].to_numpy(float)
    tally = np.bincount(frame["y"])

    def total(point: Floats) -> float:
        size, eta = np.exp(-point[-1]), x @ point[:-1] + point[-1]
        ways = tally @ (gammaln(np.arange(len(tally)) + size) - gammaln(size))
        return (y + size) @ np.log(1 + np.exp(eta)) - y @ eta - ways

    return total


def weibull(frame: Data) -> Total:
    x, log_y, event = matrix(frame), np.log(frame["y"].to_numpy()), frame["event"].to_numpy(float)
    events = event.sum()

    def total(point: Floats) -> float:
        z = np.exp(point[-1]) * (log_y - x @ point[:-1])
        return np.exp(z).sum() - event @ z - events * point[-1]

    return total


def lognormal(frame: Data) -> Total:
    x = matrix(frame)
    with np.errstate(divide="ignore"):
        ends = np.log(frame[["y", "upper"]].to_numpy().T)

    def total(point: Floats) -> float:
        below, above = ndtr((ends - x @ point[:-1]) * np.exp(-point[-1]))
        return -np.log((above - below).clip(1e-300)).sum()

    return total


def tobit(frame: Data) -> Total:
    x, y = matrix(frame), frame["y"].to_numpy()
    hidden, seen, y = x[y <= 0], x[y > 0], y[y > 0]

    def total(point: Floats) -> float:
        coef, sigma = point[:-1], np.exp(point[-1])
        misses, tails = y - seen @ coef, log_ndtr(hidden @ (-coef / sigma))
        return misses @ misses / (2 * sigma**2) + len(y) * point[-1] - tails.sum()

    return total


def ordinal(frame: Data) -> Total:
    x, y = frame[SLOPES].to_numpy(), frame["y"].to_numpy()
    parts = [x[y == level] for level in range(LEVELS)]

    def total(point: Floats) -> float:
        coef, odds = point[: len(SLOPES)], np.exp(-np.r_[-np.inf, point[len(SLOPES) :], np.inf])
        result = 0.0
        for level, part in enumerate(parts):
            risk = np.exp(part @ coef)
            chance = 1 / (1 + odds[level + 1] * risk) - 1 / (1 + odds[level] * risk)
            result -= np.log(chance.clip(1e-300)).sum()
        return result

    return total


def conditional_logit(frame: Data) -> Total:
    x, sets = frame[SLOPES].to_numpy(), frame["set"].factorize()[0]
    chosen = frame["y"].to_numpy() @ x
    return lambda coef: np.log(np.bincount(sets, np.exp(x @ coef))).sum() - chosen @ coef


def scipy(likelihood: Likelihood, *positive: str, **start: Any) -> dict[str, Contender]:
    """From `start`, and 1 for what is `positive`. Here iminuit is hardly ever faster."""
    model = Model(None, start | dict.fromkeys(positive, 1.0), positive)
    return {"scipy": minimizers(model, likelihood)["scipy"]}


def sklearn(model: str, inference: Callable) -> dict[str, Contender]:
    return {"scikit-learn": partial(regressors.scikit_learn, model, inference)}


def statsmodels(model: str) -> dict[str, Contender]:
    return {"statsmodels": partial(regressors.statsmodels, model)}


ZEROS, CUTS = np.zeros(1 + len(SLOPES)), np.linspace(-1, 1, LEVELS - 1)
# The rows of the large frame, its response, and the peers.
MODELS = {
    "linear": (600_000, frames.normal, {"statsmodels": regressors.statsmodels_linear}),
    "logistic": (600_000, frames.binary, sklearn("LogisticRegression", regressors.logistic)),
    "probit": (600_000, frames.binary, statsmodels("probit")),
    "poisson": (600_000, frames.counts, sklearn("PoissonRegressor", regressors.poisson)),
    "negative_binomial": (
        200_000,
        frames.overdispersed,
        statsmodels("negativebinomial") | scipy(negative_binomial, "dispersion", coef=ZEROS),
    ),
    "zero_inflated": (200_000, frames.extra_zeros, {"statsmodels": regressors.statsmodels_zeros}),
    "gamma": (600_000, frames.amounts, sklearn("GammaRegressor", regressors.gamma)),
    "weibull": (400_000, frames.times, scipy(weibull, "shape", coef=ZEROS)),
    "lognormal": (200_000, frames.intervals, scipy(lognormal, "sigma", coef=ZEROS)),
    "tobit": (300_000, frames.floored, scipy(tobit, "sigma", coef=ZEROS)),
    "multinomial": (
        300_000,
        frames.categories,
        statsmodels("mnlogit") | sklearn("LogisticRegression", regressors.multinomial),
    ),
    "ordinal": (300_000, frames.grades, scipy(ordinal, coef=ZEROS[1:], cuts=CUTS)),
    "conditional_logit": (400_000, frames.choices, scipy(conditional_logit, coef=ZEROS[1:])),
}
OPTIONS = {
    "zero_inflated": {"formula": f"{FORMULA} | z"},
    "weibull": {"event": "event"},
    "lognormal": {"upper": "upper"},
    "conditional_logit": {"by": "set"},
}
CASES = {
    f"models.{model}": Case(
        f"{model.replace('_', ' ').capitalize()} formula",
        Size(rows),
        partial(frames.simulate, response),
        {OURS: partial(regressors.ours, model, **OPTIONS.get(model, {})), **peers},
    )
    for model, (rows, response, peers) in MODELS.items()
}
CASES["models.firth"] = Case(
    "Logistic formula with Firth's penalty",
    Size(400_000),
    partial(frames.simulate, frames.binary),
    {OURS: partial(regressors.ours, "logistic", penalty="firth"), "numpy": regressors.firth},
)
