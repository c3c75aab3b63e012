"""Right models whose scores are hard to judge, for the rate of false alarms."""

import warnings
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats
from scipy import special

import mle_jax as mle
from mle_jax import models

LOCATION_SCALE = {"m": 0.0, "s": mle.positive(1.0)}


def normal(p, x):
    return stats.norm.logpdf(x, p["m"], p["s"])


def linear(p, row):
    return stats.norm.logpdf(row["y"], p["a"] + p["b"] * row["x"], p["s"])


def poisson(p, row):
    return stats.poisson.logpmf(row["y"], jnp.exp(p["a"] + p["b"] * row["x"]))


def binomial(p, row):
    logit = p["a"] + p["b"] * row["x"]
    return row["y"] * logit - row["trials"] * jax.nn.softplus(logit)


def mixture(p, x):
    return jax.nn.logsumexp(jnp.log(p["w"]) + stats.norm.logpdf(x, p["m"], p["s"]))


def censored(p, row):
    log_hazard = p["k"] * (jnp.log(row["t"]) - p["a"])
    return row["event"] * (jnp.log(p["k"]) + log_hazard) - jnp.exp(log_hazard)


def peak(p, x):
    return jnp.log(p["signal"] * stats.norm.pdf(x, p["mass"], 0.05) + p["background"] / 2)


COVARIATES = {
    "normal": lambda rng, size: rng.normal(size=size),
    "lognormal": lambda rng, size: rng.lognormal(sigma=1.5, size=size) / 10,
    "rare dummy": lambda rng, size: np.broadcast_to(np.arange(size[-1]) < 4, size) * 1.0,
    "three values": lambda rng, size: rng.integers(-1, 2, size) * 1.0,
}


def _linear(covariate, rng, size):
    x = COVARIATES[covariate](rng, size)
    init = {"a": 0.0, "b": 1.0, "s": mle.positive(1.0)}
    return mle.fit_many(linear, {"x": x, "y": x + rng.normal(size=size)}, init)


def _poisson(covariate, mean, rng, size, **keywords):
    x = COVARIATES[covariate](rng, size).clip(max=10)
    data = {"x": x, "y": rng.poisson(mean * np.exp(0.3 * x))}
    return mle.fit_many(poisson, data, {"a": np.log(mean), "b": 0.3}, **keywords)


def _binomial(a, b, trials, rng, size):
    x = rng.normal(size=size)
    data = {"x": x, "y": rng.binomial(trials, special.expit(a + b * x)), "trials": 0 * x + trials}
    return mle.fit_many(binomial, data, {"a": a, "b": b})


def _mixture(rng, size):
    x = rng.normal(size=size) + 4 * (rng.random(size) < 0.2)
    init = {"w": mle.simplex(np.array([0.8, 0.2])), "m": np.array([0.0, 4.0])}
    return mle.fit_many(mixture, x, init | {"s": mle.positive(1.0)})


def _censored(rng, size):
    t = rng.weibull(1.5, size)
    data = {"t": t.clip(max=0.5), "event": 1.0 * (t < 0.5)}
    return mle.fit_many(censored, data, {"a": 0.0, "k": mle.positive(1.5)})


def _binned(rng, size):
    def log_chance(p, row):
        ends = stats.norm.cdf(jnp.stack([row["low"], row["low"] + 1]), p["m"], p["s"])
        return jnp.log(ends[1] - ends[0])

    low = np.arange(-5.0, 5.0)
    chances = special.ndtr(low + 1) - special.ndtr(low)
    counts = rng.multinomial(size[1], chances / chances.sum(), size[0])
    data = {"low": low + 0 * counts, "count": counts}
    return mle.fit_many(log_chance, data, LOCATION_SCALE, freq_weights="count")


def _extended(rng, size):
    counts = rng.poisson(size[1], size[0])
    x = rng.uniform(-1, 1, counts.sum())
    x = np.where(rng.random(len(x)) < 0.2, 0.05 * rng.normal(size=len(x)), x)
    init = {"signal": mle.positive(0.2 * size[1]), "background": mle.positive(0.8 * size[1])}
    return mle.fit_many(
        peak,
        x,
        init | {"mass": mle.bounded(0.0, -0.2, 0.2)},
        by=np.arange(size[0]).repeat(counts),
        expected_count=lambda p: p["signal"] + p["background"],
    )


