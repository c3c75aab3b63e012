"""Change points and thresholds: entries in which the likelihood is a step function."""

from typing import NamedTuple

import numpy as np

from mle_jax.likelihood import Likelihood, Pinned, rounding
from mle_jax.results import Bools, Floats, any_in_row
from mle_jax.runtime import POINTS_A_LINE
from mle_jax.solvers.driver import minimize

# Rows times intervals that one round may divide. Up to 2,000 rows that is every interval.
_WORK_A_ROUND = 4e6
_FEWEST_INTERVALS = 16
_PARTS = 4
# All steps may hide in one interval. So dividing goes on until there are no digits left, or this
# many divisions in a row have shown no new step.
_PATIENCE = 2000
# Splits at which the other parameters are refitted: the best, and some spread over all.
_BEST_SHARE, _SPREAD = 8, 32


class Splits(NamedTuple):
    """The stretches of one entry over which the likelihood is constant, in rising order.

    Attributes:
        lows: A value of the entry just below each stretch.
        highs: One just above.
        points: The middle of each, in free coordinates.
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
        if before - value < 1e-6:
            break
    return point, has_steps


def profile_over_splits(likelihood: Likelihood, point: Floats, entry: int) -> Splits:
    """With the smooth coordinates refitted at the likeliest splits."""
    splits = _splits(likelihood, point, entry)
    if len(splits.values) < 2:
        return splits
    held = without_gradient(likelihood, splits.points[:: max(1, len(splits.points) // 4)])
    if not held[likelihood.parameters.coordinates_of(entry)].all():
        return Splits(*(array[:0] for array in splits))  # Level here, but no step function.
    if held.all():
        return splits
    spread = np.linspace(0, len(splits.values) - 1, _SPREAD).astype(int)
    chosen = np.union1d(np.argsort(splits.values)[: _intervals(likelihood) // _BEST_SHARE], spread)
    rest = Pinned(likelihood, splits.points[chosen], ~held)
    state = minimize(rest, rest.anchors[:, ~held], steps=40, tolerance=1e-9)
    # A side with a row or two can make the likelihood unbounded, which is no estimate.
    ended = state.decrement < 1e-6
    splits.points[chosen[ended]] = rest.points(state.point)[ended]
    splits.values[chosen[ended]] = state.value[ended]
    return splits


def _intervals(likelihood: Likelihood) -> int:
    return int(np.clip(_WORK_A_ROUND / likelihood.n, _FEWEST_INTERVALS, 2000))


def _splits(likelihood: Likelihood, point: Floats, entry: int) -> Splits:
    """Found by dividing the intervals whose ends differ in value, with all other entries held."""
    parameters = likelihood.parameters
    entries = parameters.values(point)

    def points_at(positions: Floats) -> Floats:
        moved = np.where(np.arange(len(entries)) == entry, positions[:, None], entries)
        return np.where(parameters.coordinates_of(entry), parameters.free(moved), point)

    def values_at(positions: Floats) -> Floats:
        filled = np.resize(positions, -(-len(positions) // POINTS_A_LINE) * POINTS_A_LINE)
        lines = points_at(filled).reshape(-1, POINTS_A_LINE, len(point))
        values = likelihood.values_on_lines(lines).ravel()[: len(positions)]
        return np.where(np.isfinite(values + points_at(positions).sum(axis=1)), values, np.inf)

    reach = (abs(entries[entry]) or 1.0) * 4.0 ** np.arange(-20, 22)
    positions = entries[entry] + np.concatenate([-reach[::-1], [0], reach])
    values, steps, idle = values_at(positions), 0, 0
    for _ in range(26):
        changes = np.flatnonzero(_differ(values))
        idle, steps = idle + steps if len(changes) <= steps else 0, len(changes)
        if not steps or idle > _PATIENCE:
            break
        lowest = np.minimum(values[changes], values[changes + 1])
        chosen = changes[np.argsort(lowest)[: _intervals(likelihood)]]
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
