"""Families of a choice between two levels or several. A row's "y" is the number of its level."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import log_sigmoid, log_softmax, logsumexp

from mle_jax.efficiency import integers
from mle_jax.lazy import scipy_special
from mle_jax.likelihood import Grouped
from mle_jax.models.families.base import (
    Family,
    Faults,
    Outcome,
    Tails,
    Tree,
    elementwise,
    least_squares,
    log_chance,
    log_normal_cdf,
    offset,
    predictor,
    sampled,
    through,
)
from mle_jax.parameters import ordered
from mle_jax.results import Array, Floats, InputError
from mle_jax.special import log_factorial

# This stands for the logarithm of 0, and keeps derivatives finite.
_IMPOSSIBLE = -1e30
BINARY_RULE = (
    "A binary response must be 0 or 1, True or False, or two categories. For other codes, say "
    "which to model, as in 'I(y == 2) ~ x'."
)


def _expit(log_odds: Floats) -> Floats:
    """The logistic function, three times as fast as SciPy's, which is not vectorized."""
    return 1 / (1 + np.exp(-log_odds))


def _logistic(params: Tree, row: Tree) -> Array:
    return log_sigmoid((2 * row["y"] - 1) * predictor(params, row))


def _probit(params: Tree, row: Tree) -> Array:
    return log_normal_cdf((2 * row["y"] - 1) * predictor(params, row))


def _among_levels(
    log_density: Callable[[Tree, Tree], Array], last: Callable[[Tree], int]
) -> Outcome:
    """The outcome of a response whose levels run from 0 to `last(params)`."""

    def sample(key: Array, params: Tree, row: Tree) -> Array:
        logs = jax.vmap(lambda y: log_density(params, row | {"y": y}))(
            jnp.arange(last(params) + 1.0)
        )
        return jax.random.categorical(key, logs).astype(logs.dtype)

    return Outcome(lambda params: integers(0, last(params)), sample)


def with_trials(binary: Family) -> Family:
    """Turn a binary family into that of the successes among several trials."""

    def ends(data: Tree) -> Floats:
        return np.select([data["y"] == 0, data["y"] == data["trials"]], [0.0, 1.0], np.nan)

    def sample(key: Array, params: Tree, row: Tree) -> Array:
        chance = jnp.exp(binary.log_density(params, row | {"y": 1}))
        return jax.random.binomial(key, row["trials"], chance)

    def tails(params: Tree, data: Tree) -> Tails:
        successes, failures, link = data["y"], data["trials"] - data["y"], predictor(params, data)
        below = scipy_special.betainc(failures + 1, successes, binary.inverse(-link, params, data))
        above = scipy_special.betainc(successes + 1, failures, binary.inverse(link, params, data))
        pairs = (successes, below), (failures, above)
        below, above = (np.where(count > 0, log_chance(tail), -np.inf) for count, tail in pairs)
        return below, None, above

    density, outcome = _binomial(binary.log_density), Outcome(lambda params: integers(), sample)
    return binary._replace(
        log_density=density,
        tails=tails,
        faults=_not_successes,
        kind="number",
        ends=ends,
        outcome=outcome,
    )


def of_counts(
    binary: Callable[[Tree, Tree], Array],
    params: Tree,
    row: Tree,
    failures: Array,
    successes: Array,
) -> Array:
    """The sum of the log-probabilities of 0 and 1, each times its count."""
    # The predictor must be computed once, since absorbed factors add to the first one alone.
    logs = jax.vmap(lambda y: binary(params, row | {"y": y}))(jnp.arange(2.0))
    return failures * logs[0] + successes * logs[1]


def _binomial(binary: Callable[[Tree, Tree], Array]) -> Callable[[Tree, Tree], Array]:
    def log_density(params: Tree, row: Tree) -> Array:
        failures, successes = row["trials"] - row["y"], row["y"]
        ways = log_factorial(row["trials"]) - log_factorial(successes) - log_factorial(failures)
        log_probability = ways + of_counts(binary, params, row, failures, successes)
        return jnp.where(failures < 0, -jnp.inf, log_probability)

    return log_density


