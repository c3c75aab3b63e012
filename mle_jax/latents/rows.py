"""The pass over rows that profiled and integrated terms share.

Each linear predictor has a sparse design with a column for every coordinate. NumPy multiplies the
designs, so a kernel sees only each row's predictors and its other columns.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import NamedTuple, TypeVar

import jax
import numpy as np

from mle_jax.data import Factor, Rows, SparseDesign
from mle_jax.results import Array, Floats
from mle_jax.runtime import Block, Placement, cores, in_parallel, padded
from mle_jax.tracing import Density, Program, precision

P = TypeVar("P")
T = TypeVar("T")
# Each call of a kernel for modes has much work around it. So beyond `_FEWEST_ROWS`, its blocks are
# sized as if the data were `_LONGER_BLOCKS` times as long.
_LONGER_BLOCKS, _FEWEST_ROWS = 4, 2**12


class Part(NamedTuple):
    """One block of rows.

    Attributes:
        span: Where they stand among all rows.
        designs: The design of each predictor, for these rows alone.
        block: The other columns and the weights, padded to the length that the kernels take.
    """

    span: slice
    designs: list[SparseDesign]
    block: Block

    @property
    def length(self) -> int:
        """The number of rows without the padding."""
        return self.span.stop - self.span.start

    def predict(self, point: Floats, predicted: Floats) -> None:
        """Write each predictor into a row of `predicted`. The padding repeats the last value."""
        for design, values in zip(self.designs, predicted, strict=False):
            values[: self.length] = design @ point
            values[self.length :] = values[self.length - 1]


def designs_of(program: Program, matrices: Sequence[Floats | SparseDesign]) -> list[SparseDesign]:
    """The design of each predictor, from each product's matrix and each lookup's coordinates."""
    assert program.predictors is not None
    products = program.predictors.products
    designs = [
        SparseDesign.of(each).moved(coordinates, program.size)
        for matrix, product in zip(matrices, products, strict=False)
        for each in (np.asarray(matrix).swapaxes(0, 1) if matrix.ndim == 3 else [matrix])
        for coordinates in product.coordinates.T
    ]
    for reached in (each for matrix in matrices[len(products) :] for each in np.transpose(matrix)):
        shifted = (reached + 1).astype(int)
        is_met = np.bincount(shifted) > 0
        factor = Factor((np.cumsum(is_met) - 1)[shifted], np.flatnonzero(is_met) - 1)
        no_dense = np.zeros((len(reached), 0))
        designs.append(SparseDesign(no_dense, shifted[:0], (factor,), program.size))
    return designs


def host() -> jax.Device:
    """The device on which the kernels run when the rows are not on an accelerator."""
    return Placement.of_host().devices[0]


def block_rows(count: int, row_bytes: int) -> int:
    """The number of rows in a block, for the many passes of a search for modes."""
    count *= _LONGER_BLOCKS if count > _FEWEST_ROWS else 1
    return Placement.of_host().block_rows(count, row_bytes)


def without_fields(rows: Rows, density: Density, filled: Collection[int]) -> tuple[Rows, Density]:
    """The rows and their density without the fields at some positions, which each pass fills in."""
    is_given = [k not in filled for k in range(len(density.fields))]
    rows = replace(rows, columns=tuple(compress(rows.columns, is_given)), clusters=None)
    return rows, replace(density, fields=tuple(compress(density.fields, is_given)))


def block_spans(count: int, size: int) -> list[slice]:
    """Where each block of `size` rows stands among `count` rows."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def filled_block(by_row: Array, span: slice, size: int) -> Array:
    """The rows of one block from an array of all rows, with the last repeated to fill it."""
    return by_row.take(span.start + np.arange(size), axis=0, mode="clip")


def in_parts(rows: Rows, density: Density, designs: list[SparseDesign], size: int) -> list[Part]:
    """Cut rows into blocks of one size."""
    cuts = block_spans(len(rows), size)
    return [Part(cut, [x[cut] for x in designs], padded(rows[cut], size, density)) for cut in cuts]


def with_predictors(rows: Rows, program: Program) -> Rows:
    """The rows as the reduced program takes them, with None in place of the predictors."""
    assert program.predictors is not None
    return replace(rows, columns=(None, *compress(rows.columns, program.predictors.columns)))


def over_parts(work: Callable[[P], T], parts: Sequence[P], in_threads: bool = True) -> list[T]:
    """Each part's result, in order. Each core takes one run of neighbouring parts."""

    def of_run(run: Sequence[P]) -> list[T]:
        with precision(), np.errstate(all="ignore"):
            return list(map(work, run))

    step = -(-len(parts) // cores()) if in_threads else len(parts)
    runs = [partial(of_run, parts[k : k + step]) for k in range(0, len(parts), step)]
    return [result for results in in_parallel(runs) for result in results]
