"""One array of the user's data."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from mle_jax.data.designs import SparseDesign
from mle_jax.data.readers.device import DeviceColumn
from mle_jax.data.repeated import RepeatedColumn
from mle_jax.results import Array, Bools, InputError, any_in_row

if TYPE_CHECKING:
    import pandas as pd

Content: TypeAlias = Literal["float", "int", "bool", "complex", "text"]

# The content of each of NumPy's kinds of number.
CONTENTS: dict[str, Content] = {"f": "float", "i": "int", "u": "int", "b": "bool", "c": "complex"}
LARGEST_EXACT = 2**53  # float64 holds every integer up to this one.
_BYTES_A_THREAD = 2**25  # Each thread searches this many bytes for a NaN.


@dataclass(frozen=True, eq=False)
class Column:
    """An array with examples along axis 0. Its values are read only if they are needed.

    Attributes:
        name: What messages call it.
        content: What it holds. "text" stands for all that is not numbers of one shape, so also for
            dates and ragged lists. An "int" column may turn out to hold floats once it is read.
        shape: The number of rows, then the shape of one row.
        values: A function that returns the array, masked where a table holds nulls. It raises an
            `InputError` if the rows do not form an array.
        index: The index, if it is a pandas column.
        mapped: Whether it lies on disk, as an `np.memmap`.
        on_device: The same rows on an accelerator, if they lie there. `values` then downloads.
        is_categorical: Whether its type declares each distinct value to be a category.
    """

    name: str
    content: Content
    shape: tuple[int, ...]
    values: Callable[[], np.ndarray]
    index: "pd.Index | None" = None
    mapped: bool = False
    on_device: DeviceColumn | None = None
    is_categorical: bool = False

    def cut(self, rows: slice) -> "Column":
        shape = (len(range(self.shape[0])[rows]), *self.shape[1:])
        return Column(
            self.name, self.content, shape, lambda: self.values()[rows], mapped=self.mapped
        )

    def exact_as_float(self) -> bool:
        """Whether float64 holds its values exactly. It rounds integers past 2**53."""
        if self.content != "int":
            return True
        values = np.ma.filled(self._entries(), 0)
        return values.dtype.kind == "f" or (
            max(-int(values.min(initial=0)), int(values.max(initial=0))) <= LARGEST_EXACT
        )

    def missing(self) -> Bools | None:
        """Mark the rows that hold a null or a NaN, or return None if none does."""
        if self.on_device is not None and not np.isnan(self._entries()).any():
            return None
        return missing_rows(self.values())

    def one_per_row(self, role: str) -> np.ndarray:
        """Give the values as a real vector, as weights and labels must be."""
        if self.shape[1:] not in ((), (1,)):
            raise InputError(f"{role} needs one value for each row; got shape {self.shape}.")
        if self.content == "complex":
            raise InputError(f"{role} holds complex numbers. Convert it to real ones.")
        return self.values().reshape(-1)

    def _entries(self) -> np.ndarray:
        """Give the values, or enough of them to show their range."""
        values = self.values() if self.on_device is None else self.on_device.extremes()
        return values.array if isinstance(values, RepeatedColumn) else values


def deferred(
    name: str, content: Content, shape: tuple[int, ...], read: Callable[[], Column]
) -> Column:
    """Make a column that is converted on first use, so that an unused one costs nothing."""
    converted = cache(read)
    return Column(name, content, shape, lambda: converted().values())


def all_null(name: str, shape: tuple[int, ...], dtype: np.dtype | type = bool) -> Column:
    """Make a column in which every value is missing."""
    # The default is bool, which leaves the type of a stream's other chunks as it is when joined.
    nulls = np.ma.masked_array(np.zeros(shape, dtype), True)
    return Column(name, "float" if nulls.dtype.kind in CONTENTS else "text", shape, lambda: nulls)


def as_parts(values: Any) -> Any:
    """Write complex numbers as real ones, with a last axis for the real and the imaginary part."""
    if isinstance(values, RepeatedColumn):
        return replace(values, array=as_parts(values.array))
    if isinstance(values, jax.Array):
        return jnp.stack([values.real, values.imag], axis=-1)
    values = np.asarray(values)
    values = values if values.dtype.kind == "c" else values.astype(np.complex128)
    return values[..., None].view(values.real.dtype)


def from_parts(parts: Array) -> Array:
    """Invert `as_parts`. Adding 1j times the second part would turn infinity into NaN."""
    if isinstance(parts, jax.Array):
        return jax.lax.complex(parts[..., 0], parts[..., 1])
    return np.ascontiguousarray(parts, np.float64).view(np.complex128)[..., 0]


def missing_rows(values: np.ndarray) -> Bools | None:
    """Mark the rows that hold a null or a NaN, or return None if none does."""
    # A formula puts the NaN of a dropped row in the response, and a shared column is checked apart.
    if isinstance(values, SparseDesign | RepeatedColumn):
        return None
    absent = np.ma.getmask(values)
    plain = np.ma.getdata(values)
    if (plain.dtype.kind == "f" and _has_nan(plain)) or plain.dtype.kind in "cmM":
        absent = absent | np.isnan(plain)
    return any_in_row(absent.reshape(len(plain), -1)) if absent.any() else None


def _has_nan(values: np.ndarray) -> bool:
    def check(part: np.ndarray) -> bool:
        # `min` passes a NaN on, and needs no temporary as large as the data.
        return bool(np.isnan(part.min(initial=0.0)))

    if (parts := values.nbytes // _BYTES_A_THREAD) < 2:
        return check(values)
    with ThreadPoolExecutor() as threads:
        return any(threads.map(check, np.array_split(values, parts)))


def integer_type(low: float, high: float) -> type[np.integer] | None:
    """Choose int64 if it holds this range, or else uint64. Return None if neither does."""
    for dtype in (np.int64, np.uint64):
        if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
            return dtype
    return None
