"""Families of a choice between two levels or several. A row's "y" is the number of its level."""

from collections.abc import Callable
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import log_softmax, logsumexp

from mle_jax.lazy import scipy_special
from mle_jax.models.families.base import (
    COUNTS,
    Family,
    Faults,
    Pseudo,
    Quantity,
    Tails,
    log_chance,
    through,
)
from mle_jax.models.families.lines import least_squares, sampled
from mle_jax.models.families.linking import Linking, Tree, offset
from mle_jax.models.families.links import CLOGLOG, LOGIT, LOGLOG, PROBIT, Link
from mle_jax.parameters import ordered
from mle_jax.quadrature.supports import Support
from mle_jax.results import Array, Floats, InputError
from mle_jax.special import log_complement, log_factorial

_BINARY_RULE = (
    "A binary response must be 0 or 1, True or False, or two categories. For other codes, say "
    "which to model, as in 'I(y == 2) ~ x'."
)
_FOR_SUCCESSES = "For counts of successes, pass trials=."
# The name and the title of the models that these links give. Any other link keeps the first name.
_NAMES = {LOGIT: ("logistic", "Logistic regression"), PROBIT: ("probit", "Probit regression")}
# Under these links, the log-probabilities are concave in the predictor.
_CONCAVE = LOGIT, PROBIT, CLOGLOG, LOGLOG


@cache
def binary(link: Link) -> Family:
    """The family of one trial, whose chance of success has this link."""
    name, title = _NAMES.get(link, ("logistic", f"Binary regression with the link {link.name}"))
    log_density, is_of_chances = partial(_bernoulli, link), (link.low, link.high) == (0, 1)
    of_shares = {
        "title": f"{title} of shares",
        "log_density": lambda at: _of_counts(log_density, at, 1 - at["y"], at["y"]),
        "faults": _not_shares,
        "kind": "number",
        "ends": lambda data: np.where(np.isin(data["y"], (0, 1)), data["y"], np.nan),
    }
    return Family(
        name,
        title,
        log_density,
        Linking.of(probability=link),
        None,
        partial(_binary_start, link),
        mean=through(link) if is_of_chances else through(LOGIT, partial(_as_log_odds, link)),
        sample=partial(_draw_level, lambda at: _of_each_level(log_density, at, 2)),
        integrand=(log_density, Support(0, 1, True)),
        faults=not_binary,
        kind="binary",
        base=name if link in _NAMES else f"binary with the link {link.name}",
        for_link=binary,
        pseudo=Pseudo(tuple(of_shares.items()), "0 or 1", "Shares", _FOR_SUCCESSES),
        ends=lambda data: data["y"],
        ratio="risk",
        canonical="binomial" if link == LOGIT else None,
        is_unimodal=link in _CONCAVE,
    )


@cache
def binomial(link: Link) -> Family:
    """The family of the successes among several trials."""
    one = binary(link)

    def log_density(at: Tree) -> Array:
        failures = at["trials"] - at["y"]
        log_probability = log_ways(at) + _of_counts(one.log_density, at, failures, at["y"])
        return jnp.where(failures < 0, -jnp.inf, log_probability)

    def tails(at: Tree) -> Tails:
        successes, failures = at["y"], at["trials"] - at["y"]
        chances = (np.exp(log(at["predictor"])) for log in (link.log_complement, link.log_inverse))
        below = scipy_special.betainc(failures + 1, successes, next(chances))
        above = scipy_special.betainc(successes + 1, failures, next(chances))
        pairs = (successes, below), (failures, above)
        below, above = (np.where(count > 0, log_chance(tail), -np.inf) for count, tail in pairs)
        return below, None, above

    return one._replace(
        name=f"binomial_{one.name}",
        log_density=log_density,
        tails=tails,
        sample=lambda key, at: jax.random.binomial(
            key, at["trials"], link.inverse(at["predictor"])
        ),
        integrand=(log_density, COUNTS),
        faults=not_successes,
        kind="number",
        keywords=("trials",),
        required=("trials",),
        for_link=binomial,
        pseudo=None,
        ends=all_or_none,
    )


def _bernoulli(link: Link, at: Tree) -> Array:
    if link in _NAMES:
        # These links are symmetric, so one logarithm serves both outcomes.
        return link.log_inverse((2 * at["y"] - 1) * at["predictor"])
    logs = link.log_inverse(at["predictor"]), link.log_complement(at["predictor"])
    # A chance outside 0 to 1 is impossible, whichever the outcome.
    return jnp.where(jnp.isnan(sum(logs)), -jnp.inf, jnp.where(at["y"] == 1, *logs))


def _as_log_odds(link: Link, at: Tree) -> Array:
    return LOGIT.of(link, at["predictor"])


def _of_each_level(log_density: Callable[[Tree], Array], at: Tree, count: int) -> Array:
    return jax.vmap(lambda y: log_density(at | {"y": y}))(jnp.arange(float(count)))


def _draw_level(logs: Callable[[Tree], Array], key: Array, at: Tree) -> Array:
    return jax.random.categorical(key, logs(at)).astype(at["predictor"].dtype)


def _of_counts(one: Callable[[Tree], Array], at: Tree, failures: Array, successes: Array) -> Array:
    """The sum of the log-probabilities of 0 and 1, each times its count."""
    logs = _of_each_level(one, at, 2)
    return failures * logs[0] + successes * logs[1]


def log_ways(at: Tree) -> Array:
    """The log of the number of ways to choose the successes among the trials."""
    return (
        log_factorial(at["trials"]) - log_factorial(at["y"]) - log_factorial(at["trials"] - at["y"])
    )


def all_or_none(data: Tree) -> Floats:
    """The `Family.ends`: 0 without a success, 1 without a failure, and NaN otherwise."""
    return np.select([data["y"] == 0, data["y"] == data["trials"]], [0.0, 1.0], np.nan)


