"""Tracing a function of groups or series at each padded length, and checking it ignores padding."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from mle_jax.data import Column, Data, Field, InputTable, Rows, Schema, Units, padded_lengths
from mle_jax.likelihood.inputs.mixed import Mixed
from mle_jax.likelihood.inputs.summands import Summand, Tracing
from mle_jax.likelihood.inputs.wrappers import Sequential, Wrapper
from mle_jax.likelihood.likelihood import Likelihood
from mle_jax.likelihood.objective import nudged
from mle_jax.results import Array, Floats, InputError, Ints, Path, listing, trees
from mle_jax.runtime import Placement
from mle_jax.tracing import Density

# This many units show whether a function has changed.
_UNITS_TO_COMPARE = 2**10


def row_fields(
    wrapper: Wrapper, tracing: Tracing, table: InputTable, member: Ints
) -> tuple[Field, ...]:
    """The columns that the function uses, as fields of single rows."""
    if not len(table):
        raise InputError("The data has no rows.")
    if isinstance(wrapper, Sequential):
        return Density.trace(wrapper.of_first_step, tracing.parameters, table).fields
    length = int(padded_lengths(np.bincount(member))[-1])
    function = _of_example(wrapper.of_unit, length)
    fields = Density.trace(function, tracing.parameters, _unit_table(table, length)).fields
    return tuple(f._replace(path=f.path[1:], shape=f.shape[1:]) for f in fields if f.path[0] == 0)


def padded_summands(
    name: str | None,
    wrapper: Wrapper,
    tracing: Tracing,
    table: InputTable,
    schema: Schema,
    units: Units,
    buckets: Sequence[tuple[int, Ints]],
) -> tuple[tuple[Summand, ...], tuple[Data, ...]]:
    """A summand for each padded length, and the data of the units in its bucket."""
    paths = [*((0, *field.path) for field in schema.fields), (1,)]
    # A loop would take every column for one in use, so the others become constants.
    unused = {
        path: column.shape[1:]
        for path, column in table.columns.items()
        if (0, *path) not in paths and column.content != "text"
    }

    def traced(length: int) -> Summand:
        example, function = _unit_table(table, length), _of_example(wrapper.of_unit, length, unused)
        kind = "series" if isinstance(wrapper, Sequential) else "group"
        summand = tracing.summand(function, example, name=name, kind=kind)
        summand = summand._replace(retraced=summand.density.retracer(function, example))
        if isinstance(wrapper, Sequential) and wrapper.count:
            count = _of_example(wrapper.count_of_unit, length, unused)
            summand = summand._replace(expected=Density.trace(count, tracing.parameters, example))
        if not (isinstance(wrapper, Sequential) and tracing.with_steps):
            return summand
        steps = _of_example(wrapper.of_steps, length, unused)
        by_step = Density.trace(steps, tracing.parameters, example, is_vector=True)
        return summand._replace(steps=by_step)

    def used(density: Density, rows: Rows) -> Rows:
        columns = tuple(rows.columns[paths.index(field.path)] for field in density.fields)
        return replace(rows, columns=columns)

    summands, parts = [], []
    for length, chosen in buckets:
        summand = traced(length)
        if isinstance(wrapper, Sequential):
            counts = units.rows.frequencies[units.order[units.starts[chosen]]]
            mean_length = np.average(units.sizes[chosen], weights=counts)
            summand = summand._replace(examples_a_row=mean_length)
        summands.append(summand)
        parts.append(Data.of(used(summand.density, units.padded(chosen, length))))

    def logs(summand: Summand, rows: Rows) -> np.ndarray:
        # A start of zeros could hide the padding.
        point = nudged(tracing.parameters.start, 1e-3)
        return _logs(summand.density, used(summand.density, rows), point)

    for summand, (length, chosen) in zip(summands, buckets, strict=True):
        if summand.kind == "group" and len(short := chosen[units.sizes[chosen] < length]):
            # A group must keep its value when its padding is longer and made of other rows.
            rows, longer = units.padded(short, length), length + 1 + length // 4
            other = units.padded(short, longer, np.random.default_rng(0))
            _check_same(logs(summand, rows), logs(traced(longer), other), rows.positions)
    return tuple(summands), tuple(parts)


def sets_with_effects(
    name: str | None,
    mixed: Mixed,
    tracing: Tracing,
    table: InputTable,
    schema: Schema,
    units: Units,
) -> tuple[Summand, Rows]:
    """The summand of one set and its random effects, and a padded row for each set."""
    length = int(units.sizes.max())

    def of_set(params: Any, pair: Any) -> Array:
        (rows, size), effects = pair
        return mixed.function.of_unit(params, (rows, effects), jnp.arange(length) < size)

    summand = tracing.summand(of_set, mixed.with_effects(_unit_table(table, length)), name=name)
    rows = units.padded(np.arange(len(units.sizes)), length)
    paths = [*((0, *field.path) for field in schema.fields), (1,)]
    columns = dict(zip(paths, rows.columns, strict=True))
    used = (columns.get(field.path, np.zeros(len(rows))) for field in summand.density.fields)
    return summand, replace(rows, columns=tuple(used))


def check_unchanged(what: str, old: Density, new: Density, rows: Rows, point: Floats) -> None:
    """Refuse a function whose new trace no longer gives the fitted rows the values of its old one.

    A function that is traced again reads the present values of its globals. `what` names it.
    """
    rows, paths = rows[:_UNITS_TO_COMPARE], [field.path for field in old.fields]
    is_same = {*paths} == {field.path for field in new.fields}
    if is_same:
        columns = tuple(rows.columns[paths.index(field.path)] for field in new.fields)
        logs = _logs(old, rows, point), _logs(new, replace(rows, columns=columns), point)
        is_same = np.allclose(*logs, rtol=1e-9, atol=1e-11, equal_nan=True)
    if not is_same:
        raise InputError(
            f"{what} has changed since this fit was made, through a global or a variable that it "
            "closes over. Restore that value, or bind it with functools.partial and fit again."
        )


def _check_same(first: Floats, second: Floats, positions: Ints) -> None:
    differs = np.isfinite(first + second) & ~np.isclose(first, second, rtol=1e-9, atol=1e-11)
    if differs.any():
        raise InputError(
            f"The function's value depends on the padding, for the groups that begin in rows "
            f"{listing(np.sort(positions[differs]), most=3)}. Use its third argument, the mask of "
            "real rows, in every sum and count: jnp.sum(values, where=mask), "
            "logsumexp(values, where=mask), mask.sum()."
        )


def _logs(density: Density, rows: Rows, point: Floats) -> np.ndarray:
    """Each unit's log-density at a point."""
    numbered = replace(rows, numbers=range(len(rows)))
    return Likelihood.of(density, Data.of(numbered), Placement.of_host()).log_densities(point)


def _unit_table(table: InputTable, length: int) -> InputTable:
    """A table to trace with, whose row is a unit's padded columns and its number of real rows."""
    columns = {
        (0, *path): replace(column, shape=(1, length, *column.shape[1:]))
        for path, column in table.columns.items()
    }
    size = Column("the mask", "float", (1,), lambda: np.ones(1))
    return InputTable((table.row, 0.0), columns | {(1,): size}, {})


def _of_example(
    function: Callable[[Any, Any, Array], Array],
    length: int,
    unused: Mapping[Path, tuple[int, ...]] | None = None,
) -> Callable[[Any, Any], Array]:
    """Turn `function(params, rows, mask)` into a function of a row of `_unit_table`.

    `unused` has the shape of one row of each column that becomes a constant.
    """
    shapes = unused or {}

    def of_example(params: Any, example: Sequence[Any]) -> Array:
        def kept(path: Path, column: Array) -> Array:
            return jnp.zeros((length, *shapes[path]), column.dtype) if path in shapes else column

        rows, size = example
        return function(params, trees.map_with_path(kept, rows), jnp.arange(length) < size)

    return of_example
