"""Shares of the information in a regression, where a row's rank is its number of predictors."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, final

import numpy as np

from mle_jax.data import Factor, Rows, SparseDesign, combinations, lies_within
from mle_jax.inference.small_sample.leverage import Leverages
from mle_jax.inference.small_sample.shares import (
    EXACT,
    STEP,
    Examples,
    WhitenedSpace,
    differenced,
    joined,
    probes,
)
from mle_jax.latents import IndexedRows, LevelsTerm, with_designs
from mle_jax.lazy import scipy_linalg, sparse
from mle_jax.likelihood import Term
from mle_jax.linalg import BlockCurvature, Curvature, DenseCurvature, eigh, norm, squared
from mle_jax.results import Floats, Ints
from mle_jax.runtime import sums_by_code

# With less leverage than this, a unit or an absorbed level moves an error by under 0.2 %.
NEGLIGIBLE = 0.004
# Absorbed levels are axes like any others up to this cost, in rows times squared axes.
_MOST_WORK_WITH_LEVELS = 2**27
_NUMBERS_AT_ONCE = 2**21
# The error of a leverage whose part in the absorbed levels is estimated.
_ESTIMATED = 0.01
# An eigenvalue of a share that is smaller than this is rounding.
_ROUNDING = 1e-12


@final
@dataclass(frozen=True, eq=False)
class RegressionRows(Examples):
    """Rows whose coefficients act through linear predictors, beside any absorbed levels.

    Attributes:
        shifts: Which of `indexed.direct` are no scales, such as an intercept or a first cut point.
            Each counts as one more predictor.
    """

    term: LevelsTerm
    space: WhitenedSpace
    shifts: Ints

    @staticmethod
    def of(term: Term, space: WhitenedSpace) -> "RegressionRows":
        term = with_designs(term)
        return RegressionRows(term, space, np.flatnonzero(~space.is_scale[term.direct]))

    @property
    def indexed(self) -> IndexedRows:
        return self.term.indexed

    @property
    def rows(self) -> Rows:
        return self.indexed.rows

    def ranks(self, sizes: Ints) -> Ints:
        coefficients, scales = (axes.shape[1] for axes in self.space.blocks)
        return (sizes * len(self._with_shifts.designs)).clip(max=coefficients) + scales

    def leverages(self, codes: Ints, count: int) -> tuple[Floats, Floats]:
        directions, weights = self._directions(probes(self.space.blocks[0])), self._weights
        leverages: Any = np.bincount(
            codes, abs(self._with_shifts.on_host.leverages(weights, directions)), count
        )
        if self._levels is None:
            return leverages, np.zeros(count)
        diagonal, left = abs(self._levels.diagonal()), np.ones(count)
        moves = cache(lambda k: self._with_shifts.designs[k] @ directions)
        for factor, k in zip(self.indexed.layout.factors, self.indexed.owners, strict=True):
            own = factor.scaled(weights[k, k])
            totals = np.bincount(codes, own)
            curvatures = np.where(diagonal[factor.columns] > 0, diagonal[factor.columns], np.inf)
            if totals.max() < NEGLIGIBLE * curvatures.min() or lies_within(factor.codes, codes):
                continue
            if count == len(codes) and len(weights) == 1:
                left[codes] *= 1 - totals[codes] / curvatures[factor.codes]
                continue
            # The levels take at most the largest share that a unit has in one of them.
            cells = sparse.csr_array((own / curvatures[factor.codes], (codes, factor.codes)))
            if abs(cells).max() < NEGLIGIBLE:
                continue
            pulls: Any = sum(w[:, None] * moves(other) for other, w in enumerate(weights[k]))
            taken = _taken_by_levels(factor, curvatures, pulls, codes, count)
            left *= 1 - taken / np.where(leverages > _ROUNDING, leverages, np.inf)
        # A row that its levels fit perfectly has no share for them to take from.
        return leverages, (1 - left).clip(0, 1) * (left > EXACT)

    def shares(self, codes: Ints, count: int, in_levels: Floats | None) -> Leverages:
        levels = self._level_axes(codes) if in_levels is None else None
        if levels is None:
            levels = np.zeros((len(self.indexed.coordinates), 0))
            in_levels = self.leverages(codes, count)[1] if in_levels is None else in_levels
        chosen = np.flatnonzero(codes >= 0)
        rows = self.indexed if len(chosen) == len(codes) else self.indexed.of_rows(chosen)
        units = codes[chosen]
        reported, extra = self._directions(np.eye(self.space.rank)), levels.shape[1]
        directions, (first, second) = np.hstack([reported, levels]), self.space.blocks
        at, weights = self.term.placed(self.space.point), self.term.scale * rows.rows.weights
        scores = rows.passes.scores(at) * weights

        def change(axis: Floats) -> Floats:
            there = rows.passes.scores(at + STEP * reported @ axis) * weights
            return rows.on_host.sums_by_code((scores - there) / STEP, units, count, reported)

        axes = scipy_linalg.block_diag(first, np.eye(extra))
        sizes, vectors = _of_predictors(
            self._with_shifts.designs, self._weights, chosen, units, directions @ axes
        )
        vectors = vectors.reshape(sizes.size, axes.shape[1]) @ axes.T
        vectors = vectors.reshape(*sizes.shape, len(axes))
        scale_sizes, scale_vectors = differenced(change, second, (count,))
        scale_vectors = np.pad(scale_vectors, [(0, 0), (0, 0), (0, extra)])
        sums = rows.on_host.sums_by_code(scores, units, count, directions)
        shares = joined([(sizes, vectors), (scale_sizes, scale_vectors)], sums)
        if in_levels is None or self._levels is None:
            return shares
        shares.in_levels[:, : sizes.shape[1]] = in_levels[:, None]
        return shares._replace(precision=_ESTIMATED)

    def _directions(self, axes: Floats) -> Floats:
        return self.term.directions(self.space.point, self.space.moves(axes))

    @cached_property
    def _weights(self) -> Floats:
        """Each row's second derivatives in its predictors, with rows along the last axis."""
        indexed, point = self.indexed, self.term.placed(self.space.point)
        in_each = self.term.row_hessians(self.space.point)
        count = len(indexed.designs)
        if not len(self.shifts):
            return np.nan_to_num(in_each[:count])
        slots = np.append(np.arange(count), count + self.shifts)
        weights = np.zeros((len(slots), len(slots), len(self.rows)))
        weights[:, :count], weights[:count] = in_each[slots], in_each[slots].swapaxes(0, 1)
        # The kernels give the rest only as a sum over the rows, so it comes from differences.
        errors = norm(self._directions(np.eye(self.space.rank)))
        for k, place in enumerate(indexed.direct[self.shifts]):
            move = np.where(np.arange(len(point)) == place, 10 * STEP * errors[place], 0.0)
            behind, ahead = map(indexed.passes.scores, (point - move, point + move))
            change = (behind - ahead)[slots[count:]]
            weights[count + k, count:] = self.term.scale * self.rows.weights * change
            weights[count + k, count:] /= 2 * move[place] or 1
        return np.nan_to_num(weights)

    @cached_property
    def _with_shifts(self) -> IndexedRows:
        """The rows with a design added for each shift. Their kernels do not know of those."""
        indexed, ones = self.indexed, np.broadcast_to(1.0, (len(self.rows), 1))
        places = indexed.direct[self.shifts, None]
        added = [SparseDesign(ones, place, (), len(indexed.coordinates)) for place in places]
        return replace(indexed, designs=indexed.designs + added) if added else indexed

    @cached_property
    def _levels(self) -> Curvature | None:
        """The Hessian of the absorbed levels."""
        return self.term.refitted_curvature(self.space.point)

    def _level_axes(self, codes: Ints) -> Floats | None:
        """Return whitened axes of the absorbed levels, or None if they are too many.

        The levels of a factor nested in the units are left out, since each touches one unit alone.
        """
        layout, curvature = self.indexed.layout, self._levels
        if curvature is None:
            return np.zeros((len(self.indexed.coordinates), 0))
        in_blocks = layout.factors[np.argmax(layout.in_blocks)]
        is_nested = any(layout.in_blocks) and lies_within(in_blocks.codes, codes)
        count = len(layout) - is_nested * layout.shape[0] * layout.shape[1]
        if len(codes) * len(self.indexed.designs) * count**2 > _MOST_WORK_WITH_LEVELS:
            return None
        if not is_nested:
            axes = DenseCurvature(curvature.matvec(np.eye(count))[None]).basis[0]
        elif isinstance(curvature, BlockCurvature) and isinstance(curvature.schur, DenseCurvature):
            rest = curvature.schur.basis[0]
            axes = np.vstack([-curvature.inner.solve(curvature.border @ rest), rest])
        else:
            axes = np.zeros((len(layout), 0))
        shared = len(self.indexed.coordinates) - len(layout)
        return np.pad(axes[:, axes.any(axis=0)], [(0, shared), (0, 0)])


