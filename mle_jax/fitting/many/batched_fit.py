"""`fit_many`: one model, many data sets."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from mle_jax.data import Data, Groups, InputTable, split
from mle_jax.fitting import options
from mle_jax.fitting.many.fits import Fits
from mle_jax.fitting.many.members import Members
from mle_jax.fitting.single import term
from mle_jax.latents import check_levels, with_indexed_terms
from mle_jax.likelihood import (
    LogDensity,
    Model,
    Observations,
    Tracing,
    check_functions,
    check_indices,
    is_as_written,
)
from mle_jax.parameters import Parameters, as_floats
from mle_jax.results import CovType, Floats, InputError, listing, trees, warn
from mle_jax.runtime import Placement
from mle_jax.solvers import LBFGS_ABOVE

# What a function of a group's data may raise on a group that is tiny or constant.
_FAILURES_OF_INIT = (ValueError, ArithmeticError, LookupError, RuntimeError)


def fit_many(
    log_density: LogDensity,
    data: Any,
    init: Any,
    *,
    by: Any = None,
    shared: Any = None,
    starts: Any = None,
    expected_count: Callable[[Any], Any] | None = None,
    penalty: Callable[[Any], Any] | None = None,
    freq_weights: Any = None,
    sampling_weights: Any = None,
    signed_weights: Any = None,
    clusters: Any = None,
    strata: Any = None,
    lags: int | None = None,
    cov_type: CovType | None = None,
    small_sample: bool = True,
    missing: Literal["raise", "drop"] = "raise",
    labels: Mapping[str, Any] | None = None,
    seed: int = 0,
    devices: Any = None,
    progress: bool | None = None,
    weights: None = None,
) -> Fits:
    """Fit one model to each of many data sets, together.

    A data set that has no regular maximum stays in the result with its problem, and one
    `FitWarning` sums those up. `fit` describes the keywords that it shares in more detail.

    Args:
        log_density: `(params, example) -> number`, or the result of `grouped` or `sequential`.
        data: With `by`, one long table. Without, arrays whose axis 0 counts the data sets and
            whose axis 1 counts the examples.
        init: One start for all, or a function from a group's data, as NumPy arrays, to its start.
        by: The name of a column, a list of names, or an array: rows that agree in it form a group.
        shared: Without `by`, a dict or a table of columns that are the same in every data set,
            with examples along axis 0. They join each row, and are not copied for each data set.
        starts: A tree like `init`, or a dict with some of its keys, whose arrays have a leading
            axis of fits, in sorted order of the keys. A pandas table or series goes by its index.
            `init` then gives the constraints, and any start that is not usable.
        expected_count: `params -> number`, the integral of the intensity, for an extended fit.
        penalty: A smooth `params -> number`, which is subtracted from each log-likelihood.
        freq_weights: How many identical examples each row stands for: an array or a column name.
        sampling_weights: Survey or importance weights. They imply robust errors.
        signed_weights: Sampling weights that may be negative. Each total must be above 0.
        clusters: A label for each row's cluster, in one way only. They imply cluster errors.
        strata: These are refused. Loop over `fit` for survey errors.
        lags: How many rows apart errors may be correlated. It implies HAC errors.
        cov_type: "observed" (the default), "opg", "robust", "cluster" or "hac".
        small_sample: Whether intervals and tests allow for errors that few units decide.
        missing: Whether to "raise" on, or "drop", rows with a missing value in a column in use.
        labels: Names for the entries of array parameters: `{"coef": ["age", "dose"]}`.
        seed: The default seed of each fit's bootstrap and simulated tests.
        devices: "cpu", "gpu", "tpu" or a list of devices. The default is JAX's.
        progress: Whether to show a bar. By default one appears on a long run.
        weights: This is refused, as in `fit`.

    Returns:
        The fits, in sorted order of their keys.

    Examples:
        Each site's Poisson rate is its mean count.

        >>> def log_density(params, row):
        ...     return stats.poisson.logpmf(row["count"], params["rate"])
        >>> table = pd.DataFrame({"site": ["a", "a", "b", "b"], "count": [1, 3, 4, 8]})
        >>> fits = mle.fit_many(log_density, table, {"rate": mle.positive(1.0)}, by="site")
        >>> fits.params["rate"].round(3)
        array([2., 6.])
    """
    spec = term(
        log_density,
        data,
        expected_count=expected_count,
        freq_weights=freq_weights,
        sampling_weights=sampling_weights,
        signed_weights=signed_weights,
        clusters=clusters,
        strata=strata,
        lags=lags,
        missing=missing,
        weights=weights,
    )
    errors = options.checked_errors(cov_type, small_sample, seed, spec)
    if spec.roles.is_complex or (errors.cov_type == "hac" and spec.is_series):
        raise InputError(
            "fit_many has no strata, two-way clusters or HAC errors of a series. Loop over mle.fit."
        )
    placement = Placement.of(devices).with_float64()
    table, groups = split(data, spec.roles.given(), by, shared)
    is_function = callable(init) and trees.is_leaf(init)
    if is_function and starts is not None:
        raise InputError("With starts, init must be one start that gives the constraints.")
    with np.errstate(all="ignore"):
        parameters = (
            _first_parameters(init, labels, table, groups)
            if is_function
            else Parameters(init, labels)
        )
        if not 0 < parameters.size <= LBFGS_ABOVE:
            raise InputError(
                f"fit_many takes 1 to {LBFGS_ABOVE} free parameters. Loop over mle.fit."
            )
        tracing = Tracing(parameters, with_steps=errors.cov_type != "observed")
        read = Observations.of_table(None, spec, tracing, table, within=groups)
        model = Model.of([read], penalty, tracing)
        members = Members.of(model, placement, groups, errors)
        if signed_weights is not None:
            members.check_totals()
        Data.of(members.rows.rows).check_rounding(read.schema, members.rows.sizes)
        pooled = with_indexed_terms(model.likelihood(placement))
        check_functions(pooled)
        check_levels(pooled)
        check_indices(pooled, parameters.start)
        points = np.broadcast_to(parameters.start, (len(groups.keys), parameters.size))
        if starts is not None:
            points = _given_starts(starts, parameters, groups.keys)
        elif is_function:
            points = _starts_by_group(init, parameters, table, members)
        solved = members.solve(points, progress)
        ends = solved.solutions.point[np.isfinite(solved.solutions.value)]
        if not is_as_written(pooled, ends[0] if len(ends) else parameters.start):
            members = replace(members, model=model.as_written)
            solved = members.solve(points, progress)
        fits = Fits(members, solved)
    if trouble := fits.trouble():
        warn(trouble)
    return fits


def _first_parameters(
    init: Callable[[Any], Any], labels: Mapping[str, Any] | None, table: InputTable, groups: Groups
) -> Parameters:
    """Return the parameters of the first group whose rows, or complete rows, give a start."""
    errors = []
    for group in range(len(groups.keys)):
        rows = groups.rows_of(group)
        for chosen in (rows, table.complete(rows)):
            try:
                return Parameters(init(table.arrays(chosen)), labels)
            except _FAILURES_OF_INIT as error:
                errors.append(error)
    raise InputError(f"init gave no usable start for any group. For the first: {errors[0]!r}")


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


def _given_starts(starts: Any, parameters: Parameters, keys: Sequence[Any]) -> Floats:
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


def _starts_by_group(
    init: Callable[[Any], Any], parameters: Parameters, table: InputTable, members: Members
) -> Floats:
    """Return the start that `init` gives each group, or the first usable one where it fails."""
    starts = np.tile(parameters.start, (len(members.rows.sizes), 1))
    for group in np.flatnonzero(members.rows.sizes).tolist():
        try:
            proposed = init(table.arrays(members.rows.rows_of(group).positions))
        except _FAILURES_OF_INIT:
            continue
        if (start := parameters.free_from(proposed)) is not None:
            starts[group] = start
    return starts
