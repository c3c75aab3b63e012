"""One array of the user's data, whatever library holds it."""

import numbers
from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cache
from typing import Any, Literal, TypeAlias

import jax
import narwhals as nw
import numpy as np

from mle_jax.results import Bools, InputError, any_in_row

Content: TypeAlias = Literal["float", "int", "bool", "text"]

_CONTENTS: dict[str, Content] = {"f": "float", "i": "int", "u": "int", "b": "bool"}


@dataclass(frozen=True, eq=False)
class Column:
    """An array with examples along axis 0. Its values are read only if they are needed.

    Attributes:
        name: What messages call it.
        content: "text" stands for all that is not a real number, dates included.
        shape: The number of rows, then the shape of one row.
        values: Returns the array, masked where a table holds nulls.
        index: The index, if it is a pandas column.
        mapped: Whether it lies on disk, as an `np.memmap`.
    """

    name: str
    content: Content
    shape: tuple[int, ...]
    values: Callable[[], np.ndarray]
    index: Any = None
    mapped: bool = False

    @staticmethod
    def read(name: str, source: Any) -> "Column":
        series = nw.from_native(source, series_only=True, pass_through=True)
        if isinstance(series, nw.Series):
            return _from_series(name, series)
        try:
            array = source if np.ma.isMaskedArray(source) else np.asarray(source)
        except ValueError:
            raise InputError(
                f"The rows of {name} have different lengths. Pad them to one shape."
            ) from None
        if not array.ndim:
            raise InputError(
                f"{name} is one value ({source!r:.40}), not an array with an entry for each "
                "example. Let the function close over constants."
            )
        if isinstance(source, list) and array.dtype.kind == "U":
            array = np.array(source, object)  # NumPy would turn a 1 beside text into "1".
        array = _from_objects(array) if array.dtype == object else array
        if array.dtype.kind == "V" and jax.dtypes.issubdtype(array.dtype, np.floating):
            array = array.astype(np.float32)
        content = _CONTENTS.get(array.dtype.kind, "text")
        mapped = isinstance(source, np.memmap)
        return Column(name, content, array.shape, lambda: array, mapped=mapped)

    def cut(self, rows: slice) -> "Column":
        shape = (len(range(self.shape[0])[rows]), *self.shape[1:])
        return replace(self, shape=shape, values=lambda: self.values()[rows], index=None)

    def exact_as_float(self) -> bool:
        """False for integers past 2**53, such as times in nanoseconds."""
        if self.content != "int":
            return True
        values = np.ma.filled(self.values(), 0)
        return int(values.min(initial=0)) >= -(2**53) and int(values.max(initial=0)) <= 2**53


def _from_series(name: str, series: nw.Series) -> Column:
    dtype, index = series.dtype, nw.maybe_get_index(series)
    if not (dtype.is_float() or dtype.is_integer() or dtype == nw.Boolean):
        # Lists, decimals and categories may hold numbers. One value tells, at no cost for text.
        first = series.drop_nulls().head(1).to_list()
        if dtype.is_temporal() or any(isinstance(item, str | bytes) for item in first):
            return Column(name, "text", (len(series),), cache(lambda: _masked(series)), index)
        nulls = series.is_null().to_list()
        hole = np.full(np.shape(first[0]) if first else (), None).tolist()
        items = [hole if null else item for item, null in zip(series.to_list(), nulls, strict=True)]
        return replace(Column.read(name, items), index=index)

    @cache
    def values() -> np.ndarray:
        if dtype.is_float() or not series.null_count():
            return series.to_numpy()
        return _masked(series.fill_null(False if dtype == nw.Boolean else 0), series)

    content: Content = "float" if dtype.is_float() else "int" if dtype.is_integer() else "bool"
    return Column(name, content, (len(series),), values, index)


def _masked(series: nw.Series, with_nulls: nw.Series | None = None) -> np.ndarray:
    nulls = (series if with_nulls is None else with_nulls).is_null().to_numpy()
    has_zone = getattr(series.dtype, "time_zone", None)
    return np.ma.masked_array(
        np.array(series.to_list(), object) if has_zone else series.to_numpy(), nulls
    )


def _from_objects(array: np.ndarray) -> np.ndarray:
    """Python numbers as a numeric array. Anything else stays as it is."""
    import pandas as pd

    absent = pd.isna(array)
    present = array[~absent].tolist()
    kinds = set(map(type, present))
    if not all(issubclass(kind, numbers.Real | Decimal | np.bool_) for kind in kinds):
        return np.ma.masked_array(array, absent)
    found = np.array(present)
    filled = np.zeros(array.shape, float if found.dtype == object else found.dtype)
    filled[~absent] = found
    return np.ma.masked_array(filled, absent)


def missing_rows(values: np.ndarray) -> Bools | None:
    """Which rows hold a null or a NaN, or None if none does."""
    absent = np.ma.getmask(values)
    plain = np.ma.getdata(values)
    # `min` passes a NaN on, and needs no temporary as large as the data.
    if plain.dtype.kind == "f" and np.isnan(plain.min(initial=0.0)):
        absent = absent | np.isnan(plain)
    elif plain.dtype.kind in "mM":
        absent = absent | np.isnat(plain)
    return any_in_row(absent.reshape(len(plain), -1)) if absent.any() else None
