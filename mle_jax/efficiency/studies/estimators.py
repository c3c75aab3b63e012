"""Users' own estimators, run on each of a stack of data sets."""

from collections.abc import Callable, Mapping
from itertools import product
from typing import Any, TypeAlias

import numpy as np

from mle_jax.inference import Replicates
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


def run_estimators(
    estimators: Mapping[str, Estimator], drawn: Replicates, parameters: Parameters
) -> tuple[Floats, Bools]:
    """Return the estimates, with NaN for a failure, and the entries that each estimator gives.

    The estimates have axes of estimators, data sets and entries.
    """
    size, count = len(parameters.names), len(drawn)
    positions = trees.unravel(parameters.template, np.arange(size, dtype=float))
    places = {path: np.asarray(leaf, int) for path, leaf in trees.leaves_with_path(positions)}
    estimates = np.full((len(estimators), count, size), np.nan)
    is_given = np.zeros((len(estimators), size), bool)
    with precision():
        for (k, name), row in product(enumerate(estimators), range(count)):
            result = estimators[name](drawn.examples(row))
            for path, value in _leaves(name, result):
                if path not in places or value.size != places[path].size:
                    raise _misshapen(name, path, value, places)
                estimates[k, row, places[path].ravel()] = value.ravel()
                is_given[k, places[path]] = True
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
