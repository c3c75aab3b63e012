"""The passes over indexed rows on an accelerator, from which only sums by level come back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, final

import jax
import jax.numpy as jnp
import numpy as np

from mle_jax.data import Factor
from mle_jax.latents.device_rows import DeviceBlocks, DevicePart, by_level
from mle_jax.latents.profiled.passes import Derivatives, HessianSums, Passes
from mle_jax.results import Array, Floats
from mle_jax.runtime import Resident, gram
from mle_jax.tracing import precision


@final
@dataclass(frozen=True, eq=False)
class DevicePasses(Passes):
    """Passes whose derivatives of single rows stay on the device.

    Each of those is a call that returns an array for each block.
    """

    blocks: DeviceBlocks

    def logs(self, point: Floats) -> Floats:
        return self._joined(jax.device_get(self._pass("rows", point)))

    def loss(self, point: Floats) -> float:
        return float(_total(self._by_part(_loss, self._pass("rows", point))))

    def level_logs(self, point: Floats, number: int) -> Floats:
        logs = self._pass("rows", point)
        return _total(self._by_part(partial(_level_logs, number=number), logs))

    def scores(self, point: Floats) -> Floats:
        return self._joined(jax.device_get(self._pass("row_scores", point)))

    def derivatives(self, point: Floats, second: bool) -> Derivatives:
        kernel, point = "row_hessians" if second else "row_gradients", point.copy()
        parts = Resident(lambda: [Derivatives(*each) for each in self._pass(kernel, point)])
        sums, in_direct = _total(jax.device_get([(at.sums, at.in_direct) for at in parts()]))
        return Derivatives(
            sums,
            lambda: [at.each for at in parts()],
            in_direct,
            lambda: [at.in_each for at in parts()],
        )

    def downloaded(self, by_row: Callable[[], list[Array]]) -> Floats:
        return self._joined(jax.device_get(by_row()))

    def gradient(self, at: Derivatives) -> Floats:
        return _total(self._by_part(_gradient, at.each()))

    def hessian_sums(self, at: Derivatives) -> HessianSums:
        pairs = self.layout.pairs
        shapes = tuple((pair.first, pair.second, len(pair.rows)) for pair in pairs)
        by_part = self._by_part(partial(_hessian_sums, pairs=shapes), at.in_each(), self._cells())
        corner, borders = _total([(sums.corner, sums.borders) for sums in by_part])
        start = len(corner) - len(self.direct)
        corner[start:, start:] = at.in_direct
        entries = [
            self._joined(values) if pair.cells is None else _total(values)
            for pair, *values in zip(pairs, *(sums.entries for sums in by_part), strict=True)
        ]
        return HessianSums(corner, borders, entries)

    def gram_along(self, at: Derivatives, directions: Floats) -> Floats:
        along = partial(_gram_along, directions=self.blocks.uploaded(directions))
        return _total(self._by_part(along, at.in_each()))

    @cached_property
    def _parts(self) -> Resident[list[DevicePart]]:
        return Resident(partial(self.blocks.parts, *self.given, self.designs))

    @cached_property
    def _cells(self) -> Resident[list[list[Array | None]]]:
        """For each block, the `cells` of each of the layout's pairs."""
        cells, blocks = [pair.cells for pair in self.layout.pairs], self.blocks

        def of_block(span: slice) -> list[Array | None]:
            return jax.tree.map(partial(blocks.uploaded_block, span=span), cells)

        return Resident(lambda: list(map(of_block, blocks.spans)))

    def _pass(self, kernel: str, point: Floats) -> list[Any]:
        """A kernel's results for each block, which the host does not wait for."""
        run = self.counted(kernel, self.blocks.device, len(self.blocks.spans))
        point, direct = self.blocks.uploaded((point, point[self.direct]))

        def of_part(part: DevicePart) -> Any:
            columns = _predicted(part, point), *part.block.columns
            return run(part.block._replace(columns=columns), direct)

        with precision():
            return list(map(of_part, self._parts()))

    def _by_part(self, function: Callable[..., Any], *arguments: Sequence[Any]) -> list[Any]:
        """Call a function on each block with its share of the arguments, and download it all."""
        with precision():
            return jax.device_get(list(map(function, self._parts(), *arguments)))

    def _joined(self, by_part: Sequence[Floats]) -> Floats:
        return np.concatenate(by_part, axis=-1)[..., : len(self.rows)]


def _total(by_part: Sequence[Any]) -> Any:
    """The sum of the blocks' trees of arrays."""
    return jax.tree.map(lambda *arrays: np.sum(arrays, axis=0), *by_part)


@jax.jit
def _predicted(part: DevicePart, point: Array) -> Array:
    return jnp.column_stack([design @ point for design in part.designs])


@jax.jit
def _loss(part: DevicePart, logs: Array) -> Array:
    return -part.without_padding(part.block.weights * logs).sum()


@partial(jax.jit, static_argnames="number")
def _level_logs(part: DevicePart, logs: Array, number: int) -> Array:
    weighted = part.block.weights * jnp.nan_to_num(logs, nan=-np.inf, neginf=-np.inf)
    factor = _factors(part)[number][1]._replace(values=None)
    return by_level(factor, part.without_padding(weighted))


@jax.jit
def _gradient(part: DevicePart, each: Array) -> Array:
    return sum(weights @ design for weights, design in zip(each, part.designs, strict=True))


@partial(jax.jit, static_argnames="pairs")
def _hessian_sums(
    part: DevicePart,
    in_each: Array,
    cells: Sequence[Array | None],
    pairs: Sequence[tuple[int, int, int]],
) -> HessianSums:
    """One block's sums. Each pair is the numbers of its two factors, and of its entries."""
    factors, dense = _factors(part), [design.dense for design in part.designs]

    def border(owner: int, factor: Factor) -> Array:
        weights = in_each[:, owner]
        in_dense = (each[:, None] * x for each, x in zip(weights, dense, strict=False))
        return by_level(factor, jnp.hstack([*in_dense, weights[len(dense) :].T]))

    def entries(pair: tuple[int, int, int], cells: Array | None) -> Array:
        (a, first), (b, second) = factors[pair[0]], factors[pair[1]]
        weights = first.scaled(second.scaled(in_each[a, b]))
        return weights if cells is None else jax.ops.segment_sum(weights, cells, pair[2])

    borders = [border(*each) for each in factors]
    return HessianSums(_gram(dense, in_each), borders, list(map(entries, pairs, cells)))


@jax.jit
def _gram_along(part: DevicePart, in_each: Array, directions: Array) -> Array:
    return _gram([design @ directions for design in part.designs], in_each)


def _gram(matrices: list[Array], in_each: Array) -> Array:
    return gram(matrices, jnp.zeros((len(in_each) - len(matrices),) * 2), in_each)


def _factors(part: DevicePart) -> list[tuple[int, Factor]]:
    """The factors in the order of the layout, each after the number of its predictor."""
    return [(k, factor) for k, design in enumerate(part.designs) for factor in design.factors]
