"""The user's table, whatever library holds it, as pandas columns paired by position."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from mle_jax.data import (
    LARGEST_EXACT,
    as_series,
    check_same_order,
    integer_type,
    is_pandas,
    read_for_pandas,
)
from mle_jax.lazy import nw
from mle_jax.results import InputError, listing

Series: TypeAlias = Any  # pandas is slow to import


class Frame:
    """A table whose columns are converted only if they are used.

    Attributes:
        names: Its columns.
        index: Its index, or row numbers if it has none.
    """

    def __init__(self, table: Any) -> None:
        import pandas as pd

        try:
            if isinstance(table, Mapping):
                table = pd.DataFrame({name: _dict_column(values) for name, values in table.items()})
            # narwhals refuses a name that is used twice.
            is_direct = is_pandas(table, "DataFrame") and table.columns.is_unique
            self._table = table if is_direct else nw.from_native(table, eager_only=True)
        except (TypeError, ValueError) as error:
            raise InputError(
                "A formula needs a pandas, polars or pyarrow table in memory, or a dict of "
                f"columns; got {type(table).__name__}. {error}"
            ) from None
        self.names = [name for name in self._table.columns if isinstance(name, str)]
        index = table.index if is_direct else nw.maybe_get_index(self._table)
        self.index = pd.RangeIndex(len(self._table)) if index is None else index
        self._columns: dict[str, Series] = {}

    def __len__(self) -> int:
        return len(self.index)

    def column(self, name: str) -> Series:
        import pandas as pd

        if name not in self._columns:
            if name not in self.names:
                raise InputError(f"The frame has no column {name!r}. {self.contents()}")
            values = read_for_pandas(self._table[name])
            is_ready = type(values) is pd.Series
            self._columns[name] = values if is_ready else pd.Series(values, copy=False)
        return self._columns[name]

    def contents(self) -> str:
        return f"Its columns are {listing(map(repr, self.names), most=12)}."

    def adopt(self, name: str, value: Any) -> bool:
        """Take in a variable of the caller's as a column, if it has an entry for each row."""
        shape = (len(value),) if isinstance(value, list) else getattr(value, "shape", None)
        if is_column := isinstance(shape, tuple) and shape[:1] == (len(self),):
            self._columns[name] = self.beside(name, value)
        return is_column

    def beside(self, role: str, given: Any) -> Series:
        """The column that a keyword stands for: a name, an array, or one number for all rows."""
        import pandas as pd

        if isinstance(given, str):
            return self.column(given)
        if (series := as_series(given)) is not None:
            if (index := nw.maybe_get_index(series)) is not None:
                check_same_order(role, index, "the frame", self.index)
            given = read_for_pandas(series)
        elif not isinstance(given, list | tuple | pd.api.extensions.ExtensionArray):
            given = np.asanyarray(given) if np.ndim(given) else np.full(len(self), given)
        if (shape := np.shape(given)) != (len(self),):
            raise InputError(
                f"{role} needs one value for each of the frame's {len(self):,} rows; got shape "
                f"{shape}."
            )
        return pd.Series(read_for_pandas(given))


def _dict_column(values: Any) -> Any:
    """pandas would round long integers that have gaps. Its own series must keep their index."""
    series = as_series(values)
    if series is None or (not series.implementation.is_pandas() and series.dtype.is_integer()):
        return read_for_pandas(values)
    return values


def is_number(column: Series) -> bool:
    return column.dtype.kind in "fiub"


def plain(column: Series) -> Series:
    """A complete column as bool, float64 or complex128, or as integers that float64 would round."""
    from pandas.api.types import infer_dtype

    if column.dtype == np.float64:
        return column
    content = infer_dtype(column)
    if content == "boolean":
        return column.astype(bool)
    if content == "complex":
        return column.astype(np.complex128)
    if content not in ("integer", "floating", "mixed-integer-float", "decimal"):
        return column
    floats = column.astype(np.float64)
    if content == "floating":
        return floats
    array = floats.to_numpy()
    if not LARGEST_EXACT <= max(array.max(), -array.min()) < np.inf or (array % 1).any():
        return floats
    if dtype := integer_type(int(column.min()), int(column.max())):
        return column.astype(dtype)
    return column if content == "integer" else floats


def absent(column: Series) -> np.ndarray:
    """Where a column is null, NaN or blank text."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "fiubc":
        return np.isnan(column.to_numpy())
    if is_number(column):
        return np.isnan(column.to_numpy(np.float64, na_value=np.nan))
    codes, values = column.factorize()
    is_blank = [isinstance(value, str) and not value.strip() for value in values.tolist()]
    return np.array([*is_blank, True])[codes]  # a null has code -1
