"""Some examples of a term, with their log-densities near a point, on the fit's own kernels."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias, final

import numpy as np

from mle_jax.data import Rows
from mle_jax.likelihood.batch import TermBatch
from mle_jax.likelihood.indexed import IndexedTerm
from mle_jax.likelihood.integrated import MixedTerm
from mle_jax.likelihood.levels import IndexedRows
from mle_jax.likelihood.term import RowCounter, Term
from mle_jax.results import Array, Floats, Ints
from mle_jax.runtime import ProcessGroup

# It takes weights and then arrays of their shape, in NumPy or JAX, and sums over the last axis.
OverRows: TypeAlias = Callable[..., Array]

# In standard errors. The health probe has shown that the likelihood is smooth this far.
SCORE_STEP = 3e-3
# So many rows show a variance to a few percent, and fill one block of a CPU.
_MOST_ROWS = 2**13
# Along more directions, one pass through the linear predictors costs less than a pass for each.
_FEW_DIRECTIONS = 12
# The scores of a sample cost as much as its Hessian, so a wide model takes fewer rows.
_MOST_WIDE_ROWS = 2**11


@dataclass(frozen=True, eq=False)
class RowSample(ABC):
    """Examples that are independent of each other. Arrays have a leading axis of fits.

    Attributes:
        inflation: How many of this process's rows each one stands for.
    """

    inflation: float

    @abstractmethod
    def totals(self, over_rows: OverRows, fits: Ints, moves: Floats) -> Floats:
        """The sum of `over_rows(weights, *logs)`, with the log-densities after each move.

        `moves` has the shape (fits, moves, coordinates).
        """

    def score_powers(self, fits: Ints, directions: Floats) -> Floats:
        """The sums of w s², w s⁴ and w² s⁴ for the scores s along each direction."""
        moves = np.concatenate([0 * directions[:, :1], SCORE_STEP * directions], axis=1)
        return self.totals(_powers_of_differences, fits, moves)


def row_sample(term: Term, point: Floats, directions: int) -> RowSample | None:
    """Rows of this process, spread evenly over all. It is None if the process has none."""
    if isinstance(term, MixedTerm):
        some = term.subsample() or term
        return _Groups(term.cells.group_count / some.cells.group_count, some, point)
    is_wide = directions > _FEW_DIRECTIONS and term.density.program.predictors is not None
    rows = term.data.few(np.random.default_rng(0), _MOST_WIDE_ROWS if is_wide else _MOST_ROWS)
    if not len(rows):
        return None
    inflation = term.data.counts.rows / len(rows)
    alone = replace(term, processes=ProcessGroup(), counter=RowCounter())
    if inflation > 1 or term.data.resident is None:
        alone = alone.on(rows)
    if isinstance(term, IndexedTerm):
        indexed = term.indexed.on(alone, _places(rows, term.data.held))
        return _Indexed(inflation, term, indexed, point, is_wide)
    return _Blocks(inflation, alone, point, is_wide)


@final
@dataclass(frozen=True, eq=False)
class BatchRows(RowSample):
    """All rows of many data sets, each near its own point."""

    term: TermBatch
    points: Floats

    def totals(self, over_rows: OverRows, fits: Ints, moves: Floats) -> Floats:
        return self.term.only(fits).over_rows(over_rows, self.points[fits, None] + moves)


@final
@dataclass(frozen=True, eq=False)
class _Blocks(RowSample):
    term: Term
    point: Floats
    is_wide: bool

    def totals(self, over_rows: OverRows, fits: Ints, moves: Floats) -> Floats:
        return self.term.over_rows(over_rows, self.point + moves[0])[None]

    def score_powers(self, fits: Ints, directions: Floats) -> Floats:
        if not self.is_wide or self.term.placement.accelerated:
            return super().score_powers(fits, directions)
        size, parts = len(self.point), []
        # The kernel takes a square basis.
        for own in np.split(directions[0], range(size, len(directions[0]), size)):
            basis = np.pad(own.T, [(0, 0), (0, size - len(own))])
            shares = self.term.uncompiled.scores("reverse", self.point, basis, list)
            blocks = (_powers(rows.weights, s.T[: len(own)]) for each in shares for rows, s in each)
            parts.append(sum(blocks))
        return np.concatenate(parts)[None]


@final
@dataclass(frozen=True, eq=False)
class _Indexed(RowSample):
    """Absorbed levels move in a straight line, as refitting would move them at first."""

    term: IndexedTerm
    rows: IndexedRows
    point: Floats
    is_wide: bool

    def totals(self, over_rows: OverRows, fits: Ints, moves: Floats) -> Floats:
        places = self.term.placed(self.point) + self.term.directions(self.point, moves[0].T).T
        return over_rows(self.rows.rows.weights, *map(self.rows.logs, places))[None]

    def score_powers(self, fits: Ints, directions: Floats) -> Floats:
        if not self.is_wide:
            return super().score_powers(fits, directions)
        placed = self.term.placed(self.point), self.term.directions(self.point, directions[0].T)
        return _powers(self.rows.rows.weights, self.rows.uncompiled.scores_along(*placed).T)[None]


@final
@dataclass(frozen=True, eq=False)
class _Groups(RowSample):
    """The groups that share no random effect."""

    term: MixedTerm
    point: Floats

    def totals(self, over_rows: OverRows, fits: Ints, moves: Floats) -> Floats:
        marginal = self.term.marginal
        near = marginal.modes(self.point)
        logs = [-marginal.group_values(self.point + move, near) for move in moves[0]]
        return over_rows(np.ones(len(logs[0])), *logs)[None]


def _places(some: Rows, every: Rows) -> Ints | slice:
    """Where some rows stand among all."""
    if len(some) == len(every):
        return slice(None)
    order = np.argsort(every.positions, kind="stable")
    return order[np.searchsorted(every.positions, some.positions, sorter=order)]


def _powers_of_differences(weights: Array, centre: Array, *moved: Array) -> Array:
    scores = centre.__array_namespace__().stack(moved, axis=-2)
    scores -= centre[..., None, :]
    scores /= SCORE_STEP
    return _powers(weights, scores)


def _powers(weights: Array, scores: Array) -> Array:
    """From scores with the axes (directions, rows), an array with the axes (directions, 3)."""
    xp, squares = scores.__array_namespace__(), scores * scores
    weighted = weights[..., None, :] * squares
    sums = weighted.sum(axis=-1), xp.vecdot(weighted, squares), xp.vecdot(weighted, weighted)
    return xp.stack(sums, axis=-1)
