"""A data set cut into blocks of one shape, which are shared among the devices."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from functools import cached_property, lru_cache, partial
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from mle_jax.data import Data, Rows
from mle_jax.runtime.kernels import Block
from mle_jax.runtime.placement import Placement
from mle_jax.runtime.threads import in_parallel, pool, single_threaded_blas
from mle_jax.tracing import Density, precision

T = TypeVar("T")

_BLOCKS_A_WORKER = 4
_BRIEF_BYTES = 2**19
_ALIGNMENT = 64


class DeviceBlock(NamedTuple):
    """A block ready for one device, with the rows that it was made from."""

    block: Block
    rows: Rows


def aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An empty array at an address from which JAX reads without making a copy."""
    size = math.prod(shape) * dtype.itemsize
    room = np.empty(size + _ALIGNMENT, np.uint8)
    return room[-room.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(shape)


@lru_cache(4)
def _ones(size: int, dtype: np.dtype) -> np.ndarray:
    """Weights that all unweighted blocks share, and that so stay in the cache."""
    ones = aligned((size,), dtype)
    ones.fill(1)
    return ones


def as_block(columns: Sequence[np.ndarray], weights: np.ndarray, density: Density) -> Block:
    """Arrays at the types that the program takes, copied only if they must be."""
    dtypes = [*(field.dtype for field in density.fields), density.program.dtype]
    with np.errstate(over="ignore"):
        arrays = list(map(np.ascontiguousarray, [*columns, weights], dtypes))
    # Views, because JAX remembers the precision at which it first met each array object.
    return Block(tuple(array.view() for array in arrays[:-1]), arrays[-1].view())


def padded(rows: Rows, size: int, density: Density) -> Block:
    """A block of `size` rows, with the last real one repeated to fill it."""
    if len(rows) == size:
        is_unweighted = rows.weights.strides == (0,) and rows.weights[0] == 1
        weights = _ones(size, density.program.dtype) if is_unweighted else rows.weights
        return as_block(rows.columns, weights, density)
    filled = np.minimum(np.arange(size), len(rows) - 1)
    weights = np.pad(rows.weights, (0, size - len(rows)))
    return as_block([column[filled] for column in rows.columns], weights, density)


class Blocks:
    """The blocks of one data set. Block i always goes to one worker, so sums repeat exactly."""

    def __init__(
        self, density: Density, dataset: Data, placement: Placement, size: int | None = None
    ) -> None:
        self.density, self.dataset, self.placement = density, dataset, placement
        rows, row_bytes = dataset.counts.rows, density.program.row_bytes()
        self.size = size or placement.block_rows(rows, row_bytes)
        self.count = -(-rows // self.size)
        # Waking another thread costs more than a small block does.
        self.workers = placement.workers[: self.count if rows * row_bytes > _BRIEF_BYTES else 1]
        self._stays = dataset.resident is not None and placement.holds(rows * row_bytes // 2)

    def each(self, work: Callable[[Any, Sequence[DeviceBlock]], T]) -> Iterator[T]:
        """One pass: `work(device, blocks)` on each worker's share of each window of blocks."""

        def tasks(window: list[list[DeviceBlock]]) -> list[Callable[[], T]]:
            shares = zip(self.workers, window, strict=True)
            return [partial(work, device, share) for device, share in shares if share]

        if self._stays:
            yield from in_parallel(tasks(self._resident))
            return
        # This thread reads the next window while the workers compute the last.
        batches = self.dataset.batches(self.size)
        length = len(self.workers) * (1 if self.placement.accelerated else _BLOCKS_A_WORKER)
        running: list[Future[T]] = []
        with single_threaded_blas():
            while (window := list(islice(batches, length))) or running:
                placed = [self._placed(window, worker) for worker in range(len(self.workers))]
                finished = [future.result() for future in running]
                running = [pool("workers").submit(task) for task in tasks(placed)]
                yield from finished

    @cached_property
    def _resident(self) -> list[list[DeviceBlock]]:
        batches = list(self.dataset.batches(self.size))
        return in_parallel([partial(self._placed, batches, k) for k in range(len(self.workers))])

    def _placed(self, batches: list[Rows], worker: int) -> list[DeviceBlock]:
        share = batches[worker :: len(self.workers)]
        blocks = [padded(rows, self.size, self.density) for rows in share]
        if self.placement.accelerated or len(self.workers) == 1:
            with precision(self.density.program.dtype):
                blocks = jax.device_put(blocks, self.workers[worker])
        return list(map(DeviceBlock, blocks, share))
