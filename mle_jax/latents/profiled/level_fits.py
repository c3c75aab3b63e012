"""The best levels as a function of the shared coordinates."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from mle_jax.latents.profiled.indexed_rows import IndexedRows
from mle_jax.latents.profiled.level_peaks import higher_levels
from mle_jax.latents.profiled.level_search import AT_WORST, TOLERANCE, LevelState, search_levels
from mle_jax.linalg import BlockCurvature
from mle_jax.results import Bools, Floats

# After a shorter move than this, in squared standard errors of one row, the Hessian is reused.
_UNMOVED = 1e-14
# A runaway's variance grows by more than this with each step, and a regular level's by far less.
GROWTH = 1.3
_ROUNDS_OF_PEAKS = 4


class LevelFits:
    """The best levels for each point of the shared coordinates, each found from the best so far.

    Attributes:
        tolerance: The decrement to which they are found.
        most_rows: The count of evaluated rows beyond which `at` gives up.
    """

    def __init__(self, rows: IndexedRows, start: Floats) -> None:
        self.rows, self.start, self.tolerance = rows, start, TOLERANCE
        self.most_rows = np.inf
        self._best: LevelState | None = None
        self._last: LevelState | None = None
        self._exact: tuple[Floats, BlockCurvature] | None = None

    def on(self, rows: IndexedRows) -> "LevelFits":
        """The fits of the same levels under other weights, which start from the best ones here."""
        return LevelFits(rows, self._best.point if self._best else self.start)

    def search(
        self, logarithmic: Bools, on_step: Callable[[Floats, float], None]
    ) -> LevelState | None:
        """A stationary point, found in the levels and the shared coordinates together."""
        state = search_levels(self.rows, self.start, None, self.tolerance, logarithmic, on_step)
        for _ in range(_ROUNDS_OF_PEAKS):
            if not state or state.decrement > AT_WORST or self.rows.term.summand.is_trusted:
                break
            if (point := higher_levels(self.rows, state)) is None:
                break
            other = search_levels(self.rows, point, None, self.tolerance, logarithmic)
            if not (other and other.value < state.value):
                break
            on_step((state := other).point, other.at.loss)
        if state:
            # What the shared coordinates have left to gain is not part of a profile's value.
            self._best = self._last = state._replace(decrement=0.0)
        return state

    def at(self, shared: Floats) -> LevelState | None:
        """The best levels at some shared coordinates, or None if the search fails there."""
        best, levels = self._best, len(self.rows.layout)
        for known in (self._last, best):
            if known and np.array_equal(known.point[levels:], shared):
                return known
        if self.rows.term.counter.rows > self.most_rows:
            return None
        if best is None:
            state = search_levels(self.rows, np.append(self.start[:levels], shared))
        else:
            curvature = self.curvature(best) if self._exact is None else self._exact[1]
            moved = best.point[:levels] + curvature.response @ (shared - best.point[levels:])
            state = search_levels(self.rows, np.append(moved, shared), curvature, self.tolerance)
        if state and not (best and best.value < state.value):
            self._best = state
        self._last = state
        return state

    def final_point(self, state: LevelState) -> Floats:
        """The point after one more Newton step of the levels, which is too short to check."""
        point, count = state.point.copy(), len(self.rows.layout)
        step = self.curvature(state).inner.solve(state.gradient[:count, None])
        point[:count] -= np.nan_to_num(step[:, 0])
        return point

    def runaways(self, state: LevelState) -> Bools:
        """The levels whose curvature still fades, or has gone since the start."""
        now = self.curvature(state).inner
        after = self.rows.curvature(self.rows.derivatives(self.final_point(state))).inner
        is_fading = GROWTH * abs(after.diagonal()) < abs(now.diagonal())
        is_fading |= after.variances() > GROWTH * now.variances()
        if (is_flat := (now.flat_direction() != 0) & (self.rows.layout.coordinates >= 0)).any():
            is_fading |= is_flat & (self.at_start.inner.flat_direction() == 0)
        return is_fading

    @cached_property
    def at_start(self) -> BlockCurvature:
        """The Hessian at the start. Nothing has run away there, so only the design is flat."""
        return self.rows.curvature(self.rows.derivatives(self.start))

    def curvature(self, state: LevelState) -> BlockCurvature:
        """The Hessian at a state, without damping."""
        if self._exact is not None:
            move, curvature = (state.point - self._exact[0])[:, None], self._exact[1]
            if abs(move * curvature.matvec(move)).sum() < _UNMOVED * len(self.rows.rows):
                return curvature
        self._exact = state.point, self.rows.curvature(state.at)
        return self._exact[1]
