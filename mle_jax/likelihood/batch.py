"""The likelihoods of many data sets, evaluated together."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeVar, final

import jax
import numpy as np

from mle_jax.data import Rows
from mle_jax.likelihood.differences import Differentiable
from mle_jax.likelihood.objective import DerivativeMode, modes
from mle_jax.results import Array, Floats, Ints
from mle_jax.runtime import (
    Block,
    Executables,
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
    lengths = np.array([8, 16, 32, 64, 104, 128, 256, 512])
    lengths = lengths[lengths <= max(most, 8)]
    some = sizes[:: max(1, len(sizes) // 1000), None]
    return int(lengths[(-(-some // lengths) * (lengths + 8)).sum(axis=0).argmin()])


@final
@dataclass(frozen=True, eq=False)
class Batch(Differentiable):
    """Data sets of any sizes, each cut into tiles of one length, so that one kernel serves all.

    Attributes:
        tiles: The rows, with a leading axis of tiles.
        first: Each fit's first tile.
        count: How many tiles each fit has.
        on_device: The tiles again, if the device has memory of its own.
    """

    executables: Executables
    device: Any
    mode: DerivativeMode
    tiles: Block
    first: Ints
    count: Ints
    on_device: Block | None

    @staticmethod
    def of(
        density: Density, rows: Rows, sizes: Ints, length: int, placement: Placement, device: Any
    ) -> "Batch":
        """`rows` holds the data sets one after another. Tiles are `length` rows long."""
        count = -(-sizes // length)
        first, starts = np.cumsum(count) - count, np.cumsum(sizes) - sizes
        owner = np.repeat(np.arange(len(sizes)), count)
        begins = starts[owner] + (np.arange(len(owner)) - first[owner]) * length
        offsets, last = begins[:, None] + np.arange(length), (starts + sizes - 1)[owner, None]
        chosen = np.minimum(offsets, last)
        unit = np.add.reduceat(rows.frequencies, starts) / np.add.reduceat(rows.weights, starts)
        *columns, weights = (_gathered(array, chosen) for array in (*rows.columns, rows.weights))
        weights *= unit[owner, None]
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
        return Batch(executables, device, modes(density.program)[0], tiles, first, count, on_device)

    def only(self, fits: Ints) -> Self:
        return replace(self, first=self.first[fits], count=self.count[fits])

    def prepare(self, *kernels: str) -> None:
        for kernel in kernels:
            self.executables.begin(kernel, self.mode.gradient, self.device)

    def value(self, points: Floats) -> Floats:
        weights = self.tiles.weights[self._tiles()[1]]
        return self._by_fit(-(weights * self._each_tile("rows", points)).sum(axis=1))

    def outer(self, points: Floats, bases: Floats) -> Floats:
        """The weighted sum of the outer products of the rows' scores, in the bases."""
        kernel, calls = self._score_calls(points, bases)
        scores = self._as_scores([self._each_tile(kernel, *call) for call in calls])
        return self._by_fit(scores.mT @ (self.tiles.weights[self._tiles()[1], :, None] * scores))

    def _summed(self, kernel: str, points: Floats, *more: Floats) -> Floats:
        return self._by_fit(self._each_tile(kernel, points, *more))

    def _by_fit(self, results: Floats) -> Floats:
        if len(results) > len(self.count):
            results = np.add.reduceat(results, np.cumsum(self.count) - self.count)
        # With the fits innermost, as `algebra` likes them.
        return np.asfortranarray(results)

    def _tiles(self) -> tuple[Ints, Ints]:
        """The fit that owns each tile in use, and the tile's position."""
        owner = np.repeat(np.arange(len(self.count)), self.count)
        shift = self.first - (np.cumsum(self.count) - self.count)
        return owner, np.arange(len(owner)) + shift[owner]

    def _each_tile(self, kernel: str, *arguments: Floats) -> Floats:
        owner, tile = self._tiles()
        at_once = self.executables.shape[0]
        run = self.executables.get(kernel, self.mode.gradient, self.device)
        results = []
        with precision():
            for start in range(0, len(tile), at_once):
                part = np.minimum(np.arange(start, start + at_once), len(tile) - 1)
                block = jax.tree.map(partial(_gathered, chosen=tile[part]), self.tiles)
                results.append(np.asarray(run(block, *_take(arguments, owner[part]))))
        return np.concatenate(results)[: len(tile)]

    def iterate(self, advance: Callable[[S, Any], S], state: S, most: int) -> tuple[S, int]:
        """On an accelerator, take several steps there between visits of the host."""
        if self.on_device is None or not self.mode.exact_hessian:
            return super().iterate(advance, state, most)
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
                (advance, shapes, self.device),
                lambda: lowered(self._stepper(advance), arguments, self.device)(),
            )
            return _take(jax.device_get(run(*arguments)), slice(len(self.count))), int(steps)

    def _stepper(self, advance: Callable[[S, Any], S]) -> Callable[..., S]:
        program = self.density.program
        hessian = jax.vmap(Kernels(program).hessian, (None, 0, 0, 0))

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