def _not_successes(data: Tree) -> Faults:
    yield (
        (data["y"] < 0) | (data["y"] > data["trials"]) | (data["y"] != np.floor(data["y"])),
        "With trials, the response counts successes: a whole number from 0 to trials. For a "
        "share, multiply it by the trials and round.",
    )


def _binary_start(data: Tree) -> Tree:
    """Start at half the log-odds of the overall share, which suits either link."""
    share = (data["y"].sum() + 0.5) / (np.sum(data.get("trials", len(data["y"]))) + 1)
    data = sampled(data)
    return {"coef": least_squares(data["x"], scipy_special.logit(share) / 2 - offset(data))}


def _not_binary(data: Tree) -> Faults:
    yield (data["y"] != 0) & (data["y"] != 1), BINARY_RULE


def _for_sets(family: Family, data: Tree) -> Family:
    """The family for sets with as many cases as these have."""
    most = int(_cases(data).max())
    if not most:
        raise InputError("No set has a case. The response must be 1 or True in the chosen rows.")

    def faults(data: Tree) -> Faults:
        yield from _not_binary(data)
        yield _cases(data) > most, f"Its set has more cases than the {most} that the fit allows."

    density = Grouped(partial(_given_cases, most=most), ("by",), is_formula=True)
    return family._replace(log_density=density, faults=faults)


def _cases(data: Tree) -> Floats:
    """For each row, the number of cases in its set."""
    sets = data["by"].astype(int)
    return np.bincount(sets, data["y"])[sets]


def _given_cases(params: Tree, rows: Tree, mask: Array, most: int) -> Array:
    """The log-probability of a set's cases, among all ways to choose as many of its rows."""
    utility, cases = predictor(params, rows), jnp.sum(rows["y"], where=mask)
    chosen = jnp.sum(utility * rows["y"], where=mask)
    if most == 1:
        return chosen - cases * logsumexp(utility, where=mask)

    def add_row(ways: Array, utility: Array) -> tuple[Array, None]:
        """`ways[k]` is the log of the sum over all choices of k rows so far."""
        return jnp.append(0.0, jnp.logaddexp(ways[1:], ways[:-1] + utility)), None

    none = jnp.append(0.0, jnp.full(most, _IMPOSSIBLE))
    return chosen - _pick(
        jax.lax.scan(add_row, none, jnp.where(mask, utility, _IMPOSSIBLE))[0], cases
    )


def _shares_of_set(link: Floats, params: Tree, data: Tree) -> Floats:
    """Each row's chance of being the one choice of its set."""
    sets = data["by"].astype(int)
    top = np.full(sets.max() + 1, -np.inf)
    np.maximum.at(top, sets, link)
    odds = np.exp(link - top[sets])
    return odds / np.bincount(sets, odds)[sets]


def _tails_in_sets(params: Tree, data: Tree) -> Tails:
    """The tails, from each row's chance to be a case, as in Chen, Dempster and Liu (1994)."""
    sets, cases, is_case = data["by"].astype(int), _cases(data), data["y"] == 1
    shares = _shares_of_set(predictor(params, data), params, data)
    chances = np.zeros(len(sets))
    for count in range(1, int(cases.max()) + 1):
        left = shares * (1 - chances)
        chances = np.where(count <= cases, count * left / np.bincount(sets, left)[sets], chances)
    case, control = log_chance(chances), log_chance(1 - chances)
    return np.where(is_case, [control, case, case - np.inf], [case - np.inf, control, case])  # type: ignore[return-value]


def _pick(values: Array, position: Array) -> Array:
    """`values[position]` for a float position, and 0 where it is out of range."""
    return jnp.where(jnp.arange(len(values)) == position, values, 0).sum()


def _multinomial_logs(params: Tree, row: Tree) -> Array:
    """The log-probability of each level."""
    return log_softmax(jnp.pad(predictor(params, row), (1, 0)))


def _multinomial(params: Tree, row: Tree) -> Array:
    return _pick(_multinomial_logs(params, row), row["y"])


