"""Columns that the user keeps on an accelerator, which are used without a download."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mle_jax.results import Array, Bools, Ints

# Downloading an array of fewer bytes takes less time than compiling the code that slices it.
_FEWEST_BYTES = 2**24


def is_accelerator(device: jax.Device) -> bool:
    return device.platform != "cpu"


def is_large_on_accelerator(array: Any) -> bool:
    """Whether this is a JAX array on a single accelerator, and large enough to be left there."""
    if not isinstance(array, jax.Array) or array.nbytes < _FEWEST_BYTES:
        return False
    device, *others = array.devices()
    return is_accelerator(device) and not others


@dataclass(frozen=True, eq=False)
class DeviceColumn:
    """A run of rows of a `jax.Array`. A slice stays on the device, and other indexing downloads.

    Attributes:
        array: The whole array. Its leading axes, however many, count the rows.
        shape: The number of rows in the run, then the shape of one row.
        start: The row at which the run begins.
    """

    array: jax.Array
    shape: tuple[int, ...]
    start: int = 0

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, chosen: slice | Ints | Bools) -> "DeviceColumn | np.ndarray":
        if isinstance(chosen, slice):
            start, stop, step = chosen.indices(len(self))
            if step == 1:
                shape = (max(stop - start, 0), *self.shape[1:])
                return replace(self, shape=shape, start=self.start + start)
            chosen = np.arange(start, stop, step)
        rows: Any = np.flatnonzero(chosen) if chosen.dtype == bool else chosen
        filled = np.pad(rows, (0, _power_of_two(len(rows)) - len(rows)))
        with jax.enable_x64(True):
            return np.asarray(_taken(self.array, self.start + filled, self.shape[1:]))[: len(rows)]

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        is_whole = np.prod(self.shape) == self.array.size
        array = self.array if is_whole else self.padded(_power_of_two(len(self)), self.dtype)
        rows = np.asarray(array).reshape(-1, *self.shape[1:])[: len(self)]
        return np.asarray(rows, dtype, copy=copy)

    def padded(self, size: int, dtype: np.dtype) -> jax.Array:
        """Give `size` rows on the device, with the last real one repeated to fill them."""
        with jax.enable_x64(True):
            return _padded(self.array, self.start, len(self), (size, *self.shape[1:]), dtype)

    def extremes(self) -> np.ndarray:
        """Give the least and the greatest entry of the whole array, or NaN if it holds one."""
        with jax.enable_x64(True):
            return np.asarray(_extremes(self.array))


def _power_of_two(count: int) -> int:
    """Round a count up to a power of two, so that few lengths are compiled."""
    return 1 << max(count - 1, 1).bit_length()


@partial(jax.jit, static_argnames="row_shape")
def _taken(array: Array, rows: Array, row_shape: tuple[int, ...]) -> Array:
    return array.reshape(-1, *row_shape)[rows]


@partial(jax.jit, static_argnames=("shape", "dtype"))
def _padded(array: Array, start: int, count: int, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    rows = start + jnp.minimum(jnp.arange(shape[0]), count - 1)
    return _taken(array, rows, shape[1:]).astype(dtype)


@jax.jit
def _extremes(array: Array) -> Array:
    return jnp.array([array.min(), array.max()])
