"""Densities as people write them, with their own logarithms and logits, and no constraints.

Far from the maximum, each is only rounding error.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.scipy import stats
from jax.scipy.special import erfc, gammaln
from scipy import optimize, special
from scipy import stats as sp

from benchmarks.sweep.cases import Answer, Case, Params, Rng, Unsuitable, size, solved, unit


def _by_name(init: Params, logs: Any, truth: Any) -> Answer:
    return solved(logs, truth, lambda t: dict(zip(init, t, strict=True)))


def _student(p: Any, row: Any) -> Any:
    mean = p["level"] + p["slope"] * row["x"]
    return stats.t.logpdf(row["y"], jnp.exp(p["log_df"]), mean, jnp.exp(p["log_scale"]))


def _student_start(rng: Rng) -> Params:
    return {"level": 0.0, "slope": 0.0, "log_scale": 0.0, "log_df": rng.uniform(0, 4)}


def student_by_hand(rng: Rng) -> Case:
    x, df, scale = rng.normal(size=max(size(rng), 100)), rng.uniform(2, 8), unit(rng, 1)
    y, init = 1 + 2 * x + scale * rng.standard_t(df, len(x)), _student_start(rng)

    def logs(t: np.ndarray) -> np.ndarray:
        return sp.t.logpdf(y, np.exp(t[3]), t[0] + t[1] * x, np.exp(t[2]))

    return Case(
        _student, {"x": x, "y": y}, init, _by_name(init, logs, [1, 2, *np.log([scale, df])])
    )


def light_tails_by_hand(rng: Rng) -> Case:
    x = rng.normal(size=max(size(rng), 100))
    y = 1 + 2 * x + unit(rng, 1) * rng.uniform(-1, 1, len(x))
    slope, level = np.polyfit(x, y, 1)
    error = (y - level - slope * x).std() / x.std() / len(x) ** 0.5
    answer = Answer({"slope": slope}, {"slope": error})
    return Case(_student, {"x": x, "y": y}, _student_start(rng), answer, "no_maximum", ("log_df",))


def _pareto(p: Any, x: Any) -> Any:
    shape, scale = jnp.exp(p["log_shape"]), jnp.exp(p["log_scale"])
    return -jnp.log(scale) - (1 + 1 / shape) * jnp.log(1 + shape * x / scale)


def pareto_by_hand(rng: Rng) -> Case:
    shape, scale = rng.uniform(0.2, 0.8), unit(rng, 1.5)
    x = sp.genpareto.rvs(shape, scale=scale, size=max(size(rng), 100), random_state=rng)
    init = {"log_shape": 0.0, "log_scale": 0.0}

    def logs(t: np.ndarray) -> np.ndarray:
        return sp.genpareto.logpdf(x, np.exp(t[0]), scale=np.exp(t[1]))

    return Case(_pareto, x, init, _by_name(init, logs, np.log([shape, scale])))


def pareto_without_a_tail(rng: Rng) -> Case:
    """The limit is an exponential."""
    x = unit(rng, 1.5) * rng.gamma(3, size=size(rng))
    answer = Answer({"log_scale": np.log(x.mean())}, {"log_scale": len(x) ** -0.5})
    init = {"log_shape": 0.0, "log_scale": 0.0}
    return Case(_pareto, x, init, answer, "no_maximum", ("log_shape",))


def _negative_binomial(p: Any, y: Any) -> Any:
    mean, count = jnp.exp(p["log_mean"]), jnp.exp(p["log_count"])
    ways = gammaln(y + count) - gammaln(count) - gammaln(y + 1)
    return ways + count * jnp.log(count / (count + mean)) + y * jnp.log(mean / (count + mean))


def negative_binomial_by_hand(rng: Rng) -> Case:
    mean, count = 8 * unit(rng, 0.7), 2 * unit(rng, 0.5)
    y = rng.negative_binomial(count, count / (count + mean), size(rng))
    init = {"log_mean": 0.0, "log_count": 0.0}

    def logs(t: np.ndarray) -> np.ndarray:
        return sp.nbinom.logpmf(y, np.exp(t[1]), special.expit(t[1] - t[0]))

    return Case(_negative_binomial, y, init, _by_name(init, logs, np.log([mean, count])))


def too_even_for_a_negative_binomial(rng: Rng) -> Case:
    y = rng.binomial(rng.integers(4, 30), 0.6, size(rng))
    if y.var() > 0.8 * y.mean():
        raise Unsuitable
    answer = Answer({"log_mean": np.log(y.mean())}, {"log_mean": y.sum() ** -0.5})
    init = {"log_mean": 0.0, "log_count": 0.0}
    return Case(_negative_binomial, y, init, answer, "no_maximum", ("log_count",))


def beta_binomial_by_hand(rng: Rng) -> Case:
    trials, truth = rng.integers(5, 40), [rng.normal(), rng.uniform(0.5, 2.5)]

    def shapes(t: Any) -> np.ndarray:
        return np.exp(t[1]) * special.expit([t[0], -t[0]])

    def log_density(p: Any, row: Any) -> Any:
        share, total = 1 / (1 + jnp.exp(-p["logit"])), jnp.exp(p["log_total"])
        a, b, (y, n) = share * total, (1 - share) * total, row
        seen = gammaln(y + a) + gammaln(n - y + b) - gammaln(n + total)
        return seen - gammaln(a) - gammaln(b) + gammaln(total)

    y, init = (
        rng.binomial(trials, rng.beta(*shapes(truth), size(rng))),
        {"logit": 0, "log_total": 0},
    )
    answer = _by_name(init, lambda t: sp.betabinom.logpmf(y, trials, *shapes(t)), truth)
    return Case(log_density, (y, np.full(len(y), trials)), init, answer)


def box_cox(rng: Rng) -> Case:
    """The maximum lies far along a curved ridge, at a mean of up to 1e50."""
    x = 100 * unit(rng, 0.5) * (1 - rng.gamma(3, rng.uniform(0.012, 0.04), max(size(rng), 100)))
    logs = np.log(x / x.max())

    def profile(t: np.ndarray) -> np.ndarray:
        return t[0] * logs - np.log(np.var(np.expm1(t[0] * logs) / t[0])) / 2

    def log_density(p: Any, x: Any) -> Any:
        z = (x ** p["power"] - 1) / p["power"]
        return stats.norm.logpdf(z, p["mean"], jnp.exp(p["log_sd"])) + (p["power"] - 1) * jnp.log(x)

    init = {"power": 1.0, "mean": x.mean(), "log_sd": np.log(x.std())}
    return Case(log_density, x, init, solved(profile, [8], lambda t: {"power": t[0]}))


def underflow_on_the_way(rng: Rng) -> Case:
    """A normal plus an exponential, on data that leans the other way. `erfc` underflows first."""
    x = 500 + 50 * rng.normal(size=max(size(rng), 100))
    # Even such data can have a maximum that is higher than the normal limit.
    best = sp.exponnorm.logpdf(x, *sp.exponnorm.fit(x, 0.4)).sum()
    if sp.skew(x) > -0.1 or best > sp.norm.logpdf(x, x.mean(), x.std()).sum() + 1e-3:
        raise Unsuitable

    def log_density(p: Any, x: Any) -> Any:
        mu, sd, rate = p["mu"], jnp.exp(p["log_sd"]), jnp.exp(p["log_rate"])
        tail = erfc((mu + rate * sd**2 - x) / (2**0.5 * sd))
        return jnp.log(rate / 2) + rate * (mu + rate * sd**2 / 2 - x) + jnp.log(tail)

    init = {"mu": 450.0, "log_sd": np.log(40), "log_rate": -np.log(40)}
    return Case(log_density, x, init, kind="not_converged", involves=tuple(init))


def overlapping_peaks(rng: Rng) -> Case:
    """From wide peaks, two of them may settle on one spot with opposite signs."""
    x = np.linspace(0, 20, 100)
    truth = np.array([[25, 15, 70], [5, 8.5, 13], [1.2, 0.7, 1.5]]) * rng.normal(1, 0.02, (3, 3))

    def curve(xp: Any, heights: Any, centres: Any, widths: Any, x: Any) -> Any:
        return (heights * xp.exp(-(((x - centres) / widths) ** 2) / 2)).sum(axis=-1)

    def log_density(p: Any, row: Any) -> Any:
        mean = curve(jnp, p["heights"], p["centres"], jnp.exp(p["log_widths"]), row[0])
        return stats.norm.logpdf(row[1], mean, jnp.exp(p["log_sd"]))

    y = curve(np, *truth, x[:, None]) + rng.normal(0, 2, len(x))
    best = optimize.least_squares(
        lambda t: curve(np, *t.reshape(3, 3), x[:, None]) - y, truth.ravel()
    )
    init = {
        "heights": np.array([25.0, 15, 80]),
        "centres": np.array([6.5, 9, 12]),
        "log_widths": np.log([3, 1.5, 3]),
        "log_sd": 0.0,
    }
    # The peaks may come in any order, so only what is left over is compared.
    answer = Answer(
        {"log_sd": np.log(2 * best.cost / len(x)) / 2}, {"log_sd": (2 * len(x)) ** -0.5}
    )
    return Case(log_density, (x, y), init, answer)


HEALTHY = [
    student_by_hand,
    pareto_by_hand,
    negative_binomial_by_hand,
    beta_binomial_by_hand,
    box_cox,
    overlapping_peaks,
]
BROKEN = [
    light_tails_by_hand,
    pareto_without_a_tail,
    too_even_for_a_negative_binomial,
    underflow_on_the_way,
]
