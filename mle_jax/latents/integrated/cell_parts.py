"""One block of rows with their cells: its kernels' inputs, and their results summed by cell.

`HostCells` works in NumPy. `DeviceCells` has the same methods, for rows on an accelerator.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from mle_jax.data import Rows, SparseDesign
from mle_jax.latents.device_rows import DeviceBlocks, DevicePart
from mle_jax.latents.rows import Part, filled_block, host
from mle_jax.results import Array, Floats, Ints
from mle_jax.runtime import aligned, bucket
from mle_jax.tracing import FLOAT64, Density, precision


class HostCells(NamedTuple):
    """A block on the CPU.

    Attributes:
        reach: The cells that have rows in the block.
        cells: The cell of each row, and of the padding.
        starts: The first row of each cell.
    """

    rows: Part
    reach: slice
    cells: Ints
    starts: Ints

    @staticmethod
    def of(part: Part, cell: Ints) -> "HostCells":
        with precision():
            block = jax.device_put(part.block, host())
        cells = filled_block(cell, part.span, len(block.weights))
        reach, starts = slice(cells[0], cells[-1] + 1), np.flatnonzero(np.diff(cells, prepend=-1))
        return HostCells(part._replace(block=block), reach, cells, starts)

    def inputs(self, point: Floats, by_cell: Floats, added: Floats | None) -> Floats:
        """Each row's predictors and then its cell's numbers, the last of those plus `added`."""
        count = len(self.rows.designs)
        inputs = aligned((count + len(by_cell), len(self.cells)), FLOAT64)
        self.rows.predict(point, inputs)
        by_cell.take(self.cells, axis=1, out=inputs[count:], mode="clip")
        if added is not None:
            inputs[-len(added) :, : self.rows.length] += added[:, self.rows.span]
        return inputs

    def spread(self, by_cell: Floats) -> Floats:
        """Give each row the numbers of its cell."""
        return by_cell.take(self.cells, axis=1)

    def kept(self, results: Any) -> Any:
        """A kernel's results, in the form that the other methods take."""
        return jax.tree.map(np.asarray, results)

    def sums(self, by_row: Sequence[Floats]) -> Floats:
        """Sum each of some arrays over the rows of each cell in the block."""
        count = self.rows.length
        if count == len(self.starts):
            return np.array([each[:count] for each in by_row])
        # `bincount` is faster than `reduceat` where cells are short.
        if count < 8 * len(self.starts):
            cells = self.cells[:count] - self.cells[0]
            return np.array([np.bincount(cells, each[:count]) for each in by_row])
        return np.array([np.add.reduceat(each[:count], self.starts) for each in by_row])

    def products(self, by_row: Sequence[Floats]) -> list[Floats]:
        """Each of the first arrays times the design of its predictor."""
        pairs = zip(by_row, self.rows.designs, strict=False)
        return [each[: len(design)] @ design for each, design in pairs]


class DeviceCells(NamedTuple):
    """A block on an accelerator.

    Attributes:
        span: Where its rows stand among all rows.
        cells: The cell of each row, and of the padding, counted from the first in `reach`.
    """

    rows: DevicePart
    reach: slice
    cells: Array
    span: slice
    blocks: DeviceBlocks

    @staticmethod
    def of_all(
        blocks: DeviceBlocks, cell: Ints, rows: Rows, density: Density, designs: list[SparseDesign]
    ) -> list["DeviceCells"]:
        """Upload all rows, given the cell of each."""

        def with_cells(part: DevicePart, span: slice) -> DeviceCells:
            cells = filled_block(cell, span, blocks.size)
            reach = slice(cells[0], cells[-1] + 1)
            return DeviceCells(part, reach, blocks.uploaded(cells - cells[0]), span, blocks)

        return list(map(with_cells, blocks.parts(rows, density, designs), blocks.spans))

    def inputs(self, point: Floats, by_cell: Floats, added: Floats | None) -> Array:
        by_row = self.spread(by_cell)
        if added is not None:
            added = self.blocks.uploaded_block(added.T, self.span).T
            by_row = by_row.at[-len(added) :].add(added)
        return _after_predictors(self.rows, self.blocks.uploaded(point), by_row)

    def spread(self, by_cell: Floats) -> Array:
        own = by_cell[:, self.reach]
        own = np.pad(own, [(0, 0), (0, self._slots - own.shape[1])])
        return jnp.take(self.blocks.uploaded(own), self.cells, axis=1)

    def kept(self, results: Any) -> Any:
        return results

    def sums(self, by_row: Sequence[Array]) -> Floats:
        sums = jax.device_get(_sums(self.rows, self.cells, by_row, self._slots))
        return sums[:, : self.reach.stop - self.reach.start]

    def products(self, by_row: Sequence[Array]) -> list[Floats]:
        return jax.device_get(_products(self.rows, by_row))

    @property
    def _slots(self) -> int:
        """The number of cells, rounded up so that blocks and resamples share compiled code."""
        return bucket(self.reach.stop - self.reach.start, step=2)


CellPart: TypeAlias = HostCells | DeviceCells


@jax.jit
def _after_predictors(part: DevicePart, point: Array, by_row: Array) -> Array:
    return jnp.vstack([*(design @ point for design in part.designs), by_row])


@partial(jax.jit, static_argnames="slots")
def _sums(part: DevicePart, cells: Array, by_row: Sequence[Array], slots: int) -> Array:
    values = part.without_padding(jnp.asarray(by_row)).T
    return jax.ops.segment_sum(values, cells, slots, indices_are_sorted=True).T


@jax.jit
def _products(part: DevicePart, by_row: Sequence[Array]) -> list[Array]:
    pairs = zip(by_row, part.designs, strict=False)
    return [part.without_padding(each) @ design for each, design in pairs]
