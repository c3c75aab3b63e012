"""Problems that have no regular maximum, each with what must be said and what must survive."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.scipy import stats
from scipy import optimize, special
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
        ("effects",),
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
        ("sds",),
    )


def exact_line(rng: Rng) -> Case:
    standard, x, _ = design(rng, size(rng), 4)
    return Case(
        lambda p, row: stats.norm.logpdf(row[1], row[0] @ p["coef"], p["sd"]),
        (x, standard @ rng.normal(size=4)),
        {"coef": np.zeros(4), "sd": mle.positive(1.0)},
        kind="no_maximum",
        involves=("sd",),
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
    y = rng.choice(rng.permutation(4)[:3], size(rng))
    return Case(
        lambda p, y: jnp.log(p["chances"][y]),
        y,
        {"chances": mle.simplex(rng.dirichlet(np.full(4, 3.0)))},
        Answer({"chances": np.bincount(y, minlength=4) / len(y)}),
        "boundary",
        ("chances",),
    )


def uniform(rng: Rng) -> Case:
    scale = unit(rng, 5)
    y = scale * (rng.normal() * 3 + rng.random(size(rng)))
    return Case(
        lambda p, y: stats.uniform.logpdf(y, p["loc"], p["width"]),
        y,
        {"loc": 0.0, "width": mle.positive(poor(rng, scale))},
        Answer({"loc": y.min(), "width": np.ptp(y)}),
        "boundary",
        ("loc", "width"),
    )


def least_absolute(x: np.ndarray, y: np.ndarray, above: float, below: float | None) -> np.ndarray:
    """The plane with the least cost of residuals above and below it; None forbids them."""
    n, k = x.shape
    return optimize.linprog(
        np.r_[np.zeros(k), np.full(n, above), np.full(n, below or 0.0)],
        A_eq=np.c_[x, np.eye(n), -np.eye(n)],
        b_eq=y,
        bounds=[(None, None)] * k + [(0, None)] * n + [(0, None if below else 0)] * n,
    ).x[:k]


def frontier(rng: Rng) -> Case:
    """A regression whose errors are all positive: a linear program."""
    standard, x, back = design(rng, 100, int(rng.choice([1, 2, 3])))
    y = standard.sum(axis=1) + rng.exponential(size=100)
    coef = least_absolute(standard, y, 1, None)
    return Case(
        lambda p, row: stats.expon.logpdf(row[1], row[0] @ p["coef"], p["scale"]),
        (x, y),
        {"coef": np.zeros(len(coef)), "scale": mle.positive(1.0)},
        Answer({"coef": back @ coef, "scale": np.mean(y - standard @ coef)}),
        "boundary",
        ("coef",),
    )


def median_regression(rng: Rng) -> Case:
    standard, x, back = design(rng, 151, int(rng.choice([1, 3, 6])))
    z, scale = standard.sum(axis=1) + rng.standard_t(4, 151), unit(rng, 4)
    coef = least_absolute(standard, z, 1, 1)
    spread = scale * np.mean(abs(z - standard @ coef))
    return Case(
        lambda p, row: stats.laplace.logpdf(row[1], row[0] @ p["coef"], p["scale"]),
        (x, z * scale),
        {"coef": np.zeros(len(coef)), "scale": mle.positive(1.0)},
        Answer({"coef": scale * back @ coef, "scale": spread}, {"scale": spread / np.sqrt(151)}),
        "non_smooth",
        ("coef",),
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
    uniform,
    frontier,
    median_regression,
]
