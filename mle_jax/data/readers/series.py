"""From an array, a list or a series of any library to a `Column`."""

import numbers
import operator
import sys
from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, NoReturn, TypeAlias

import jax
import numpy as np

from mle_jax.data.columns import CONTENTS, Column, Content, all_null, deferred
from mle_jax.data.designs import SparseDesign
from mle_jax.data.readers.device import DeviceColumn, is_large_on_accelerator
from mle_jax.lazy import nw
from mle_jax.results import Bools, InputError, refuse_traced

if TYPE_CHECKING:
    import pandas as pd

Series: TypeAlias = "pd.Series"
Index: TypeAlias = "pd.Index"

_NUMBERS = (numbers.Complex, Decimal, np.bool_)


def read_column(name: str, source: Any) -> Column:
    """Read an array, a list or a series of any library. `name` is what messages call it."""
    if isinstance(source, Column):
        return source
    if isinstance(source, SparseDesign):
        return Column(name, "float", source.shape, lambda: source)  # type: ignore[arg-type,return-value]
    refuse_traced(name, source)
    if is_large_on_accelerator(source) and source.dtype.kind in "fiub":
        column = deferred(
            name, CONTENTS[source.dtype.kind], source.shape, lambda: _from_array(name, source)
        )
        return replace(column, on_device=DeviceColumn(source, source.shape))
    if is_pandas(source, "Series"):
        return replace(_from_pandas(name, source), index=source.index)
    if (series := as_series(source)) is not None:
        return replace(_from_series(name, series), index=nw.maybe_get_index(series))
    pd = sys.modules.get("pandas")
    if pd and isinstance(getattr(source, "dtype", None), pd.api.extensions.ExtensionDtype):
        return replace(read_column(name, pd.Series(source)), index=None)
    if isinstance(source, list) and source and not _is_number(source[0]):
        return _from_rows(name, np.fromiter(source, object, len(source)))
    return _from_array(name, source)


def is_plain(source: Any) -> bool:
    """Whether this is an array or one of Python's containers, which is read without narwhals."""
    return isinstance(source, np.ndarray | jax.Array) or type(source) in (list, tuple, dict)


def is_pandas(source: Any, kind: Literal["Series", "DataFrame"]) -> bool:
    """Whether this is a pandas object, which is read without the slow import of narwhals."""
    return isinstance(source, getattr(sys.modules.get("pandas"), kind, ()))


def as_series(source: Any) -> "nw.Series | None":
    """Wrap a column of pandas, polars or pyarrow in one interface. Anything else gives None."""
    if is_plain(source):
        return None
    pa = sys.modules.get("pyarrow")
    if pa and isinstance(source, pa.Array):
        source = pa.chunked_array([source])
    series = nw.from_native(source, series_only=True, pass_through=True)
    return series if isinstance(series, nw.Series) else None


def is_sequence(item: Any) -> bool:
    return isinstance(item, list | tuple | range) or getattr(item, "ndim", 0) > 0


def _is_number(item: Any) -> bool:
    if isinstance(item, np.ndarray | jax.Array):
        return not item.ndim
    return isinstance(item, _NUMBERS)


def _nested(name: str, size: int) -> Column:
    """Stand in for lists or records that form no array of numbers, and refuse them on use."""

    def refuse() -> NoReturn:
        raise InputError(
            f"The rows of {name} have different lengths, or are lists or records of other things "
            "than numbers. Pad lists to one shape, or give each value a row and use mle.grouped. "
            "Give each field of a record a column of its own."
        )

    return Column(name, "text", (size,), refuse)


def _from_array(name: str, source: Any) -> Column:
    try:
        array = source if np.ma.isMaskedArray(source) else np.asarray(source)
    except ValueError:
        return _nested(name, len(source))
    if not array.ndim:
        raise InputError(
            f"{name} is one value ({source!r:.40}), not an array with an entry for each "
            "example. Let the function close over constants."
        )
    if isinstance(source, list) and array.dtype.kind == "U":
        array = np.array(source, object)  # NumPy would turn a 1 beside text into "1".
    if array.dtype == object:
        return _from_objects(name, array, _nulls(array))
    if array.dtype.kind == "V" and jax.dtypes.issubdtype(array.dtype, np.floating):
        array = array.astype(np.float32)
    content = CONTENTS.get(array.dtype.kind, "text")
    return Column(name, content, array.shape, lambda: array, mapped=isinstance(source, np.memmap))


def _nulls(objects: np.ndarray) -> Bools:
    import pandas as pd

    return pd.isna(np.ma.getdata(objects)) | np.ma.getmask(objects)


def _from_objects(name: str, array: np.ndarray, nulls: Bools) -> Column:
    """Read Python numbers as a numeric column. Other objects count as text."""
    present = np.ma.getdata(array)[~nulls]
    if not present.size:
        return all_null(name, array.shape)
    kinds = set(map(type, present if _is_number(present[0]) else present[:1]))
    if not all(issubclass(kind, _NUMBERS) for kind in kinds):
        return Column(name, "text", array.shape, lambda: np.ma.masked_array(array, nulls))
    content = _content_of(kinds)

    @cache
    def values() -> np.ndarray:
        numeric = np.array(present.tolist())
        widest = complex if content == "complex" else float
        return _with_nulls(numeric.astype(widest) if numeric.dtype == object else numeric, nulls)

    return Column(name, content, array.shape, values)


