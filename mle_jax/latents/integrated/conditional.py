"""Passes over the rows of a term, given their random effects. Results are summed by cell."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple, TypeVar, final

import jax
import numpy as np

from mle_jax.data import Rows, SparseDesign
from mle_jax.latents.device_rows import DeviceBlocks
from mle_jax.latents.integrated.cell_parts import CellPart, DeviceCells, HostCells
from mle_jax.latents.integrated.cells import Cells
from mle_jax.latents.integrated.derivatives import EffectDifferences, differentiable
from mle_jax.latents.integrated.precision import times
from mle_jax.latents.rows import (
    block_rows,
    designs_of,
    host,
    in_parts,
    over_parts,
    with_predictors,
    without_fields,
)
from mle_jax.likelihood import Absorbed, RowCounter, nudged
from mle_jax.results import Floats, InputError, Ints, Path
from mle_jax.runtime import (
    NODES_A_CALL,
    EffectKernels,
    Executables,
    Placement,
    Resident,
    raw_designs,
)
from mle_jax.tracing import Density, reduced

T = TypeVar("T")


class Expansion(NamedTuple):
    """The loss of each cell or row, with its gradient and Hessian in the effects."""

    losses: Floats
    gradients: Floats
    hessians: Floats

    @staticmethod
    def of(packed: Floats, width: int) -> "Expansion":
        places = np.zeros((width, width), int)
        places[np.triu_indices(width)] = np.arange(1 + width, len(packed))
        return Expansion(packed[0], packed[1 : 1 + width], packed[np.maximum(places, places.T)])


def upper(matrices: Floats) -> Floats:
    """The entries on and above the diagonal, for each place on the last axis."""
    return matrices[np.triu_indices(len(matrices))]


@final
class ConditionalRows:
    """Rows in the order of their cells.

    Attributes:
        effects: The fields of each factor's effects, in the order of the cells' factors.
        cell: The cell of each row.
        designs: The design of each linear predictor, if the kernels take those for their columns.
        absorbed: Any absorbed factors. A point then holds their levels after the coordinates.
        placement: The fit's devices.
        size: The number of rows in a block on the CPU. It sizes a subsample on any device.
        is_by_differences: Whether second and third derivatives are differences.
    """

    def __init__(
        self,
        density: Density,
        rows: Rows,
        effects: Sequence[Sequence[Path]],
        codes: Sequence[Ints],
        absorbed: Absorbed | None,
        counter: RowCounter,
        placement: Placement,
        size: int | None = None,
    ) -> None:
        numbers = [path for of_factor in effects for path in of_factor]
        self.cells, cell = Cells.of(codes, list(map(len, effects)))
        order = slice(None) if (np.diff(cell) >= 0).all() else np.argsort(cell, kind="stable")
        self.density, self.effects, self.counter = density, effects, counter
        self.placement = placement
        self.rows, self.cell = rows[order], cell[order]
        self.designs: list[SparseDesign] = []
        program, predictors = density.program, density.program.predictors
        inner, inner_rows, self.direct = density, self.rows, np.arange(program.size)
        # Each predictor must be the product of a column of the data as it stands.
        if predictors and predictors.are_plain and all(raw_designs(program, density.fields)):
            self.designs = designs_of(program, raw_designs(program, self.rows.columns))
            inner, inner_rows = reduced(density), with_predictors(self.rows, program)
            self.direct = predictors.direct
        self.absorbed = absorbed and absorbed.of_rows(order)
        self._with_levels = self._designs_with(self.absorbed) if self.absorbed else self.designs
        paths, count = [field.path for field in inner.fields], len(self.designs)
        slots = (*[0] * bool(count), *map(paths.index, numbers))
        self._kernels = EffectKernels(inner.program, slots, count, count)
        self._width = sum(self.cells.widths)
        row_bytes = inner.program.row_bytes() * self._width
        self._blocks = DeviceBlocks.of(placement, len(rows), row_bytes, self._with_levels)
        self.size = size or block_rows(len(rows), row_bytes)
        self._device = self._blocks.device if self._blocks else host()
        size = self._blocks.size if self._blocks else self.size
        self._given, inner = without_fields(inner_rows, inner, slots)
        compiles = placement.compiles or self._blocks is not None
        executables = Executables(inner, (size,), not self._blocks, compiles, self._kernels)
        self._executables, self.is_by_differences = differentiable(
            executables, self._device, -(-len(rows) // size)
        )
        self._in_predictors = replace(executables, effects=replace(self._kernels, held=0))

    def _designs_with(self, absorbed: Absorbed) -> list[SparseDesign]:
        """The designs with columns for the levels, which add to the first predictors."""
        if not self.designs:
            raise InputError("With absorb, a model may have 32 predictors and variance parameters.")
        size = self.density.program.size
        designs = [replace(each, width=size + absorbed.start.size) for each in self.designs]
        for k in range(absorbed.start.shape[1]):
            designs[k] = replace(designs[k], factors=absorbed.on_predictor(k, size))
        return designs

    def with_levels(self, point: Floats) -> Floats:
        """The point followed by the starts of any absorbed levels."""
        if self.absorbed is None:
            return point
        return np.append(point, self.absorbed.start)

    def resampled(
        self, chosen: Ints, codes: Sequence[Ints], absorbed: Absorbed | None
    ) -> "ConditionalRows":
        """Some of these rows with other levels, on the same compiled code."""
        rows, kernels = self.rows[chosen], (self.counter, self.placement, self.size)
        return ConditionalRows(self.density, rows, self.effects, codes, absorbed, *kernels)

    def prepare(self, *kernels: str) -> None:
        for kernel in kernels:
            if self.is_by_differences and hasattr(EffectDifferences, kernel):
                continue
            self._executables.begin(kernel, "reverse", self._device, len(self._parts))

    def expansion(self, point: Floats, effects: Floats) -> Expansion:
        """Each cell's loss at its effects, with the gradient and Hessian in those."""
        parts = self._pass("expansion", point, effects, lambda part, run: part.sums(run()))
        return Expansion.of(self._by_cell(parts), self._width)

    def is_quadratic(self, point: Floats) -> bool:
        """Whether the loss is quadratic in the effects, so that Laplace's method is exact."""
        # A parameter of 0 could hide a curve.
        point = self.with_levels(nudged(point, 1e-3))
        effects = np.random.default_rng(0).normal(0, 3, (2, self._width, len(self.cells)))
        first, second = (self.expansion(point, each) for each in effects)
        if not np.allclose(first.hessians, second.hessians, rtol=1e-12, atol=0):
            return False
        # A kink or a step leaves the Hessian as it is, and shows in the values.
        move = effects[1] - effects[0]
        changes = (first.gradients + times(first.hessians, move) / 2) * move
        sizes = abs(first.losses) + abs(second.losses) + abs(changes).sum(axis=0)
        return bool((abs(second.losses - first.losses - changes.sum(axis=0)) < 1e-9 * sizes).all())

    def row_hessians(self, point: Floats, effects: Floats) -> Floats:
        """Each row's Hessian in its predictors and then its effects."""
        parts = self._pass("expansion", point, effects, lambda part, run: run(), in_predictors=True)
        packed = np.hstack(jax.device_get(parts))[:, : len(self.rows)]
        return Expansion.of(packed, self._kernels.width).hessians

    def laplace(
        self,
        point: Floats,
        effects: Floats,
        matrices: Floats,
        share: float,
        by_row: Floats | None = None,
    ) -> tuple[Floats, Floats]:
        """The gradient that `EffectKernels.laplace` gives, in coordinates and cells' effects.

        `by_row` adds a triangle for each row, over its predictors and its effects.
        """
        if by_row is not None:
            matrices = np.pad(matrices, [(self._kernels.predictors, 0)] * 2 + [(0, 0)])
        inputs = np.vstack([effects, upper(matrices)])
        parts = self._pass(
            "laplace",
            point,
            inputs,
            lambda part, run: self._gradient(part, *run(np.float64(share))),
            in_predictors=by_row is not None,
            added=by_row,
        )
        return self._total(parts)

    def shift(self, point: Floats, effects: Floats, change: Floats) -> Floats:
        """The gradient that `EffectKernels.shift` gives, in the coordinates."""

        def work(part: CellPart, run: Any) -> Floats:
            return self._in_coordinates(part, *run())

        return np.sum(self._pass("shift", point, np.vstack([effects, change]), work), axis=0)

    def at_nodes(self, point: Floats, effects: Floats, roots: Floats, nodes: Floats) -> Floats:
        """Each cell's loss at `effects + roots @ node`, for each node."""

        def work(part: CellPart, run: Any) -> Floats:
            return np.vstack([part.sums(run(c)[: np.isfinite(c[:, 0]).sum()]) for c in calls])

        inputs, calls = np.vstack([effects, upper(roots)]), _in_calls(nodes)
        return self._by_cell(self._pass("at_nodes", point, inputs, work, calls=len(calls)))

    def over_nodes(
        self, point: Floats, effects: Floats, roots: Floats, nodes: Floats, shares: Floats
    ) -> tuple[Floats, Floats]:
        """The gradient of `at_nodes`, weighted by `shares`: in coordinates, effects and roots."""

        def work(part: CellPart, run: Any) -> tuple[Floats, Floats]:
            calls = zip(_in_calls(nodes), by_call, strict=True)
            results = (run(some, part.spread(weights)) for some, weights in calls)
            return self._gradient(part, *reduce(partial(jax.tree.map, operator.add), results))

        inputs, by_call = np.vstack([effects, upper(roots)]), _in_calls(shares)
        return self._total(self._pass("over_nodes", point, inputs, work, calls=len(by_call)))

    def _gradient(self, part: CellPart, direct: Floats, by_row: Any) -> tuple[Floats, Floats]:
        by_cell = part.sums(by_row[self._kernels.predictors :])
        return self._in_coordinates(part, direct, by_row), by_cell

    def _in_coordinates(self, part: CellPart, direct: Floats, by_row: Any) -> Floats:
        gradient = np.zeros(self._with_levels[0].width if self.designs else len(direct))
        gradient[self.direct] = direct
        return sum(part.products(by_row), gradient)

    def _total(self, parts: list[tuple[Floats, Floats]]) -> tuple[Floats, Floats]:
        gradients, by_cell = zip(*parts, strict=True)
        return np.sum(gradients, axis=0), self._by_cell(by_cell)

    def _by_cell(self, sums: Sequence[Floats]) -> Floats:
        total = np.zeros((len(sums[0]), len(self.cells)))
        for part, of_part in zip(self._parts, sums, strict=True):
            total[:, part.reach] += of_part
        return total

    def _pass(
        self,
        kernel: str,
        point: Floats,
        by_cell: Floats,
        work: Callable[[CellPart, Any], T],
        in_predictors: bool = False,
        added: Floats | None = None,
        calls: int = 1,
    ) -> list[T]:
        """Call `work` on each block, with a function that runs the kernel up to `calls` times."""
        self.counter.rows += len(self.rows)
        executables = self._in_predictors if in_predictors else self._executables
        if self.is_by_differences and hasattr(EffectDifferences, kernel):
            slopes = self._executables.get("slopes", "reverse", self._device, len(self._parts))
            executable = getattr(EffectDifferences(executables.effects, slopes), kernel)
        else:
            executable = executables.get(kernel, "reverse", self._device, calls * len(self._parts))
        direct = point[self.direct]

        def of_part(part: CellPart) -> T:
            given = part.rows.block, direct, part.inputs(point, by_cell, added)
            return work(part, lambda *rest: part.kept(executable(*given, *rest)))

        return over_parts(of_part, self._parts, in_threads=self._blocks is None)

    @property
    def _parts(self) -> Sequence[CellPart]:
        return self._kept_parts()

    @cached_property
    def _kept_parts(self) -> Callable[[], Sequence[CellPart]]:
        given = self._given, self._executables.density, self._with_levels
        if self._blocks:
            return Resident(partial(DeviceCells.of_all, self._blocks, self.cell, *given))
        parts = [HostCells.of(part, self.cell) for part in in_parts(*given, self.size)]
        return lambda: parts


def _in_calls(by_node: Floats) -> list[Floats]:
    """Cut an array to the length that kernels take. They skip the NaN that pads the last part."""
    calls = np.split(by_node, range(NODES_A_CALL, len(by_node), NODES_A_CALL))
    filling = np.full((-len(by_node) % NODES_A_CALL, by_node.shape[1]), np.nan)
    return [*calls[:-1], np.vstack([calls[-1], filling])]
