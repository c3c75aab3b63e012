"""Users' own estimators, run on each of a stack of data sets."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mle_jax.parameters import Parameters, values_of
from mle_jax.results import Bools, Floats, InputError, listing, trees
from mle_jax.tracing import precision

MLE = "mle"


def checked(estimators: Any) -> dict[str, Callable[[Any], Any]]:
    estimators = {} if estimators is None else estimators
    if not isinstance(estimators, Mapping) or not all(
        isinstance(name, str) and callable(function) for name, function in estimators.items()
    ):
        raise InputError(
            "estimators must map names to functions of one data set, such as "
            '{"median": lambda x: {"loc": np.median(x)}}.'
        )
    if MLE in estimators:
        raise InputError(f'"{MLE}" names the maximum-likelihood estimate. Choose another name.')
    return dict(estimators)


def run(
    name: str, estimator: Callable[[Any], Any], stack: Any, count: int, parameters: Parameters
) -> tuple[Floats, Bools]:
    """The estimates of each data set, with NaN for a failure, and which entries it estimates."""
    places = {
        path: np.asarray(place, int)
        for path, place in trees.leaves_with_path(
            trees.unravel(parameters.template, np.arange(len(parameters.names), dtype=float))
        )
    }
    columns = [column for _, column in trees.leaves_with_path(stack)]
    found = np.full((count, len(parameters.names)), np.nan)
    is_given = np.zeros(len(parameters.names), bool)
    with precision():
        for row in range(count):
            # Copies, so that an estimator that sorts in place changes nothing for the next.
            result = estimator(trees.with_leaves(stack, (c[row].copy() for c in columns)))
            for path, value in _leaves(name, result):
                if path not in places or value.size != places[path].size:
                    raise _misshapen(name, path, value, places)
                found[row, places[path].ravel()], is_given[places[path]] = value.ravel(), True
    return np.where(np.isfinite(found), found, np.nan), is_given


def _leaves(name: str, result: Any) -> list[tuple[trees.Path, Floats]]:
    """By path, since `jax.jit` and users both reorder the keys of a dict."""
    try:
        leaves = trees.leaves_with_path(values_of(result))
    except InputError:
        leaves = []
    if not leaves:
        raise InputError(
            f"The estimator {name!r} must return numbers, as a tree like params; "
            f"got {result!r:.60}."
        )
    return leaves


def _misshapen(name: str, path: trees.Path, value: Floats, places: dict[Any, Any]) -> InputError:
    wanted = (f"{trees.path_name(path, 'params')} {place.shape}" for path, place in places.items())
    return InputError(
        f"The estimator {name!r} returned {trees.path_name(path, 'a bare value')} of shape "
        f"{value.shape}. It must return a tree like params, with all or some of {listing(wanted)}."
    )
