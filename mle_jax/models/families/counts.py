"""Families of counts, with mean exposure * exp(x @ coef), and those with zeros of their own."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import log_sigmoid

from mle_jax import dist
from mle_jax.lazy import scipy_special
from mle_jax.models.families.base import COUNTS, Family, Faults, Pseudo, Tails, log_chance, through
from mle_jax.models.families.lines import least_squares, sampled
from mle_jax.models.families.linking import Linking, Tree, linked, offset
from mle_jax.models.families.links import CLOGLOG, LOG, LOGIT
from mle_jax.parameters import bounded, positive
from mle_jax.results import Array
from mle_jax.special import log_factorial

_LOG_ODDS = linked("zero")
_FOR_A_RATE = "For a rate, model the count and pass exposure=."


def _poisson(at: Tree) -> Array:
    return at["y"] * at["predictor"] - jnp.exp(at["predictor"]) - log_factorial(at["y"])


def _poisson_tails(at: Tree) -> Tails:
    count, mean = at["y"], np.exp(at["predictor"])
    below = np.where(count > 0, log_chance(scipy_special.pdtr(count - 1, mean)), -np.inf)
    return below, None, log_chance(scipy_special.pdtrc(count, mean))


def poisson_start(data: Tree) -> Tree:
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


def _negative_binomial(at: Tree) -> Array:
    return dist.negative_binomial.logpmf(at["y"], jnp.exp(at["predictor"]), at["dispersion"])


def _negative_binomial_tails(at: Tree) -> Tails:
    count, odds = at["y"], at["dispersion"] * np.exp(at["predictor"])
    size, share = 1 / at["dispersion"], odds / (1 + odds)
    below = np.where(count > 0, log_chance(scipy_special.betaincc(count, size, share)), -np.inf)
    return below, None, log_chance(scipy_special.betainc(count + 1, size, share))


def _draw_negative_binomial(key: Array, at: Tree) -> Array:
    return dist.negative_binomial.sample(key, jnp.exp(at["predictor"]), at["dispersion"])


def _with_zeros(counts: Family, name: str, title: str) -> Family:
    """A family of counts with the parameter "zero", a chance that has a formula of its own."""
    start = counts.start
    assert start is not None

    def with_zero(data: Tree) -> Tree:
        return start(data) | {
            "zero": bounded(max(np.mean(sampled(data)["y"] == 0) / 2, 0.01), 0, 1)
        }

    links = dict(zip(counts.linking.names, counts.linking.own, strict=True))
    return counts._replace(
        name=name,
        title=title,
        linking=Linking.of(**links, zero=LOGIT)._replace(modelled=("zero",)),
        start=with_zero,
        second_part="zero",
        pseudo=None,
        canonical=None,
        is_unimodal=False,
        absorbs_consistently=False,
    )


def _with_extra_zeros(counts: Family) -> Family:
    """The zero-inflated form of a family of counts."""
    family = _with_zeros(counts, f"zero_inflated_{counts.name}", f"{counts.title} with extra zeros")
    return family._replace(
        log_density=partial(_inflated, counts),
        mean=through(LOG, _inflated_link),
        tails=partial(_inflated_tails, counts),
        sample=partial(_draw_inflated, counts),
    )


def _inflated(counts: Family, at: Tree) -> Array:
    counted = counts.log_density(at) + log_sigmoid(-at[_LOG_ODDS])
    return jnp.where(at["y"] == 0, jnp.logaddexp(log_sigmoid(at[_LOG_ODDS]), counted), counted)


def _inflated_link(at: Tree) -> Array:
    """The logarithm of the mean, which the extra zeros lower."""
    return at["predictor"] + log_sigmoid(-at[_LOG_ODDS])


def _inflated_tails(counts: Family, at: Tree) -> Tails:
    assert counts.tails is not None
    below, _, above = counts.tails(at)
    extra, usual = LOGIT.log_inverse(at[_LOG_ODDS]), LOGIT.log_complement(at[_LOG_ODDS])
    return np.where(at["y"] > 0, np.logaddexp(extra, usual + below), -np.inf), None, usual + above


def _draw_inflated(counts: Family, key: Array, at: Tree) -> Array:
    assert counts.sample is not None
    first, second = jax.random.split(key)
    return jnp.where(jax.random.logistic(first) < at[_LOG_ODDS], 0.0, counts.sample(second, at))


def _past_hurdle(at: Tree) -> Array:
    """The log of the factor that turns Poisson's chances of counts above 0 into a hurdle's."""
    return log_sigmoid(-at[_LOG_ODDS]) - CLOGLOG.log_inverse(at["predictor"])


def _hurdle(at: Tree) -> Array:
    return jnp.where(at["y"] == 0, log_sigmoid(at[_LOG_ODDS]), _poisson(at) + _past_hurdle(at))


def _not_counts(data: Tree) -> Faults:
    yield data["y"] < 0, "A count cannot be negative."
    yield data["y"] != np.floor(data["y"]), f"A count must be a whole number. {_FOR_A_RATE}"


def not_amounts(data: Tree) -> Faults:
    yield data["y"] < 0, "A count or an amount cannot be negative."


_OF_AMOUNTS = ("title", "Poisson regression of amounts"), ("faults", not_amounts)
POISSON = Family(
    "poisson",
    "Poisson regression",
    _poisson,
    Linking.of(mean=LOG),
    COUNTS,
    poisson_start,
    mean=through(LOG),
    tails=_poisson_tails,
    sample=lambda key, at: dist.poisson.sample(key, jnp.exp(at["predictor"])),
    faults=_not_counts,
    base="poisson",
    keywords=("exposure",),
    pseudo=Pseudo(_OF_AMOUNTS, "a whole number", "Amounts", _FOR_A_RATE),
    ends=lambda data: np.where(data["y"] == 0, 0.0, np.nan),
    mean_link="log",
    ratio="rate",
    canonical="poisson",
    is_unimodal=True,
    absorbs_consistently=True,
)
NEGATIVE_BINOMIAL = POISSON._replace(
    name="negative_binomial",
    title="Negative binomial regression",
    log_density=_negative_binomial,
    linking=Linking.of(mean=LOG, dispersion=LOG),
    start=lambda data: poisson_start(data) | {"dispersion": positive(0.5)},
    tails=_negative_binomial_tails,
    sample=_draw_negative_binomial,
    pseudo=None,
    canonical=None,
    is_unimodal=False,
    absorbs_consistently=False,
)
WITH_EXTRA_ZEROS = {each.name: _with_extra_zeros(each) for each in (POISSON, NEGATIVE_BINOMIAL)}
HURDLE = _with_zeros(POISSON, "hurdle", "Hurdle regression of Poisson counts")._replace(
    log_density=_hurdle,
    mean=through(LOG, lambda at: at["predictor"] + _past_hurdle(at)),
    tails=None,
    sample=None,
    base=None,
    ends=None,
)
