"""Following a long, curved valley by Newton refits, outward or back toward the start."""

import numpy as np

from mle_jax.diagnostics.path import NARROWEST_BAND, Origin
from mle_jax.diagnostics.walk import Finding
from mle_jax.likelihood import Objective, Pinned
from mle_jax.results import Bools, Floats
from mle_jax.solvers import LOG_STRIDE, minimize, noise

_FAR = 64
_DOUBLINGS = 4
# In nats: how near the limit a runaway is followed.
_LEFT = 1e-3
_DEEP = 22.0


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


def runaway_from_start(origin: Origin, held: Bools) -> list[tuple[int, Finding]]:
    """A runaway, if each doubling of the coordinate that has grown most gains less than the last.

    Far out the valley is too narrow for a walk, and rounding rules. So it is followed outward.
    """
    logarithmic = origin.objective.logarithmic
    sizes = np.where(origin.start == 0, 1.0, abs(origin.start))
    growth = abs(origin.point) / sizes * (held & ~logarithmic)
    if growth.max() < _FAR:
        return []
    axis, points, values = int(growth.argmax()), [origin.start], []

    def on_logs(point: Floats) -> Floats:
        return np.where(logarithmic, point, np.arcsinh(point / sizes))

    for distance in origin.point[axis] * 0.5 ** np.arange(int(np.log2(growth.max())), 0, -1):
        # On a log scale, parameters that run away together lie on a straight line.
        guess = 2 * on_logs(points[-1]) - on_logs(points[-2 if len(points) > 2 else -1])
        guesses = np.array([np.where(logarithmic, guess, sizes * np.sinh(guess)), points[-1]])
        guesses[:, axis] = distance
        best = np.nan_to_num(origin.objective.value(guesses), nan=np.inf).argmin()
        point, value = _refitted(origin.objective, guesses[best], axis)
        points.append(point)
        values.append(value)
        gains = -np.diff(values[-_DOUBLINGS - 1 :])
        is_gradual = len(gains) == _DOUBLINGS and (np.diff(gains) < 0).all() and gains[-1] > 0
        if is_gradual and gains[0] > 10 * origin.band and abs(value - origin.value) < _LEFT:
            return [(axis, Finding("runaway", (point,)))]
    return []


def _refitted(objective: Objective, point: Floats, axis: int) -> tuple[Floats, float]:
    free = np.arange(len(point)) != axis
    if not free.any():
        return point, objective.at(point)
    part = Pinned(objective, point[None], free)
    state = minimize(part, point[None, free], steps=100)
    return part.points(state.point)[0], state.value[0]
