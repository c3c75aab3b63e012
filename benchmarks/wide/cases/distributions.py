"""Every family of `mle.dist`, with censoring and truncation spread over them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
import jax.scipy.stats
import numpy as np
from scipy import stats

from benchmarks.model import Model
from benchmarks.wide import likelihoods, samples
from benchmarks.wide.case import SMALL, Case
from benchmarks.wide.minimizers import Likelihood, minimizers
from benchmarks.workload import OURS, Answer, Call, Contender, Data, Size
from mle_jax import dist

NO_ZEROS = dist.truncated(dist.negative_binomial, low=0)


class Family:
    """A distribution of SciPy's to draw from, and a start for fitting it."""

    def __init__(self, truth: Any, *positive: str, **start: float) -> None:
        self.truth, self.start, self.positive = truth, start, positive

    def case(
        self,
        title: str,
        rows: int,
        sample: Callable[[Any], samples.Simulate],
        log_density: Callable[[Any, Any], Any],
        peers: Likelihood | dict[str, Contender],
        small: Size = SMALL,
    ) -> Case:
        """The peers are given, or else are the general minimizers on a likelihood."""
        model = Model(log_density, self.start, self.positive)
        peers = minimizers(model, peers) if callable(peers) else peers
        return Case(title, Size(rows), sample(self.truth), {OURS: model.ours, **peers}, small=small)


def lognormal_closed_form(data: Data, size: Size) -> Call:
    def call() -> Answer:
        sigma, _, scale = stats.lognorm.fit(data["y"], floc=0)
        return Answer(np.r_[np.log(scale), sigma], sigma / np.sqrt([size.rows, 2 * size.rows]))

    return call


WEIBULL = Family(stats.weibull_min(1.5, scale=2), "shape", "scale", shape=1.0, scale=1.0)
LOGNORMAL = Family(stats.lognorm(0.7, scale=2), "sigma", mu=0.0, sigma=1.0)
GEV = Family(stats.genextreme(-0.15, 0.3, 1.2), "scale", loc=0.0, scale=1.0, shape=0.1)
PARETO = Family(stats.genpareto(0.2, scale=1.5), "scale", scale=1.0, shape=0.1)
COUNTS = Family(stats.nbinom(2, 1 / 3), "mean", "dispersion", mean=1.0, dispersion=1.0)
GAMMA = Family(stats.gamma(2.5, scale=1.5), "a", "scale", a=1.0, scale=1.0)
SECANT = Family(stats.hypsecant(0.5, 1.5), "scale", loc=0.0, scale=1.0)

CASES = {
    "dist.weibull": WEIBULL.case(
        "Weibull",
        1_000_000,
        samples.plain,
        lambda p, row: dist.weibull.logpdf(row["y"], **p),
        likelihoods.weibull,
    ),
    "dist.lognormal": LOGNORMAL.case(
        "Lognormal",
        2_000_000,
        samples.plain,
        lambda p, row: dist.lognormal.logpdf(row["y"], **p),
        {"scipy": lognormal_closed_form},
    ),
    "dist.gev": GEV.case(
        "GEV",
        500_000,
        samples.plain,
        lambda p, row: dist.gev.logpdf(row["y"], **p),
        likelihoods.gev,
        small=Size(120),
    ),
    "dist.genpareto": PARETO.case(
        "Generalized Pareto",
        1_000_000,
        samples.plain,
        lambda p, row: dist.genpareto.logpdf(row["y"], 0, **p),
        likelihoods.genpareto,
    ),
    "dist.negative_binomial": COUNTS.case(
        "Negative binomial",
        400_000,
        samples.plain,
        lambda p, row: dist.negative_binomial.logpmf(row["y"], **p),
        likelihoods.negative_binomial,
    ),
    "dist.custom": SECANT.case(
        "Own density, hyperbolic secant",
        1_000_000,
        samples.plain,
        lambda p, row: -jnp.log(jnp.pi * p["scale"] * jnp.cosh((row["y"] - p["loc"]) / p["scale"])),
        likelihoods.hyperbolic_secant,
        small=Size(1_000),
    ),
    "censored.right_weibull": WEIBULL.case(
        "Right-censored Weibull",
        1_000_000,
        samples.right_censored,
        lambda p, row: dist.right_censored(dist.weibull, row["y"], **p, observed=row["seen"]),
        likelihoods.weibull_right,
    ),
    "censored.right_gamma": GAMMA.case(
        "Right-censored gamma of jax.scipy.stats",
        30_000,
        samples.right_censored,
        lambda p, row: dist.right_censored(
            jax.scipy.stats.gamma, row["y"], **p, observed=row["seen"]
        ),
        likelihoods.gamma_right,
    ),
    "censored.left_lognormal": LOGNORMAL.case(
        "Left-censored lognormal",
        1_000_000,
        samples.left_censored,
        lambda p, row: dist.left_censored(dist.lognormal, row["y"], **p, observed=row["seen"]),
        likelihoods.lognormal_left,
    ),
    "censored.interval_gev": GEV.case(
        "Interval-censored GEV",
        200_000,
        samples.interval_censored,
        lambda p, row: dist.interval_censored(dist.gev, row["low"], row["y"], **p),
        likelihoods.gev_interval,
    ),
    "truncated.weibull": WEIBULL.case(
        "Weibull with late entry",
        600_000,
        samples.truncated,
        lambda p, row: dist.truncated(dist.weibull, low=row["entry"]).logpdf(row["y"], **p),
        likelihoods.weibull_truncated,
    ),
    "truncated.negative_binomial": COUNTS.case(
        "Negative binomial without zeros",
        300_000,
        samples.without_zeros,
        lambda p, row: NO_ZEROS.logpmf(row["y"], **p),
        partial(likelihoods.negative_binomial, without_zeros=True),
    ),
}
