"""The user's table, whatever library holds it, as pandas columns paired by position."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import narwhals as nw
import numpy as np

from mle_jax.results import InputError, listing

Series: TypeAlias = Any  # pandas is slow to import

LARGEST_EXACT = 2**53  # float64 holds every integer up to here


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
                table = pd.DataFrame({name: _unrounded(values) for name, values in table.items()})
            self._table = nw.from_native(table, eager_only=True)
        except (TypeError, ValueError) as error:
            raise InputError(
                "A formula needs a pandas, polars or pyarrow table in memory, or a dict of "
                f"columns; got {type(table).__name__}. {error}"
            ) from None
        self.names = [name for name in self._table.columns if isinstance(name, str)]
        index = nw.maybe_get_index(self._table)
        self.index = pd.RangeIndex(len(self._table)) if index is None else index
        self._adopted: dict[str, Series] = {}

    def __len__(self) -> int:
        return len(self.index)

    def column(self, name: str) -> Series:
        if name in self._adopted:
            return self._adopted[name]
        if name not in self.names:
            raise InputError(f"The frame has no column {name!r}. {self.contents()}")
        return _as_pandas(self._table.get_column(name))

    def contents(self) -> str:
        return f"Its columns are {listing(map(repr, self.names), most=12)}."

    def adopt(self, name: str, value: Any) -> bool:
        """Take in a variable of the caller's as a column, if it has an entry for each row."""
        shape = (len(value),) if isinstance(value, list) else getattr(value, "shape", None)
        if is_column := isinstance(shape, tuple) and shape[:1] == (len(self),):
            self._adopted[name] = self.beside(name, value)
        return is_column

    def beside(self, role: str, given: Any) -> Series:
        """The column that a keyword stands for: a name, an array, or one number for all rows."""
        import pandas as pd

        if isinstance(given, str):
            return self.column(given)
        series = nw.from_native(given, series_only=True, pass_through=True)
        if isinstance(series, nw.Series):
            self._check_order(role, nw.maybe_get_index(series))
            given = _as_pandas(series)
        elif not isinstance(given, list | tuple | pd.api.extensions.ExtensionArray):
            given = np.asanyarray(given) if np.ndim(given) else np.full(len(self), given)
        if (shape := np.shape(given)) != (len(self),):
            raise InputError(
                f"{role} needs one value for each of the frame's {len(self):,} rows; got shape "
                f"{shape}."
            )
        return pd.Series(_unrounded(given))

    def _check_order(self, role: str, index: Any) -> None:
        if index is None or index.equals(self.index):
            return
        if set(index) == set(self.index):
            raise InputError(
                f"{role} and the frame have the same index in different orders. Make it a column "
                "of the frame to pair rows by label, or call .to_numpy() to pair them by position."
            )


def _unrounded(values: Any) -> Any:
    """A column that pandas will not turn into floats because its long integers have gaps."""
    import pandas as pd

    if isinstance(values, list | tuple):
        column = pd.Series(values)
        is_rounded = column.dtype.kind == "f" and (column.abs() >= LARGEST_EXACT).any()
        return np.array(values, object) if is_rounded else column.array
    if isinstance(values, pd.Series):
        return values
    if type(values).__name__ in ("Int64Array", "UInt64Array"):  # pyarrow's, unknown to narwhals
        return pd.arrays.ArrowExtensionArray(values)
    series = nw.from_native(values, series_only=True, pass_through=True)
    is_integers = isinstance(series, nw.Series) and series.dtype.is_integer()
    return _as_pandas(series).array if is_integers else values


def _as_pandas(series: nw.Series) -> Series:
    import pandas as pd

    native = series.to_native()
    is_arrow = series.implementation.is_pyarrow() or isinstance(native.dtype, pd.ArrowDtype)
    if is_arrow and series.dtype == nw.Categorical:
        return series.to_arrow().to_pandas()  # which keeps the dictionary's order
    if isinstance(native, pd.Series):
        return native.reset_index(drop=True)
    if isinstance(series.dtype, nw.Enum):
        return pd.Series(pd.Categorical(series.to_list(), series.dtype.categories, ordered=True))
    if series.dtype == nw.Categorical:
        return pd.Series(series.to_list(), dtype="category")
    if series.dtype in (nw.Int128, nw.UInt128):
        return pd.Series(series.to_list(), dtype=object)  # NumPy has no such type
    if series.dtype.is_integer() and series.null_count():  # as floats, long labels would merge
        filled, gaps = series.fill_null(0).to_numpy(), series.is_null().to_numpy()
        return pd.Series(pd.arrays.IntegerArray(filled, gaps))
    return pd.Series(series.to_numpy())


def is_number(column: Series) -> bool:
    return column.dtype.kind in "fiub"


def plain(column: Series) -> Series:
    """A complete column as bool or float64, or as integers if float64 would round them."""
    from pandas.api.types import infer_dtype

    content = infer_dtype(column)
    if content == "boolean":
        return column.astype(bool)
    if content not in ("integer", "floating", "mixed-integer-float", "decimal"):
        return column
    floats = column.astype(np.float64)
    if content == "floating":
        return floats
    array = floats.to_numpy()
    if not LARGEST_EXACT <= max(array.max(), -array.min()) < np.inf or (array % 1).any():
        return floats
    low, high = int(column.min()), int(column.max())
    for dtype in (np.int64, np.uint64):
        if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
            return column.astype(dtype)
    return column if content == "integer" else floats


def absent(column: Series) -> np.ndarray:
    """Where a column is null, NaN or blank text."""
    if is_number(column):
        return np.isnan(column.to_numpy(np.float64, na_value=np.nan))
    codes, values = column.factorize()
    is_blank = [isinstance(value, str) and not value.strip() for value in values]
    return np.array([*is_blank, True])[codes]  # a null has code -1
