"""Smooth problems with no regular maximum, each with what must be said and what must survive."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats
from scipy import special
from scipy import stats as sp

import mle_jax as mle
from benchmarks.sweep import healthy
from benchmarks.sweep.cases import Answer, Case, Rng, Unsuitable, design, poor, size, solved, unit


def complete_separation(rng: Rng) -> Case:
    columns = int(rng.choice([2, 4, 8]))
    standard, x, _ = design(rng, size(rng), columns)
    y = standard @ rng.normal(size=columns) > 0
    init = {"coef": np.zeros(columns)}
    return Case(healthy.logit_density, (x, y), init, kind="no_maximum", involves=("coef",))


def _with_levels(density: Any) -> Any:
    def log_density(p: Any, row: Any) -> Any:
        coef = jnp.append(p["effects"], p["slope"])
        return density({"coef": coef}, (jnp.append(row["levels"], row["x"]), row["y"]))

    return log_density


def _one_level_decided(rng: Rng, density: Any, draw: Any, logpmf: Any) -> Case:
    """All outcomes of one level are 0. It may be the reference level."""
    n, scale = max(size(rng), 100), unit(rng)
    level, z, lost = rng.integers(3, size=n), rng.normal(size=n), rng.integers(3)
    y = draw(0.3 * level + 0.5 * z) * (level != lost)
    rest, is_first = level != lost, level == (lost + 1) % 3
    return Case(
        _with_levels(density),
        {"levels": np.c_[np.ones(n), level == 1, level == 2], "x": z * scale, "y": y},
        {"effects": np.zeros(3), "slope": 0.0},
        solved(
            lambda t: logpmf(y, t[0] + t[1] * is_first + t[2] * z)[rest],
            [0, 0, 0.5],
            lambda t: {"slope": t[2] / scale},
        ),
        "no_maximum",
        (f"effects[{lost}]",) if lost else ("effects",),
    )


def partial_separation(rng: Rng) -> Case:
    return _one_level_decided(
        rng,
        healthy.logit_density,
        lambda eta: rng.random(len(eta)) < special.expit(eta),
        lambda y, eta: y * eta - np.logaddexp(0, eta),
    )


def level_without_counts(rng: Rng) -> Case:
    return _one_level_decided(
        rng,
        healthy.poisson_density,
        lambda eta: rng.poisson(np.exp(eta)),
        lambda y, eta: sp.poisson.logpmf(y, np.exp(eta)),
    )


def light_tails(rng: Rng) -> Case:
    """A Student-t's degrees of freedom run off to infinity."""
    scale = unit(rng, 4)
    y = scale * rng.uniform(-1, 1, max(size(rng), 100))
    return Case(
        lambda p, y: stats.t.logpdf(y, p["df"], p["loc"], p["scale"]),
        y,
        {"df": mle.positive(4.0), "loc": 0.0, "scale": mle.positive(scale * unit(rng, 1))},
        Answer({"loc": y.mean()}, {"loc": y.std() / np.sqrt(len(y))}),
        "no_maximum",
        ("df",),
    )


def collapsing_mixture(rng: Rng) -> Case:
    scale, tie = unit(rng, 4), rng.choice([0.0, rng.normal()])
    y = scale * np.r_[np.full(60, tie), rng.normal(6, 1, 120)]
    means, sds = scale * np.array([tie + 0.5, 5]), mle.positive([scale, scale])
    return Case(
        lambda p, y: mle.dist.mixture(p["shares"], stats.norm.logpdf(y, p["means"], p["sds"])),
        y,
        {"shares": mle.simplex([0.5, 0.5]), "means": means, "sds": sds},
        Answer({"shares": np.array([1, 2]) / 3}),
        "no_maximum",
        ("shares", "means", "sds"),
    )


def exact_line(rng: Rng) -> Case:
    standard, x, _ = design(rng, size(rng), 4)
    return Case(
        lambda p, row: stats.norm.logpdf(row[1], row[0] @ p["coef"], p["sd"]),
        (x, standard @ rng.normal(size=4)),
        {"coef": np.zeros(4), "sd": mle.positive(1.0)},
        kind="no_maximum",
        involves=("coef", "sd"),
    )


def redundant_column(rng: Rng) -> Case:
    n, scale = size(rng), unit(rng)
    standard, x, _ = design(rng, n, 2)
    z = rng.normal(size=n)
    y = rng.poisson(np.exp(standard @ [1, 0.3] + 0.4 * z))
    return Case(
        _with_levels(healthy.poisson_density),
        {"levels": np.c_[x, x @ rng.normal(size=2)], "x": z * scale, "y": y},
        {"effects": np.zeros(3), "slope": 0.0},
        solved(
            lambda t: sp.poisson.logpmf(y, np.exp(standard @ t[:2] + t[2] * z)),
            [1, 0.3, 0.4],
            lambda t: {"slope": t[2] / scale},
        ),
        "unidentified",
        ("effects",),
    )


def product_of_two(rng: Rng) -> Case:
    scale = unit(rng, 3)
    y = scale * rng.normal(5, 1, size(rng))
    return Case(
        lambda p, y: stats.norm.logpdf(y, p["a"] * p["b"], p["sd"]),
        y,
        {"a": unit(rng, 1), "b": unit(rng, 1), "sd": mle.positive(poor(rng, scale))},
        Answer({"sd": y.std()}, {"sd": y.std() / np.sqrt(2 * len(y))}),
        "unidentified",
        ("a", "b"),
    )


