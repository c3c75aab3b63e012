"""From a table to the rows that enter the likelihood."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mle_jax.data.columns import Column, as_parts
from mle_jax.data.designs import SparseDesign
from mle_jax.data.readers.table import InputTable
from mle_jax.data.refusals import describe_gaps
from mle_jax.data.weights import WEIGHTS, check_frequencies, check_weights
from mle_jax.results import Bools, Floats, InputError, Ints, Path

_PADDING = " If NaN pads groups to one length, give each value a row and use mle.grouped."


class Field(NamedTuple):
    """A column that the function uses, with the type and shape that one row of it takes.

    A complex column is held as real numbers, with a last axis for its two parts, so that no cast
    can lose one of them. Only the user's function sees complex numbers.
    """

    path: Path
    name: str
    dtype: np.dtype
    shape: tuple[int, ...]
    is_complex: bool = False

    @staticmethod
    def of(path: Path, column: Column, dtype: np.dtype) -> "Field":
        is_complex = column.content == "complex"
        return Field(path, column.name, dtype, column.shape[1:] + (2,) * is_complex, is_complex)


class Roles(NamedTuple):
    """The keywords that weight or cluster the rows, each an array or a column's name.

    Attributes:
        second_clusters: The other labels of two-way clusters.
        signed_weights: Sampling weights that may be negative.
    """

    freq_weights: Any = None
    sampling_weights: Any = None
    clusters: Any = None
    second_clusters: Any = None
    strata: Any = None
    signed_weights: Any = None

    @property
    def weighting(self) -> str | None:
        """The keyword that holds the sampling weights, or None if there are none."""
        return next((role for role in WEIGHTS[1:] if getattr(self, role) is not None), None)

    @property
    def is_clustered(self) -> bool:
        """Whether the rows form clusters. With strata and no clusters, each row is a cluster."""
        return self.clusters is not None or self.strata is not None

    @property
    def is_complex(self) -> bool:
        """Whether the sample has a complex design, which means strata or two-way clusters."""
        return self.second_clusters is not None or self.strata is not None

    def given(self) -> dict[str, Any]:
        return {role: value for role, value in self._asdict().items() if value is not None}


class Schema(NamedTuple):
    """Which columns to take, and whether to drop rows where they are missing."""

    fields: tuple[Field, ...]
    drop_missing: bool


@dataclass(frozen=True, eq=False)
class Rows:
    """Rows with no missing value and no weight of 0. The arrays may be the user's own.

    Rows without weights, in their first order, take no memory beyond their columns.

    Attributes:
        columns: An array or `SparseDesign` for each field. It may also be a `DeviceColumn` or a
            `RepeatedColumn`, which `on_host` turns into an array.
        weights: Each row's weight in the likelihood.
        frequencies: How many examples each row stands for.
        numbers: Each row's number in the user's data. `positions` has them as an array.
        clusters: Each row's cluster label, if there are clusters.
    """

    columns: tuple[Any, ...]
    weights: Floats
    frequencies: Floats
    numbers: Ints | range
    clusters: np.ndarray | None = None

    @cached_property
    def positions(self) -> Ints:
        numbers = self.numbers
        if isinstance(numbers, range):
            return np.arange(numbers.start, numbers.stop, numbers.step)
        return numbers

    @property
    def is_unweighted(self) -> bool:
        """Whether the rows are known, without a pass over them, to be one example of weight 1."""
        return _are_ones(self.weights) and _are_ones(self.frequencies)

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, chosen: slice | Ints | Bools) -> "Rows":
        if not isinstance(chosen, slice) and chosen.dtype == bool:
            chosen = np.flatnonzero(chosen)
        numbers: Any = self.numbers
        if isinstance(numbers, range) and not isinstance(chosen, slice):
            numbers = numbers.start + numbers.step * chosen
        else:
            numbers = numbers[chosen]
        return Rows._combined([self], numbers, lambda arrays: _picked(arrays[0], chosen))

    def copy(self) -> "Rows":
        return Rows._combined([self], self.numbers, lambda arrays: np.array(arrays[0], order="C"))

    def on_host(self) -> "Rows":
        if all(isinstance(column, np.ndarray) for column in self.columns):
            return self
        return replace(self, columns=tuple(map(_on_host, self.columns)))

    @staticmethod
    def joined(parts: Sequence["Rows"]) -> "Rows":
        if len(parts) == 1:
            return parts[0]
        return Rows._combined(parts, np.concatenate([p.positions for p in parts]), np.concatenate)

    @staticmethod
    def _combined(
        parts: Sequence["Rows"], numbers: Ints | range, combine: Callable[[Any], Any]
    ) -> "Rows":
        """Build rows by applying `combine` to the parts' arrays, one column at a time."""

        def weights(arrays: list[Floats]) -> Floats:
            return ones(len(numbers)) if all(map(_are_ones, arrays)) else combine(arrays)

        return Rows(
            tuple(map(combine, zip(*(part.columns for part in parts), strict=True))),
            weights([part.weights for part in parts]),
            weights([part.frequencies for part in parts]),
            numbers,
            None if parts[0].clusters is None else combine([part.clusters for part in parts]),
        )


def ones(count: int) -> Floats:
    """Make weights of 1 that take no memory."""
    return np.broadcast_to(1.0, count)


