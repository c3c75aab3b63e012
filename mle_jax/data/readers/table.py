"""The user's data as columns of one length, and the structure of one row."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import jax
import numpy as np

from mle_jax.data.columns import Column, missing_rows
from mle_jax.data.readers.series import Index, is_pandas, is_plain, is_sequence, read_column
from mle_jax.lazy import nw
from mle_jax.results import InputError, Ints, Path, listing, trees


@dataclass(frozen=True, eq=False)
class InputTable:
    """Columns of equal length.

    Attributes:
        row: A tree with the structure that the user's function takes.
        columns: The leaves of that tree, by their path in it.
        roles: Columns that are not for the function, by keyword: weights, clusters, groups.
    """

    row: Any
    columns: dict[Path, Column]
    roles: dict[str, Column]

    @staticmethod
    def read(data: Any, roles: Mapping[str, Any]) -> "InputTable":
        """Read the data, and each role from an array or the name of a column."""
        tree = _as_columns(data, ())
        columns = dict(trees.leaves_with_path(tree))
        if not columns:
            raise InputError(
                "The data holds no column. For a function of the parameters alone, or of data that "
                "it closes over, use mle.whole."
            )
        table = InputTable(trees.with_leaves(tree, [0.0] * len(columns)), columns, {})
        for role, given in roles.items():
            is_name = isinstance(given, str)
            table.roles[role] = table.named(role, given) if is_name else read_column(role, given)
        _check_aligned([*columns.values(), *table.roles.values()])
        return table

    def __len__(self) -> int:
        return next(iter(self.columns.values())).shape[0]

    def named(self, role: str, name: Hashable) -> Column:
        """Look up the column that a keyword names."""
        if (name,) not in self.columns:
            names = listing(column.name for column in self.columns.values())
            raise InputError(f"{role}={name!r} names no column. The data has {names}.")
        return self.columns[(name,)]

    def arrays(self, rows: Ints) -> Any:
        """Give some rows as NumPy arrays in the structure of the data, with NaN for a null number.

        A column whose rows form no array, such as one of ragged lists, holds None in each row.
        """

        def taken(column: Column) -> np.ndarray:
            values = _values(column, rows)
            if column.content == "text" or values.dtype == object:
                return np.asarray(values)
            if values.dtype.kind == "c":
                return np.ma.filled(values.astype(np.complex128), np.nan)
            if column.content == "float" or values.dtype.kind == "f" or np.ma.is_masked(values):
                return np.ma.filled(values.astype(np.float64), np.nan)
            return np.asarray(values, bool if values.dtype == bool else np.int64)

        return trees.with_leaves(self.row, map(taken, self.columns.values()))

    def complete(self, rows: Ints) -> Ints:
        """Select from `rows` those that miss no number. A column that all miss is ignored."""
        keep = np.ones(len(rows), bool)
        for column in self.columns.values():
            gaps = None if column.content == "text" else missing_rows(_values(column, rows))
            if gaps is not None and not gaps.all():
                keep &= ~gaps
        return rows[keep]

    def cut(self, rows: slice) -> "InputTable":
        return InputTable(
            self.row,
            {path: column.cut(rows) for path, column in self.columns.items()},
            {role: column.cut(rows) for role, column in self.roles.items()},
        )


def _values(column: Column, rows: Ints) -> np.ndarray:
    try:
        return column.values()[rows]
    except InputError:
        return np.full(len(rows), None)


def _as_columns(data: Any, prefix: Path) -> Any:
    """Turn the data into a tree whose leaves are `Column`s. `prefix` is its path in the whole."""

    def convert(path: Path, node: Any) -> Any:
        name = trees.path_name(path, "data")
        if (columns := _columns_of_frame(name, node)) is not None:
            return {key: convert((*path, key), column) for key, column in columns.items()}
        if isinstance(node, np.ndarray) and node.dtype.names:
            return _as_columns({key: node[key] for key in node.dtype.names}, path)
        if isinstance(node, Mapping):
            return _as_columns(dict(node), path)
        if isinstance(node, list) and node and _could_be_columns(node[0]):
            return _ambiguous(name, node, is_whole_data=not path)
        return read_column(name, node)

    def is_leaf(node: Any) -> bool:
        return isinstance(node, list | Mapping) and type(node) is not dict

    return trees.map_with_path(convert, data, is_leaf, prefix)


@jax.tree_util.register_pytree_with_keys_class
class _WholeTable(dict[Any, Any]):
    """The columns of a table. As in a data frame, its length is the number of rows."""

    def __len__(self) -> int:
        lengths = (len(column) for column in self.values() if isinstance(column, jax.Array))
        return next(lengths, super().__len__())

    def tree_flatten_with_keys(self) -> tuple[list[Any], tuple[Any, ...]]:
        return [(jax.tree_util.DictKey(k), v) for k, v in self.items()], tuple(self.keys())

    @classmethod
    def tree_unflatten(cls, keys: tuple[Any, ...], columns: Any) -> "_WholeTable":
        return cls(zip(keys, columns, strict=True))


def one_row(data: Any) -> tuple[InputTable, dict[str, Any]]:
    """A table whose one row holds each array of some data, and by name its other leaves.

    The row has None in place of those.
    """
    settings: dict[str, Any] = {}

    def is_numbers(node: Any) -> bool:
        return isinstance(node, list) and bool(node) and all(map(np.isscalar, node))

    def convert(path: Path, node: Any) -> Any:
        name = trees.path_name(path, "data")
        if isinstance(node, float | np.floating) or getattr(node, "shape", None) == ():
            return read_column(name, np.asarray(node)[None])
        if not (is_numbers(node) or hasattr(node, "shape") or hasattr(node, "to_pandas")):
            settings[name] = node
            return None
        columns = trees.map_with_path(lambda _, column: _as_one(column), _as_columns(node, path))
        return _WholeTable(columns) if isinstance(columns, dict) else columns

    tree = trees.map_with_path(convert, data, is_numbers)
    columns = dict(trees.leaves_with_path(tree))
    return InputTable(trees.with_leaves(tree, [0.0] * len(columns)), columns, {}), settings


def _as_one(column: Column) -> Column:
    return Column(column.name, column.content, (1, *column.shape), lambda: column.values()[None])


def as_frame(source: Any, **options: bool) -> Any:
    """Wrap a table by `narwhals.from_native`. A pandas frame is returned as it is.

    A pandas frame that uses a name twice goes to narwhals too, which refuses it.
    """
    is_direct = is_pandas(source, "DataFrame") and source.columns.is_unique
    return source if is_direct else nw.from_native(source, **options)


def _columns_of_frame(name: str, node: Any) -> dict[Any, Any] | None:
    """Give the series of a data frame by name, or None for anything else."""
    if is_plain(node) or is_pandas(node, "Series"):
        return None
    try:
        frame = as_frame(node, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise InputError(f"Give each column of {name} a name of its own. {error}") from None
    if is_pandas(frame, "DataFrame"):
        return dict(frame.items())
    if isinstance(frame, nw.LazyFrame):
        raise InputError(f"{name} is a lazy table. Collect it, or see mle.stream.")
    if not isinstance(frame, nw.DataFrame):
        return None
    return {key: frame.get_column(key) for key in frame.columns}


def _could_be_columns(first: Any) -> bool:
    return isinstance(first, Mapping) or (is_sequence(first) and not isinstance(first, list))


def _ambiguous(name: str, items: list[Any], is_whole_data: bool) -> Column:
    """Refuse a list of arrays or dicts. Beside other columns, it is refused only if it is used."""

    def refuse() -> NoReturn:
        raise InputError(
            f"{name} is a list of {type(items[0]).__name__}s, which could be columns or rows. Use "
            "a tuple or a dict for columns, and np.stack or a data frame for rows. If the "
            "lengths differ, give each value a row, add a column of labels and use mle.grouped."
        )

    return refuse() if is_whole_data else replace(read_column(name, items), values=refuse)


def _check_aligned(columns: list[Column]) -> None:
    """Refuse columns that differ in length, or in the order of their pandas indexes."""
    first = columns[0]
    for column in columns:
        if column.shape[0] != first.shape[0]:
            raise InputError(
                f"{first.name} has {first.shape[0]:,} rows but {column.name} has "
                f"{column.shape[0]:,}. Every array needs one row for each example, along axis 0. "
                "For a function of all the data at once, use mle.whole."
            )
    indexed = [column for column in columns if column.index is not None]
    for column in indexed[1:]:
        check_same_order(indexed[0].name, indexed[0].index, column.name, column.index)


def check_same_order(name: str, index: Index, other_name: str, other: Index) -> None:
    """Refuse two pandas indexes that would pair rows one way by label and another by position."""
    if index.nlevels != other.nlevels or index.equals(other):
        return
    if index.isin(other).all() and other.isin(index).all():
        raise InputError(
            f"{name} and {other_name} have the same index in different orders. Put them in one "
            "frame to pair rows by label, or call .to_numpy() to pair them by position."
        )
