"""Change points and thresholds: entries in which the likelihood is a step function."""

from typing import NamedTuple

import numpy as np

from mle_jax.likelihood import Likelihood, Pinned, rounding
from mle_jax.results import Bools, Floats, Ints, any_in_row
from mle_jax.runtime import POINTS_A_LINE
from mle_jax.solvers.newton.driver import minimize
from mle_jax.solvers.solution import LEVEL

# One round divides at most this many intervals times rows. Up to 2,000 rows that is all of them.
_WORK_A_ROUND = 4e6
_FEWEST_INTERVALS = 32
_PARTS = 4
# All steps may hide in one interval. So dividing goes on until there are no digits left, or this
# many divisions in a row have shown no new step.
_PATIENCE = 2000
# The smooth coordinates are refitted at no more than this many of the likeliest splits.
_REFITS = 128


class Splits(NamedTuple):
    """The stretches of one entry over which the likelihood is constant, in rising order.

    Attributes:
        lows: A value of the entry just below each stretch.
        highs: A value of the entry just above each stretch.
        points: The middle of each stretch, in free coordinates.
        values: The negative log-likelihood there.
    """

    lows: Floats
    highs: Floats
    points: Floats
    values: Floats


def without_gradient(likelihood: Likelihood, points: Floats) -> Bools:
    """The coordinates whose derivative is exactly 0 at all of these points."""
    values, gradients = likelihood.value_and_grad(points)
    return ~any_in_row(gradients[np.isfinite(values)].T)


def best_splits(likelihood: Likelihood, point: Floats, held: Bools) -> tuple[Floats, Bools]:
    """The best point over the splits of the `held` coordinates, and those that have steps."""
    entries = np.flatnonzero(likelihood.parameters.entries_of(held))
    has_steps, value = np.zeros_like(held), likelihood.at(point)
    for _ in range(10):
        before = value
        for entry in entries.tolist():
            splits = profile_over_splits(likelihood, point, entry)
            if len(splits.values) < 2:
                continue
            has_steps |= likelihood.parameters.coordinates_of(entry)
            if splits.values.min() < value + 1e-9:
                point, value = splits.points[splits.values.argmin()], splits.values.min()
        if before - value < LEVEL:
            break
    return point, has_steps


def profile_over_splits(likelihood: Likelihood, point: Floats, entry: int) -> Splits:
    """The splits of one entry, with the smooth coordinates refitted at the likeliest of them."""
    splits = _splits(likelihood, point[None], entry)
    if len(splits.values) < 2:
        return splits
    held = without_gradient(likelihood, splits.points[:: max(1, len(splits.points) // 4)])
    if not held[likelihood.parameters.coordinates_of(entry)].all():
        # The likelihood is level here, but has a slope elsewhere, so it is no step function.
        return Splits(*(array[:0] for array in splits))
    if held.all():
        return splits
    if len(splits.values) > _REFITS:
        # Only a few are refitted. Each other split takes its smooth coordinates from the nearest.
        spread = np.linspace(0, len(splits.values) - 1, _REFITS // 2).astype(int)
        splits = _splits(likelihood, _refit(likelihood, splits, spread, held), entry)
    _refit(likelihood, splits, np.argsort(splits.values)[:_REFITS], held)
    return splits


def _refit(likelihood: Likelihood, splits: Splits, chosen: Ints, held: Bools) -> Floats:
    """Improve some splits in place. Returns their points."""
    rest = Pinned(likelihood, splits.points[chosen], ~held)
    state = minimize(rest, rest.anchors[:, ~held], steps=40, tolerance=1e-9)
    # A side with a row or two can make the likelihood unbounded, which is no estimate.
    ended = state.decrement < 1e-6
    splits.points[chosen[ended]] = rest.points(state.point)[ended]
    splits.values[chosen[ended]] = state.value[ended]
    return splits.points[chosen]


def _intervals(likelihood: Likelihood) -> int:
    """How many intervals one round may divide."""
    return int(np.clip(_WORK_A_ROUND / likelihood.n, _FEWEST_INTERVALS, 2000))


def _splits(likelihood: Likelihood, anchors: Floats, entry: int) -> Splits:
    """Find the splits of one entry, by dividing the intervals whose ends differ in value.

    All other entries are those of the nearest of some `anchors`, which are in rising order.
    """
    parameters = likelihood.parameters
    entries = parameters.values(anchors)
    anchored = entries[:, entry]

    def points_at(positions: Floats) -> Floats:
        nearest = np.searchsorted((anchored[1:] + anchored[:-1]) / 2, positions)
        moved = entries[nearest]
        moved[:, entry] = positions
        return np.where(parameters.coordinates_of(entry), parameters.free(moved), anchors[nearest])

    def values_at(positions: Floats) -> Floats:
        filled = np.resize(positions, -(-len(positions) // POINTS_A_LINE) * POINTS_A_LINE)
        lines = points_at(filled).reshape(-1, POINTS_A_LINE, parameters.size)
        values = likelihood.values_on_lines(lines).ravel()[: len(positions)]
        return np.where(np.isfinite(values + points_at(positions).sum(axis=1)), values, np.inf)

    reach = (abs(anchored[0]) or 1.0) * 4.0 ** np.arange(-20, 22)
    positions = np.union1d(anchored, anchored[0] + np.append(-reach, reach))
    values, steps, idle = values_at(positions), 0, 0
    for _ in range(26):
        changes = np.flatnonzero(_differ(values))
        idle, steps = idle + steps if len(changes) <= steps else 0, len(changes)
        if not steps or idle > _PATIENCE:
            break
        lowest = np.minimum(values[changes], values[changes + 1])
        # An interval far narrower than the gap between rows is unlikely to hold another step.
        span = positions[changes[-1] + 1] - positions[changes[0]]
        is_narrow = np.diff(positions)[changes] * _PARTS * likelihood.n < span
        chosen = changes[np.lexsort([lowest, is_narrow])[: _intervals(likelihood)]]
        new = np.linspace(positions[chosen], positions[chosen + 1], _PARTS + 1)[1:-1].ravel()
        positions, order = np.unique(np.append(positions, new), return_index=True)
        values = np.append(values, values_at(new))[order]
    lasts = np.flatnonzero(np.append(_differ(values), True))
    firsts, ends = np.append(0, lasts[:-1] + 1), np.concatenate([[-np.inf], positions, [np.inf]])
    # The outermost stretches have no middle, so take a point near their one end.
    middles = (positions[firsts] + positions[lasts]) / 2
    if len(lasts) > 1:
        middles[0], middles[-1] = positions[lasts[0]], positions[firsts[-1]]
    splits = Splits(ends[firsts], ends[lasts + 2], points_at(middles), values[firsts])
    return Splits(*(array[np.isfinite(splits.values)] for array in splits))


def _differ(values: Floats) -> Bools:
    """Whether each value differs from the next."""
    finite = np.minimum(abs(values[1:]), abs(values[:-1]))
    return abs(np.nan_to_num(np.diff(values), nan=0.0)) > 10 * rounding(finite)