def _content_of(kinds: set[type]) -> Content:
    """Give the narrowest content that holds numbers of all these types."""
    if not (others := kinds - {bool, np.bool_}):
        return "bool"
    if all(issubclass(kind, numbers.Integral) for kind in others):
        return "int"
    is_real = all(issubclass(kind, numbers.Real | Decimal) for kind in others)
    return "float" if is_real else "complex"


def _with_nulls(present: np.ndarray, nulls: Bools) -> np.ndarray:
    """Spread the rows that are present over all rows, with masked ones at `nulls`."""
    shape = (*nulls.shape, *present.shape[1:])
    if not nulls.any():
        return present.reshape(shape)
    filled = np.ma.masked_array(np.zeros(shape, present.dtype), True)
    filled[~nulls] = present
    return filled


def _from_rows(name: str, rows: np.ndarray) -> Column:
    """Read an array with one Python object for each row, which may be a list of numbers."""
    nulls = _nulls(rows)
    if nulls.all() or not is_sequence(first := rows[nulls.argmin()]):
        return _from_objects(name, rows, nulls)
    entries, present = read_column(name, list(first)), rows[~nulls]
    # Lengths cannot wait for first use: a function may take len(row) without using its values.
    lengths = map(operator.length_hint, present)
    if entries.content == "text" or any(map(len(first).__ne__, lengths)):
        return _nested(name, len(rows))

    def read() -> Column:
        stacked = _from_array(name, present.tolist())
        if stacked.content == "text":
            return _nested(name, len(rows))
        if stacked.content == "complex" and entries.content != "complex":
            raise InputError(f"Only some rows of {name} are complex. Pass it as one NumPy array.")
        return _from_array(name, _with_nulls(stacked.values(), nulls))

    return deferred(name, entries.content, (len(rows), *entries.shape), read)


def _from_series(name: str, series: "nw.Series") -> Column:
    native = series.to_native()
    if series.implementation.is_pyarrow():
        return _from_arrow(name, native)
    if series.implementation.is_polars():
        return _from_polars(name, native)
    return _from_pandas(name, native)


def _from_pandas(name: str, series: Series) -> Column:
    import pandas as pd

    dtype = series.dtype
    if isinstance(dtype, pd.ArrowDtype):
        return _from_arrow(name, series.array.__arrow_array__())
    if isinstance(dtype, pd.CategoricalDtype):
        return _from_codes(read_column(name, dtype.categories), series.cat.codes.to_numpy())
    if isinstance(dtype, pd.SparseDtype):
        if (content := CONTENTS.get(dtype.kind)) is None:
            return _from_pandas(name, densified(series))
        return deferred(name, content, series.shape, lambda: _from_pandas(name, densified(series)))
    if dtype == np.dtype(object):
        return _from_rows(name, series.to_numpy())
    if isinstance(dtype, np.dtype):
        return _from_array(name, series.to_numpy())
    if isinstance(dtype, pd.StringDtype) and series.notna().any():
        return deferred(name, "text", series.shape, lambda: _from_scalars(name, series))
    return _from_scalars(name, series)


def densified(series: Series) -> Series:
    """Make a sparse pandas column dense. Its own `to_dense` would cast a gap to a number."""
    import pandas as pd

    stored, fill = series.array.sp_values, series.array.fill_value
    places = np.full(len(series), -1)
    places[series.array.sp_index.to_int_index().indices] = np.arange(len(stored))
    if pd.isna(fill):
        stored, fill = pd.array(stored) if stored.dtype.kind in "iub" else stored, None
    elif stored.dtype == bool and fill in (0, 1):
        fill = bool(fill)
    return pd.Series(pd.api.extensions.take(stored, places, allow_fill=True, fill_value=fill))


def _from_polars(name: str, series: Any) -> Column:
    pl, dtype = nw.dependencies.get_polars(), series.dtype
    if dtype == pl.Null:
        return all_null(name, series.shape)
    if dtype == pl.Object:
        return _from_rows(name, series.to_numpy())
    if dtype.is_decimal() or str(dtype).endswith("Int128"):
        return _from_decimals(name, series, is_whole=not getattr(dtype, "scale", 0))
    if isinstance(dtype, pl.Enum | pl.Categorical):
        return replace(_from_scalars(name, series), is_categorical=True)
    if isinstance(dtype, pl.List | pl.Array):
        lists = series.drop_nulls()
        widths = [dtype.size] if isinstance(dtype, pl.Array) else lists.list.len().unique()
        return _from_lists(name, series.is_null().to_numpy(), list(widths), lists.explode)
    return _nested(name, len(series)) if dtype.is_nested() else _from_scalars(name, series)


