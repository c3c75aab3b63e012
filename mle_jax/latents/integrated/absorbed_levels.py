"""Absorbed levels beside random effects, which are refitted under the marginal likelihood.

A point of the rows then holds the fit's coordinates, followed by each level's effect on each
predictor. To `Precision`, an absorbed factor is a random one whose prior is too wide to matter. So
one factorization gives the levels' Newton steps, their errors, and the determinant of REML.
"""

from collections.abc import Callable
from functools import partial
from typing import final

import numpy as np

from mle_jax.data import Factor, lies_within
from mle_jax.latents.integrated.cells import ByLevel, Cells, sums_by
from mle_jax.latents.integrated.conditional import ConditionalRows
from mle_jax.latents.integrated.modes import AT_WORST, NEAR, TOLERANCE, Modes, Solve
from mle_jax.latents.integrated.precision import Precision
from mle_jax.latents.levels import FADED
from mle_jax.likelihood import Absorbed
from mle_jax.results import Bools, Floats, Ints

# This is the prior standard deviation of a level. In any units, its precision is lost in rounding.
FLAT_PRIOR = 1e30
# `LevelDesign` weighs each cell so much more than the prior. The pivot of a redundant level is then
# about the number of levels linked to it, and every other pivot is above `_LEAST_PIVOT`.
_CELL_WEIGHT, _LEAST_PIVOT = 1e12, 3e7
# A flat direction's entries are about 1, so one below this is the prior's doing.
_MOVED = 1e-5
_MOST_STEPS, _MOST_HALVINGS = 150, 20


@final
class LevelDesign:
    """The dummies of some factors, with the levels marked that the others do not make redundant.

    Attributes:
        factors: The factors without their levels that have no rows.
        is_free: For each factor, whether each level is neither a reference nor redundant.
    """

    def __init__(self, factors: tuple[Factor, ...]) -> None:
        self.factors = sorted(map(_without_empty_levels, factors), key=lambda f: -len(f.columns))
        self._cells, self._cell = Cells.of([f.codes for f in self.factors], [1] * len(factors))
        self._cells.check_size("the absorbed ones")
        self._are_real = [f.columns[None] >= 0 for f in self.factors]
        self._ridged = self._precision(self._are_real, _CELL_WEIGHT)
        self.is_free: list[Bools] = [each > np.log(_LEAST_PIVOT) for each in self._ridged.logdets]

    def flat_direction(self, count: int) -> Floats:
        """A random move of all `count` levels that changes no row."""
        rng, direction = np.random.default_rng(0), np.zeros(count + 1)
        moves = self._ridged.solve([rng.normal(size=each.shape) * each for each in self._are_real])
        for factor, (move,) in zip(self.factors, moves, strict=True):
            direction[factor.columns] = np.where(abs(move) > _MOVED, move, 0.0)
        return direction[:-1]

    def of_rows(self, numbers: Ints) -> tuple[list[Ints], list[Floats]]:
        """For each factor, the codes and loadings of rows whose levels have these `numbers`.

        A level that is not free has the code -1 and the loading 0.
        """
        codes = []
        for factor, is_free in zip(self.factors, self.is_free, strict=True):
            table = np.full(max(numbers.max(), factor.columns.max()) + 2, -1)
            table[factor.columns[is_free]] = np.flatnonzero(is_free)
            codes.append(table[numbers].max(axis=1))
        return codes, [FLAT_PRIOR * (each >= 0) for each in codes]

    def slopes(self, columns: Floats, count: int) -> Floats:
        """The least-squares effects of all `count` levels on each column."""
        cells, slopes = self._cells, np.zeros((count + 1, columns.shape[1]))
        loadings = [np.where(each[None], FLAT_PRIOR, 0.0) for each in self.is_free]
        precision = self._precision(loadings, np.bincount(self._cell))
        by_cell = cells.gathered(loadings)
        for k, totals in enumerate(sums_by(self._cell, len(cells), columns.T)):
            solved = precision.solve(cells.summed(by_cell * totals))
            for factor, loading, effects in zip(self.factors, loadings, solved, strict=True):
                slopes[factor.columns, k] = (loading * effects)[0]
        return slopes[:-1]

    def residuals(self, columns: Floats) -> Floats:
        """What a least-squares fit by the levels leaves of each column."""
        slopes = self.slopes(columns, max(f.columns.max() for f in self.factors) + 2)
        return columns - sum(slopes[f.columns[f.codes]] for f in self.factors)

    def _precision(self, loadings: list[np.ndarray], weights: np.ndarray | float) -> Precision:
        by_cell = self._cells.gathered(loadings)
        return Precision(self._cells, by_cell[:, None] * by_cell * weights)