def sum_of_variances(rng: Rng) -> Case:
    scale = unit(rng, 3)
    y = scale * rng.normal(size=size(rng))
    first, second = (mle.positive(scale**2 * unit(rng, 1)) for _ in range(2))
    return Case(
        lambda p, y: stats.norm.logpdf(y, p["mean"], jnp.sqrt(p["a"] + p["b"])),
        y,
        {"mean": 0.0, "a": first, "b": second},
        Answer({"mean": y.mean()}, {"mean": y.std() / np.sqrt(len(y))}),
        "unidentified",
        ("a", "b"),
    )


def no_overdispersion(rng: Rng) -> Case:
    y = rng.binomial(int(rng.choice([8, 30, 200])), rng.uniform(0.2, 0.6), size(rng))
    if y.var() > 0.95 * y.mean():
        raise Unsuitable
    return Case(
        healthy.negative_binomial_density,
        y,
        {"mean": mle.positive(1.0), "dispersion": mle.positive(unit(rng, 2))},
        Answer({"mean": y.mean()}, {"mean": np.sqrt(y.mean() / len(y))}),
        "boundary",
        ("dispersion",),
    )


def no_variance_component(rng: Rng) -> Case:
    z = rng.normal(size=size(rng))
    y = z / z.std() * rng.uniform(0.7, 0.995)
    return Case(
        healthy.variance_component_density,
        y,
        {"mean": rng.normal(), "excess": mle.positive(unit(rng, 4))},
        Answer({"mean": y.mean()}, {"mean": 1 / np.sqrt(len(y))}),
        "boundary",
        ("excess",),
    )


def empty_category(rng: Rng) -> Case:
    empty, *others = rng.permutation(4)
    y = rng.choice(others, size(rng))
    return Case(
        lambda p, y: jnp.log(p["chances"][y]),
        y,
        {"chances": mle.simplex(rng.dirichlet(np.full(4, 3.0)))},
        Answer({"chances": np.bincount(y, minlength=4) / len(y)}),
        "boundary",
        (f"chances[{empty}]",),
    )


def separated_levels(rng: Rng) -> Case:
    """A short panel, in which many units' outcomes never vary."""
    level = np.arange(int(rng.choice([20, 60]))).repeat(6)
    x = rng.normal(size=len(level))
    y = rng.random(len(x)) < special.expit(x + rng.normal(0, 1.5, level[-1] + 1)[level])
    constant = np.flatnonzero(np.bincount(level, y) % 6 == 0)
    if not len(constant):
        raise Unsuitable

    def log_density(p: Any, row: Any) -> Any:
        return jax.nn.log_sigmoid((2 * row[2] - 1) * (p["slope"] * row[1] + p["unit"][row[0]]))

    init, names = {"slope": 0.0, "unit": np.zeros(level[-1] + 1)}, (f"unit[{k}]" for k in constant)
    return Case(log_density, (level, x, y), init, kind="no_maximum", involves=tuple(names))


def truncated_normal(rng: Rng) -> Case:
    """More spread out than the exponential that a truncated normal tends to."""
    z = rng.gamma(rng.uniform(0.5, 0.9), size=size(rng))
    if z.std() < 1.05 * z.mean():
        raise Unsuitable
    y = z * unit(rng, 3)
    return Case(
        lambda p, y: stats.norm.logpdf(y, p["m"], p["s"]) - stats.norm.logcdf(p["m"] / p["s"]),
        y,
        {"m": y.mean(), "s": mle.positive(y.std())},
        kind="no_maximum",
        involves=("m", "s"),
    )


def overlapping_intervals(rng: Rng) -> Case:
    """One time lies in every censoring interval, so the distribution closes in on it."""
    time, n = unit(rng, 3), int(rng.choice([10, 40]))
    low, high = time * rng.uniform(0.2, 0.8, n), time * rng.uniform(1.2, 3, n)
    return Case(
        lambda p, row: mle.dist.interval_censored(mle.dist.weibull, *row, **p),
        (low, np.where(np.arange(n) % 3, high, np.inf)),
        {"shape": mle.positive(1.0), "scale": mle.positive(time * unit(rng, 0.5))},
        kind="no_maximum",
        involves=("shape", "scale"),
    )


def exact_proportions(rng: Rng) -> Case:
    """A beta's density is infinite at 0 or 1 once a shape is below 1."""
    y = rng.beta(3 * unit(rng, 0.3), 3 * unit(rng, 0.3), size(rng))
    y[rng.integers(len(y), size=2)] = rng.integers(2)
    return Case(
        lambda p, y: stats.beta.logpdf(y, p["a"], p["b"]),
        y,
        {"a": mle.positive(1.0), "b": mle.positive(1.0)},
        kind="no_maximum",
        involves=("a", "b"),
    )


FAMILIES = [
    complete_separation,
    partial_separation,
    level_without_counts,
    light_tails,
    collapsing_mixture,
    exact_line,
    redundant_column,
    product_of_two,
    sum_of_variances,
    no_overdispersion,
    no_variance_component,
    empty_category,
    separated_levels,
    truncated_normal,
    overlapping_intervals,
    exact_proportions,
]
