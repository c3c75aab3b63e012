"""The conditional logit: a family whose example is a set of rows, given its number of cases."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import logsumexp

from mle_jax.models.families.base import Family, Faults, Tails, log_chance, through
from mle_jax.models.families.choices import binary, not_binary, only_logit, pick
from mle_jax.models.families.linking import Tree
from mle_jax.models.families.links import LOGIT
from mle_jax.results import Array, Floats, InputError
from mle_jax.special import IMPOSSIBLE


def _for_sets(family: Family, data: Tree) -> Family:
    """The family for sets with as many cases as these have."""
    most = int(_cases(data).max())
    if not most:
        raise InputError("No set has a case. The response must be 1 or True in the chosen rows.")

    def faults(data: Tree) -> Faults:
        yield from not_binary(data)
        yield _cases(data) > most, f"Its set has more cases than the {most} that the fit allows."

    given, drawn = (partial(each, most=most) for each in (_given_cases, _drawn_set))
    return family._replace(log_density=given, sample=drawn, faults=faults)


def _cases(data: Tree) -> Floats:
    """For each row, the number of cases in its set."""
    sets = data["by"].astype(int)
    return np.bincount(sets, data["y"])[sets]


def _given_cases(at: Tree, most: int) -> Array:
    """The log-probability of a set's cases, among all ways to choose as many of its rows."""
    utility, mask = at["predictor"], at["mask"]
    cases = jnp.sum(at["y"], where=mask)
    chosen = jnp.sum(utility * at["y"], where=mask)
    if most == 1:
        return chosen - cases * logsumexp(utility, where=mask)
    return chosen - pick(_ways(jnp.where(mask, utility, IMPOSSIBLE), most)[0], cases)


def _ways(utility: Array, most: int) -> tuple[Array, Array]:
    """For each k, the log of the sum over choices of k rows: among all, and before each row."""

    def add_row(ways: Array, utility: Array) -> tuple[Array, Array]:
        return jnp.append(0.0, jnp.logaddexp(ways[1:], ways[:-1] + utility)), ways

    return jax.lax.scan(add_row, jnp.append(0.0, jnp.full(most, IMPOSSIBLE)), utility)


def _drawn_set(key: Array, at: Tree, most: int) -> Array:
    """Draw as many cases as one padded set has, deciding its rows from the last to the first."""
    utility = jnp.where(at["mask"], at["predictor"], IMPOSSIBLE)

    def decide(left: Array, row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        utility, before, noise = row
        is_case = (left > 0) & (noise < utility + before[left - 1] - before[left])
        return left - is_case, is_case

    cases = jnp.sum(at["y"], where=at["mask"]).astype(int)
    rows = utility, _ways(utility, most)[1], jax.random.logistic(key, utility.shape)
    return jax.lax.scan(decide, cases, rows, reverse=True)[1]


def _shares_of_set(link: Floats, data: Tree) -> Floats:
    """Each row's chance of being the one choice of its set."""
    sets = data["by"].astype(int)
    top = np.full(sets.max() + 1, -np.inf)
    np.maximum.at(top, sets, link)
    odds = np.exp(link - top[sets])
    return odds / np.bincount(sets, odds)[sets]


def _tails_in_sets(data: Tree) -> Tails:
    """The tails, from each row's chance to be a case, as in Chen, Dempster and Liu (1994)."""
    sets, cases, is_case = data["by"].astype(int), _cases(data), data["y"] == 1
    shares = _shares_of_set(data["predictor"], data)
    chances = np.zeros(len(sets))
    for count in range(1, int(cases.max()) + 1):
        left = shares * (1 - chances)
        chances = np.where(count <= cases, count * left / np.bincount(sets, left)[sets], chances)
    case, control = log_chance(chances), log_chance(1 - chances)
    return np.where(is_case, [control, case, case - np.inf], [case - np.inf, control, case])  # type: ignore[return-value]


def _drawn_cases(rng: np.random.Generator, data: Tree) -> Floats:
    """Draw as many cases in each set as it has, or one if the response is not given.

    Independent draws have the right distribution once their total is right. A shift of the set's
    predictors changes only how often that happens, so bisection makes that total the expected one.
    """
    sets, utility = data["by"].astype(int), data["predictor"]
    wanted, is_open = _cases(data) if "y" in data else 1.0, np.isfinite(utility)
    shift, step = np.zeros(len(sets)), abs(utility[is_open]).max(initial=0) + 40
    while (step := step / 2) > 0.01:
        shift += step * np.sign(wanted - np.bincount(sets, LOGIT.inverse(utility + shift))[sets])
    drawn, is_open = np.full(len(sets), np.nan), np.bincount(sets, ~is_open)[sets] == 0
    while is_open.any():
        drawn[is_open] = rng.logistic(size=is_open.sum()) < (utility + shift)[is_open]
        is_open &= np.bincount(sets, drawn)[sets] != wanted
    return drawn


CONDITIONAL: Family = binary(LOGIT)._replace(
    name="conditional_logit",
    title="Conditional logistic regression",
    start=lambda data: {"coef": np.zeros(data["x"].shape[1])},
    mean=through(LOGIT)._replace(inverse=_shares_of_set),
    tails=_tails_in_sets,
    sample=None,
    sample_sets=_drawn_cases,
    integrand=None,
    base=None,
    keywords=("by",),
    required=("by",),
    set_keys=("by",),
    has_intercept=False,
    for_data=_for_sets,
    for_link=partial(only_logit, lambda: CONDITIONAL),
    pseudo=None,
    canonical=None,
)