def _from_arrow(name: str, array: Any) -> Column:
    import pyarrow as pa
    import pyarrow.compute as pc

    kind, size = array.type, len(array)
    if pa.types.is_null(kind):
        return all_null(name, (size,))
    if pa.types.is_decimal(kind):
        return _from_decimals(name, array, is_whole=not kind.scale)
    if pa.types.is_dictionary(kind):
        return _from_dictionary(name, array)
    if pa.types.is_floating(kind):
        return deferred(name, "float", (size,), lambda: _from_array(name, array.to_numpy()))
    if isinstance(kind, pa.BaseExtensionType) and kind.storage_type.num_fields:
        storage = [chunk.storage for chunk in array.chunks]
        return _from_arrow(name, pa.chunked_array(storage, kind.storage_type))
    if hasattr(kind, "value_field") and not pa.types.is_map(kind):
        lengths = pc.list_value_length(array)
        fixed = pa.types.is_fixed_size_list(kind)
        widths = [kind.list_size] if fixed else lengths.drop_null().unique().to_pylist()
        nulls = lengths.is_null().to_numpy()
        return _from_lists(name, nulls, widths, lambda: pc.list_flatten(array))
    return _nested(name, size) if kind.num_fields else _from_scalars(name, array)


def _from_dictionary(name: str, array: Any) -> Column:
    """Read an Arrow dictionary column. Each chunk has its own categories, which are joined."""
    import pyarrow as pa

    categories = [chunk.dictionary for chunk in array.chunks]
    codes, start = [np.zeros(0, np.int64)], 0
    for chunk in array.chunks:
        indices = chunk.indices.cast(pa.int64()).fill_null(-1).to_numpy()
        codes.append(np.where(indices < 0, indices, indices + start))
        start += len(chunk.dictionary)
    joined = _from_arrow(name, pa.chunked_array(categories, array.type.value_type))
    return _from_codes(joined, np.concatenate(codes))


def _from_codes(categories: Column, codes: np.ndarray) -> Column:
    """Read a categorical column. `codes` are positions in `categories`, with -1 for a null."""
    if len(codes) and not categories.shape[0]:
        return all_null(categories.name, codes.shape)
    values = cache(lambda: _with_nulls(categories.values()[codes[codes >= 0]], codes < 0))
    shape = len(codes), *categories.shape[1:]
    return Column(categories.name, categories.content, shape, values, is_categorical=True)


def _from_lists(name: str, nulls: Bools, widths: list[int], flatten: Callable[[], Any]) -> Column:
    """Read a column of lists.

    Args:
        name: What messages call it.
        nulls: Which rows are null.
        widths: The distinct lengths of the other rows.
        flatten: A function that returns their entries end to end.
    """
    if len(widths) > 1 or (entries := read_column(name, flatten())).content == "text":
        return _nested(name, len(nulls))
    count, row = int((~nulls).sum()), (max(widths, default=0), *entries.shape[1:])
    # Polars flattens an empty list to a null, which the slice leaves out.
    values = cache(
        lambda: _with_nulls(entries.values()[: count * row[0]].reshape(count, *row), nulls)
    )
    return Column(name, entries.content, (len(nulls), *row), values)


def _from_decimals(name: str, native: Any, is_whole: bool) -> Column:
    """Read decimals as int64 if their scale is 0 and they fit, or else as float64."""

    def read() -> Column:
        # Parsing the digits rounds correctly, which a direct cast does not.
        digits = nw.from_native(native, series_only=True).cast(nw.String)
        floats = digits.cast(nw.Float64)
        fits = is_whole and (floats.abs().max() or 0) < 2**63
        return _from_scalars(name, (digits.cast(nw.Int64) if fits else floats).to_native())

    return deferred(name, "int" if is_whole else "float", (len(native),), read)


def _from_scalars(name: str, native: Any) -> Column:
    """Read a series of single values through narwhals."""
    series = nw.from_native(native, series_only=True)
    dtype, shape = series.dtype, (len(series),)
    if dtype == nw.String and series.null_count() == len(series) > 0:
        return all_null(name, shape)  # CSV readers give this type to a column of blanks.
    if not (dtype.is_float() or dtype.is_integer() or dtype == nw.Boolean):
        return Column(name, "text", shape, cache(lambda: _masked(series)))

    @cache
    def values() -> np.ndarray:
        if dtype.is_float() or not series.null_count():
            return series.to_numpy()
        return _masked(series.fill_null(False if dtype == nw.Boolean else 0), series)

    content: Content = "float" if dtype.is_float() else "int" if dtype.is_integer() else "bool"
    return Column(name, content, shape, values)


def _masked(series: "nw.Series", with_nulls: "nw.Series | None" = None) -> np.ndarray:
    """Convert a series to an array that is masked at its nulls, or at those of `with_nulls`."""
    nulls = (series if with_nulls is None else with_nulls).is_null().to_numpy()
    has_zone = getattr(series.dtype, "time_zone", None)
    return np.ma.masked_array(
        np.array(series.to_list(), object) if has_zone else series.to_numpy(), nulls
    )
