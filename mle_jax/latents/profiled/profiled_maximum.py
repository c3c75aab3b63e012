"""The maximum of a profile likelihood, whose levels are refitted at every point."""

from collections.abc import Callable

import numpy as np

from mle_jax.diagnostics import classify, moves_with_flat, nears_edge
from mle_jax.diagnostics.diagnose import diagnose
from mle_jax.diagnostics.examine import pivots_of
from mle_jax.latents.profiled.indexed_terms import ProfiledTerm
from mle_jax.latents.profiled.level_fits import GROWTH, LevelFits
from mle_jax.latents.profiled.level_search import AT_WORST, COLLAPSED, LevelState
from mle_jax.latents.profiled.passes import Derivatives
from mle_jax.likelihood import Likelihood, rounding
from mle_jax.linalg import DenseCurvature, norm
from mle_jax.results import Bools, Floats, InputError, any_in_row
from mle_jax.solvers import (
    LEVEL,
    Monitor,
    Solution,
    Status,
    WarmStart,
    holding,
    if_regular,
    maximize,
    minimize,
    take,
)

# A flat direction is followed either way for this many standard errors of one row.
_FAR = 30.0
# The last step is not evaluated, so the Hessian may change over it by about this share at most.
_STALENESS = 3e-8
# A diagnosis reads very small gains, so it needs the levels fitted to this decrement.
_IN_DIAGNOSIS = 1e-17
# A diagnosis gives up after this many passes over the rows.
_MOST_PASSES = 3000


def profiled_maximum(
    likelihood: Likelihood,
    on_step: Callable[[Floats, float], None] = lambda point, value: None,
    needs_search: bool = False,
) -> Solution | None:
    """The solution of a likelihood whose first term is a `ProfiledTerm`.

    If the search in all coordinates together fails, the usual search takes over. With
    `needs_search`, the result is then None.
    """
    levels, start = levels_of(likelihood), likelihood.parameters.start
    is_log = np.append(np.zeros(len(levels.rows.layout), bool), likelihood.logarithmic)
    if (state := levels.search(is_log, on_step)) is None:
        return None if needs_search or not len(start) else _diagnosed(likelihood, start)
    if not len(start):
        return Solution.of(likelihood, start, state.value, np.zeros((0, 0)))
    guess = state.point[-len(start) :]
    if state.decrement > AT_WORST:
        return _collapsed(likelihood, guess, state.at.loss)
    schur = levels.curvature(state).schur
    assert isinstance(schur, DenseCurvature)
    basis = schur.basis
    if basis.any(axis=1).all() and (found := _if_regular(likelihood, guess, basis)):
        return found
    # A penalty adds curvature that the rows do not show.
    if len(likelihood.terms) == 1 and (found := _if_explained(likelihood, state)):
        return found
    return _if_regular(likelihood, guess) or _diagnosed(likelihood, guess)


def levels_of(likelihood: Likelihood) -> LevelFits:
    term = likelihood.terms[0]
    assert isinstance(term, ProfiledTerm)
    return term.levels


def _collapsed(likelihood: Likelihood, point: Floats, value: float) -> Solution:
    found = Solution.unconverged(likelihood, point, value, Status.BESIDE_COLLAPSE)
    culprits = likelihood.logarithmic & (abs(point - likelihood.parameters.start) > COLLAPSED)
    found.status[likelihood.parameters.entries_of(culprits)] = Status.COLLAPSE
    return found


def _if_regular(
    likelihood: Likelihood, guess: Floats, bases: Floats | None = None
) -> Solution | None:
    tolerance = _STALENESS**2 * likelihood.counts.rows
    state = minimize(likelihood, guess[None], bases, steps=8, tolerance=tolerance)
    found = take(if_regular(likelihood, state), 0)
    return found if found.is_regular else None


def _if_explained(likelihood: Likelihood, state: LevelState) -> Solution | None:
    """The maximum with flat directions and runaways held, if there are any and the rest is regular.

    Along those, the usual diagnosis would refit the levels thousands of times.
    """
    levels, parameters = levels_of(likelihood), likelihood.parameters
    guess, flat = state.point[-parameters.size :], _flat_directions(levels, state)
    held = pivots_of(flat[None])[0]
    axes, is_fading, further = _fading_directions(levels, state, ~held)
    held |= pivots_of((axes[:, is_fading] / norm(axes).clip(1e-300)[:, None])[None])[0]
    if not held.any():
        return None
    found = take(holding(likelihood, guess[None], held[None]), 0)
    if not found.is_regular:
        return None
    is_flat = parameters.entries_of(any_in_row(moves_with_flat(flat, abs(flat).max(axis=0))))
    fading, regular = (
        norm(parameters.jacobian(guess, axes[:, at])) for at in (is_fading, ~is_fading)
    )
    runs_away = parameters.entries_of(norm(axes[:, is_fading]) > norm(axes[:, ~is_fading])) | (
        fading > regular
    )
    status = classify(is_flat, runs_away, nears_edge(parameters, guess, further))
    return found._replace(status=status)


def _fading_directions(
    levels: LevelFits, state: LevelState, free: Bools
) -> tuple[Floats, Bools, Floats]:
    """Find the directions that lose curvature over a Newton step.

    Returns axes one standard error long, which of them lose it, and where the step ends.
    """
    rows, curvature = levels.rows, levels.curvature(state)
    scale = np.sqrt(abs(curvature.corner.diagonal())).clip(1e-300)
    axes = (np.eye(len(free)) / scale)[:, free]

    def hessian(at: Derivatives, response: Floats) -> Floats:
        return np.nan_to_num(rows.hessian_along(at, np.vstack([response @ axes, axes])))

    sizes, turn = np.linalg.eigh(hessian(state.at, curvature.response))
    axes = axes @ turn / np.sqrt(abs(sizes)).clip(1e-15)
    directions = np.vstack([curvature.response @ axes, axes])
    further = levels.final_point(state) - directions @ (state.gradient @ directions)
    at = rows.derivatives(further)
    ratios, turn = np.linalg.eigh(hessian(at, rows.curvature(at).response))
    return axes @ turn, (ratios > 0) & (GROWTH * ratios < 1), further[len(rows.layout) :]


def _diagnosed(likelihood: Likelihood, guess: Floats) -> Solution:
    """The usual search and diagnosis, with the levels refitted at every point that they try."""
    levels, start = levels_of(likelihood), likelihood.parameters.start
    value, counter = likelihood.at(guess), levels.rows.term.counter
    levels.tolerance, levels.most_rows = (
        _IN_DIAGNOSIS,
        counter.rows + _MOST_PASSES * len(levels.rows.rows),
    )
    try:
        found = diagnose(
            maximize(likelihood, start, WarmStart(guess), Monitor(start)), Monitor(start)
        )
    except InputError:
        found = None
    is_complete, levels.most_rows = counter.rows <= levels.most_rows, np.inf
    if found and is_complete and np.isfinite(found.value):
        return found
    return Solution.unconverged(likelihood, guess, value, Status.LOST)


def _flat_directions(levels: LevelFits, state: LevelState) -> Floats:
    """Straight lines along which the value stays the same, in units of each one's curvature."""
    curvature = levels.curvature(state)
    scale = np.sqrt(abs(curvature.diagonal()[len(levels.rows.layout) :]))[:, None]
    scale[scale == 0] = 1.0
    sizes, axes = np.linalg.eigh(
        np.nan_to_num(curvature.schur.matvec(np.eye(len(scale))) / scale / scale.T)
    )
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