def _held(field: Field, column: Column) -> Any:
    """Give a column's values in the form that `Rows` holds."""
    if field.is_complex:
        return as_parts(column.values())
    values = column.on_device or column.values()
    if values.dtype.kind == "c":
        raise InputError(
            f"{field.name} holds complex numbers here, but the function takes it as real, as it "
            "was in the first rows. Give it a complex type in all rows, or pass its real part."
        )
    return _on_host(values) if isinstance(values, np.ndarray) else values


def _on_host(column: Any) -> Any:
    return column if isinstance(column, SparseDesign) else np.asarray(column)


def _are_ones(weights: Floats) -> bool:
    """Whether these weights come from `ones`, which shows without a pass over them."""
    return weights.strides == (0,) and len(weights) > 0 and weights[0] == 1


def _picked(array: Any, chosen: slice | Ints | Bools) -> Any:
    # `take` is much the faster on whole rows, but would first copy an array that has gaps.
    if isinstance(chosen, np.ndarray) and isinstance(array, np.ndarray) and array.flags.contiguous:
        return array.take(chosen, axis=0)
    return array[chosen]


def checked_rows(table: InputTable, schema: Schema, offset: int = 0) -> tuple[Rows, Ints]:
    """Give a table's usable rows, and the numbers of those dropped. Its first row is `offset`."""
    used = [_column_for(field, table) for field in schema.fields]
    numbers = range(offset, offset + len(table))
    weights = frequencies = _weights(table, "freq_weights", numbers)
    for role in table.roles.keys() & WEIGHTS[1:]:
        weights = frequencies * _weights(table, role, numbers)
    missing = {column: column.missing() for column in [*used, *table.roles.values()]}
    gaps = [(column.name, at) for column, at in missing.items() if at is not None]
    is_padded = any(column.shape[1:] and missing[column] is not None for column in used)
    given = [] if _are_ones(weights) else [weights, frequencies]
    keep, dropped = kept_rows(given, gaps, schema.drop_missing, offset, _PADDING * is_padded)
    clusters = table.roles.get("clusters")
    rows = Rows(
        tuple(map(_held, schema.fields, used)),
        weights,
        frequencies,
        numbers,
        None if clusters is None else np.asarray(clusters.one_per_row("clusters")),
    )
    rows = rows if keep.all() else rows[keep]
    for field, values in zip(schema.fields, rows.columns, strict=True):
        _check_fits(field, values)
    return rows, np.flatnonzero(dropped) + offset


def _weights(table: InputTable, role: str, numbers: range) -> Floats:
    """Read and check one kind of weight. It is NaN where it is missing."""
    if role not in table.roles:
        return ones(len(table))
    if table.roles[role].content == "text":
        raise InputError(f"{role} holds text. Convert it to numbers.")
    weights = np.ma.filled(table.roles[role].one_per_row(role).astype(np.float64), np.nan)
    check_weights(role, weights, numbers)
    if role == "freq_weights":
        check_frequencies(weights, numbers)
    return weights


def drops_missing(missing: str) -> bool:
    """Check the keyword `missing=`, and say whether it asks to drop incomplete rows."""
    if not (isinstance(missing, str) and missing in ("raise", "drop")):
        raise InputError(f"missing must be one of 'raise' and 'drop'; got {missing!r}.")
    return missing == "drop"


def kept_rows(
    weights: Sequence[Floats | Bools],
    gaps: Sequence[tuple[str, Bools]],
    drop_missing: bool,
    offset: int = 0,
    hint: str = "",
) -> tuple[Any, Any]:
    """Decide which rows to keep. A row with any weight of 0 is left out, whatever it misses.

    Args:
        weights: Each kind of weight that the rows have.
        gaps: The name of each incomplete column in use, and the rows that it misses. A column
            and a keyword's array may share a name.
        drop_missing: Whether to drop such rows, and not refuse them.
        offset: The number of the first row, for the message.
        hint: A sentence to add to the message.

    Returns:
        Marks on the rows to keep, and on those dropped for a gap. Either may be a single boolean
        that stands for all rows.
    """
    keep = np.all([each != 0 for each in weights], axis=0)
    absent = [(name, at & keep) for name, at in gaps if (at & keep).any()]
    if absent and not drop_missing:
        raise InputError(
            f"{describe_gaps(dict(absent), offset)} "
            f'Fill them in, or pass missing="drop" to leave those rows out.{hint}'
        )
    dropped = np.any([at for _, at in absent], axis=0)
    return keep & ~dropped, dropped


def _column_for(field: Field, table: InputTable) -> Column:
    """Find a field's column in a table, and check that it holds numbers of the field's shape."""
    column = table.columns.get(field.path)
    if column is None:
        raise InputError(f"The function uses {field.name}, which this data lacks.")
    if column.content == "text":
        raise InputError(
            f"{field.name} holds text, dates or lists of different lengths here. Convert it to "
            "numbers of one shape."
        )
    if column.shape[1:] != (shape := field.shape[:-1] if field.is_complex else field.shape):
        raise InputError(
            f"One row of {field.name} must have shape {shape}; got {column.shape[1:]}."
        )
    return column


def _check_fits(field: Field, values: Any) -> None:
    """Refuse values that the field's type would change, such as fractions in a later chunk."""
    if field.dtype.kind == "f" or np.can_cast(values.dtype, field.dtype):
        return
    with np.errstate(invalid="ignore"):
        if (np.asarray(values).astype(field.dtype) != np.asarray(values)).any():
            raise InputError(
                f"The function takes {field.name} as {field.dtype}, but it holds other values."
            )