def _taken_by_levels(
    factor: Factor, curvatures: Floats, pulls: Floats, codes: Ints, count: int
) -> Floats:
    """How much of each unit's score is lost to the refitting of one factor's levels."""
    cells = combinations(codes, factor.codes)
    examples = np.zeros(cells.max() + 1, int)
    examples[cells] = np.arange(len(cells))
    sums = sums_by_code(np.ones(len(cells)), factor.scaled(pulls), cells, examples)
    lost = squared(sums) / curvatures[factor.codes[examples]]
    return np.asarray(np.bincount(codes[examples], lost, count), float)


def _of_predictors(
    designs: list[SparseDesign], weights: Floats, rows: Ints, codes: Ints, directions: Floats
) -> tuple[Floats, Floats]:
    """Decompose each unit's share along some directions. `codes` has the unit of each of `rows`."""
    counts, width = np.bincount(codes), directions.shape[1]
    if not width:
        return np.zeros((len(counts), 0)), np.zeros((len(counts), 0, 0))
    # NumPy sorts short integers in linear time.
    rows = rows[np.argsort(codes.astype(np.min_scalar_type(len(counts))), kind="stable")]
    # Units are padded to a few lengths, so that each length is one batch of matrices.
    starts, classes = counts.cumsum() - counts, np.ceil(np.log2(counts))
    parts = []
    for each in np.unique(classes):
        units = np.flatnonzero(classes == each)
        length = counts[units].max()
        at_once = max(1, _NUMBERS_AT_ONCE // (length * width * len(weights)))
        for chosen in np.split(units, range(at_once, len(units), at_once)):
            is_real = np.arange(length) < counts[chosen, None]
            taken = rows[(starts[chosen, None] + np.arange(length) * is_real).ravel()]
            moves = np.stack([design[taken] @ directions for design in designs], axis=1)
            pulls = np.moveaxis(weights[..., taken] * is_real.ravel(), -1, 0)
            pulls = pulls * moves if len(weights) == 1 else pulls @ moves
            shape = len(chosen), -1, width
            parts.append((chosen, *_eigh_of_product(moves.reshape(shape), pulls.reshape(shape))))
    rank = max(part_sizes.shape[1] for _, part_sizes, _ in parts)
    sizes, vectors = np.zeros((len(counts), rank)), np.zeros((len(counts), rank, width))
    for chosen, part_sizes, part_vectors in parts:
        sizes[chosen, : part_sizes.shape[1]] = part_sizes
        vectors[chosen, : part_sizes.shape[1]] = part_vectors
    return sizes, vectors


def _eigh_of_product(moves: Floats, pulls: Floats) -> tuple[Floats, Floats]:
    """The eigenvalues that are not 0 of each `moves.T @ pulls`, and their vectors as rows."""
    if moves.shape[1] == 1:
        lengths = np.sqrt(squared(moves))[..., None]
        return (moves * pulls).sum(axis=-1), moves / np.where(lengths > 0, lengths, 1)
    if moves.shape[1] < moves.shape[2]:
        span, triangle = np.linalg.qr(moves.mT)
        sizes, axes = eigh(triangle @ (pulls @ span))
        axes = span @ axes
    else:
        sizes, axes = eigh(moves.mT @ pulls)
    order = np.argsort(-abs(sizes))[:, : (abs(sizes) > _ROUNDING).sum(axis=1).max()]
    return np.take_along_axis(sizes, order, 1), np.take_along_axis(axes.mT, order[..., None], 1)
