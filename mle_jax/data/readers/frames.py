"""The user's table as pandas columns, on which a formula's code can compute.

A `Column` holds a bare array. A formula also needs categories in their order, dates with their
time zone, and the methods of a pandas series.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mle_jax.data.columns import CONTENTS, LARGEST_EXACT, integer_type
from mle_jax.data.readers.series import Series, as_series, densified, is_pandas, read_column
from mle_jax.data.readers.table import as_frame, check_same_order
from mle_jax.lazy import nw
from mle_jax.results import Bools, InputError, listing


class Frame:
    """A table whose columns are converted to pandas on first use, and paired by position.

    Attributes:
        names: The names of its columns.
        index: Its pandas index, or the row numbers if it has none.
    """

    def __init__(self, table: Any) -> None:
        import pandas as pd

        try:
            if isinstance(table, Mapping):
                table = pd.DataFrame({name: _dict_column(values) for name, values in table.items()})
            self._table = as_frame(table, eager_only=True)
        except (TypeError, ValueError) as error:
            raise InputError(
                "A formula needs a pandas, polars or pyarrow table in memory, or a dict of "
                f"columns; got {type(table).__name__}. {error}"
            ) from None
        self.names = [name for name in self._table.columns if isinstance(name, str)]
        index = table.index if is_pandas(table, "DataFrame") else nw.maybe_get_index(self._table)
        self.index = pd.RangeIndex(len(self._table)) if index is None else index
        self._columns: dict[str, Series] = {}

    def __len__(self) -> int:
        return len(self.index)

    def column(self, name: str) -> Series:
        """Give a column by name, indexed by row number."""
        if name not in self._columns:
            if name not in self.names:
                raise InputError(f"The frame has no column {name!r}. {self.contents()}")
            self._columns[name] = _to_pandas(self._table[name])
        return self._columns[name]

    def contents(self) -> str:
        """List the columns, as a sentence for a message."""
        return f"Its columns are {listing(map(repr, self.names), most=12)}."

    def adopt(self, name: str, value: Any) -> bool:
        """Take a caller's variable as a column if it has an entry for each row. Say if it has."""
        shape = (len(value),) if isinstance(value, list) else getattr(value, "shape", None)
        if is_column := isinstance(shape, tuple) and shape[:1] == (len(self),):
            self._columns[name] = self.beside(name, value)
        return is_column

    def beside(self, role: str, given: Any) -> Series:
        """Read a keyword's column from a name, an array, or one number for all rows."""
        import pandas as pd

        if isinstance(given, str):
            return self.column(given)
        if (series := as_series(given)) is not None:
            if (index := nw.maybe_get_index(series)) is not None:
                check_same_order(role, index, "the frame", self.index)
            given = given if isinstance(given, pd.Series) else _values_for_pandas(series)
        elif not isinstance(given, list | tuple | pd.api.extensions.ExtensionArray):
            given = np.asanyarray(given) if np.ndim(given) else np.full(len(self), given)
        if (shape := np.shape(given)) != (len(self),):
            raise InputError(
                f"{role} needs one value for each of the frame's {len(self):,} rows; got shape "
                f"{shape}."
            )
        return _to_pandas(given)


def _dict_column(values: Any) -> Any:
    """Prepare a column for `pd.DataFrame`, which would round long integers that have gaps."""
    if (series := as_series(values)) is None:
        needs_care = isinstance(values, list | tuple)
    else:
        needs_care = series.dtype.is_integer() and not series.implementation.is_pandas()
    # The frame takes its index from pandas series, so this one must bring none.
    return _to_pandas(values).array if needs_care else values


def _to_pandas(source: Any) -> Series:
    """Convert a column of any library, with its categories kept and no integer rounded."""
    import pandas as pd

    if isinstance(source, list | tuple):
        # Integers become floats beside a None.
        column = pd.Series(source)
        is_rounded = column.dtype.kind == "f" and (column.abs() >= LARGEST_EXACT).any()
        return pd.Series(source, dtype=object) if is_rounded else column
    if isinstance(getattr(source, "dtype", None), pd.SparseDtype):
        return densified(pd.Series(source))
    if not isinstance(source, pd.Series):
        series = as_series(source)
        return pd.Series(source if series is None else _values_for_pandas(series), copy=False)
    if isinstance(source.dtype, pd.ArrowDtype) and source.dtype.type is pd.CategoricalDtype.type:
        return _to_pandas(source.array.__arrow_array__())
    return pd.Series(source).reset_index(drop=True)


def _values_for_pandas(series: "nw.Series") -> Any:
    """Convert a polars or pyarrow column, by `to_numpy` where that loses nothing."""
    import pandas as pd

    dtype = series.dtype
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:
        return pd.DatetimeIndex(series.to_numpy(), tz="UTC").tz_convert(dtype.time_zone).array
    if isinstance(dtype, nw.Enum):
        return pd.Categorical(series.to_list(), dtype.categories, ordered=True)
    if dtype == nw.Categorical:
        is_arrow = series.implementation.is_pyarrow()
        return series.to_native().to_pandas() if is_arrow else pd.Categorical(series.to_list())
    if dtype in (nw.Decimal, nw.Int128, nw.UInt128) or dtype.is_nested():
        return np.fromiter(series.to_list(), object, len(series))
    if dtype.is_integer() and series.null_count():
        values = read_column("", series).values()
        return pd.arrays.IntegerArray(np.ma.getdata(values), np.ma.getmaskarray(values))
    return series.to_numpy()


def is_number(column: Series) -> bool:
    """Whether a column's type is that of real numbers or booleans."""
    return column.dtype.kind in "fiub"


def plain(column: Series) -> Series:
    """Convert a column of numbers that has no gaps to bool, float64 or complex128.

    Integers that float64 would round stay integers. A column of anything else is left as it is.
    """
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


def absent(name: str, column: Series) -> Bools:
    """Mark the rows in which a column is null, NaN or blank text."""
    if column.dtype.kind in CONTENTS:
        gaps = read_column(name, column).missing()
        return np.zeros(len(column), bool) if gaps is None else gaps
    try:
        codes, values = column.factorize()
    except (TypeError, NotImplementedError):
        raise InputError(
            f"{name} holds lists, records or other values that are neither numbers nor labels. "
            "Give each entry or field a column of its own."
        ) from None
    is_blank = [isinstance(value, str) and not value.strip() for value in values.tolist()]
    return np.array([*is_blank, True])[codes]  # A null has the code -1.
