"""Some examples of a term, for a few passes near its maximum that are seldom worth compiling."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias, final

import numpy as np

from mle_jax.data import Rows
from mle_jax.latent.integrated.integrated_term import MixedTerm
from mle_jax.latent.profiled.indexed_rows import IndexedRows
from mle_jax.latent.profiled.indexed_terms import IndexedTerm, ProfiledTerm
from mle_jax.likelihood.terms.batch import TermBatch
from mle_jax.likelihood.terms.by_blocks import Term
from mle_jax.results import Array, Floats, Ints
from mle_jax.runtime import GradientMode, has_primitives, score_powers

# It takes weights and then arrays of their shape, in NumPy or JAX, and sums over the last axis.
OverRows: TypeAlias = Callable[..., Array]

# In standard errors. The health probe has shown that the likelihood is smooth this far.
_STEP = 3e-3
# So many rows show a variance to a few percent, and fill one block of a CPU.
_MOST_ROWS = 2**13
# Scores cost as much as a Hessian, so a wide model takes fewer rows: so many scores in all.
_MOST_SCORES = 2**15
# Even a wide model takes so many rows, which show a variance to about a tenth.
_FEWEST_ROWS = 2**11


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

        `moves` has the axes (fits, moves, coordinates).
        """

    def score_powers(self, directions: Floats) -> Floats:
        """The sums of w s², w s⁴ and w² s⁴ for the scores s along each direction of each fit."""
        moves = np.concatenate([0 * directions[:, :1], _STEP * directions], axis=1)
        return self.totals(_powers_of_differences, np.arange(len(moves)), moves)


def row_sample(term: Term, mode: GradientMode, point: Floats) -> RowSample | None:
    """Rows of this process, spread evenly over all. It is None if the process has none."""
    if isinstance(term, MixedTerm):
        some = term.subsample() or term
        return _Groups(term.cells.group_count / some.cells.group_count, some, point)
    most = min(max(_MOST_SCORES >> (len(point) - 1).bit_length(), _FEWEST_ROWS), _MOST_ROWS)
    if not len(rows := term.data.few(np.random.default_rng(0), most).on_host()):
        return None
    inflation = term.data.counts.rows / len(rows)
    few = term.in_this_process(rows, min(term.block_rows, most))
    if isinstance(term, IndexedTerm) and (mode == "reverse" or isinstance(term, ProfiledTerm)):
        return _Indexed(inflation, term, term.indexed.on(few, _places(rows, term.data.held)), point)
    return _Blocks(inflation, few, mode, point)


@final
@dataclass(frozen=True, eq=False)
class BatchRows(RowSample):
    """All rows of many data sets, each near its own point."""

    term: TermBatch
    mode: GradientMode
    points: Floats

    def totals(self, over_rows: OverRows, fits: Ints, moves: Floats) -> Floats:
        return self.term.only(fits).over_rows(over_rows, self.points[fits, None] + moves)

    def score_powers(self, directions: Floats) -> Floats:
        if self.mode == "differences":
            return super().score_powers(directions)
        powers = partial(self.term.summed, "score_powers", self.mode, self.points)
        parts = list(map(powers, _bases(directions)))
        return np.concatenate(parts, axis=1)[:, : directions.shape[1]]


@final
@dataclass(frozen=True, eq=False)
class _Blocks(RowSample):
    term: Term
    mode: GradientMode
    point: Floats

    def totals(self, over_rows: OverRows, fits: Ints, moves: Floats) -> Floats:
        return self.term.over_rows(over_rows, self.point + moves[0])[None]

    def score_powers(self, directions: Floats) -> Floats:
        program = self.term.density.program
        # Where a kernel must be compiled, that of values takes less time than that of scores.
        if self.mode != "reverse" or not (program.predictors or has_primitives(program.eqns)):
            return super().score_powers(directions)

        def along(basis: Floats) -> Floats:
            shares = self.term.scores(self.mode, self.point, basis, list)
            blocks = (block for share in shares for block in share)
            return np.sum([_powers(rows, scores) for rows, scores in blocks], axis=0)

        return np.concatenate(list(map(along, _bases(directions[0]))))[None, : directions.shape[1]]


@final
@dataclass(frozen=True, eq=False)
class _Indexed(RowSample):
    """Absorbed levels move in a straight line, as refitting would move them at first."""

    term: IndexedTerm
    rows: IndexedRows
    point: Floats

    def totals(self, over_rows: OverRows, fits: Ints, moves: Floats) -> Floats:
        places = self.term.placed(self.point) + self.term.directions(self.point, moves[0].T).T
        return over_rows(self.rows.rows.weights, *map(self.rows.logs, places))[None]

    def score_powers(self, directions: Floats) -> Floats:
        placed = self.term.placed(self.point), self.term.directions(self.point, directions[0].T)
        return _powers(self.rows.rows, self.rows.scores_along(*placed))[None]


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
    if isinstance(every.numbers, range) and every.numbers == range(len(every)):
        return some.positions
    order = np.argsort(every.positions, kind="stable")
    return order[np.searchsorted(every.positions, some.positions, sorter=order)]


def _bases(directions: Floats) -> list[Floats]:
    """The directions as columns of square matrices, which kernels take. The last is filled by 0."""
    *fits, count, size = directions.shape
    filled = np.concatenate([directions, np.zeros((*fits, -count % size, size))], axis=-2)
    return [filled[..., start : start + size, :].mT for start in range(0, count, size)]


def _powers(rows: Rows, scores: Floats) -> Floats:
    return score_powers(rows.weights, np.ascontiguousarray(scores.T))


def _powers_of_differences(weights: Array, centre: Array, *moved: Array) -> Array:
    differences = centre.__array_namespace__().stack(moved, axis=-2) - centre[..., None, :]
    return score_powers(weights, differences / _STEP)
