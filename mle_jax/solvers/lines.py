"""Reading the shape of an objective from its values alone, with no scale assumed."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mle_jax.likelihood import LOG_STRIDE, Objective, rounding
from mle_jax.linalg import along, in_basis, norm
from mle_jax.results import Floats

# A logarithm beyond this stands for a number that loses digits when it is added to 1.
_EXTREME_LOG = 12.0


class Change(NamedTuple):
    """Where a function first leaves a band around 0, and its value there.

    `rise` is inf where the function stops being finite, and inside the band if it never left.
    """

    distance: float
    rise: float


def _first_change(
    objective: Objective, point: Floats, value: float, axis: int, sign: int, band: float
) -> Change:
    """Search one way along a coordinate for `band < |rise| < 2 * band`.

    Any fall below the band ends the search.
    """
    unit, size = np.arange(len(point)) == axis, abs(point[axis]) or 1.0
    guess, limit, stride = 1e-3 * size, 1e15 * max(size, 1.0), np.inf
    if objective.logarithmic[axis]:
        guess, limit, stride = 1e-3, 10.0, LOG_STRIDE

    def rise(distance: float) -> float:
        return finite_or_inf(objective.at(point + sign * distance * unit) - value)

    inside, distance = 0.0, guess
    while abs(change := rise(distance)) <= band and distance < limit:
        inside, distance = distance, min(8 * distance, distance + stride, limit)
    for _ in range(80):
        if change <= 2 * band or distance - inside < 1e-12 * distance:
            break
        middle = (inside + distance) / 2
        if not inside:
            # Guess as if the rise were quadratic, which saves most of the halvings.
            middle = distance * float(np.clip(np.sqrt(1.4 * band / change), 1e-3, 0.7))
        if abs(there := rise(middle)) <= band:
            inside = middle
        else:
            distance, change = middle, there
    return Change(distance, change)


def finite_or_inf(value: float) -> float:
    return value if np.isfinite(value) else np.inf


def widths(objective: Objective, point: Floats, band: float = 0.5) -> Floats:
    """How far each coordinate alone must move to change the value by about `band`."""
    value = objective.at(point)
    band = max(band, 1e4 * rounding(value))
    distances = np.where(objective.logarithmic | (point == 0), 1.0, abs(point))
    for axis in range(len(point)):
        changes = [_first_change(objective, point, value, axis, sign, band) for sign in (-1, 1)]
        # Next to the boundary of the support, take the scale from the other side.
        smooth = [change.distance for change in changes if band < abs(change.rise) < np.inf]
        bounded = [change.distance for change in changes if change.rise == np.inf]
        distances[axis] = min(smooth, default=max(bounded, default=distances[axis]))
    return distances


def noise(objective: Objective, point: Floats) -> float:
    """The rounding error in the value at one point, as `noises` measures it."""
    return float(noises(objective, point[None])[0])


def noises(objective: Objective, points: Floats) -> Floats:
    """The rounding error in each value: what a cubic leaves unexplained over a minute distance."""
    logarithmic = objective.logarithmic
    mix = np.random.default_rng(0).uniform(1, 2, points.shape[1])
    errors = _roughness(objective, points, np.where(logarithmic, 6e-11, 6e-13 * abs(points)) * mix)
    if (is_extreme := logarithmic & (abs(points) > _EXTREME_LOG)).any():
        # A tiny number added to an ordinary one changes the sum in steps, which only a longer nudge
        # reveals. Unlike the roughness of a kink or a curve, they do not grow with the nudge.
        rough = [_roughness(objective, points, is_extreme * mix * 30.0**-k) for k in (4, 3, 2, 1)]
        errors = np.max([errors, *(less * (more < 5 * less) for less, more in pairwise(rough))], 0)
    return errors


def _roughness(objective: Objective, points: Floats, nudges: Floats) -> Floats:
    """The standard deviation of the values about a cubic, within a nudge of each point."""
    # At even spacing, rounding errors can line up and look smooth.
    jitter = np.random.default_rng(0).uniform(-0.05, 0.05, 14)
    offsets = np.append(0.0, np.linspace(-1, 1, 14) + jitter)
    fits = np.arange(len(points)).repeat(len(offsets))
    moved = points[fits] + np.tile(offsets, len(points))[:, None] * nudges[fits]
    values = objective.only(fits).value(moved).reshape(len(points), -1)
    is_finite, floors = np.isfinite(values), np.nan_to_num(rounding(values[:, 0]), posinf=0.0) / 4
    firsts = np.take_along_axis(values, is_finite.argmax(axis=1)[:, None], axis=1)
    changes, counts = np.where(is_finite, values - firsts, 0.0), is_finite.sum(axis=1)
    cubics = np.linalg.qr(np.vander(offsets, 4) * is_finite[..., None])[0]
    residuals = changes - along(cubics, in_basis(cubics, changes))
    return np.maximum(floors, np.where(counts < 6, 0.0, norm(residuals) / abs(counts - 4) ** 0.5))
