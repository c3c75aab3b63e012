"""Many data sets at once, as one run of rows cut into groups."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from mle_jax.data.columns import Column, missing_rows
from mle_jax.data.labels import check_label_roles, check_spellings
from mle_jax.data.readers.sources import Stream
from mle_jax.data.readers.table import InputTable
from mle_jax.data.repeated import RepeatedColumn
from mle_jax.data.rows import Rows
from mle_jax.data.stack import Stack
from mle_jax.results import InputError, Ints, listing


@dataclass(frozen=True, eq=False)
class Groups:
    """Which rows of a table form each data set.

    Attributes:
        keys: What each group is called.
        key_names: What the parts of a key are called.
        layout: Each row's position in `keys`, or the one length of groups that follow each other.
    """

    keys: Sequence[Any]
    key_names: tuple[str, ...]
    layout: Ints | int

    @cached_property
    def member(self) -> Ints:
        """Each row's position in `keys`."""
        if isinstance(self.layout, int):
            return np.repeat(np.arange(len(self.keys)), self.layout)
        return self.layout

    def stack(self, rows: Rows) -> Stack:
        """Sort some rows of the table by group."""
        count, layout = len(self.keys), self.layout
        if not isinstance(layout, int):
            is_whole = isinstance(rows.numbers, range) and len(rows) == len(layout)
            return Stack.of(rows, layout if is_whole else layout[rows.positions], count)
        if isinstance(rows.numbers, range) and len(rows) == count * layout:
            return Stack(rows, np.full(count, layout))
        return Stack.of(rows, rows.positions // layout, count)

    @cached_property
    def _ordered(self) -> tuple[Ints, Ints]:
        order = np.argsort(self.member, kind="stable")
        return order, np.searchsorted(self.member[order], np.arange(len(self.keys) + 1))

    def rows_of(self, group: int) -> Ints:
        """Give the positions of one group's rows in the table."""
        order, starts = self._ordered
        return order[starts[group] : starts[group + 1]]


def split(
    data: Any, roles: dict[str, Any], by: Any, shared: Any = None
) -> tuple[InputTable, Groups]:
    """Read the data of `fit_many` as one long table, and find the groups in it."""
    if isinstance(data, Stream):
        raise InputError(
            "fit_many needs its data in memory. Call it on one chunk of groups at a time."
        )
    if by is None:
        table, groups = _stacked(InputTable.read(data, roles))
        table = table if shared is None else _with_shared(table, len(groups.keys), shared)
    elif shared is not None:
        raise InputError("shared goes with stacked arrays. With by=, put its columns in the table.")
    else:
        # A list holds either the names of columns, or one label for each row.
        plain = InputTable.read(data, {})
        is_names = (
            isinstance(by, list | tuple)
            and len(by) > 0
            and (
                len(by) != len(plain)
                or all(isinstance(k, str) and (k,) in plain.columns for k in by)
            )
        )
        keys = {f"by[{k}]": key for k, key in enumerate(by)} if is_names else {"by": by}
        table = InputTable.read(data, roles | keys)
        groups = grouped_by([table.roles.pop(key) for key in keys])
    if not len(table):
        raise InputError("The data has no rows.")
    check_label_roles(table)
    return table, groups


def _stacked(table: InputTable) -> tuple[InputTable, Groups]:
    """Flatten columns whose axis 0 counts data sets and axis 1 examples into one long table."""
    # Text that has no axis for the examples, such as a name for each data set, is repeated.
    arrays = [c for c in table.columns.values() if c.content != "text" or len(c.shape) > 1]
    columns = [*(arrays or table.columns.values()), *table.roles.values()]
    for column in columns:
        if len(column.shape) < 2 or column.shape[1] != columns[0].shape[1]:
            raise InputError(
                f"Without by=, every array has shape (data sets, examples, ...), with the same "
                f"two sizes; {column.name} has shape {column.shape}. For a long table, or data "
                "sets of different lengths, pass by=."
            )
    count, size = columns[0].shape[:2]

    def flat(column: Column) -> Column:
        shape = (count * size, *column.shape[2:])

        @cache
        def values() -> np.ndarray:
            stacked = column.values()
            return stacked.repeat(size) if stacked.ndim == 1 else stacked.reshape(shape)

        on_device = column.on_device and replace(column.on_device, shape=shape)
        return replace(column, shape=shape, values=values, index=None, on_device=on_device)

    long = InputTable(
        table.row,
        {path: flat(column) for path, column in table.columns.items()},
        {role: flat(column) for role, column in table.roles.items()},
    )
    return long, Groups(range(count), ("fit",), int(size))


def _with_shared(table: InputTable, count: int, shared: Any) -> InputTable:
    """Add the columns that all `count` data sets share, without copying them for each."""
    common = InputTable.read(shared, {})
    are_named = isinstance(table.row, Mapping) and isinstance(common.row, Mapping)
    if not are_named or table.row.keys() & common.row.keys() or count * len(common) != len(table):
        raise InputError(
            "data and shared must be dicts or tables with different names, and shared needs a row "
            f"for each of the {len(table) // max(count, 1):,} examples of a data set."
        )

    def repeated(column: Column) -> Column:
        @cache
        def values() -> Any:
            if missing_rows(array := column.values()) is not None:
                raise InputError(
                    f"The shared column {column.name} has missing values. Fill them in."
                )
            return RepeatedColumn(np.asarray(array), len(table))

        return Column(column.name, column.content, (len(table), *column.shape[1:]), values)

    columns = {path: repeated(column) for path, column in common.columns.items()}
    return InputTable({**table.row, **common.row}, table.columns | columns, table.roles)


def grouped_by(by: Sequence[Column]) -> Groups:
    """Group the rows that agree in all of `by`, in sorted order of their keys."""
    import pandas as pd

    for column in by:
        if (gaps := missing_rows(column.values())) is not None:
            raise InputError(
                f"The group key {column.name} is missing in rows {listing(np.flatnonzero(gaps))}. "
                "Fill it in, or leave those rows out."
            )
    parts = [np.asarray(column.one_per_row("by")) for column in by]
    index = pd.MultiIndex.from_arrays(parts) if len(parts) > 1 else pd.Index(parts[0])
    member, keys = index.factorize(sort=True)
    each = zip(index.levels, index.codes, strict=True) if len(parts) > 1 else [(keys, member)]
    for column, (labels, codes) in zip(by, each, strict=True):
        if not column.is_categorical:
            check_spellings(column.name, labels, codes)
    return Groups(keys.tolist(), tuple(column.name for column in by), member.astype(np.int64))
