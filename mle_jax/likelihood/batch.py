"""One term of the likelihoods of many data sets, evaluated together."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeVar, final

import jax
import numpy as np

from mle_jax.data import Stack
from mle_jax.likelihood.differences import as_scores, score_calls
from mle_jax.likelihood.summands import Summand
from mle_jax.results import Array, Floats, Ints
from mle_jax.runtime import (
    Block,
    Executables,
    GradientMode,
    Kernels,
    Placement,
    aligned,
    as_block,
    lowered,
    unpacked,
)
from mle_jax.tracing import Density, precision

S = TypeVar("S")

_STEPS_ON_DEVICE = 6


def tile_rows(sizes: Ints, most: int) -> int:
    """The tile length, from a few, that wastes least on padding and on each tile's overhead."""
    lengths = np.array([1, 8, 16, 32, 64, 104, 128, 256, 512])
    lengths = lengths[lengths <= most]
    some = sizes[:: max(1, len(sizes) // 1000), None]
    return int(lengths[(-(-some // lengths) * (lengths + 8)).sum(axis=0).argmin()])


@final
@dataclass(frozen=True, eq=False)
class TermBatch:
    """Data sets of any sizes, each cut into tiles of one length, so that one kernel serves all.

    Attributes:
        tiles: The rows, with a leading axis of tiles.
        first: Each fit's first tile.
        count: How many tiles each fit has.
        on_device: The tiles again, if the device has memory of its own.
    """

    summand: Summand
    executables: Executables
    device: Any
    tiles: Block
    first: Ints
    count: Ints
    on_device: Block | None

    @staticmethod
    def of(
        summand: Summand,
        stack: Stack,
        scales: Floats,
        length: int,
        placement: Placement,
        device: Any,
    ) -> "TermBatch":
        """Each fit's weights are multiplied by its scale. Tiles are `length` rows long."""
        rows, sizes, density = stack.rows, stack.sizes, summand.density
        count = -(-sizes // length)
        first, starts = np.cumsum(count) - count, np.cumsum(sizes) - sizes
        owner = np.repeat(np.arange(len(sizes)), count)
        begins = starts[owner] + (np.arange(len(owner)) - first[owner]) * length
        offsets, last = begins[:, None] + np.arange(length), (starts + sizes - 1)[owner, None]
        chosen = np.minimum(offsets, last)
        *columns, weights = (_gathered(array, chosen) for array in (*rows.columns, rows.weights))
        weights *= scales[owner, None]
        weights[offsets > last] = 0.0
        tiles = as_block(columns, weights, density)
        rows_at_once = placement.block_rows(math.inf, density.program.row_bytes())
        at_once = 1 << ((rows_at_once - 1) // length).bit_length()
        on_device = None
        if placement.accelerated:
            with precision():
                on_device = jax.device_put(_take(tiles, _filled(np.arange(len(owner)))), device)
        executables = Executables(
            density, (min(at_once, _bucket(len(owner))), length), not placement.accelerated
        )
        return TermBatch(summand, executables, device, tiles, first, count, on_device)

    @property
    def name(self) -> str | None:
        return self.summand.name

    @property
    def density(self) -> Density:
        return self.summand.density

    def only(self, fits: Ints) -> Self:
        return replace(self, first=self.first[fits], count=self.count[fits])

    def prepare(self, kernels: Sequence[str], mode: GradientMode) -> None:
        for kernel in kernels:
            self.executables.begin(kernel, mode, self.device)

    def value(self, points: Floats) -> Floats:
        weights = self.tiles.weights[self._tiles()[1]]
        return self._by_fit(-(weights * self._each_tile("rows", "reverse", points)).sum(axis=1))

    def outer_products(self, mode: GradientMode, points: Floats, bases: Floats) -> Floats:
        """The weighted sum of the outer products of the rows' scores, in the bases."""
        kernel, calls = score_calls(mode, points, bases)
        scores = as_scores(mode, [self._each_tile(kernel, mode, *call) for call in calls])
        return self._by_fit(scores.mT @ (self.tiles.weights[self._tiles()[1], :, None] * scores))

    def summed(self, kernel: str, mode: GradientMode, points: Floats, *more: Floats) -> Floats:
        return self._by_fit(self._each_tile(kernel, mode, points, *more))

    def _by_fit(self, results: Floats) -> Floats:
        if (self.count != 1).any():
            results = Stack.totals_of(results, self.count)
        # With the fits innermost, as `linalg.batched` likes them.
        return np.asfortranarray(results)

    def _tiles(self) -> tuple[Ints, Ints]:
        """The fit that owns each tile in use, and the tile's position."""
        owner = np.repeat(np.arange(len(self.count)), self.count)
        shift = self.first - (np.cumsum(self.count) - self.count)
        return owner, np.arange(len(owner)) + shift[owner]

    def _each_tile(self, kernel: str, mode: GradientMode, *arguments: Floats) -> Floats:
        owner, tile = self._tiles()
        wanted = len(tile)
        if not wanted:
            # No fit has rows here. One tile gives the shape of the empty result.
            owner = tile = np.zeros(1, int)
        at_once = self.executables.shape[0]
        run = self.executables.get(kernel, mode, self.device)
        results = []
        with precision():
            for start in range(0, len(tile), at_once):
                part = np.minimum(np.arange(start, start + at_once), len(tile) - 1)
                block = jax.tree.map(partial(_gathered, chosen=tile[part]), self.tiles)
                results.append(np.asarray(run(block, *_take(arguments, owner[part]))))
        return np.concatenate(results)[:wanted]

    def iterate(
        self, advance: Callable[[S, Any], S], state: S, most: int, mode: GradientMode
    ) -> tuple[S, int]:
        """Apply `advance` several times on the device, and say how many."""
        owner, tile = self._tiles()
        fits = _filled(np.arange(len(self.count)))
        # Padding tiles add up past the last fit, where they are dropped.
        target = np.pad(owner, (0, _bucket(len(owner)) - len(owner)), constant_values=len(fits))
        steps = np.int32(min(most, _STEPS_ON_DEVICE))
        arguments = (
            self.density.constants,
            self.on_device,
            _filled(tile),
            target,
            _take(state, fits),
            steps,
        )
        shapes = tuple(np.shape(leaf) for leaf in jax.tree.leaves(arguments))
        with precision():
            run = self.density.program.kernels(
                (advance, mode, shapes, self.device),
                lambda: lowered(self._stepper(advance, mode), arguments, self.device)(),
            )
            return _take(jax.device_get(run(*arguments)), slice(len(self.count))), int(steps)

    def _stepper(self, advance: Callable[[S, Any], S], mode: GradientMode) -> Callable[..., S]:
        program = self.density.program
        hessian = jax.vmap(Kernels(program, mode).hessian, (None, 0, 0, 0))

        def steps(
            constants: Any, tiles: Block, tile: Array, owner: Array, state: S, count: Array
        ) -> S:
            block = _take(tiles, tile)

            def evaluate(points: Array, bases: Array) -> Any:
                each = hessian(constants, block, points[owner], bases[owner])
                return unpacked(jax.ops.segment_sum(each, owner, len(points)), program.size)

            return jax.lax.fori_loop(0, count, lambda _, state: advance(state, evaluate), state)

        return steps


def _take(tree: Any, chosen: Any) -> Any:
    return jax.tree.map(lambda array: array[chosen], tree)


def _gathered(array: np.ndarray, chosen: Ints) -> np.ndarray:
    room = aligned((*chosen.shape, *array.shape[1:]), array.dtype)
    return array.take(chosen, axis=0, out=room, mode="clip")


def _bucket(count: int) -> int:
    """The next of 64, 512, 4096 and so on, so that few sizes are compiled."""
    size = 64
    while size < count:
        size *= 8
    return size


def _filled(indices: Ints) -> Ints:
    return np.pad(indices, (0, _bucket(len(indices)) - len(indices)), mode="edge")
