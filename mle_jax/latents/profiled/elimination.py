"""Fits with many levels: the shared coordinates get the usual diagnosis, and the levels their own.

The shared ones are examined on their profile likelihood. A level runs away if its curvature keeps
fading, and is flat if a direction without curvature moves it.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import final

import numpy as np

from mle_jax.diagnostics import classify, moves_with_flat, nears_edge
from mle_jax.latents.end import End
from mle_jax.latents.profiled.indexed_rows import MOST_ROW_DERIVATIVES, IndexedRows
from mle_jax.latents.profiled.indexed_terms import IndexedTerm, ProfiledTerm
from mle_jax.latents.profiled.level_fits import LevelFits
from mle_jax.latents.profiled.level_search import LevelState
from mle_jax.latents.profiled.profiled_maximum import levels_of, profiled_maximum
from mle_jax.likelihood import Likelihood, check_indices, rounding
from mle_jax.linalg import HESSIAN_UP_TO, BlockCurvature, DenseCurvature, inverse_root
from mle_jax.results import Bools, Floats, Ints
from mle_jax.runtime import Undifferentiable
from mle_jax.solvers import Monitor, Solution, Status

# A level that has kept less than this share of its curvature at the start runs away by itself.
_FADED = 1e-5
# A gradient that is smaller than this, in standard errors, is rounding.
_ROUNDING = 1e-11
# The test of a maximum moves each level by this many standard errors of a typical one.
_PROBE = 0.01
# The rise over that move may miss the Hessian's prediction by this share.
_TOLERANCE = 0.05


@final
@dataclass(frozen=True, eq=False)
class Elimination(End):
    """The end of a fit whose levels are parameters of the user's, found by profiling them out.

    Attributes:
        profiled: The likelihood of the shared coordinates, which are those that are not levels.
        shared: The solution of that likelihood.
        entries: Where the entries of the shared coordinates stand among the user's.
        state: The levels at that solution.
        curvature: The Hessian there, with the levels as its inner part.
    """

    profiled: Likelihood
    shared: Solution
    entries: Ints
    state: LevelState
    curvature: BlockCurvature

    @staticmethod
    def of(likelihood: Likelihood, start: Floats, monitor: Monitor) -> "Elimination | None":
        """Search in this way, if the likelihood is one term, smooth and bounded in its levels."""
        term, parameters = likelihood.terms[0], likelihood.parameters.starting_at(start)
        if len(likelihood.terms) > 1 or not isinstance(term, IndexedTerm):
            return None
        check_indices(likelihood, parameters.start)
        rows = term.indexed
        shared = rows.coordinates[len(rows.layout) :]
        is_large = len(rows.designs) ** 2 * term.counts.rows > MOST_ROW_DERIVATIVES
        if is_large or len(shared) > HESSIAN_UP_TO:
            return None
        own, entries = parameters.of_coordinates(shared)
        levels = LevelFits(rows, term.placed(parameters.start))
        profiled = likelihood.with_terms([ProfiledTerm.over(levels, own)])

        def on_step(point: Floats, value: float) -> None:
            monitor.step(_scattered(rows, point, parameters.start), value)

        try:
            solution = profiled_maximum(profiled, on_step, needs_search=True)
        except Undifferentiable:
            return None
        if not solution or solution.stopped_short or not (state := levels.at(solution.point)):
            return None
        curvature = levels.curvature(state)
        ended = Elimination(likelihood, solution, profiled, solution, entries, state, curvature)
        if not (solution.is_unbounded or ended._is_maximum()):
            return None
        return replace(ended, solution=ended._in_all_coordinates())

    def _in_all_coordinates(self) -> Solution:
        parameters, rows = self.likelihood.parameters, self._rows
        point = _scattered(rows, self._levels.final_point(self.state), parameters.start)
        # A coordinate that no row reaches is flat.
        statuses = 0 if self.shared.is_unbounded else self._statuses
        by_coordinate = _scattered(
            rows, statuses + np.zeros_like(rows.coordinates), np.full(len(point), Status.FLAT)
        )
        status = np.zeros(len(parameters.names), np.int8)
        status[parameters.entry_of] = by_coordinate
        before = _scattered(rows, self.state.point, parameters.start)
        to_edge = nears_edge(parameters, before, point)
        status[:] = classify(status == Status.FLAT, status == Status.RUNAWAY, to_edge)
        status[self.entries] = self.shared.status[:-1]
        if self.shared.is_unbounded:
            status[(status == 0) & (parameters.floor < parameters.ceiling)] = Status.BESIDE_COLLAPSE
        basis = None
        if len(point) <= HESSIAN_UP_TO:
            basis = np.zeros((len(point),) * 2) if self.shared.is_unbounded else self._basis()
        return self.shared._replace(point=point, basis=basis, status=status)

    @property
    def elimination(self) -> "Elimination":
        return self

    @property
    def rank(self) -> int:
        """How many coordinates the data determine."""
        return int((self.curvature.inner.signs() != 0).sum()) + self.shared.rank

    def variances(self) -> Floats:
        """The variance of each coordinate, which means something only if that is regular."""
        own = np.append(self.curvature.inner.variances(), np.zeros(len(self.shared.point)))
        total = own + (self._shared_axes**2).sum(axis=1)
        return _scattered(self._rows, total, np.zeros(self.likelihood.parameters.size))

    def solve(self, vectors: Floats) -> Floats:
        """The inverse Hessian of the regular coordinates times each column."""
        placed = np.vstack([vectors, np.zeros(vectors.shape[1])])[self._rows.coordinates]
        solved = self._shared_axes @ (self._shared_axes.T @ placed)
        solved[: self._count] += self.curvature.inner.solve(placed[: self._count])
        return _scattered(self._rows, solved, np.zeros_like(vectors))

    @property
    def _rows(self) -> IndexedRows:
        return self._levels.rows

    @property
    def _count(self) -> int:
        return len(self._rows.layout)

    @cached_property
    def _shared_axes(self) -> Floats:
        return np.vstack([self.curvature.response @ self.shared.basis, self.shared.basis])

    @property
    def _levels(self) -> LevelFits:
        return levels_of(self.profiled)

    @cached_property
    def _statuses(self) -> Ints:
        """The status of each level, followed by 0 for each shared coordinate."""
        is_flat = self.curvature.inner.flat_direction() != 0
        table = [
            (self._levels.runaways(self.state), Status.RUNAWAY),
            *self._dragged(),
            (is_flat, Status.FLAT),
        ]
        return np.pad(np.select(*zip(*table, strict=True)), (0, len(self.shared.point)))

    def _dragged(self) -> list[tuple[Bools, Status]]:
        """The levels that move with each shared coordinate that runs away or is flat."""
        basis, own = self.shared.basis, self.profiled.parameters
        statuses = self.shared.status[own.entry_of]
        is_held = ~basis.any(axis=1) & np.isin(statuses, (Status.RUNAWAY, Status.FLAT))
        if not is_held.any():
            return []
        axes = np.eye(len(basis))[:, is_held]
        hessian = self.profiled.hessian(self.shared.point, np.eye(len(basis)))
        axes -= basis @ (basis.T @ hessian @ axes)
        sizes = np.sqrt(abs(self._levels.at_start.diagonal()))[:, None]
        moves = abs(np.vstack([self.curvature.response @ axes, axes])) * sizes
        is_moved = moves_with_flat(moves, moves.max(axis=0))[: self._count]
        return sorted(zip(is_moved.T, statuses[is_held], strict=True), key=lambda pair: pair[1])

    def _is_maximum(self) -> bool:
        """Whether the value rises around the regular levels as their Hessian predicts."""
        inner, rows, count = self.curvature.inner, self._rows, self._count
        diagonal, kinds = abs(inner.diagonal()), rows.layout.kinds
        is_fading = self._statuses[:count] == Status.RUNAWAY
        is_level = (diagonal == 0) & ~is_fading & (rows.layout.coordinates >= 0)
        if is_level.any() and (
            rows.term.summand.has_switches or self.state.gradient[:count][is_level].any()
        ):
            return False
        # Along a direction that is only nearly flat, the gradient is left over.
        gradient = self.state.gradient[:count, None]
        left = abs(gradient - inner.matvec(inner.solve(gradient)))[:, 0]
        if (left > _ROUNDING * np.sqrt(diagonal))[self._statuses[:count] == Status.FLAT].any():
            return False
        if (inner.signs() < 0).sum() > is_fading.sum():
            return False
        typical = np.bincount(kinds, diagonal) / np.bincount(kinds).clip(1)
        move = _PROBE * np.cos(np.arange(count)) / np.sqrt(np.maximum(diagonal, typical[kinds]))
        move[is_fading | (diagonal == 0)] = 0
        predicted = move @ inner.matvec(move[:, None])[:, 0] / 2
        moved = self.state.point + np.pad(move, (0, len(self.shared.point)))
        rise = (
            rows.derivatives(moved).loss - self.state.at.loss - move @ self.state.gradient[:count]
        )
        return abs(rise - predicted) <= _TOLERANCE * predicted + 10 * rounding(self.state.at.loss)

    def _basis(self) -> Floats:
        """The whitened basis, in which runaways are held, and one level of each flat direction."""
        count, size = self._count, self.likelihood.parameters.size
        hessian = self.curvature.inner.matvec(np.eye(count))
        diagonal, is_held = abs(np.diag(hessian)), self._statuses[:count] == Status.RUNAWAY
        if is_held.any():
            # The others run away with a shared coordinate, which is held for them.
            is_held &= diagonal < _FADED * abs(self._levels.at_start.inner.diagonal())
        scale = np.where(is_held | (diagonal == 0), np.inf, np.sqrt(diagonal))[:, None]
        if (own := inverse_root(hessian / scale / scale.T)) is None:
            own = DenseCurvature((hessian / scale / scale.T)[None]).basis[0]
        own = own[:, own.any(axis=0)] / scale
        rank = own.shape[1]
        shared = self.shared.basis[:, : self.shared.rank]
        dragged = -own @ (own.T @ (self.curvature.border @ shared))
        placed = np.block([[own, dragged], [np.zeros((len(shared), rank)), shared]])
        placed = np.pad(placed, [(0, 0), (0, size - placed.shape[1])])
        return _scattered(self._rows, placed, np.zeros((size, size)))


def _scattered(rows: IndexedRows, placed: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Reorder an array from the rows' layout to the coordinates. `others` fills in the rest."""
    found, is_real = others.copy(), rows.coordinates >= 0
    found[rows.coordinates[is_real]] = placed[is_real]
    return found
