"""One frame with a response that is drawn from each family, and the fit of each."""

from functools import cache

import numpy as np
import pandas as pd
from scipy import special

from mle_jax import models


def draw(count, seed=0):
    rng = np.random.default_rng(seed)
    x, dose, site = rng.normal(size=count), rng.uniform(1, 9, count), rng.integers(3, size=count)
    g, noise = np.arange(count) // 5, rng.normal(size=count)
    eta = 0.5 * x + 0.3 * np.log(dose) + np.array([0, 0.4, -0.3])[site]
    time, entry = np.exp(eta) * rng.weibull(1.5, count), rng.uniform(0, 0.5, count)
    late = (entry**1.5 + time**1.5) ** (1 / 1.5)
    utility = pd.Series(eta + rng.logistic(size=count)).groupby(g)
    frame = {"x": x, "dose": dose, "site": np.array(["a", "b", "c"])[site], "g": g, "entry": entry}
    return pd.DataFrame(
        frame
        | {
            "y": eta + noise,
            "clipped": (eta + noise).clip(0, 2),
            "flag": eta + rng.logistic(size=count) > 0,
            "above": eta + noise > 0,
            "successes": rng.binomial(7, special.expit(eta)),
            "count": rng.poisson(dose * np.exp(eta)),
            "spread": rng.poisson(np.exp(eta) * rng.gamma(2, 1, count)),
            "zeros": rng.poisson(3 * np.exp(eta)) * (x + rng.logistic(size=count) < 1),
            "size": np.exp(eta) * rng.gamma(3, 1, count),
            "time": late.clip(max=2.5),
            "event": late < 2.5,
            "low": np.floor(np.exp(eta + noise)).clip(max=4),
            "high": np.where(np.exp(eta + noise) < 4, np.ceil(np.exp(eta + noise)), np.inf),
            "grade": np.digitize(eta + rng.logistic(size=count), [-0.5, 1]),
            "choice": (np.outer(eta, [0, 1, -1]) + rng.gumbel(size=(count, 3))).argmax(axis=1),
            "case": utility.rank(ascending=False) <= 2,
            "mixed": eta + rng.normal(size=count)[g] * (1 + x / 2) + rng.logistic(size=count) > 0,
        }
    )


FRAME = draw(1500)
TERMS = "x * site + np.log(dose)"
MODELS = {
    "linear": (models.linear, "y", {}),
    "tobit": (models.tobit, "clipped", {"right": 2}),
    "logistic": (models.logistic, "flag", {}),
    "probit": (models.probit, "above", {}),
    "binomial": (models.logistic, "successes", {"trials": 7}),
    "poisson": (models.poisson, "count", {"exposure": "dose"}),
    "negative_binomial": (models.negative_binomial, "spread", {}),
    "zero_inflated": (models.zero_inflated, "zeros", {}),
    "gamma": (models.gamma, "size", {}),
    "weibull": (models.weibull, "time", {"event": "event", "entry": "entry"}),
    "lognormal": (models.lognormal, "low", {"upper": "high"}),
    "ordinal": (models.ordinal, "grade", {}),
    "multinomial": (models.multinomial, "choice", {}),
    "conditional_logit": (models.conditional_logit, "case", {"by": "g"}),
}


@cache
def fitted(name):
    model, response, keywords = MODELS[name]
    return model(f"{response} ~ {TERMS}" + " | x" * (name == "zero_inflated"), FRAME, **keywords)