def _of_sample(log_density, draw, init, rng, size):
    return mle.fit_many(log_density, draw(rng, size), init)


# Each fits a stack of data sets of a size (data sets, rows).
STACKED: dict[str, Callable] = {
    "normal": partial(_of_sample, normal, lambda rng, size: rng.normal(size=size), LOCATION_SCALE),
    "exponential": partial(
        _of_sample,
        lambda rate, x: jnp.log(rate) - rate * x,
        lambda rng, size: rng.exponential(size=size),
        mle.positive(1.0),
    ),
    "gamma": partial(
        _of_sample,
        lambda p, x: stats.gamma.logpdf(x, p["k"], scale=p["s"]),
        lambda rng, size: rng.gamma(0.5, size=size),
        {"k": mle.positive(0.5), "s": mle.positive(1.0)},
    ),
    "Cauchy": partial(
        _of_sample,
        lambda p, x: stats.cauchy.logpdf(x, p["m"], p["s"]),
        lambda rng, size: rng.standard_cauchy(size),
        LOCATION_SCALE,
    ),
    "Cauchy location": partial(
        _of_sample,
        lambda m, x: stats.cauchy.logpdf(x, m),
        lambda rng, size: rng.standard_cauchy(size),
        0.0,
    ),
    "Student-t": partial(
        _of_sample,
        lambda p, x: stats.t.logpdf(x, p["df"], p["m"], p["s"]),
        lambda rng, size: rng.standard_t(3, size),
        LOCATION_SCALE | {"df": mle.bounded(3.0, 0.5, 50)},
    ),
    "extreme values": partial(
        _of_sample,
        lambda p, x: mle.dist.gev.logpdf(x, p["m"], p["s"], p["shape"]),
        lambda rng, size: rng.gumbel(size=size),
        LOCATION_SCALE | {"shape": mle.bounded(0.0, -0.5, 1)},
    ),
    "Poisson mean": partial(
        _of_sample,
        lambda mean, y: stats.poisson.logpmf(y, mean),
        lambda rng, size: rng.poisson(0.7, size),
        mle.positive(1.0),
    ),
    **{f"linear, {name}": partial(_linear, name) for name in COVARIATES},
    **{f"Poisson of mean 2, {name}": partial(_poisson, name, 2.0) for name in COVARIATES},
    **{f"Poisson of mean 0.05, {name}": partial(_poisson, name, 0.05) for name in COVARIATES},
    "Poisson with a ridge": partial(_poisson, "normal", 2.0, penalty=lambda p: 50 * p["b"] ** 2),
    "logistic, rare": partial(_binomial, -3.0, 0.5, 1),
    "logistic, steep": partial(_binomial, 0.0, 4.0, 1),
    "binomial": partial(_binomial, -1.0, 0.5, 5),
    "mixture": _mixture,
    "censored Weibull": _censored,
    "binned normal": _binned,
    "extended": _extended,
}


def sizes_of(name: str) -> tuple[int, ...]:
    """The numbers of rows. Some designs seldom have a maximum in the smaller ones."""
    needs_rows = ("0.05", "logistic", "Student", "extreme", "mixture", "censored", "extended")
    return (100, 400) if any(word in name for word in needs_rows) else (12, 30, 100, 400)


def _panel(rng, levels, rows, spread=1.0):
    g = np.arange(levels).repeat(rows)
    x = rng.normal(size=len(g))
    mean = 0.3 * x + spread * rng.normal(size=levels)[g]
    frame = {
        "g": g,
        "h": rng.integers(20, size=len(g)),
        "x": x,
        "y": mean + rng.normal(size=len(g)),
    }
    return frame | {
        "count": rng.poisson(np.exp(1 + mean)),
        "case": rng.binomial(1, special.expit(mean - 2)),
    }


