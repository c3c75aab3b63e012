"""All rows of a term whose predictors have factors, at a cost that grows with rows plus levels.

A point here holds the levels, in the order of their layout, and then the shared coordinates.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, final

import numpy as np

from mle_jax.data import Factor, Rows, SparseDesign
from mle_jax.latents.device_rows import DeviceBlocks
from mle_jax.latents.profiled.device_passes import DevicePasses
from mle_jax.latents.profiled.host_passes import HostPasses
from mle_jax.latents.profiled.layout import LevelLayout
from mle_jax.latents.profiled.passes import Derivatives, Passes
from mle_jax.latents.rows import (
    designs_of,
    host,
    with_predictors,
)
from mle_jax.likelihood import Term
from mle_jax.linalg import BlockCurvature
from mle_jax.results import Floats, Ints
from mle_jax.runtime import (
    Executables,
    Placement,
    padded,
    raw_designs,
)
from mle_jax.tracing import Predictors, precision, reduced

# The second derivatives of all rows are held at once, and this many take 2 GiB.
MOST_ROW_DERIVATIVES = 2**28
# A search holds the derivatives of this many points: the best, the last, its own and a trial.
_STATES_OF_A_SEARCH = 4
# Conjugate gradients may leave these relative residuals: during a search, and in an answer.
_IN_SEARCH, _IN_ANSWER = 1e-3, 1e-9


@final
@dataclass(frozen=True, eq=False)
class IndexedRows:
    """A term's rows, with a design for each predictor.

    Attributes:
        owners: The predictor of each of the layout's factors.
        coordinates: The term's coordinate at each place. Absorbed levels are numbered after the
            term's coordinates, and a reference level has -1.
        direct: The places of the coordinates that are used outside the predictors.
        compiled: The CPU's kernels of the reduced program, if some are at hand for any block size.
    """

    term: Term
    designs: list[SparseDesign]
    layout: LevelLayout
    owners: list[int]
    coordinates: Ints
    direct: Ints
    compiled: Executables | None = None

    @staticmethod
    def of(term: Term, absorbed: Sequence[Sequence[Factor]] = ()) -> "IndexedRows":
        """Index a term's rows. If it has no factors, `absorbed` may add some to each predictor."""
        predictors, size = _predictors(term), term.density.program.size
        designs = _designs(term)
        for k, factors in enumerate(absorbed):
            designs[k] = replace(designs[k], factors=tuple(factors))
        owners = [k for k, design in enumerate(designs) for _ in design.factors]
        layout = LevelLayout.of([factor for design in designs for factor in design.factors])
        used = np.concatenate([predictors.direct, *(design.columns for design in designs)])
        shared = np.arange(size) if absorbed else np.unique(used)
        coordinates = np.append(layout.coordinates, shared)

        def placed(k: int, design: SparseDesign) -> SparseDesign:
            factors = tuple(compress(layout.factors, np.equal(owners, k)))
            places = len(layout) + np.searchsorted(shared, design.columns)
            return SparseDesign(design.dense, places, factors, len(coordinates))

        direct = len(layout) + np.searchsorted(shared, predictors.direct)
        designs = [placed(*each) for each in enumerate(designs)]
        return IndexedRows(term, designs, layout, owners, coordinates, direct)

    @property
    def rows(self) -> Rows:
        return self.term.data.held

    def on(self, term: Term, chosen: Ints | slice) -> "IndexedRows":
        """The designs of the `chosen` rows, which `term` holds, for their logs and scores."""
        return replace(self, term=term, designs=[design[chosen] for design in self.designs])

    def of_rows(self, chosen: Ints) -> "IndexedRows":
        """Some of its rows, on the kernels that are already compiled."""
        term = replace(self.term.on(self.rows[chosen]), scale=self.term.scale)
        return replace(self.on(term, chosen), compiled=self.on_host.executables)

    def scores_along(self, point: Floats, directions: Floats) -> Floats:
        """Each row's derivative of its log-density along each column of `directions`."""
        scores = self.passes.scores(point)
        total = scores[len(self.designs) :].T @ directions[self.direct]
        for each, design in zip(scores, self.designs, strict=False):
            total += each[:, None] * (design @ directions)
        return total

    def derivatives(self, point: Floats, second: bool = True) -> Derivatives:
        """The loss and each row's derivatives, which include the second ones if `second`."""
        return self.passes.derivatives(point, second)

    def gradient(self, at: Derivatives) -> Floats:
        """The gradient of the loss in the levels and the shared coordinates."""
        total = self._holding(at).gradient(at)
        total[self.direct] += at.sums[1:]
        return total

    def curvature(
        self, at: Derivatives, ridge: Callable[[Floats], Floats] | None = None
    ) -> BlockCurvature:
        """The Hessian. In a search, `ridge` maps the levels' diagonal to what is added to it."""
        layout, (corner, borders, entries) = self.layout, self._holding(at).hessian_sums(at)
        corner = self._from_slots(self._from_slots(corner).T)
        border = np.zeros((len(layout), len(corner)))
        for factor, part in zip(layout.factors, borders, strict=True):
            border[factor.columns] += self._from_slots(part)
        added = ridge(layout.diagonal(entries)) if ridge else np.zeros(len(layout))
        levels = layout.curvature(entries, added, _IN_SEARCH if ridge else _IN_ANSWER)
        return BlockCurvature(levels, border, corner)

    def hessian_along(self, at: Derivatives, directions: Floats) -> Floats:
        """The Hessian along a few directions. It loses no digits where they cancel in a row."""
        direct, total = directions[self.direct], self._holding(at).gram_along(at, directions)
        axes = np.vstack([*[np.eye(directions.shape[1])] * len(self.designs), direct])
        return axes.T @ total @ axes + direct.T @ at.in_direct @ direct

    @cached_property
    def passes(self) -> Passes:
        """The passes on the fit's accelerator if it can keep the rows, and otherwise on the CPU."""
        density, count = self.on_host.executables.density, len(self.designs)
        derivatives = _STATES_OF_A_SEARCH * count * (1 + count + len(self.direct))
        row_bytes = density.program.row_bytes() + 8 * derivatives
        blocks = DeviceBlocks.of(self.term.placement, len(self.rows), row_bytes, self.designs)
        if blocks is None:
            return self.on_host
        executables = Executables(density, (blocks.size,), compiles=True)
        return DevicePasses(**self._for_passes(), executables=executables, blocks=blocks)

    @cached_property
    def on_host(self) -> HostPasses:
        """The passes on the CPU, which also sum any results for single rows that are there."""
        if self.compiled is not None:
            return HostPasses(**self._for_passes(), executables=self.compiled)
        density, placement = reduced(self.term.density), self.term.placement
        size = Placement.of_host().block_rows(len(self.rows), density.program.row_bytes())
        compiles = placement.accelerated or placement.compiles
        executables = Executables(density, (size,), True, compiles)
        return HostPasses(**self._for_passes(), executables=executables)

    def _for_passes(self) -> dict[str, Any]:
        rows = with_predictors(self.rows, self.term.density.program)
        if self.term.scale != 1:
            rows = replace(rows, weights=rows.weights * self.term.scale)
        shared = {name: getattr(self, name) for name in ("designs", "layout", "owners", "direct")}
        return shared | {"rows": rows, "counter": self.term.counter}

    def _holding(self, at: Derivatives) -> Passes:
        """The passes that run where these derivatives are."""
        return self.on_host if isinstance(at.each, np.ndarray) else self.passes

    def _from_slots(self, matrix: Floats) -> Floats:
        """Add up the columns for dense columns and direct coordinates by shared coordinate."""
        slots = np.concatenate([*(design.columns for design in self.designs), self.direct])
        shared = np.arange(len(self.layout), len(self.coordinates))
        return matrix if np.array_equal(slots, shared) else matrix @ (slots[:, None] == shared)


def _predictors(term: Term) -> Predictors:
    predictors = term.density.program.predictors
    assert predictors is not None
    return predictors


def _designs(term: Term) -> list[SparseDesign]:
    """A matrix for each predictor, with a column for each coordinate."""
    program, predictors = term.density.program, _predictors(term)
    matrices = raw_designs(program, term.data.held.columns)
    if predictors.lookups or any(matrix is None for matrix in matrices):
        matrices = _computed(term)
    return designs_of(program, matrices)


def _computed(term: Term) -> list[Floats]:
    """The results of the `designs` kernel for all rows."""
    density = term.density
    size = Placement.of_host().block_rows(term.counts.rows, density.program.row_bytes())
    calls = -(-term.counts.rows // size)
    run = Executables(density, (size,), True).get("designs", "reverse", host(), calls)
    with precision():
        blocks = [run(padded(rows, size, density)) for rows in term.data.batches(size)]
    return [np.concatenate(parts)[: term.counts.rows] for parts in zip(*blocks, strict=True)]
