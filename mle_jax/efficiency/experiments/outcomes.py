"""Zeros in place of the outcomes that a design lacks, so that its densities can be traced."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from mle_jax.data import InputTable, one_row
from mle_jax.inference import (
    by_term,
    calling,
    numeric,
    of_all_data,
    of_summand,
    samplers_of,
)
from mle_jax.likelihood import TermSpec, Wrapper, naming_term
from mle_jax.parameters import Parameters
from mle_jax.quadrature.supports import Support
from mle_jax.results import InputError, trees
from mle_jax.tracing import precision, takes, trace


def zeros_for(
    specs: Mapping[str | None, TermSpec],
    tables: Mapping[str | None, InputTable | None],
    sample: Any,
    support: Any,
    outcome: Any,
    parameters: Parameters,
) -> dict[str | None, Any]:
    """Zeros for the outcomes of the terms in `tables`, in the structure of their data."""
    if sample is not None:
        return _drawn_columns(specs, tables, sample, parameters)
    names = list(specs)
    each = zip(
        names, by_term("support", support, names), by_term("outcome", outcome, names), strict=True
    )
    return {k: _outcome(k, specs[k], tables[k], *given) for k, *given in each if k in tables}


def _outcome(
    name: str | None, spec: TermSpec, table: InputTable | None, support: Any, outcome: str | None
) -> Any:
    """A column of zeros that stands for the outcome of `support`, in the structure of the data."""
    with naming_term(name):
        if isinstance(spec.log_density, Wrapper) or spec.mixed or spec.whole:
            raise InputError(
                "A group or a series is no scalar outcome. Give a sampler, not support=."
            )
        zeros = np.zeros(len(table or [0]), int if Support.of(support).is_discrete else float)
        if table is None or (
            outcome is None and len(table.columns) == 1 and (name or () in table.columns)
        ):
            return None if table else zeros if outcome is None else {outcome: zeros}
        if outcome is None:
            raise InputError(
                'With covariates, name the column to integrate over, as in outcome="y".'
            )
        if not isinstance(table.row, Mapping):
            raise InputError("With outcome=, covariates must be a table or a dict.")
    return {outcome: zeros}


def _drawn_columns(
    specs: Mapping[str | None, TermSpec],
    tables: Mapping[str | None, InputTable | None],
    sample: Any,
    parameters: Parameters,
) -> dict[str | None, Any]:
    """Zeros in the shape of the data that the samplers draw, by term."""
    params = parameters.tree(parameters.start)
    designs = {name: _design(specs[name], table) for name, table in tables.items()}

    def zeros(function: Callable[..., Any], *given: Any) -> Any:
        with calling("sample(key, params" + ", row" * bool(given) + ")"), precision():
            shapes = trace(lambda *at: function(jax.random.key(0), *at), params, *given)[1]
        return jax.tree.map(lambda each: np.zeros(each.shape, each.dtype), shapes)

    if parameters.latent:
        data = {name or "": design for name, design in designs.items()}
        drawn = zeros(of_all_data(sample, None not in specs), data)
        return {name or None: columns for name, columns in drawn.items()}
    columns = {}
    for (name, spec), own in zip(specs.items(), samplers_of(sample, list(specs)), strict=True):
        if name not in tables:
            continue
        design, draw = designs[name], of_summand(spec, own)
        effects = [np.zeros(sum(map(len, spec.mixed.paths)))] if spec.mixed else []
        with naming_term(name):
            if spec.has_sets:
                columns[name] = zeros(draw, (design, None), *effects)[0]
            elif spec.whole:
                columns[name] = zeros(draw, design)
            else:
                row = trees.map_with_path(lambda _, column: column[0], design)
                one = zeros(own) if takes(own, 2) or row is None else zeros(draw, row, *effects)
                count = len(tables[name] or [0])
                columns[name] = jax.tree.map(partial(_repeated, count), one)
    return columns


def _design(spec: TermSpec, table: InputTable | None) -> Any:
    """The numbers of a term's design, in the structure of its data."""
    if spec.whole and spec.data is not None:
        row = one_row(spec.data)[0].arrays(np.zeros(1, int))
        return trees.map_with_path(lambda _, column: column[0], numeric(row))
    return table and numeric(table.arrays(np.arange(len(table))))


def _repeated(count: int, zeros: np.ndarray) -> np.ndarray:
    return np.zeros((count, *zeros.shape), zeros.dtype)


def completed(spec: TermSpec, table: InputTable | None, outcomes: Any) -> TermSpec:
    """The term with zeros for the outcomes that its design lacks, so that it can be traced."""
    if outcomes is None:
        return spec
    if spec.whole and spec.data is not None:
        if not isinstance(outcomes, Mapping):
            return spec
        given = spec.data if isinstance(spec.data, Mapping) else _design(spec, None)
        return replace(spec, data={**outcomes, **given})
    if not (table and isinstance(table.row, Mapping) and isinstance(outcomes, Mapping)):
        return replace(spec, data=outcomes)
    given = table.arrays(np.arange(len(table)))
    drawn = {key: column for key, column in outcomes.items() if column is not None}
    columns = ((path[0], column) for path, column in table.columns.items() if path[0] in drawn)
    gaps = {key for key, column in columns if column.missing() is not None}
    return replace(
        spec, data=given | {k: v for k, v in drawn.items() if k not in given or k in gaps}
    )
