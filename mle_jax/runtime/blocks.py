"""A data set cut into blocks of one shape, which are shared among the devices."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from functools import cached_property, lru_cache, partial
from itertools import chain, cycle, islice, starmap
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jax import Device

from mle_jax.data import Data, DeviceColumn, Rows
from mle_jax.results import Array
from mle_jax.runtime.kernels import Block
from mle_jax.runtime.placement import Placement
from mle_jax.runtime.threads import in_parallel, pool, single_threaded_blas
from mle_jax.tracing import Density, precision

T = TypeVar("T")

# Data that is not kept is read this many blocks at a time for each worker.
_BLOCKS_A_WORKER = 4
# A pass over at most this many bytes runs in one thread.
_BRIEF_BYTES = 2**19
# A stream of at most this many bytes is kept in memory between passes.
_SHORT_STREAM_BYTES = 2**26
# On a CPU, blocks that are laid out by column may take this many times the usual memory.
_WIDER_BY_COLUMN = 4
# JAX reads an array without a copy if its address is a multiple of this many bytes.
_ALIGNMENT = 64


class DeviceBlock(NamedTuple):
    """A block ready for one device, with the rows that it was made from."""

    block: Block
    rows: Rows

    def pieces(self, size: int) -> Iterator["DeviceBlock"]:
        """The block as shorter blocks of `size` rows, each cut when it is needed."""
        if size == len(self.block.weights):
            yield self
            return
        for start in range(0, len(self.rows), size):
            part = operator.itemgetter(slice(start, start + size))
            yield DeviceBlock(jax.tree.map(part, self.block), part(self.rows))


def bucket(count: int, step: int) -> int:
    """The least of 64, 64 * step, 64 * step**2, ... that holds `count`, so few sizes compile."""
    size = 64
    while size < count:
        size *= step
    return size


def aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An empty array at an address from which JAX reads without making a copy."""
    size = math.prod(shape) * dtype.itemsize
    room = np.empty(size + _ALIGNMENT, np.uint8)
    return room[-room.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(shape)


@lru_cache(16)
def _ones(size: int, dtype: np.dtype, device: Device | None = None) -> Array:
    """Weights that all unweighted blocks share: on a device, or in the host's cache."""
    if device is not None:
        return _uploaded(np.ones(1, bool), size, dtype, device)
    ones = aligned((size,), dtype)
    ones.fill(1)
    return ones


def as_block(columns: Sequence[np.ndarray], weights: np.ndarray, density: Density) -> Block:
    """A block of arrays at the types that the program takes, copied only if they must be."""
    pairs = zip(columns, density.fields, strict=True)
    typed = (_padded(column, len(column), field.dtype) for column, field in pairs)
    return Block(tuple(typed), _padded(weights, len(weights), density.program.dtype))


def padded(
    rows: Rows, size: int, density: Density, device: Device | None = None, by_column: bool = False
) -> Block:
    """A block of `size` rows, with the last real one repeated to fill it at weight 0.

    It goes to `device` if that is given. On the host, `by_column` lays matrices out as NumPy
    multiplies them fastest.
    """
    dtype = density.program.dtype
    on_host = partial(_padded, by_column=by_column)
    place = on_host if device is None else partial(_uploaded, device=device)
    if len(rows) == size:
        is_plain = rows.is_unweighted
        weights = _ones(size, dtype, device) if is_plain else place(rows.weights, size, dtype)
    else:
        real = np.ones(len(rows), bool) if rows.is_unweighted else rows.weights
        weights = place(np.append(real, False), size, dtype)
    columns: Any = (c if isinstance(c, DeviceColumn) else np.asarray(c) for c in rows.columns)
    pairs = zip(columns, density.fields, strict=True)
    return Block(tuple(place(column, size, field.dtype) for column, field in pairs), weights)


def _padded(column: np.ndarray, size: int, dtype: np.dtype, by_column: bool = False) -> np.ndarray:
    """A column of `size` rows and this dtype, with its last row repeated to fill it."""
    with np.errstate(over="ignore"):
        if len(column) == size and not (by_column and column.ndim > 1):
            # The view is a new object, and JAX remembers the precision at which it first met each
            # one.
            return np.ascontiguousarray(column, dtype).view()
        shape = size, *column.shape[1:]
        filled = aligned(shape[::-1], dtype).T if by_column else aligned(shape, dtype)
        filled[: len(column)], filled[len(column) :] = column, column[-1]
    return filled


def _uploaded(
    column: np.ndarray | DeviceColumn, size: int, dtype: np.dtype, device: Device
) -> Array:
    """A column on a device, which pads and widens it there, so that fewer bytes are sent."""
    with precision():
        if isinstance(column, np.ndarray):
            is_narrow = column.dtype.itemsize < dtype.itemsize and column.dtype.isnative
            length = min(size, bucket(len(column), step=8))
            host = _padded(column, length, column.dtype if is_narrow else dtype)
            column = DeviceColumn(jax.device_put(host, device), host.shape)
            if (len(host), host.dtype) == (size, dtype):
                return column.array
        return jax.device_put(column.padded(size, dtype), device)


class Blocks:
    """The blocks of one data set. Block i always goes to one worker, so sums repeat exactly."""

    def __init__(
        self,
        density: Density,
        dataset: Data,
        placement: Placement,
        size: int | None = None,
        by_column: bool = False,
    ) -> None:
        self.by_column = by_column
        self.density, self.dataset, self.placement = density, dataset, placement
        rows, row_bytes = dataset.counts.rows, density.program.row_bytes()
        # A formula's kernels are shared if its width does not change the size.
        row_bytes = (
            row_bytes // _WIDER_BY_COLUMN if by_column and not placement.accelerated else row_bytes
        )
        self.size = size or placement.block_rows(rows, row_bytes)
        self.count = -(-rows // self.size)
        # Waking another thread costs more than a small block does.
        self.workers = placement.workers[
            : self.count if rows * density.program.row_bytes() > _BRIEF_BYTES else 1
        ]

    @property
    def data_bytes(self) -> int:
        """The memory that all blocks take on the devices."""
        row = sum(field.dtype.itemsize * math.prod(field.shape) for field in self.density.fields)
        if not (self.dataset.resident and self.dataset.resident.is_unweighted):
            row += self.density.program.dtype.itemsize
        return self.count * self.size * row

    def each(self, work: Callable[[Device, Sequence[DeviceBlock]], T]) -> Iterator[T]:
        """Make one pass, and yield `work(device, blocks)` for each worker's share of a window."""

        def tasks(window: list[list[DeviceBlock]]) -> list[Callable[[], T]]:
            shares = zip(self.workers, window, strict=True)
            return [partial(work, device, share) for device, share in shares if share]

        if self._resident is not None:
            yield from in_parallel(tasks(self._resident))
            return
        # This thread reads the next window while the workers compute the last.
        batches = self._batches()
        length = len(self.workers) * _BLOCKS_A_WORKER
        running: list[Future[T]] = []
        with single_threaded_blas():
            while (window := list(islice(batches, length))) or running:
                placed = self._shares(window)
                finished = [future.result() for future in running]
                running = [pool("workers").submit(task) for task in tasks(placed)]
                yield from finished

    @cached_property
    def _resident(self) -> list[list[DeviceBlock]] | None:
        """Each worker's blocks, if they fit its device's memory. A short stream is kept too."""
        is_long = self.dataset.resident is None and self.data_bytes > _SHORT_STREAM_BYTES
        if is_long or not self.placement.holds(self.data_bytes):
            return None
        return self._shares(list(self._batches()))

    def _batches(self) -> Iterator[Rows]:
        return self.dataset.batches(self.size, on_host=not self.placement.accelerated)

    def _shares(self, batches: list[Rows]) -> list[list[DeviceBlock]]:
        """Make a block of each batch of rows, and deal the blocks out to the workers in turn."""
        pairs = list(zip(batches, cycle(self.workers), strict=False))
        # One thread cannot fill the bus to an accelerator, so every core places some blocks.
        threads = len(self.placement.feeders if self.placement.accelerated else self.workers)
        step = max(1, -(-len(pairs) // threads))
        runs = (starmap(self._placed, pairs[k : k + step]) for k in range(0, len(pairs), step))
        blocks: list[DeviceBlock] = list(chain(*in_parallel([partial(list, run) for run in runs])))
        return [blocks[worker :: len(self.workers)] for worker in range(len(self.workers))]

    def _placed(self, rows: Rows, device: Device) -> DeviceBlock:
        accelerator = device if self.placement.accelerated else None
        return DeviceBlock(padded(rows, self.size, self.density, accelerator, self.by_column), rows)
