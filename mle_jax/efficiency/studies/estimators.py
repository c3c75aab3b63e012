"""Users' own estimators, run on each of a stack of data sets."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from mle_jax.parameters import Parameters, values_of
from mle_jax.results import Bools, Floats, InputError, Ints, Path, listing, trees
from mle_jax.tracing import precision

# A user's function from one data set to a tree like the parameters.
Estimator: TypeAlias = Callable[[Any], Any]

MLE = "mle"


def checked_estimators(estimators: Mapping[str, Estimator] | None) -> dict[str, Estimator]:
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


def run_estimator(
    name: str, estimator: Estimator, stack: Any, count: int, parameters: Parameters
) -> tuple[Floats, Bools]:
    """Return a row of estimates for each data set, NaN for a failure, and the entries it gives."""
    positions = trees.unravel(parameters.template, np.arange(len(parameters.names), dtype=float))
    places = {path: np.asarray(leaf, int) for path, leaf in trees.leaves_with_path(positions)}
    columns = [column for _, column in trees.leaves_with_path(stack)]
    estimates = np.full((count, len(parameters.names)), np.nan)
    is_given = np.zeros(len(parameters.names), bool)
    with precision():
        for row in range(count):
            # Pass copies, so that an estimator that sorts in place changes nothing for the next.
            result = estimator(trees.with_leaves(stack, (c[row].copy() for c in columns)))
            for path, value in _leaves(name, result):
                if path not in places or value.size != places[path].size:
                    raise _misshapen(name, path, value, places)
                estimates[row, places[path].ravel()], is_given[places[path]] = value.ravel(), True
    return np.where(np.isfinite(estimates), estimates, np.nan), is_given


def _leaves(name: str, result: Any) -> list[tuple[Path, Floats]]:
    """An estimator's result with each leaf's path, since `jax.jit` and users reorder a dict."""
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


def _misshapen(name: str, path: Path, value: Floats, places: dict[Path, Ints]) -> InputError:
    wanted = (f"{trees.path_name(path, 'params')} {place.shape}" for path, place in places.items())
    return InputError(
        f"The estimator {name!r} returned {trees.path_name(path, 'a bare value')} of shape "
        f"{value.shape}. It must return a tree like params, with all or some of {listing(wanted)}."
    )
