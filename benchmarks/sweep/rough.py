"""Problems whose maximum is on a step, at a kink or on the edge of the support."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.scipy import stats
from scipy import optimize
from scipy import stats as sp

import mle_jax as mle
from benchmarks.sweep.cases import Answer, Case, Rng, Unsuitable, design, poor, size, unit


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


def quantile_regression(rng: Rng) -> Case:
    """The check loss, written with a comparison."""
    standard, x, back = design(rng, 201, int(rng.choice([2, 4])))
    z, level = standard.sum(axis=1) + rng.normal(size=201), rng.uniform(0.1, 0.9)

    def log_density(p: Any, row: Any) -> Any:
        residual = row[1] - row[0] @ p["coef"]
        return -residual * (level - (residual < 0))

    coef = back @ least_absolute(standard, z, level, 1 - level)
    init = {"coef": np.zeros(len(coef))}
    return Case(log_density, (x, z), init, Answer({"coef": coef}), "non_smooth", ("coef",))


def relative_risks(rng: Rng) -> Case:
    """A log-binomial model, whose largest fitted risk is 1."""
    x = np.c_[np.ones(250), rng.normal(size=(250, 2))]
    y = rng.random(250) < np.exp(x @ [-0.4, *rng.uniform(0.1, 0.3, 2)])

    def loss(coef: np.ndarray) -> float:
        return (
            -sp.bernoulli.logpmf(y, np.exp(np.minimum(x @ coef, -1e-14))).sum()
            - np.maximum(x[y] @ coef, 0).sum()
        )

    at_most_one = optimize.LinearConstraint(x, ub=0)
    found = optimize.minimize(loss, [-1, 0, 0], method="SLSQP", constraints=at_most_one, tol=1e-13)
    if not found.success or (x @ found.x).max() < -1e-9:
        raise Unsuitable
    return Case(
        lambda p, row: stats.bernoulli.logpmf(row[1], jnp.exp(row[0] @ p["coef"])),
        (x, y),
        {"coef": np.array([-1.0, 0, 0])},
        Answer({"coef": found.x}),
        "boundary",
        ("coef",),
    )


def threshold(rng: Rng) -> Case:
    """A mean that jumps where a covariate passes some value."""
    n, scale = size(rng), unit(rng, 4)
    x = np.sort(rng.normal(size=n))
    y = rng.uniform(0.7, 2) * (x > rng.uniform(-0.7, 0.7)) + rng.normal(size=n)
    cut = min(range(1, n), key=lambda cut: cut * y[:cut].var() + (n - cut) * y[cut:].var())
    means, counts = np.array([y[:cut].mean(), y[cut:].mean()]), np.array([cut, n - cut])
    sd = np.sqrt(np.mean((y - means.repeat(counts)) ** 2))
    return Case(
        lambda p, row: stats.norm.logpdf(row[1], jnp.where(row[0] < p["at"], *p["means"]), p["sd"]),
        ((x + 3 * rng.normal()) * scale, y),
        {"at": 0.0, "means": np.zeros(2), "sd": mle.positive(1.0)},
        Answer({"means": means, "sd": sd}, {"means": sd / np.sqrt(counts)}),
        "non_smooth",
        ("at",),
    )


FAMILIES = [uniform, frontier, median_regression, quantile_regression, relative_risks, threshold]