@final
class AbsorbedLevels:
    """The absorbed and random factors of some rows, as the cells of one joint Hessian.

    Attributes:
        cell: The joint cell of each row.
        places: The index among the joint factors of each random factor, and then of each absorbed.
        slots: For each effect of a joint cell, which of a row's predictors and effects it moves.
        loadings: What each of those effects is multiplied by, in each cell.
        slopes: How much of a step in each coordinate the levels could take over, by least squares.
    """

    def __init__(self, rows: ConditionalRows, absorbed: Absorbed) -> None:
        self.rows, self.design = rows, LevelDesign(absorbed.factors)
        self.shape, random = absorbed.start.shape, rows.cells
        codes = [
            *(each[rows.cell] for each in random.codes),
            *(f.codes for f in self.design.factors),
        ]
        slots = [len(rows.designs) + np.r_[span] for span in random.spans]
        slots += [np.arange(self.shape[1])] * len(self.design.factors)
        loadings = [each + 1 for each in random.zeros()]
        loadings += [np.tile(FLAT_PRIOR * each, (self.shape[1], 1)) for each in self.design.is_free]
        order = np.argsort([-each.shape[1] for each in loadings], kind="stable")
        self.places: Ints = np.argsort(order)
        self.cells, self.cell = Cells.of([codes[k] for k in order], [len(slots[k]) for k in order])
        self.cells.check_size("the absorbed and random ones")
        self.slots = np.concatenate([slots[k] for k in order])
        self.loadings = self.cells.gathered([loadings[k] for k in order])
        slopes = np.zeros((*self.shape, rows.density.program.size))
        for k, design in enumerate(rows.designs[: self.shape[1]]):
            slopes[:, k, design.columns] = self.design.slopes(design.dense, self.shape[0])
        self.slopes = slopes.reshape(-1, slopes.shape[-1])

    def following(self, point: Floats, near: Modes | None) -> Floats:
        """A point with its levels, which make up for the move from `near` as far as they can.

        Otherwise a column that varies mostly between the levels would throw them far off.
        """
        before = near.point if near else self.rows.with_levels(self.rows.density.parameters.start)
        return np.append(point, before[len(point) :] - self.slopes @ (point - before[: len(point)]))

    @property
    def rank(self) -> int:
        """How many of the levels' effects the rows determine."""
        return self.shape[1] * int(sum(each.sum() for each in self.design.is_free))

    def precision(self, modes: Modes) -> Precision:
        """The Hessian in the random effects and the levels together."""
        by_row = self.rows.row_hessians(modes.point, self.rows.cells.gathered(modes.effects))
        by_cell = sums_by(self.cell, len(self.cells), by_row)[np.ix_(self.slots, self.slots)]
        return Precision(self.cells, self.loadings[:, None] * self.loadings * by_cell)

    def joined(self, effects: ByLevel, levels: Floats) -> ByLevel:
        """Arrange some random effects and a vector over the levels by joint factor."""
        table = np.vstack([levels.reshape(self.shape), np.zeros(self.shape[1])])
        pairs = zip(self.design.factors, self.design.is_free, strict=True)
        parts = [*effects, *(table[factor.columns].T * is_free for factor, is_free in pairs)]
        return [parts[k] for k in np.argsort(self.places)]

    def solve(self, precision: Precision, vector: Floats) -> Floats:
        """The inverse Hessian of the levels times a vector, with the random effects integrated."""
        solved = precision.solve(self.joined(self.rows.cells.zeros(), FLAT_PRIOR * vector))
        table, places = np.zeros((self.shape[0] + 1, self.shape[1])), self.places[::-1]
        for factor, place in zip(self.design.factors[::-1], places, strict=False):
            table[factor.columns] = FLAT_PRIOR * solved[place].T
        return table[:-1].ravel()

    def refitted(
        self,
        modes: Modes,
        modes_at: Callable[[Floats, Modes], Modes],
        value_and_gradient: Callable[[Modes], tuple[float, Floats]],
    ) -> Modes:
        """Move the levels to their maximum, by the exact gradient and the joint Hessian.

        That Hessian is exact in a Gaussian model. Otherwise it lacks the curvature of the
        determinant, which BFGS updates make up for.
        """
        size, last = self.rows.density.program.size, np.inf
        solve, is_new = modes.solve_levels or np.zeros_like, False
        value, gradient = value_and_gradient(modes)
        for _ in range(_MOST_STEPS):
            step = -solve(gradient[size:])
            decrement = float(-gradient[size:] @ step) if modes.solve_levels else np.inf
            if not (decrement < NEAR and (is_new or decrement < last / 4)):
                solve, is_new = partial(self.solve, self.precision(modes)), True
                modes, step = modes._replace(solve_levels=solve), -solve(gradient[size:])
                decrement = float(-gradient[size:] @ step)
            if decrement < TOLERANCE or last / 2 < decrement < AT_WORST:
                return modes
            for length in 0.5 ** np.arange(_MOST_HALVINGS if np.isfinite(decrement) else 0):
                trial = modes_at(modes.point + np.pad(length * step, (size, 0)), modes)
                reached, slope = value_and_gradient(trial)
                if reached <= value + (1.0 if decrement < NEAR else -1e-4 * length * decrement):
                    break
            else:
                break
            solve = _updated(solve, length * step, (slope - gradient)[size:])
            modes = trial._replace(solve_levels=modes.solve_levels)
            value, gradient, last = reached, slope, decrement
        return modes._replace(is_lost=np.ones_like(modes.is_lost))

    def runaways(self, modes: Modes) -> Bools:
        """Mark the levels' effects whose rows have lost almost all their curvature."""
        by_row = self.rows.row_hessians(modes.point, self.rows.cells.gathered(modes.effects))
        curvatures = abs(np.diagonal(by_row)).T[: self.shape[1]]
        has_faded = np.zeros((self.shape[0] + 1, self.shape[1]), bool)
        for codes, columns, _ in self.design.factors:
            totals = sums_by(codes, len(columns), curvatures)
            has_faded[columns] = FADED * curvatures.mean() > totals.T
        return has_faded[:-1].ravel()

    def leverages(self, units: Ints) -> Floats:
        """For each unit, its rows' mean share of the levels that they have with other units."""
        left, weights = np.ones(units.max() + 1), self.rows.rows.weights
        for factor in self.design.factors:
            cells, cell = Cells.of([factor.codes, units], [1, 1])
            (levels, of_cell), own = cells.codes, np.bincount(cell, weights)
            is_shared = np.bincount(levels)[levels] > 1
            shares = is_shared * own / np.bincount(levels, own)[levels]
            left *= 1 - np.bincount(of_cell, own * shares) / np.bincount(of_cell, own)
        return 1 - left


def resampled_levels(absorbed: Absorbed, units: Ints, chosen: Ints, copy: Ints) -> Absorbed:
    """The factors on `chosen` rows. Each `copy` of a unit has new levels for those within it."""
    factors, starts, first = [], [], 0
    for factor in absorbed.factors:
        count = len(factor.columns)
        apart = copy * count * lies_within(factor.codes, units)
        levels, codes = np.unique(factor.codes[chosen] + apart, return_inverse=True)
        old, new = factor.columns[levels % count], np.arange(first, first := first + len(levels))
        factors.append(Factor(codes, np.where(old < 0, -1, new)))
        starts.append(absorbed.start[old])
    return Absorbed(tuple(factors), np.vstack(starts))


def _updated(solve: Solve, move: Floats, change: Floats) -> Solve:
    """The BFGS update of an inverse Hessian, after a move and the gradient's change over it."""

    def updated(vector: Floats) -> Floats:
        along = move @ vector / (move @ change)
        solved = solve(vector - along * change)
        return solved + move * (along - change @ solved / (move @ change))

    return updated if move @ change > 0 else solve


def _without_empty_levels(factor: Factor) -> Factor:
    levels, codes = np.unique(factor.codes, return_inverse=True)
    return Factor(codes, factor.columns[levels])
