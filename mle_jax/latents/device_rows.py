"""Blocks of rows that stay on an accelerator, beside the designs of their predictors.

A pass uploads the point, and what it downloads has been summed there. The arrays are in float64, so
all work on them runs within `precision()`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np

from mle_jax.data import Factor, Rows, SparseDesign
from mle_jax.latents.rows import block_spans, filled_block
from mle_jax.results import Array
from mle_jax.runtime import Block, Placement, padded
from mle_jax.tracing import Density, precision


@final
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class DeviceDesign:
    """A `SparseDesign` whose arrays are JAX's."""

    dense: Array
    columns: Array
    factors: tuple[Factor, ...]
    width: int = field(metadata={"static": True})

    def __matmul__(self, coefficients: Array) -> Array:
        # A level without a column has -1, and so reads this last row of zeros.
        coefficients = jnp.insert(coefficients, self.width, 0.0, axis=0)
        of_factors = (each.scaled(coefficients[each.columns][each.codes]) for each in self.factors)
        return sum(of_factors, self.dense @ coefficients[self.columns])

    def __rmatmul__(self, weights: Array) -> Array:
        sums = jnp.zeros(self.width + 1).at[self.columns].add(weights @ self.dense)
        for factor in self.factors:
            sums = sums.at[factor.columns].add(by_level(factor, weights))
        return sums[:-1]


def by_level(factor: Factor, weights: Array) -> Array:
    """The weighted entries of a factor, summed by level. Rows lie along the first axis."""
    return jax.ops.segment_sum(factor.scaled(weights), factor.codes, len(factor.columns))


class DevicePart(NamedTuple):
    """One block of rows. Its padding repeats the last row at weight 0, in the designs too.

    Attributes:
        length: The number of rows without the padding.
    """

    designs: list[DeviceDesign]
    block: Block
    length: Array

    def without_padding(self, by_row: Array) -> Array:
        """The array with 0 for the padding, whose weight of 0 would not hide an infinity."""
        return jnp.where(jnp.arange(by_row.shape[-1]) < self.length, by_row, 0.0)


@final
@dataclass(frozen=True)
class DeviceBlocks:
    """The accelerator that keeps a term's rows, and how those are cut into blocks.

    Attributes:
        count: The number of rows.
        size: The number of rows in a block.
    """

    device: jax.Device
    count: int
    size: int

    @staticmethod
    def of(
        placement: Placement, count: int, row_bytes: int, designs: Sequence[SparseDesign]
    ) -> "DeviceBlocks | None":
        """The first of a fit's accelerators, or None if none with float64 has room for the rows.

        `row_bytes` is the memory that a row needs apart from the designs.
        """
        placement = placement.with_float64()
        first = replace(placement, devices=placement.devices[:1])
        row_bytes += 8 * sum(each.dense.shape[1] + 2 * len(each.factors) for each in designs)
        if not (first.accelerated and first.holds(count * row_bytes)):
            return None
        return DeviceBlocks(first.devices[0], count, first.block_rows(count, row_bytes))

    @property
    def spans(self) -> list[slice]:
        return block_spans(self.count, self.size)

    def uploaded(self, arrays: Any) -> Any:
        """A tree of NumPy arrays, on the device."""
        with precision():
            return jax.device_put(arrays, self.device)

    def uploaded_block(self, by_row: Array, span: slice) -> Array:
        """The rows of one block from an array of all rows, on the device."""
        return self.uploaded(filled_block(by_row, span, self.size))

    def parts(self, rows: Rows, density: Density, designs: list[SparseDesign]) -> list[DevicePart]:
        """Upload the rows and their designs."""
        return [
            DevicePart(
                self._designs(designs, span),
                padded(rows[span], self.size, density, self.device),
                self.uploaded(np.int64(span.stop - span.start)),
            )
            for span in self.spans
        ]

    def _designs(self, designs: list[SparseDesign], span: slice) -> list[DeviceDesign]:
        sent: dict[int, Array] = {}

        def once(by_row: Array) -> Array:
            """Predictors often share their columns, and factors their codes."""
            if id(by_row) not in sent:
                sent[id(by_row)] = self.uploaded_block(by_row, span)
            return sent[id(by_row)]

        def of_design(design: SparseDesign) -> DeviceDesign:
            factors = tuple(
                Factor(once(codes), self.uploaded(columns), jax.tree.map(once, values))
                for codes, columns, values in design.factors
            )
            columns = self.uploaded(design.columns)
            return DeviceDesign(once(design.dense), columns, factors, design.width)

        return list(map(of_design, designs))
