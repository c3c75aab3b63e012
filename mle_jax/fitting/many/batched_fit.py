"""`fit_many`: one model, many data sets."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np

from mle_jax.data import Data
from mle_jax.fitting import options
from mle_jax.fitting.many.data_sets import DataSets
from mle_jax.fitting.many.fits import Fits
from mle_jax.fitting.many.in_turn import in_turn
from mle_jax.fitting.many.members import Members
from mle_jax.fitting.many.starts import first_parameters, given_starts, starts_of
from mle_jax.fitting.options import ErrorOptions
from mle_jax.fitting.single import term
from mle_jax.likelihood import (
    Model,
    Observations,
    TermSpec,
    Tracing,
    naming_term,
)
from mle_jax.parameters import Parameters
from mle_jax.results import CovType, InputError, trees, warn
from mle_jax.runtime import Placement, with_progress
from mle_jax.solvers import LBFGS_ABOVE


@with_progress
def fit_many(
    log_density: Any,
    data: Any = None,
    init: Any = None,
    *,
    by: Any = None,
    shared: Any = None,
    starts: Any = None,
    expected_count: Callable[..., Any] | None = None,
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

    Models with random effects, latent leaves or `whole` are fitted one at a time.

    Args:
        log_density: `(params, example) -> number`, or the result of `grouped`, `sequential`,
            `mixed` or `whole`. For joint fits it is a mapping of terms, which hold the data and its
            keywords: `fit_many(terms, init)`.
        data: With `by`, one long table. Without, arrays whose axis 0 counts the data sets and
            whose axis 1 counts the examples.
        init: One start for all, or a function from a group's data, as NumPy arrays, to its start.
        by: The name of a column, a list of names, or an array: rows that agree in it form a group.
            Terms may take a dict, by term.
        shared: Without `by`, a dict or a table of columns that are the same in every data set,
            with examples along axis 0. They join each row, and are not copied for each data set.
            Terms take a dict, by term. A term whose data is None has just these rows in every fit.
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
    specs, init = _terms(spec, init)
    errors = options.checked_errors(cov_type, small_sample, seed, *specs.values())
    if any(
        e.roles.is_complex or (errors.cov_type == "hac" and e.is_series) for e in specs.values()
    ):
        raise InputError(
            "fit_many has no strata, two-way clusters or HAC errors of a series. Loop over mle.fit."
        )
    placement, sets = Placement.of(devices).with_float64(), DataSets.of(specs, by, shared)
    is_function = callable(init) and trees.is_leaf(init)
    if is_function and starts is not None:
        raise InputError("With starts, init must be one start that gives the constraints.")
    with np.errstate(all="ignore"):
        parameters = (
            first_parameters(init, labels, sets.samples())
            if is_function
            else Parameters(init, labels, True)
        )
        if not 0 < parameters.size <= LBFGS_ABOVE:
            raise InputError(
                f"fit_many takes 1 to {LBFGS_ABOVE} free parameters. Loop over mle.fit."
            )
        points = np.broadcast_to(parameters.start, (len(sets), parameters.size))
        if starts is not None:
            points = given_starts(starts, parameters, sets.keys)
        if parameters.latent or any(each.mixed or each.whole for each in specs.values()):
            if is_function:
                points = starts_of(init, parameters, map(sets.complete, range(len(sets))))
            fits = in_turn(sets, parameters, points, penalty, errors, devices, progress)
        else:
            members = _members(sets, parameters, penalty, placement, errors)
            if is_function:
                kept = (
                    [stack.rows_of(k).positions for stack in members.rows] for k in range(len(sets))
                )
                points = starts_of(init, parameters, map(sets.arrays, kept))
            fits = Fits(*members.verified(points, progress))
    if trouble := fits.trouble():
        warn(trouble)
    return fits


def _terms(spec: TermSpec, init: Any) -> tuple[Mapping[Any, TermSpec], Any]:
    """Return the terms by name, and `init`, which beside terms may have come in place of `data`."""
    if not isinstance(terms := spec.log_density, Mapping):
        if init is None:
            raise InputError("fit_many takes the function, the data, and then init.")
        return {None: spec}, init
    options.check_terms(terms)
    has_keywords = spec.roles.given() or spec.is_extended or spec.drops_missing or spec.lags
    if has_keywords or (spec.data is None) == (init is None):
        raise InputError(
            "Call fit_many(terms, init). Each term takes its own data, weights, missing= and "
            "expected_count, in mle.term."
        )
    return terms, spec.data if init is None else init


def _members(
    sets: DataSets, parameters: Parameters, penalty: Any, placement: Placement, errors: ErrorOptions
) -> Members:
    """Read and check the rows of all data sets together."""
    tracing, terms = Tracing(parameters, with_steps=errors.cov_type != "observed"), []
    for name, spec in sets.specs.items():
        with naming_term(name):
            terms.append(
                Observations.of_table(name, spec, tracing, sets.tables[name], sets.groups.get(name))
            )
    members = Members.of(Model.of(terms, penalty, tracing), placement, sets, errors)
    if any(spec.roles.signed_weights is not None for spec in sets.specs.values()):
        members.check_totals()
    for each, stack in zip(terms, members.rows, strict=True):
        Data.of(stack.rows).check_rounding(each.schema, stack.sizes)
    return members
