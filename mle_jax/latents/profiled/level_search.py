"""Newton's method on the levels of factors, with the shared coordinates held or not."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from mle_jax.latents.profiled.indexed_rows import IndexedRows
from mle_jax.latents.profiled.passes import Derivatives
from mle_jax.likelihood.objective import LOG_STRIDE, rounding
from mle_jax.linalg import BlockCurvature
from mle_jax.results import Bools, Floats

# The search is done at this decrement, in squared standard errors. A level that runs away then has
# as little left to gain.
TOLERANCE = 1e-9
# A scale has collapsed if the search fails after its logarithm went so far, or goes twice as far.
COLLAPSED = 14.0
# This decrement is accepted where rounding stops all progress.
AT_WORST = 1e-6
_MOST_STEPS, _MOST_HALVINGS = 150, 30
# A Hessian is used again as long as each step shrinks the decrement by this factor.
_CONTRACTION = 25
# These bound the step of a level, in its factor's own units: at first, and after many good steps.
_FIRST_REACH, _MOST_REACH = 2.0, 1e3


class LevelState(NamedTuple):
    """Where the search ended.

    Attributes:
        curvature: The last Hessian, which may be damped and some steps old.
        decrement: Twice the fall in the loss that one more step would bring.
    """

    point: Floats
    at: Derivatives
    gradient: Floats
    curvature: BlockCurvature
    decrement: float

    @property
    def value(self) -> float:
        return self.at.loss - self.decrement / 2


def search_levels(
    rows: IndexedRows,
    point: Floats,
    curvature: BlockCurvature | None = None,
    tolerance: float = TOLERANCE,
    logarithmic: Bools | None = None,
    on_step: Callable[[Floats, float], None] = lambda point, value: None,
) -> LevelState | None:
    """Find a stationary point of the levels, or return None if the search fails.

    Given `logarithmic`, the shared coordinates move too. The search then also ends where a scale
    has all but vanished, with a decrement that is not small.
    """
    at, reach, levels = rows.derivatives(point), _FIRST_REACH, len(rows.layout)
    start, last, gain = point, np.inf, np.inf

    def newton_step(curvature: BlockCurvature) -> tuple[Floats, float]:
        step, moving = np.zeros_like(point), slice(levels if logarithmic is None else None)
        solver = curvature.inner if logarithmic is None else curvature
        step[moving] = -solver.solve(gradient[moving, None])[:, 0]
        return step, float(-gradient @ step)

    def collapsed(distance: float) -> LevelState | None:
        if logarithmic is None or not (abs(point - start)[logarithmic] > distance).any():
            return None
        return LevelState(point, at, gradient, rows.curvature(at), decrement)

    for _ in range(_MOST_STEPS):
        if not np.isfinite(at.loss + (gradient := rows.gradient(at)).sum()):
            return None
        on_step(point, at.loss)
        step, decrement = (point, np.inf) if curvature is None else newton_step(curvature)
        if curvature is None or not decrement < max(tolerance, last / _CONTRACTION):
            curvature = rows.curvature(at, partial(_damping, rows, gradient[:levels], reach))
            step, decrement = newton_step(curvature)
        slack = 10 * rounding(at.loss)
        if not decrement > tolerance or (gain < slack and decrement > last / 2):
            state = LevelState(point, at, gradient, curvature, decrement)
            return state if decrement < AT_WORST else collapsed(COLLAPSED)
        if vanished := collapsed(2 * COLLAPSED):
            return vanished
        longest = 0.0 if logarithmic is None else abs(step[logarithmic]).max(initial=0.0)
        length = LOG_STRIDE / max(longest, LOG_STRIDE)
        for _ in range(_MOST_HALVINGS):
            trial = rows.derivatives(point + length * step)
            if trial.loss < at.loss - 1e-4 * length * decrement + slack:
                break
            length, reach, curvature = length / 2, reach / 3, None
        else:
            return collapsed(COLLAPSED) if decrement > AT_WORST else None
        point, at, last, gain = point + length * step, trial, decrement, at.loss - trial.loss
        reach = float(np.clip(2 * reach, 1 / _MOST_REACH, _MOST_REACH))
    return None


def _damping(rows: IndexedRows, gradient: Floats, reach: float, diagonal: Floats) -> Floats:
    """The least ridge that keeps each level's own step within a radius.

    A level with little curvature would otherwise leap. The radius is in units of one row's standard
    error, plus the mean step of the factor's levels.
    """
    kinds, sizes = rows.layout.kinds, abs(gradient)
    curvatures = np.bincount(kinds, abs(diagonal))
    radii = np.sqrt(len(rows.rows) / curvatures) + np.bincount(kinds, sizes) / curvatures
    wanted = np.nan_to_num(sizes / (reach * radii[kinds]))
    return np.copysign((wanted - abs(diagonal)).clip(0), diagonal)
