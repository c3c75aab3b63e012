"""The maximum of a profile likelihood, whose levels are refitted at every point."""

from collections.abc import Callable

import numpy as np

from mle_jax.diagnostics.diagnose import diagnose
from mle_jax.diagnostics.examine import pivots_of
from mle_jax.diagnostics.inert import Without, marked_flat
from mle_jax.likelihood import LevelFits, LevelState, Likelihood, rounding
from mle_jax.results import Floats
from mle_jax.solvers import (
    LEVEL,
    Monitor,
    Solution,
    Status,
    WarmStart,
    if_regular,
    maximize,
    minimize,
    take,
)

# In standard errors of one row: how far a flat direction is followed, either way.
_FAR = 30.0
# As a share of the largest move along a flat direction: less is rounding.
_MOVED = 1e-6
# About the share by which the Hessian may change over the last step, which is not evaluated.
_STALENESS = 3e-8
# The decrement of the levels under which a diagnosis can read its smallest gains.
_IN_DIAGNOSIS = 1e-17


def profiled_maximum(
    likelihood: Likelihood, on_step: Callable[[Floats, float], None], needs_search: bool = False
) -> Solution | None:
    """Of a likelihood with a `ProfiledTerm`. With `needs_search`, None unless its search ends."""
    levels, start = likelihood.terms[0].levels, likelihood.parameters.start
    is_log = np.append(np.zeros(len(levels.rows.layout), bool), likelihood.logarithmic)
    if (state := levels.search(is_log, on_step)) is None:
        return None if needs_search or not len(start) else _diagnosed(likelihood, start)
    if not len(start):
        return Solution.of(likelihood, start, state.value, np.zeros((0, 0)))
    guess, curvature = state.point[-len(start) :], levels.curvature(state)
    basis = curvature.schur.basis
    if basis.any(axis=1).all():
        return _diagnosed(likelihood, guess, basis)
    flat = _flat_directions(levels, state) if len(likelihood.terms) == 1 else basis[0, :, :0]
    if not flat.size:
        return _diagnosed(likelihood, guess)
    # Newton's method would follow the rounding along these until no digit is left.
    held = pivots_of(flat[None])[0]
    found = _diagnosed(Without(likelihood.terms, likelihood.mode, held=held, start=guess), guess)
    if found.stopped_short:
        return found
    found = marked_flat(likelihood, found, held)
    is_moved = (abs(flat) > _MOVED * abs(flat).max(axis=0)).any(axis=1)
    found.status[likelihood.parameters.entries_of(is_moved) & (found.status == 0)] = Status.FLAT
    return found


def _diagnosed(likelihood: Likelihood, guess: Floats, bases: Floats | None = None) -> Solution:
    tolerance = _STALENESS**2 * likelihood.counts.rows
    state = minimize(likelihood, guess[None], bases, steps=8, tolerance=tolerance)
    if (found := take(if_regular(likelihood, state), 0)).is_regular:
        return found
    likelihood.terms[0].levels.tolerance = _IN_DIAGNOSIS
    monitor = Monitor(start := likelihood.parameters.start)
    return diagnose(maximize(likelihood, start, WarmStart(guess), monitor), monitor)


def _flat_directions(levels: LevelFits, state: LevelState) -> Floats:
    """Straight lines along which the value stays the same, in units of each one's curvature."""
    curvature = levels.curvature(state)
    scale = np.sqrt(abs(curvature.diagonal()[len(levels.rows.layout) :]))[:, None]
    scale[scale == 0] = 1.0
    sizes, axes = np.linalg.eigh(curvature.schur.matvec(np.eye(len(scale))) / scale / scale.T)
    axes = axes[:, np.argsort(abs(sizes))[: (curvature.schur.signs() == 0).sum()]]
    shared = _FAR * len(levels.rows.rows) ** 0.5 * axes / scale
    is_flat = [
        all(
            abs(levels.rows.derivatives(state.point + side).loss - state.at.loss)
            < LEVEL + 100 * rounding(state.at.loss)
            for side in (move, -move)
        )
        for move in np.vstack([curvature.response @ shared, shared]).T
    ]
    return axes[:, np.array(is_flat, bool)]