def _unbalanced(rng):
    """The covariate varies only in the levels of two rows."""
    frame = _panel(rng, 340, np.repeat([2, 50], [300, 40]), 0.0)
    x = frame["x"] * (frame["g"] < 300)
    return models.poisson(
        "y ~ x", frame | {"x": x, "y": rng.poisson(np.exp(2 + 0.1 * x))}, absorb="g"
    )


def _rare_in_large(rng):
    x = 1.0 * (rng.random(30_000) < 1e-3)
    return models.poisson("y ~ x", {"x": x, "y": rng.poisson(np.exp(1 + x))})


def _constrained(rng):
    terms = {
        "data": mle.term(normal, rng.normal(size=40)),
        "constraint": mle.term(
            lambda p, x: stats.norm.logpdf(x, p["m"], 0.1), rng.normal(0, 0.1, 1)
        ),
    }
    return mle.fit_joint(terms, LOCATION_SCALE)


def _step(p, last, y):
    return y, stats.norm.logpdf(y, p["m"] * last, p["s"])


def _series(rng):
    series = mle.sequential(lambda p, last, row: _step(p, last, row["y"]), lambda p: 0.0, by="g")
    data = {"g": np.arange(30).repeat(8), "y": rng.normal(size=240)}
    return mle.fit(series, data, LOCATION_SCALE)


# Each draws and fits one data set.
SINGLE: dict[str, Callable] = {
    "linear, 200 levels of 2 rows": lambda rng: models.linear("y ~ x + C(g)", _panel(rng, 200, 2)),
    "Poisson, 150 levels of 4 rows": lambda rng: models.poisson(
        "count ~ x + C(g)", _panel(rng, 150, 4)
    ),
    "Poisson, 30 levels of 30 rows": lambda rng: models.poisson(
        "count ~ x + C(g)", _panel(rng, 30, 30)
    ),
    "linear, absorbed pairs": lambda rng: models.linear("y ~ x", _panel(rng, 30, 2), absorb="g"),
    "Poisson, absorbed pairs": lambda rng: models.poisson(
        "count ~ x", _panel(rng, 500, 2), absorb=["g", "h"]
    ),
    "Poisson, absorbed and unbalanced": _unbalanced,
    "Poisson, a rare dummy in 30,000 rows": _rare_in_large,
    "Firth": lambda rng: models.logistic("case ~ x + C(g)", _panel(rng, 4, 15), penalty="firth"),
    "conditional logit": lambda rng: models.conditional_logit(
        "case ~ x", _panel(rng, 80, 4), by="g"
    ),
    "linear, random effects": lambda rng: models.linear(
        "y ~ x + (1 | g)", _panel(rng, 25, 4, 0.3), reml=True
    ),
    "Poisson, random effects": lambda rng: models.poisson(
        "count ~ x + (1 | g)", _panel(rng, 25, 4)
    ),
    "negative binomial, 40 rows": lambda rng: models.negative_binomial(
        "y ~ x", {"x": rng.normal(size=40), "y": rng.negative_binomial(1, 0.3, 40)}
    ),
    "extra zeros, 100 rows": lambda rng: models.zero_inflated(
        "y ~ x", {"x": rng.normal(size=100), "y": rng.poisson(2, 100) * (rng.random(100) < 0.7)}
    ),
    "joint, with a constraint": _constrained,
    "30 series": _series,
}


def is_flagged(problems) -> bool:
    return any(problem.kind == "misspecified" for problem in problems)


def stacked_alarms(name: str, rows: int, draws: int, seed: int) -> int:
    with warnings.catch_warnings(action="ignore", category=mle.FitWarning):
        fits = STACKED[name](np.random.default_rng([seed, rows]), (draws, rows))
    return sum(map(is_flagged, fits.problems))


def single_alarms(name: str, draws: int, seed: int) -> int:
    rng = np.random.default_rng(seed)
    with warnings.catch_warnings(action="ignore", category=mle.FitWarning):
        return sum(is_flagged(SINGLE[name](rng).problems) for _ in range(draws))
