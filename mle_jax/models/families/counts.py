"""Families of counts, with mean exposure * exp(x @ coef)."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import log_sigmoid

from mle_jax import dist
from mle_jax.efficiency import integers
from mle_jax.lazy import scipy_special
from mle_jax.models.families.base import (
    Family,
    Faults,
    Outcome,
    Tails,
    Tree,
    elementwise,
    least_squares,
    log_chance,
    offset,
    predictor,
    sampled,
    through,
)
from mle_jax.parameters import positive
from mle_jax.results import Array
from mle_jax.special import log_factorial


def _poisson(params: Tree, row: Tree) -> Array:
    log_mean = predictor(params, row)
    return row["y"] * log_mean - jnp.exp(log_mean) - log_factorial(row["y"])


def _poisson_start(data: Tree) -> Tree:
    """Regress the log of each rate, drawn halfway to the overall one so that 0 has a log."""
    data = sampled(data)
    counts, shift = data["y"], np.broadcast_to(offset(data), len(data["y"]))
    overall = np.log(counts.sum() + 0.5) - shift.max() - np.log(np.exp(shift - shift.max()).sum())
    with np.errstate(divide="ignore"):
        target = np.logaddexp(np.log(counts) - shift, overall) - np.log(2)
    coef = least_squares(data["x"], target)
    # The mean of logs is too low, so match the total.
    fitted = np.exp(np.minimum(data["x"] @ coef + shift, 700)).sum()
    return {"coef": coef + least_squares(data["x"], np.log((counts.sum() + 0.5) / fitted))}


def _negative_binomial(params: Tree, row: Tree) -> Array:
    mean = jnp.exp(predictor(params, row))
    return dist.negative_binomial.logpmf(row["y"], mean, params["dispersion"])


def _negative_binomial_start(data: Tree) -> Tree:
    return _poisson_start(data) | {"dispersion": positive(0.5)}


def with_extra_zeros(counts: Family) -> Family:
    """The zero-inflated form of a family of counts."""
    return counts._replace(
        title=f"{counts.title} with extra zeros",
        log_density=_inflated(counts.log_density),
        start=lambda data: counts.start(data) | _zero_start(data),
        link=_inflated_link,
        mean=through(jnp.exp, _inflated_link),
        tails=functools.partial(_inflated_tails, counts.tails),
        matrices=("x", "z"),
        is_unimodal=False,
        absorbs_consistently=False,
        outcome=Outcome(_counts, functools.partial(_draw_inflated, counts)),
    )


def _inflated(counts: Callable[[Tree, Tree], Array]) -> Callable[[Tree, Tree], Array]:
    def log_density(params: Tree, row: Tree) -> Array:
        # The counts come first, since absorbed factors add to the first predictor.
        counted, log_odds = counts(params, row), row["z"] @ params["zero"]
        counted += log_sigmoid(-log_odds)
        return jnp.where(row["y"] == 0, jnp.logaddexp(log_sigmoid(log_odds), counted), counted)

    return log_density


def _zero_start(data: Tree) -> Tree:
    data = sampled(data)
    share = max(np.mean(data["y"] == 0) / 2, 0.01)
    return {"zero": least_squares(data["z"], scipy_special.logit(share))}


def _inflated_link(params: Tree, row: Tree) -> Array:
    """The logarithm of the mean, which the extra zeros lower."""
    return predictor(params, row) + log_sigmoid(-(row["z"] @ params["zero"]))


def _counts(params: Tree) -> Any:
    return integers(0, np.inf)


def _draw_poisson(key: Array, params: Tree, row: Tree) -> Array:
    return dist.poisson.sample(key, jnp.exp(predictor(params, row)))


def _draw_negative_binomial(key: Array, params: Tree, row: Tree) -> Array:
    return dist.negative_binomial.sample(key, jnp.exp(predictor(params, row)), params["dispersion"])


def _draw_inflated(counts: Family, key: Array, params: Tree, row: Tree) -> Array:
    assert counts.outcome is not None
    first, second = jax.random.split(key)
    is_extra = jax.random.logistic(first) < row["z"] @ params["zero"]
    return jnp.where(is_extra, 0.0, counts.outcome.sample(second, params, row))


def _poisson_tails(params: Tree, data: Tree) -> Tails:
    count, mean = data["y"], np.exp(predictor(params, data))
    below = np.where(count > 0, log_chance(scipy_special.pdtr(count - 1, mean)), -np.inf)
    return below, None, log_chance(scipy_special.pdtrc(count, mean))


def _negative_binomial_tails(params: Tree, data: Tree) -> Tails:
    count, odds = data["y"], params["dispersion"] * np.exp(predictor(params, data))
    size, share = 1 / params["dispersion"], odds / (1 + odds)
    below = np.where(count > 0, log_chance(scipy_special.betaincc(count, size, share)), -np.inf)
    return below, None, log_chance(scipy_special.betainc(count + 1, size, share))


def _inflated_tails(counts: Any, params: Tree, data: Tree) -> Tails:
    (below, _, above), log_odds = counts(params, data), data["z"] @ params["zero"]
    extra, usual = scipy_special.log_expit(log_odds), scipy_special.log_expit(-log_odds)
    return np.where(data["y"] > 0, np.logaddexp(extra, usual + below), -np.inf), None, usual + above


def _not_counts(data: Tree) -> Faults:
    yield data["y"] < 0, "A count cannot be negative."
    yield (
        data["y"] != np.floor(data["y"]),
        "A count must be a whole number. For a rate, model the count and pass exposure=.",
    )


POISSON = Family(
    "poisson",
    "Poisson regression",
    _poisson,
    _poisson_start,
    predictor,
    elementwise(np.exp),
    through(jnp.exp, predictor),
    _poisson_tails,
    _not_counts,
    ends=lambda data: np.where(data["y"] == 0, 0.0, np.nan),
    mean_link="log",
    absorbs_consistently=True,
    outcome=Outcome(_counts, _draw_poisson),
)
NEGATIVE_BINOMIAL = POISSON._replace(
    title="Negative binomial regression",
    log_density=_negative_binomial,
    start=_negative_binomial_start,
    tails=_negative_binomial_tails,
    is_unimodal=False,
    absorbs_consistently=False,
    outcome=Outcome(_counts, _draw_negative_binomial),
)
