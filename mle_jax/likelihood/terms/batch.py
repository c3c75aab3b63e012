"""One term of the likelihoods of many data sets, evaluated together."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, final

import jax
import numpy as np

from mle_jax.data import Data, Stack
from mle_jax.likelihood.inputs.summands import Summand
from mle_jax.likelihood.likelihood import Likelihood
from mle_jax.likelihood.terms.differences import as_scores, score_calls
from mle_jax.likelihood.terms.row_samples import OverRows, RowSample, as_bases
from mle_jax.likelihood.terms.term import RowCounter, Term
from mle_jax.results import Array, Floats, Ints
from mle_jax.runtime import (
    Block,
    Executables,
    GradientMode,
    Placement,
    ProcessGroup,
    aligned,
    as_block,
    bucket,
    padded,
    weighted_gram,
    weighted_loss,
)
from mle_jax.tracing import Density, precision


def tile_rows(sizes: Ints, most: int) -> int:
    """The tile length, from a few, that wastes least on padding and on each tile's overhead."""
    lengths = np.array([1, 8, 16, 32, 64, 104, 128, 256, 512])
    lengths = lengths[lengths <= most]
    some = sizes[:: max(1, len(sizes) // 1000), None]
    return int(lengths[(-(-some // lengths) * (lengths + 8)).sum(axis=0).argmin()])


@final
@dataclass(frozen=True, eq=False)
class BatchTerm(Term):
    """Data sets of any sizes, each cut into tiles of one length, so that one kernel serves all.

    Its `data` and `counts` are those of all data sets together, and each fit's scale is in the
    weights of its tiles.

    Attributes:
        tiles: The rows, with a leading axis of tiles. On an accelerator, spare tiles follow.
        first: Each fit's first tile.
        count: How many tiles each fit has.
    """

    executables: Executables
    device: jax.Device
    tiles: Block
    first: Ints
    count: Ints

    @staticmethod
    def of(
        summand: Summand,
        stack: Stack,
        scales: Floats,
        length: int,
        placement: Placement,
        device: jax.Device,
    ) -> "BatchTerm":
        """Cut a stack into tiles of `length` rows, with each fit's weights times its scale."""
        rows, sizes, density = stack.rows, stack.sizes, summand.density
        count = -(-sizes // length)
        first, starts = np.cumsum(count) - count, np.cumsum(sizes) - sizes
        owner = np.repeat(np.arange(len(sizes)), count)
        begins = starts[owner] + (np.arange(len(owner)) - first[owner]) * length
        spans = begins, (starts + sizes - 1)[owner], scales[owner]
        rows_at_once = placement.block_rows(math.inf, density.program.row_bytes())
        at_once = min(1 << ((rows_at_once - 1) // length).bit_length(), bucket(len(owner), step=8))
        if placement.accelerated:
            flat = padded(rows, bucket(len(rows), step=2), density, device)
            with precision():
                tiles = _tiled_on_device(flat, *map(filled, spans), length)
        else:
            rows = rows.on_host()
            tiles = as_block(*_tiled(Block(rows.columns, rows.weights), *spans, length), density)
        executables = Executables.of(density, (at_once, length), placement)
        data = Data.of(stack.rows)
        shared = summand, data, placement, data.counts, ProcessGroup(), 1.0, RowCounter()
        return BatchTerm(*shared, executables, device, tiles, first, count)

    @property
    def plain(self) -> Term:
        raise TypeError("Each fit of a batch has its own rows, so no plain term stands for them.")

    def with_density(self, density: Density) -> Self:
        summand = self.summand._replace(density=density, steps=None)
        executables = replace(self.executables, density=density)
        return replace(self, summand=summand, executables=executables)

    @property
    def rows_a_fit(self) -> float:
        """The mean number of rows in a fit's tiles, padding included."""
        return float(self.count.mean()) * self.executables.shape[1]

    def only(self, fits: Ints) -> Self:
        return replace(self, first=self.first[fits], count=self.count[fits])

    def prepare(self, kernels: Sequence[str], mode: GradientMode, compiles: bool = False) -> None:
        executables = replace(self.executables, compiles=True) if compiles else self.executables
        for kernel in kernels:
            executables.begin(kernel, mode, self.device, calls=0)

    def value(self, points: Floats) -> Floats:
        return self.over_rows(weighted_loss, points[:, None])

    def values_on_lines(self, points: Floats) -> Floats:
        return self._summed("line", "reverse", points)

    def rounding_effects(self, points: Floats) -> Floats:
        return self._summed("rounding_effects", "reverse", points)

    def score_products(self, mode: GradientMode, points: Floats, bases: Floats) -> Floats:
        """The weighted sum of the outer products of the rows' scores, in the bases."""
        kernel, calls = score_calls(mode, points, bases)
        gram = self.placement.beside_results(weighted_gram)
        grams = self._by_tile(kernel, mode, calls, lambda w, parts: gram(w, as_scores(mode, parts)))
        return self._by_fit(grams)

    def stacked_scores(
        self, mode: GradientMode, points: Floats, bases: Floats, sizes: Ints
    ) -> Floats:
        """Each row's scores in the bases, in the order of the stack, whose `sizes` these are."""
        kernel, calls = score_calls(mode, points, bases)
        tiled = self._by_tile(kernel, mode, calls, lambda _, parts: as_scores(mode, parts))
        padding = self.count * tiled.shape[1] - sizes
        rows = np.arange(sizes.sum()) + np.repeat(np.cumsum(padding) - padding, sizes)
        return tiled.reshape(-1, tiled.shape[-1])[rows]

    def row_sample(self, mode: GradientMode, point: Floats) -> RowSample:
        """A sample that holds all rows. Here `point` has a leading axis of fits."""
        return _BatchSample(1.0, self, mode, point)

    def over_rows(self, summed: OverRows, points: Floats) -> Floats:
        """Each fit's total of `summed(weights, *logs)`, with log-densities at its own points."""
        summed = self.placement.beside_results(summed)
        calls = [(each,) for each in np.moveaxis(points, 1, 0)]
        totals = self._by_tile("rows", "reverse", calls, lambda w, logs: summed(w, *logs))
        return self._by_fit(totals)

    def _summed(self, kernel: str, mode: GradientMode, points: Floats, *bases: Floats) -> Floats:
        by_tile = self._by_tile(kernel, mode, [(points, *bases)], lambda w, totals: totals[0])
        return self._by_fit(by_tile)

    def _by_fit(self, results: Floats) -> Floats:
        """The sum over each fit's tiles of the results of `_by_tile`."""
        if (self.count != 1).any():
            results = Stack.totals_of(results, self.count)
        # `linalg.batched` is fastest when the axis of fits is contiguous.
        return np.asfortranarray(results)

    def _by_tile(
        self,
        kernel: str,
        mode: GradientMode,
        calls: Sequence[tuple[Floats, ...]],
        of_tiles: Callable[[Array, list[Array]], Array],
    ) -> Floats:
        """Run each call on each fit's tiles, and give `of_tiles` their weights and results."""
        owner = np.repeat(np.arange(len(self.count)), self.count)
        tile = np.arange(len(owner)) + (self.first - np.cumsum(self.count) + self.count)[owner]
        if not (wanted := len(tile)):
            # No fit has rows here. One tile gives the shape of the empty result.
            owner = tile = np.zeros(1, int)
        at_once, accelerated = self.executables.shape[0], self.placement.accelerated
        starts, parts = range(0, len(tile), at_once), []
        run = self.executables.get(kernel, mode, self.device, len(calls) * len(starts))
        with precision():
            for start in starts:
                part = np.minimum(np.arange(start, start + at_once), len(tile) - 1)
                block = (_taken_on_device if accelerated else _taken)(self.tiles, tile[part])
                results = [run(block, *(array[owner[part]] for array in call)) for call in calls]
                results = results if accelerated else list(map(np.asarray, results))
                parts.append(of_tiles(block.weights, results))
        return np.concatenate(jax.device_get(parts) if accelerated else parts)[:wanted]


@final
@dataclass(frozen=True, eq=False)
class _BatchSample(RowSample):
    """All rows of many data sets, each near its own point."""

    term: BatchTerm
    mode: GradientMode
    points: Floats

    def totals(self, over_rows: OverRows, fits: Ints, moves: Floats) -> Floats:
        return self.term.only(fits).over_rows(over_rows, self.points[fits, None] + moves)

    def score_powers(self, directions: Floats) -> Floats:
        if self.mode == "differences":
            return super().score_powers(directions)
        powers = partial(self.term.summed, "score_powers", self.mode, self.points)
        parts = list(map(powers, as_bases(directions)))
        return np.concatenate(parts, axis=1)[:, : directions.shape[1]]


def batch_terms(batch: Likelihood) -> list[BatchTerm]:
    """The terms of a likelihood of many data sets."""
    return [term for term in batch.terms if isinstance(term, BatchTerm)]


def filled(array: np.ndarray) -> np.ndarray:
    """An array with its last entry repeated up to a power of two, so that few sizes compile."""
    extra = bucket(len(array), step=2) - len(array)
    return np.pad(array, [(0, extra)] + [(0, 0)] * (array.ndim - 1), mode="edge")


def _tiled(rows: Block, begins: Array, lasts: Array, scales: Array, length: int) -> Block:
    """Tiles that begin at some rows. Past its last row, each repeats that row at weight 0."""
    xp = begins.__array_namespace__()
    offsets = begins[:, None] + xp.arange(length)
    columns, weights = _taken(rows, xp.minimum(offsets, lasts[:, None]))
    weights *= scales[:, None]
    weights *= offsets <= lasts[:, None]
    return Block(columns, weights)


def _taken(block: Block, chosen: Array) -> Block:
    def taken(array: Array) -> Array:
        if not isinstance(array, np.ndarray):
            return array[chosen]
        room = aligned((*chosen.shape, *array.shape[1:]), array.dtype)
        return array.take(chosen, axis=0, out=room, mode="clip")

    return jax.tree.map(taken, block)


_tiled_on_device = jax.jit(_tiled, static_argnums=4)
_taken_on_device = jax.jit(_taken)
