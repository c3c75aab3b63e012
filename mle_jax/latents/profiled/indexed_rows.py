"""All rows of a term whose predictors have factors, at a cost that grows with rows plus levels.

A point here holds the levels, in the order of their layout, and then the shared coordinates.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress
from typing import Any, NamedTuple, TypeVar, final

import jax
import numpy as np

from mle_jax.data import Factor, Rows, SparseDesign
from mle_jax.latents.profiled.layout import LevelLayout
from mle_jax.latents.rows import (
    Part,
    designs_of,
    host,
    in_parts,
    over_parts,
    with_predictors,
    without_fields,
)
from mle_jax.lazy import sparse
from mle_jax.likelihood import Term
from mle_jax.linalg import BlockCurvature
from mle_jax.results import Floats, Ints
from mle_jax.runtime import (
    Executables,
    Placement,
    aligned,
    gram,
    in_parallel,
    padded,
    raw_designs,
)
from mle_jax.tracing import Predictors, precision, reduced

T = TypeVar("T")
# The second derivatives of all rows are held at once, and this many take 2 GiB.
MOST_ROW_DERIVATIVES = 2**28
# With fewer rows, waking another thread costs more than it saves.
_ROWS_FOR_THREADS = 2**16
# Up to this many directions, a sparse product is faster without adding up its repeats first.
_FEW_DIRECTIONS = 16
# Conjugate gradients may leave these relative residuals: during a search, and in an answer.
_IN_SEARCH, _IN_ANSWER = 1e-3, 1e-9


class Derivatives(NamedTuple):
    """The derivatives of the loss, as `RowKernels.row_hessians` gives them for a block.

    Attributes:
        sums: The loss, then its gradient in the direct coordinates.
        each: Its gradient in each predictor of each row.
        in_direct: Its Hessian in the direct coordinates.
        in_each: The derivatives of `each`, along each predictor and direct coordinate.
    """

    sums: Floats
    each: Floats
    in_direct: Any = None
    in_each: Any = None

    @property
    def loss(self) -> float:
        return self.sums[0]


@final
@dataclass(frozen=True, eq=False)
class IndexedRows:
    """A term's rows, with a design for each predictor.

    Attributes:
        owners: The predictor of each of the layout's factors.
        coordinates: The term's coordinate at each place. Absorbed levels are numbered after the
            term's coordinates, and a reference level has -1.
        direct: The places of the coordinates that are used outside the predictors.
        compiled: The kernels of the reduced program, if some are at hand for blocks of any size.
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
        return replace(self.on(term, chosen), compiled=self._executables)

    def logs(self, point: Floats) -> Floats:
        """Each row's log-density."""
        logs = np.empty(len(self.rows))
        self._pass("rows", point, [logs])
        return logs

    def scores(self, point: Floats) -> Floats:
        """Each row's gradient of its log-density, as `RowKernels.row_scores` gives it."""
        scores = np.empty((len(self.designs) + len(self.direct), len(self.rows)))
        self._pass("row_scores", point, [scores])
        return scores

    def scores_along(self, point: Floats, directions: Floats) -> Floats:
        """Each row's derivative of its log-density along each column of `directions`."""
        scores = self.scores(point)
        total = scores[len(self.designs) :].T @ directions[self.direct]
        for each, design in zip(scores, self.designs, strict=False):
            total += each[:, None] * (design @ directions)
        return total

    def derivatives(self, point: Floats, second: bool = True) -> Derivatives:
        """The loss and each row's derivatives, which include the second ones if `second`."""
        count, direct = len(self.designs), len(self.direct)
        each = np.empty((count, len(self.rows)))
        if not second:
            return Derivatives(*self._pass("row_gradients", point, [None, each]))
        in_each = np.empty((count + direct, *each.shape))
        return Derivatives(*self._pass("row_hessians", point, [None, each, None, in_each]))

    def gradient(self, at: Derivatives) -> Floats:
        """The gradient of the loss in the levels and the shared coordinates."""

        def of_half(rows: slice) -> Floats:
            pairs = zip(at.each[:, rows], self.designs, strict=True)
            return sum((each @ design[rows] for each, design in pairs), np.zeros(1))

        middle = len(self.rows) // 2
        halves = slice(middle), slice(middle, None)
        total = np.add(*self._together([partial(of_half, half) for half in halves]))
        total[self.direct] += at.sums[1:]
        return total

    def curvature(
        self, at: Derivatives, ridge: Callable[[Floats], Floats] | None = None
    ) -> BlockCurvature:
        """The Hessian. In a search, `ridge` maps the levels' diagonal to what is added to it."""
        layout, owners = self.layout, self.owners
        corner = self._shared(at)
        parts = self._together(
            [
                *(partial(self._border, at, number) for number in range(len(owners))),
                *(
                    partial(layout.entries, p, at.in_each[owners[p.first], owners[p.second]])
                    for p in layout.pairs
                ),
            ]
        )
        border, entries = np.zeros((len(layout), len(corner))), parts[len(owners) :]
        for factor, part in zip(layout.factors, parts, strict=False):
            border[factor.columns] += part
        added = ridge(layout.diagonal(entries)) if ridge else np.zeros(len(layout))
        levels = layout.curvature(entries, added, _IN_SEARCH if ridge else _IN_ANSWER)
        return BlockCurvature(levels, border, corner)

    def hessian_along(self, at: Derivatives, directions: Floats) -> Floats:
        """The Hessian along a few directions. It loses no digits where they cancel in a row."""
        direct = directions[self.direct]

        def of_part(part: Part) -> Floats:
            matrices = [design @ directions for design in part.designs]
            return gram(matrices, 0 * at.in_direct, at.in_each[..., part.span])

        total = sum(self._by_part(of_part))
        axes = np.vstack([*[np.eye(directions.shape[1])] * len(self.designs), direct])
        return axes.T @ total @ axes + direct.T @ at.in_direct @ direct

    def leverages(self, weights: Floats, directions: Floats) -> Floats:
        """The trace of each row's Hessian along directions, from `weights` in its predictors."""

        def of_part(part: Part) -> Floats:
            moves = np.array([design @ directions for design in part.designs])
            products = np.einsum("aij,bij->abi", moves, moves)
            return (weights[..., part.span] * products).sum(axis=(0, 1))

        return np.concatenate(self._by_part(of_part))

    def sums_by_code(self, scores: Floats, codes: Ints, count: int, directions: Floats) -> Floats:
        """For each code, the sum of its rows' scores along the directions."""
        direct = [np.bincount(codes, each, count) for each in scores[len(self.designs) :]]
        total = np.reshape(direct, (-1, count)).T @ directions[self.direct]
        for each, design, dense in zip(scores, self.designs, self._by_row, strict=False):
            by_code = sparse.csc_array((each, codes, self._row_starts), (count, len(codes)))
            total += by_code @ dense @ directions[design.columns]
            for factor in design.factors:
                shape = count, len(factor.columns)
                sums = sparse.coo_array((factor.scaled(each), (codes, factor.codes)), shape)
                sums = sums.tocsr() if directions.shape[1] > _FEW_DIRECTIONS else sums
                total += sums @ directions[factor.columns]
        return total

    def _shared(self, at: Derivatives) -> Floats:
        """The Hessian in the shared coordinates."""
        in_direct = at.in_direct / len(self._parts)

        def of_part(part: Part) -> Floats:
            return gram([x.dense for x in part.designs], in_direct, at.in_each[..., part.span])

        return self._from_slots(self._from_slots(np.sum(self._by_part(of_part), axis=0)).T)

    def _border(self, at: Derivatives, number: int) -> Floats:
        """The Hessian between one factor's levels and the shared coordinates."""
        factor, weights = self.layout.factors[number], at.in_each[:, self.owners[number]]
        shape = len(factor.columns), len(factor.codes)
        parts = [
            sparse.csc_array((factor.scaled(each), factor.codes, self._row_starts), shape) @ x
            for each, x in zip(weights, self._by_row, strict=False)
        ]
        direct = (factor.sums(each)[:, None] for each in weights[len(self.designs) :])
        return self._from_slots(np.hstack([*parts, *direct]))

    def _from_slots(self, matrix: Floats) -> Floats:
        """Add up the columns for dense columns and direct coordinates by shared coordinate."""
        slots = np.concatenate([*(design.columns for design in self.designs), self.direct])
        shared = np.arange(len(self.layout), len(self.coordinates))
        return matrix if np.array_equal(slots, shared) else matrix @ (slots[:, None] == shared)

    @cached_property
    def _by_row(self) -> list[Floats]:
        """The dense columns in the order that sparse products take."""
        made: dict[int, Floats] = {}
        for design in self.designs:
            if id(design.dense) not in made:
                made[id(design.dense)] = np.ascontiguousarray(design.dense)
        return [made[id(design.dense)] for design in self.designs]

    @cached_property
    def _row_starts(self) -> Ints:
        return np.arange(len(self.rows) + 1)

    @cached_property
    def _executables(self) -> Executables:
        if self.compiled is not None:
            return self.compiled
        density = reduced(self.term.density)
        size = Placement.of_host().block_rows(len(self.rows), density.program.row_bytes())
        compiles = self.term.placement.accelerated or self.term.placement.compiles
        return Executables(density, (size,), True, compiles)

    @cached_property
    def _parts(self) -> list[Part]:
        density, (size,) = self._executables.density, self._executables.shape
        rows = with_predictors(self.rows, self.term.density.program)
        if self.term.scale != 1:
            rows = replace(rows, weights=rows.weights * self.term.scale)
        return in_parts(*without_fields(rows, density, [0]), self.designs, size)

    def _pass(self, kernel: str, point: Floats, outputs: list[Floats | None]) -> list[Floats]:
        """Run a kernel on all blocks. A result fills its array in `outputs`, or else is summed."""
        self.term.counter.rows += len(self.rows)
        run = self._executables.get(kernel, "reverse", host(), len(self._parts))
        direct = point[self.direct]

        def of_part(part: Part) -> list[Any]:
            predicted = aligned((len(part.block.weights), len(part.designs)), point.dtype)
            part.predict(point, predicted.T)
            results = run(part.block._replace(columns=(predicted, *part.block.columns)), direct)
            pairs = list(zip(outputs, map(np.asarray, jax.tree.leaves(results)), strict=True))
            for room, result in pairs:
                if room is not None:
                    room[..., part.span] = result[..., : part.length]
            return [result if room is None else 0 for room, result in pairs]

        totals: Any = map(sum, zip(*self._by_part(of_part), strict=True))
        return [
            total if room is None else room for room, total in zip(outputs, totals, strict=True)
        ]

    def _by_part(self, work: Callable[[Part], T]) -> list[T]:
        return over_parts(work, self._parts, in_threads=len(self.rows) >= _ROWS_FOR_THREADS)

    def _together(self, tasks: Sequence[Callable[[], T]]) -> list[T]:
        return in_parallel(tasks) if len(self.rows) >= _ROWS_FOR_THREADS else [t() for t in tasks]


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
