"""Following a long, curved valley by Newton refits, onward or back toward the start."""

import numpy as np

from mle_jax.diagnostics.path import NARROWEST_BAND, Origin
from mle_jax.diagnostics.walk import Finding
from mle_jax.likelihood import Objective, Pinned
from mle_jax.results import Bools, Floats
from mle_jax.solvers import LOG_STRIDE, minimize, noise

_FAR = 1e4
_DEEP = 22.0
_HALVING = np.log(2)


def onward(objective: Objective, behind: Floats, point: Floats, axis: int) -> Floats:
    """Carry a gain along one coordinate further, in strides that double while they help."""
    value = objective.at(point)
    for _ in range(60):
        change = 2 * (point - behind)
        longest = abs(change[objective.logarithmic]).max(initial=LOG_STRIDE)
        reached, found = _refitted(objective, point + change * LOG_STRIDE / longest, axis)
        if not value - found > 1e-9 + 30 * noise(objective, reached):
            break
        behind, point, value = point, reached, found
    return point


def retreat(objective: Objective, point: Floats, start: Floats) -> Floats:
    """The point, with its most extreme logarithm drawn back as far as costs nothing.

    A search that approaches a limit ends where rounding is at its worst.
    """
    travel = (point - start) * objective.logarithmic
    axis = int(abs(travel).argmax())
    if abs(travel[axis]) < _DEEP:
        return point
    inward = -np.sign(travel) * (np.arange(len(point)) == axis)
    trail = [(point, objective.at(point))]
    for depth in range(int(abs(travel[axis])), 0, -1):
        trail.append(_refitted(objective, trail[-1][0] + inward, axis))
        # Near the limit, a rise may be only rounding, so do not stop there.
        if depth < _DEEP and not trail[-1][1] < trail[0][1] + 0.05:
            break
    lowest = min(value for _, value in trail)
    return [reached for reached, value in trail if value <= lowest + NARROWEST_BAND / 10][-1]


def runaway_behind(origin: Origin, allowed: Bools) -> list[tuple[int, Finding]]:
    """A runaway, if the coordinate that has grown most costs more and more to shrink again.

    This far out the valley is too narrow for a walk, which would take it for level or broken.
    """
    origins = np.where(origin.start == 0, 1.0, abs(origin.start))
    growth = abs(origin.point) / origins * (allowed & ~origin.objective.logarithmic)
    if growth.max() < _FAR:
        return []
    axis, logarithmic = int(growth.argmax()), origin.objective.logarithmic
    # On a log scale, parameters that run away together lie on a straight line.
    point = origin.point
    tangent = np.where(np.arange(len(point)) == axis, -np.sign(point), 0.0)
    here, stride = np.where(logarithmic, point, np.arcsinh(point / origins)), 1e-7
    halvings: list[tuple[Floats, float]] = []
    while abs(point[axis]) > origins[axis] and (not halvings or halvings[-1][1] < 0.05):
        guess = here + stride * tangent
        guess = np.where(logarithmic, guess, origins * np.sinh(guess))
        point, value = _refitted(origin.objective, guess, axis)
        here, before = np.where(logarithmic, point, np.arcsinh(point / origins)), here
        tangent, rise = (here - before) / stride, value - origin.value
        if not (-origin.band < rise < (np.inf if halvings else 1e-3 + origin.band)):
            return []
        if stride == _HALVING:
            halvings.append((point, rise))
        stride = min(10 * stride, _HALVING)
    is_gradual = sum(1e-3 < rise < 0.05 for _, rise in halvings) >= 3 and halvings[-1][1] >= 0.05
    return [(axis, Finding("runaway", (halvings[1][0],)))] if is_gradual else []


def _refitted(objective: Objective, point: Floats, axis: int) -> tuple[Floats, float]:
    free = np.arange(len(point)) != axis
    if not free.any():
        return point, objective.at(point)
    part = Pinned(objective, point[None], free)
    state = minimize(part, point[None, free], steps=100)
    return part.points(state.point)[0], state.value[0]
