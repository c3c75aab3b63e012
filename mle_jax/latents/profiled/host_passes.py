"""The passes over indexed rows on the CPU, where NumPy and SciPy multiply the designs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeVar, final

import jax
import numpy as np

from mle_jax.data import Factor
from mle_jax.latents.profiled.passes import Derivatives, HessianSums, Passes
from mle_jax.latents.rows import Part, host, in_parts, over_parts
from mle_jax.lazy import sparse
from mle_jax.results import Floats, Ints
from mle_jax.runtime import aligned, gram, in_parallel

T = TypeVar("T")
# With fewer rows, waking another thread costs more than it saves.
_ROWS_FOR_THREADS = 2**16
# Up to this many directions, a sparse product is faster without adding up its repeats first.
_FEW_DIRECTIONS = 16


@final
@dataclass(frozen=True, eq=False)
class HostPasses(Passes):
    """Passes whose results for single rows are NumPy arrays, with the rows along the last axis."""

    def logs(self, point: Floats) -> Floats:
        logs = np.empty(len(self.rows))
        self._pass("rows", point, [logs])
        return logs

    def loss(self, point: Floats) -> float:
        return -float(self.rows.weights @ self.logs(point))

    def level_logs(self, point: Floats, number: int) -> Any:
        logs = np.nan_to_num(self.logs(point), nan=-np.inf, neginf=-np.inf)
        return np.bincount(self.layout.factors[number].codes, self.rows.weights * logs)

    def scores(self, point: Floats) -> Floats:
        scores = np.empty((len(self.designs) + len(self.direct), len(self.rows)))
        self._pass("row_scores", point, [scores])
        return scores

    def derivatives(self, point: Floats, second: bool) -> Derivatives:
        count, direct = len(self.designs), len(self.direct)
        each = np.empty((count, len(self.rows)))
        if not second:
            return Derivatives(*self._pass("row_gradients", point, [None, each]))
        in_each = np.empty((count + direct, *each.shape))
        return Derivatives(*self._pass("row_hessians", point, [None, each, None, in_each]))

    def downloaded(self, by_row: Floats) -> Floats:
        return by_row

    def gradient(self, at: Derivatives) -> Floats:
        def of_half(rows: slice) -> Floats:
            pairs = zip(at.each[:, rows], self.designs, strict=True)
            return sum((each @ design[rows] for each, design in pairs), np.zeros(1))

        middle = len(self.rows) // 2
        halves = slice(middle), slice(middle, None)
        return np.add(*self._together([partial(of_half, half) for half in halves]))

    def hessian_sums(self, at: Derivatives) -> HessianSums:
        layout, owners, in_direct = self.layout, self.owners, at.in_direct / len(self._parts)

        def of_part(part: Part) -> Floats:
            return gram([x.dense for x in part.designs], in_direct, at.in_each[..., part.span])

        corner = np.sum(self._by_part(of_part), axis=0)
        borders = (
            partial(self._border, factor, at.in_each[:, owner])
            for factor, owner in zip(layout.factors, owners, strict=True)
        )
        entries = (
            partial(layout.entries, pair, at.in_each[owners[pair.first], owners[pair.second]])
            for pair in layout.pairs
        )
        sums = self._together([*borders, *entries])
        return HessianSums(corner, sums[: len(owners)], sums[len(owners) :])

    def gram_along(self, at: Derivatives, directions: Floats) -> Any:
        def of_part(part: Part) -> Floats:
            matrices = [design @ directions for design in part.designs]
            return gram(matrices, 0 * at.in_direct, at.in_each[..., part.span])

        return sum(self._by_part(of_part))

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

    def _border(self, factor: Factor, weights: Floats) -> Floats:
        shape = len(factor.columns), len(factor.codes)
        parts = [
            sparse.csc_array((factor.scaled(each), factor.codes, self._row_starts), shape) @ x
            for each, x in zip(weights, self._by_row, strict=False)
        ]
        direct = (factor.sums(each)[:, None] for each in weights[len(self.designs) :])
        return np.hstack([*parts, *direct])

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
    def _parts(self) -> list[Part]:
        return in_parts(*self.given, self.designs, *self.executables.shape)

    def _pass(self, kernel: str, point: Floats, outputs: list[Floats | None]) -> list[Floats]:
        """Run a kernel on all blocks. A result fills its array in `outputs`, or else is summed."""
        run = self.counted(kernel, host(), len(self._parts))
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
