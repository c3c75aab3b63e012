"""The start of each of many fits: from arrays, or from a function of its data."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from mle_jax.parameters import Parameters, as_floats
from mle_jax.results import Floats, InputError, listing, trees

# What a function of a group's data may raise on a group that is tiny or constant.
_FAILURES_OF_INIT = (ValueError, ArithmeticError, LookupError, RuntimeError)


def first_parameters(
    init: Callable[[Any], Any], labels: Mapping[str, Any] | None, samples: Iterable[Any]
) -> Parameters:
    """Return the parameters from the first of some data that gives a start."""
    errors = []
    for data in samples:
        try:
            return Parameters(init(data), labels, True)
        except _FAILURES_OF_INIT as error:
            errors.append(error)
    raise InputError(f"init gave no usable start for any group. For the first: {errors[0]!r}")


def starts_of(
    init: Callable[[Any], Any], parameters: Parameters, data_sets: Iterable[Any]
) -> Floats:
    """Return the start that `init` gives each data set, or the first usable one where it fails."""

    def start_of(data: Any) -> Floats:
        if not any(len(column) for _, column in trees.leaves_with_path(data)):
            return parameters.start
        try:
            proposed = init(data)
        except _FAILURES_OF_INIT:
            return parameters.start
        return parameters.start if (start := parameters.free_from(proposed)) is None else start

    return np.array(list(map(start_of, data_sets)))


def _in_order(starts: Any, keys: Sequence[Any]) -> Any:
    """Order pandas starts as the keys are, by their index, unless it only counts the rows."""
    import pandas as pd

    if isinstance(starts, dict | pd.DataFrame):
        return {name: _in_order(starts[name], keys) for name in starts}
    if not isinstance(starts, pd.Series):
        return starts
    if starts.index.is_unique and (places := starts.index.get_indexer(keys)).min() >= 0:
        return starts.to_numpy(float, na_value=np.nan)[places]
    if not starts.index.equals(pd.RangeIndex(len(starts))):
        raise InputError(f"The index of starts must hold the groups' keys: {listing(keys)}.")
    return starts.to_numpy(float, na_value=np.nan)


def given_starts(starts: Any, parameters: Parameters, keys: Sequence[Any]) -> Floats:
    """Return each fit's free start from `starts`, or that of `init` where it is not usable."""
    starts, count = _in_order(starts, keys), len(keys)
    places = trees.unravel(parameters.template, np.arange(len(parameters.names), dtype=float))
    places, values = dict(trees.leaves_with_path(places)), parameters.values(parameters.start)
    values = np.tile(values, (count, 1))
    for path, leaf in trees.leaves_with_path(
        starts, lambda node: isinstance(node, list) and () in places
    ):
        name, given = trees.path_name(path, "params"), as_floats(leaf, "Each of starts")
        if path not in places:
            raise InputError(f"starts has {name}, and init has {listing(parameters.names)}.")
        if given.shape != (count, *np.shape(places[path])):
            raise InputError(
                f"starts must hold leaves of init, each with a leading axis of {count:,} fits; "
                f"{name} has shape {given.shape}."
            )
        if (parameters.floor == parameters.ceiling)[entries := np.asarray(places[path], int)].any():
            raise InputError(f"{name} is fixed, so it has no start. Put its values in the data.")
        values[:, entries] = given
    points = parameters.free(values)
    return np.where(np.isfinite(points).all(axis=1, keepdims=True), points, parameters.start)