def _multinomial_start(data: Tree) -> Tree:
    counts = np.bincount(data["y"].astype(int))
    return {
        "coef": np.outer(least_squares(sampled(data)["x"], 1.0), np.log(counts[1:] / counts[0]))
    }


def _multinomial_link(params: Tree, row: Tree) -> Array:
    return _log_odds(_multinomial_logs(params, row))


def _ordinal(params: Tree, row: Tree) -> Array:
    """The log of F(b) - F(a), as F(b) F(-a) (1 - exp(a - b)), which cancels in neither tail."""
    cuts, level, centre = params["cuts"], row["y"], predictor(params, row)
    below = jnp.where(level < len(cuts), log_sigmoid(_pick(cuts, level) - centre), 0)
    above = jnp.where(level > 0, log_sigmoid(centre - _pick(cuts, level - 1)), 0)
    return below + above + _pick(jnp.log(-jnp.expm1(cuts[:-1] - cuts[1:])), level - 1)


def _ordinal_start(data: Tree) -> Tree:
    shares = np.bincount(data["y"].astype(int)).cumsum()[:-1] / len(data["y"])
    cuts = scipy_special.logit(shares) + np.mean(offset(data))
    return {"coef": np.zeros(data["x"].shape[1]), "cuts": ordered(cuts)}


def _ordinal_logs(params: Tree, row: Tree) -> Array:
    """The log-probability of each level."""
    levels = jnp.arange(len(params["cuts"]) + 1)
    return jax.vmap(lambda level: _ordinal(params, row | {"y": level}))(levels)


def _ordinal_link(params: Tree, row: Tree) -> Array:
    return _log_odds(_ordinal_logs(params, row))


def _log_odds(logs: Array) -> Array:
    """Turn log-probabilities into log-odds. The top may round to 0, so the rest are summed."""
    is_top = jnp.arange(len(logs)) == logs.argmax()
    complement = jnp.log1p(-jnp.exp(jnp.where(is_top, -1, logs)))
    return logs - jnp.where(is_top, logsumexp(jnp.where(is_top, -jnp.inf, logs)), complement)


LOGISTIC = Family(
    "logistic",
    "Logistic regression",
    _logistic,
    _binary_start,
    predictor,
    elementwise(_expit),
    through(jax.nn.sigmoid, predictor),
    None,
    _not_binary,
    "binary",
    ends=lambda data: data["y"],
    outcome=_among_levels(_logistic, lambda params: 1),
)
CONDITIONAL = LOGISTIC._replace(
    base="conditional_logit",
    title="Conditional logistic regression",
    start=lambda data: {"coef": np.zeros(data["x"].shape[1])},
    inverse=_shares_of_set,
    tails=_tails_in_sets,
    has_intercept=False,
    for_data=_for_sets,
    outcome=None,
)
PROBIT = LOGISTIC._replace(
    base="probit",
    title="Probit regression",
    log_density=_probit,
    inverse=elementwise(scipy_special.ndtr),
    mean=through(jax.scipy.special.ndtr, predictor),
    outcome=_among_levels(_probit, lambda params: 1),
)
MULTINOMIAL = Family(
    "multinomial",
    "Multinomial logistic regression",
    _multinomial,
    _multinomial_start,
    _multinomial_link,
    elementwise(_expit),
    through(jnp.exp, _multinomial_logs),
    None,
    kind="nominal",
    ends=lambda data: data["y"],
    outcome=_among_levels(_multinomial, lambda params: np.shape(params["coef"])[1]),
)
ORDINAL = Family(
    "ordinal",
    "Ordinal logistic regression",
    _ordinal,
    _ordinal_start,
    _ordinal_link,
    elementwise(_expit),
    through(jnp.exp, _ordinal_logs),
    None,
    kind="ordinal",
    has_intercept=False,
    ends=lambda data: np.where(np.isin(data["y"], (0, data["y"].max())), data["y"], np.nan),
    outcome=_among_levels(_ordinal, lambda params: len(params["cuts"])),
)