def _binary_start(link: Link, data: Tree) -> Tree:
    """Start at the overall share. Half its log-odds suit the logit and the probit alike."""
    share = (data["y"].sum() + 0.5) / (np.sum(data.get("trials", len(data["y"]))) + 1)
    target, data = (
        LOGIT.forward(share) / 2 if link in _NAMES else link.forward(share),
        sampled(data),
    )
    return {"coef": least_squares(data["x"], target - offset(data))}


def not_binary(data: Tree) -> Faults:
    yield (data["y"] != 0) & (data["y"] != 1), _BINARY_RULE


def _not_shares(data: Tree) -> Faults:
    rule = f"{_BINARY_RULE} {_FOR_SUCCESSES} A share lies from 0 to 1."
    yield (data["y"] < 0) | (data["y"] > 1), rule


def not_successes(data: Tree) -> Faults:
    yield (
        (data["y"] < 0) | (data["y"] > data["trials"]) | (data["y"] != np.floor(data["y"])),
        "With trials, the response counts successes: a whole number from 0 to trials. For a "
        "share, multiply it by the trials and round.",
    )


def pick(values: Array, position: Array) -> Array:
    """`values[position]` for a float position, and 0 where it is out of range."""
    return jnp.where(jnp.arange(len(values)) == position, values, 0).sum()


def _multinomial_logs(at: Tree) -> Array:
    """The log-probability of each level."""
    return log_softmax(jnp.pad(at["predictor"], (1, 0)))


def _multinomial(at: Tree) -> Array:
    return pick(_multinomial_logs(at), at["y"])


def _multinomial_start(data: Tree) -> Tree:
    counts = np.bincount(data["y"].astype(int))
    return {
        "coef": np.outer(least_squares(sampled(data)["x"], 1.0), np.log(counts[1:] / counts[0]))
    }


def _ordinal(link: Link, at: Tree) -> Array:
    """The log of F(b) - F(a), for the cut points around the level, less the predictor."""
    cuts, level, centre = at["cuts"], at["y"], at["predictor"]
    has_upper, has_lower = level < len(cuts), level > 0
    upper, lower = pick(cuts, level) - centre, pick(cuts, level - 1) - centre
    below = jnp.where(has_upper, link.log_inverse(upper), 0)
    above = jnp.where(has_lower, link.log_complement(lower), 0)
    if link == LOGIT:
        # That is F(b) F(-a) (1 - exp(a - b)), which cancels in neither tail.
        return below + above + pick(jnp.log(-jnp.expm1(cuts[:-1] - cuts[1:])), level - 1)
    beyond = jnp.where(
        above < below, link.log_complement(upper) - above, link.log_inverse(lower) - below
    )
    between = log_complement(jnp.where(has_upper & has_lower, beyond, -1))
    return jnp.where(has_upper & has_lower, jnp.minimum(below, above) + between, below + above)


def _ordinal_start(link: Link, data: Tree) -> Tree:
    shares = np.bincount(data["y"].astype(int)).cumsum()[:-1] / len(data["y"])
    cuts = link.forward(shares) + np.mean(offset(data))
    return {"coef": np.zeros(data["x"].shape[1]), "cuts": ordered(cuts)}


def _chances(logs: Callable[[Tree], Array]) -> Quantity:
    """The chance of each level, from a function that gives their logs."""
    return through(LOGIT, lambda at: _log_odds(logs(at)))._replace(
        value=lambda at: jnp.exp(logs(at))
    )


def _log_odds(logs: Array) -> Array:
    """Turn log-probabilities into log-odds. The top may round to 0, so the rest are summed."""
    is_top = jnp.arange(len(logs)) == logs.argmax()
    complement = jnp.log1p(-jnp.exp(jnp.where(is_top, -1, logs)))
    return logs - jnp.where(is_top, logsumexp(jnp.where(is_top, -jnp.inf, logs)), complement)


def only_logit(family: Callable[[], Family], link: Link) -> Family:
    """The `Family.for_link` of a model that has no other link."""
    if link != LOGIT:
        raise InputError(f"This model has only the link 'logit'; got {link.name!r}.")
    return family()


@cache
def ordinal(link: Link) -> Family:
    """The family of ordered levels, whose cumulative chances have this link."""
    if (link.low, link.high) != (0, 1):
        raise InputError(f"ordinal needs a link of chances, such as 'probit'; got {link.name!r}.")
    log_density, is_logit = partial(_ordinal, link), link == LOGIT

    def logs(at: Tree) -> Array:
        return _of_each_level(log_density, at, len(at["cuts"]) + 1)

    return Family(
        "ordinal",
        "Ordinal logistic regression"
        if is_logit
        else f"Ordinal regression with the link {link.name}",
        log_density,
        Linking.of(odds=link),
        None,
        partial(_ordinal_start, link),
        mean=_chances(logs),
        sample=partial(_draw_level, logs),
        kind="ordinal",
        base=None if is_logit else f"ordinal with the link {link.name}",
        has_intercept=False,
        for_link=ordinal,
        ends=lambda data: np.where(np.isin(data["y"], (0, data["y"].max())), data["y"], np.nan),
        is_unimodal=link in _CONCAVE,
    )


MULTINOMIAL: Family = Family(
    "multinomial",
    "Multinomial logistic regression",
    _multinomial,
    Linking.of(odds=LOGIT),
    None,
    _multinomial_start,
    mean=_chances(_multinomial_logs),
    sample=partial(_draw_level, _multinomial_logs),
    kind="nominal",
    for_link=partial(only_logit, lambda: MULTINOMIAL),
    ends=lambda data: data["y"],
    canonical="binomial",
    is_unimodal=True,
)
