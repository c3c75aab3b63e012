"""Problems with a regular maximum, in random units and from poor starts."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats
from jax.scipy.special import gammaln
from scipy import special
from scipy import stats as sp

import mle_jax as mle
from benchmarks.sweep.cases import Answer, Case, Rng, design, poor, size, solved, unit


def normal(rng: Rng) -> Case:
    scale, n = unit(rng), size(rng)
    y = rng.normal(scale * rng.normal() * unit(rng, 4), scale, n)
    sd = y.std()
    return Case(
        lambda p, y: stats.norm.logpdf(y, p["mean"], p["sd"]),
        y,
        {"mean": 0.0, "sd": mle.positive(poor(rng, scale)) if rng.random() < 0.7 else scale * 3},
        Answer({"mean": y.mean(), "sd": sd}, {"mean": sd / n**0.5, "sd": sd / (2 * n) ** 0.5}),
    )


def _shape_and_scale(rng: Rng, log_density: Any, family: Any, shape: float) -> Case:
    z, scale = family.rvs(shape, size=size(rng), random_state=rng), unit(rng)
    return Case(
        log_density,
        z * scale,
        {"shape": mle.positive(1.0), "scale": mle.positive(poor(rng, scale))},
        solved(
            lambda t: family.logpdf(z, np.exp(t[0]), scale=np.exp(t[1])),
            [np.log(shape), 0],
            lambda t: {"shape": np.exp(t[0]), "scale": scale * np.exp(t[1])},
        ),
    )


def gamma(rng: Rng) -> Case:
    def log_density(p: Any, y: Any) -> Any:
        return stats.gamma.logpdf(y, p["shape"], scale=p["scale"])

    return _shape_and_scale(rng, log_density, sp.gamma, 3 * unit(rng, 1))


def weibull(rng: Rng) -> Case:
    def log_density(p: Any, y: Any) -> Any:
        z = y / p["scale"]
        return jnp.log(p["shape"] / p["scale"]) + (p["shape"] - 1) * jnp.log(z) - z ** p["shape"]

    return _shape_and_scale(rng, log_density, sp.weibull_min, 2 * unit(rng, 0.7))


def censored_gamma(rng: Rng) -> Case:
    shape, scale = 2 * unit(rng, 0.4), unit(rng, 3)
    z = rng.gamma(shape, size=size(rng))
    seen, z = z < 1.3 * shape, np.minimum(z, 1.3 * shape)

    def log_density(p: Any, row: Any) -> Any:
        arguments = (row["time"], p["shape"], 0, p["scale"])
        return jnp.where(row["seen"], stats.gamma.logpdf(*arguments), stats.gamma.logsf(*arguments))

    def logs(t: np.ndarray) -> np.ndarray:
        fitted = sp.gamma(np.exp(t[0]), scale=np.exp(t[1]))
        return np.where(seen, fitted.logpdf(z), fitted.logsf(z))

    return Case(
        log_density,
        {"time": z * scale, "seen": seen},
        {"shape": mle.positive(1.0), "scale": mle.positive(poor(rng, scale))},
        solved(logs, [1, 0], lambda t: {"shape": np.exp(t[0]), "scale": scale * np.exp(t[1])}),
    )


def beta(rng: Rng) -> Case:
    a, b = 3 * unit(rng, 0.8), 3 * unit(rng, 0.8)
    y = rng.beta(a, b, size(rng)).clip(1e-9, 1 - 1e-9)
    return Case(
        lambda p, y: stats.beta.logpdf(y, p["a"], p["b"]),
        y,
        {"a": mle.positive(1.0), "b": mle.positive(1.0)},
        solved(
            lambda t: sp.beta.logpdf(y, *np.exp(t)),
            np.log([a, b]),
            lambda t: {"a": np.exp(t[0]), "b": np.exp(t[1])},
        ),
    )


def _located(rng: Rng, log_density: Any, logpdf: Any, z: np.ndarray, **extra: Any) -> Case:
    """`extra` gives the true value and the start of a third parameter."""
    scale = unit(rng, 6)
    centre = scale * rng.normal() * unit(rng, 1.5)
    start = {"loc": centre + scale * rng.normal(), "scale": mle.positive(scale * unit(rng, 1))}
    return Case(
        log_density,
        centre + scale * z,
        start | {name: first for name, (_, first) in extra.items()},
        solved(
            lambda t: logpdf(z, *t[2:], loc=t[0], scale=np.exp(t[1])),
            [0, 0, *(truth for truth, _ in extra.values())],
            lambda t: (
                {"loc": centre + scale * t[0], "scale": scale * np.exp(t[1])}
                | dict(zip(extra, t[2:], strict=True))
            ),
        ),
    )


def student_t(rng: Rng) -> Case:
    def log_density(p: Any, y: Any) -> Any:
        return stats.t.logpdf(y, p["df"], p["loc"], p["scale"])

    z = rng.standard_t(3, 1000)
    return _located(rng, log_density, sp.t.logpdf, z, df=(3, mle.positive(10 * unit(rng, 1))))


def cauchy(rng: Rng) -> Case:
    def log_density(p: Any, y: Any) -> Any:
        return stats.cauchy.logpdf(y, p["loc"], p["scale"])

    return _located(rng, log_density, sp.cauchy.logpdf, rng.standard_cauchy(size(rng)))


def extreme_value(rng: Rng) -> Case:
    """The start often leaves rows outside the support."""

    def log_density(p: Any, y: Any) -> Any:
        return mle.dist.gev.logpdf(y, p["loc"], p["scale"], p["shape"])

    def logpdf(z: Any, shape: float, **rest: Any) -> Any:
        return sp.genextreme.logpdf(z, -shape, **rest)

    shape = rng.uniform(-0.25, 0.4)
    z = sp.genextreme.rvs(-shape, size=250, random_state=rng)
    return _located(rng, log_density, logpdf, z, shape=(shape, rng.uniform(-0.3, 0.3)))


def linear(rng: Rng) -> Case:
    n = size(rng)
    standard, x, back = design(rng, n, 4)
    y = unit(rng) * (standard @ rng.normal(size=4) + unit(rng, 2) * rng.normal(size=n))
    coef = np.linalg.lstsq(standard, y)[0]
    sd = np.sqrt(np.mean((y - standard @ coef) ** 2))
    errors = sd * np.linalg.norm(back @ np.linalg.pinv(standard), axis=1)
    return Case(
        lambda p, row: stats.norm.logpdf(row[1], row[0] @ p["coef"], p["sd"]),
        (x, y),
        {"coef": np.zeros(4), "sd": mle.positive(1.0)},
        Answer({"coef": back @ coef, "sd": sd}, {"coef": errors, "sd": sd / np.sqrt(2 * n)}),
    )


def logit_density(p: Any, row: Any) -> Any:
    eta = row[0] @ p["coef"]
    return row[1] * eta - jax.nn.softplus(eta)


def poisson_density(p: Any, row: Any) -> Any:
    eta = row[0] @ p["coef"]
    return row[1] * eta - jnp.exp(eta) - gammaln(row[1] + 1)


def _regression(rng: Rng, log_density: Any, draw: Any, logpmf: Any) -> Case:
    standard, x, back = design(rng, size(rng), 4)
    truth = rng.normal(size=4) * 0.7
    y = draw(standard @ truth)
    answer = solved(lambda t: logpmf(y, standard @ t), truth, lambda t: {"coef": back @ t})
    start = back @ rng.normal(size=4) * 3 if rng.random() < 0.4 else np.zeros(4)
    return Case(log_density, (x, y), {"coef": start}, answer)


def logistic(rng: Rng) -> Case:
    return _regression(
        rng,
        logit_density,
        lambda eta: rng.random(len(eta)) < special.expit(eta),
        lambda y, eta: y * eta - np.logaddexp(0, eta),
    )


def poisson(rng: Rng) -> Case:
    return _regression(
        rng,
        poisson_density,
        lambda eta: rng.poisson(np.exp(eta)),
        lambda y, eta: sp.poisson.logpmf(y, np.exp(eta)),
    )


def negative_binomial_density(p: Any, y: Any) -> Any:
    count = 1 / p["dispersion"]
    return stats.nbinom.logpmf(y, count, count / (count + p["mean"]))


def negative_binomial(rng: Rng) -> Case:
    mean, count = 10 * unit(rng, 1), 3 * unit(rng, 1)
    y = rng.negative_binomial(count, count / (count + mean), size(rng))
    return Case(
        negative_binomial_density,
        y,
        {"mean": mle.positive(1.0), "dispersion": mle.positive(unit(rng, 2))},
        solved(
            lambda t: sp.nbinom.logpmf(y, np.exp(-t[1]), special.expit(-t[0] - t[1])),
            np.log([mean, 1 / count]),
            lambda t: {"mean": np.exp(t[0]), "dispersion": np.exp(t[1])},
        ),
    )


def symmetric_mixture(rng: Rng) -> Case:
    """Both components start alike. Only the common spread survives a swap of labels."""
    share, gap, scale = rng.uniform(0.3, 0.7), rng.uniform(3, 6), unit(rng, 4)
    z = rng.normal(gap * (rng.random(250) < share))

    def log_density(p: Any, y: Any) -> Any:
        return mle.dist.mixture(p["shares"], stats.norm.logpdf(y, p["means"], p["sd"]))

    def logs(t: np.ndarray) -> np.ndarray:
        each = sp.norm.pdf(z[:, None], t[1:3], np.exp(t[3]))
        return np.log(each @ special.softmax([0, t[0]]))

    return Case(
        log_density,
        z * scale,
        {"shares": mle.simplex([0.5, 0.5]), "means": np.zeros(2), "sd": mle.positive(scale)},
        solved(logs, [special.logit(share), 0, gap, 0], lambda t: {"sd": scale * np.exp(t[3])}),
    )


def decay_curve(rng: Rng) -> Case:
    span, height = unit(rng, 6), unit(rng, 6)
    t = rng.uniform(0, 4, size(rng))
    z = 0.5 + 2 * np.exp(-t) + 0.1 * rng.normal(size=len(t))

    def log_density(p: Any, row: Any) -> Any:
        mean = p["floor"] + p["drop"] * jnp.exp(-row[0] / p["life"])
        return stats.norm.logpdf(row[1], mean, p["sd"])

    life, sd = mle.positive(span * unit(rng, 1)), mle.positive(poor(rng, height))
    return Case(
        log_density,
        (t * span, z * height),
        {"floor": 0.0, "drop": height * unit(rng, 1), "life": life, "sd": sd},
        solved(
            lambda v: sp.norm.logpdf(z, v[0] + v[1] * np.exp(-t / v[2]), np.exp(v[3])),
            [0.5, 2, 1, -2.3],
            lambda v: {"drop": height * v[1], "life": span * v[2], "sd": height * np.exp(v[3])},
        ),
    )


def multivariate_normal(rng: Rng) -> Case:
    n = size(rng)
    y = (rng.normal(size=(n, 3)) @ rng.normal(size=(3, 3)) + 5) * [unit(rng, 3) for _ in range(3)]
    cov = np.cov(y.T, ddof=0)
    spread = np.sqrt((cov**2 + np.outer(np.diag(cov), np.diag(cov))) / n)
    return Case(
        lambda p, y: stats.multivariate_normal.logpdf(y, p["mean"], p["cov"]),
        y,
        {"mean": np.zeros(3), "cov": mle.positive_definite(np.eye(3))},
        Answer({"mean": y.mean(0), "cov": cov}, {"mean": y.std(0) / np.sqrt(n), "cov": spread}),
    )


def variance_component_density(p: Any, y: Any) -> Any:
    return stats.norm.logpdf(y, p["mean"], jnp.sqrt(1 + p["excess"]))


def small_variance_component(rng: Rng) -> Case:
    """Inside the constraint, but by as little as a fiftieth of a standard error."""
    z = rng.normal(size=size(rng))
    excess = np.sqrt(2 / len(z)) * 10 ** rng.uniform(-1.7, 0)
    return Case(
        variance_component_density,
        np.sqrt(1 + excess) * (z - z.mean()) / z.std(),
        {"mean": rng.normal(), "excess": mle.positive(unit(rng, 6))},
        Answer({"excess": excess}, {"excess": (1 + excess) * np.sqrt(2 / len(z))}),
    )


FAMILIES = [
    normal,
    gamma,
    weibull,
    censored_gamma,
    beta,
    student_t,
    cauchy,
    extreme_value,
    linear,
    logistic,
    poisson,
    negative_binomial,
    symmetric_mixture,
    decay_curve,
    multivariate_normal,
    small_variance_component,
]
