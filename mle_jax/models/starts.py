"""A formula model's start: its family's own, carried to the model's links and formulas."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from mle_jax.models.families.base import Family
from mle_jax.models.families.lines import least_squares, sampled
from mle_jax.models.families.linking import Tree, key_of, linear_predictor, offset
from mle_jax.models.families.links import link_within
from mle_jax.models.families.trials import tried_start
from mle_jax.parameters import Constrained, bounded, values_of
from mle_jax.results import InputError, listing

# The share of a correlation that a start keeps, since a search may have reached ±1.
_INSIDE = 1 - 1e-6


def with_finite_response(data: Tree) -> Tree:
    """The data for a start, in which a response of -inf is the other end of its interval."""
    if "upper" not in data:
        return data
    y = np.where(np.isfinite(data["y"]), data["y"], data["upper"])
    return data | {"y": np.where(np.isfinite(y), y, y[np.isfinite(y).argmax()])}


def first_start(family: Family, data: Tree) -> Tree:
    """The start of "coef" under the model's link, with one number for each other parameter."""
    start = family.start(data) if family.start else tried_start(family, data)
    if not family.linking.is_relinked:
        return start
    (own, link), some = family.linking.links_of("coef"), sampled(data)
    with np.errstate(all="ignore"):
        values = own.inverse(linear_predictor(start, some)) / some.get("exposure", 1.0)
        # A line may leave the parameter's range, where a constant does not.
        for target in (values, values.mean(), link.inverse(np.zeros(1))):
            coef = least_squares(
                some["x"], np.nan_to_num(link.forward(target), posinf=0, neginf=0) - offset(some)
            )
            if np.isfinite(own.of(link, linear_predictor({"coef": coef}, data))).all():
                break
    return start | {"coef": coef}


def with_formulas(family: Family, start: Tree, data: Tree) -> Tree:
    """Turn the number of each parameter that has a formula into the coefficients that give it.

    One that has no formula stays a number, within the range of its link.
    """
    start, data = dict(start), sampled(data) if family.linking.modelled else data
    for leaf in family.linking.names[1:]:
        (own, link), value = family.linking.links_of(leaf), values_of(start[leaf])
        if (low := max(own.low, link.low)) >= (high := min(own.high, link.high)):
            raise InputError(
                f"{leaf} lies from {own.low} to {own.high}, and its link outside that."
            )
        if leaf not in family.linking.modelled:
            if (low, high) != (own.low, own.high):
                inside = link_within(low, high).inverse(np.zeros(1))[0]
                start[leaf] = bounded(value if low < value < high else inside, low, high)
            continue
        value = value if link.low < value < link.high else link.inverse(np.ones(1))
        start[leaf] = least_squares(
            data[key_of("x", leaf)], link.forward(value) - offset(data, leaf)
        )
    return start


def without_idle_constraints(init: Any, coefficients: Iterable[str], has_random: bool) -> Any:
    """Drop any constraint to a range that the model itself keeps, as `Interrupted.init` has."""
    if not isinstance(init, Mapping):
        return init
    ranges = dict.fromkeys(coefficients, (-np.inf, np.inf))
    ranges |= {"sd": (0.0, np.inf), "cor": (-1.0, 1.0)} if has_random else {}

    def bare(name: str, leaf: Any) -> Any:
        if name in ranges and isinstance(leaf, Constrained) and leaf.spans(*ranges[name]):
            return leaf.value * _INSIDE if name == "cor" else leaf.value
        return leaf

    return {name: bare(name, leaf) for name, leaf in init.items()}


def constrains(init: Any, *leaves: str) -> bool:
    """Whether the user's `init` puts a constraint on any of these."""
    given = init if isinstance(init, Mapping) else {}
    return any(isinstance(given.get(name), Constrained) for name in leaves)


def overridden(start: Tree, init: Any) -> Tree:
    """The model's start, with the parameters that `init` names replaced."""
    if not isinstance(init, Mapping) or not init.keys() <= start.keys():
        raise InputError(f"init must be a dict with some of {listing(start)}; got {init!r:.80}.")
    given = dict(init)
    for name, leaf in init.items():
        shape, theirs = (np.shape(values_of(each)) for each in (start[name], leaf))
        if theirs != shape:
            raise InputError(f"The start of {name} must have the shape {shape}; got {theirs}.")
        if isinstance(start[name], Constrained) and not isinstance(leaf, Constrained) and not shape:
            # A bare number is only a start, and the parameter keeps its range.
            given[name] = Constrained(np.asarray(leaf, float), start[name].constraint)
    return {**start, **given}
