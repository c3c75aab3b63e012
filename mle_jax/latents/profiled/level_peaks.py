"""Looking for higher peaks of each level, as a heavy-tailed density has around its outliers.

Each row belongs to one level of a factor, so one pass tries a move of all its levels.
"""

from functools import partial

import numpy as np

from mle_jax.latents.profiled.indexed_rows import IndexedRows
from mle_jax.latents.profiled.level_search import LevelState, search_levels
from mle_jax.results import Floats

# Each level is tried at these distances on both sides, in standard errors of one row.
_DISTANCES = np.geomspace(0.2, 300, 45)
# A peak counts if it is `_GAIN` nats higher. A point up to `_NEAR` nats lower may lie beside one.
_GAIN, _NEAR = 1e-4, 3.0


def higher_levels(rows: IndexedRows, state: LevelState) -> Floats | None:
    """A point with some levels on higher peaks, if any are found."""
    point, in_each = state.point, rows.passes.downloaded(state.at.in_each)
    for number, (factor, owner) in enumerate(zip(rows.layout.factors, rows.owners, strict=True)):
        curvatures = factor.scaled(factor.scaled(in_each[owner, owner]))
        # Where every row curves the right way, no row pulls toward a peak of its own.
        if curvatures.min() < -1e-9 * curvatures.max():
            point = _best_peaks(rows, point, number, abs(curvatures).mean() ** -0.5)
    return None if point is state.point else point


def _best_peaks(rows: IndexedRows, point: Floats, number: int, unit: float) -> Floats:
    """The point with each of a factor's levels on the highest peak that a scan finds."""
    factor, heights = rows.layout.factors[number], partial(rows.passes.level_logs, number=number)

    def moved(offsets: Floats | float) -> Floats:
        shifted = point.copy()
        shifted[factor.columns] += offsets
        return shifted

    current = heights(point)
    best, offsets = current - _NEAR, np.zeros_like(current)
    for side in (-unit, unit):
        last = current
        for offset in side * _DISTANCES:
            # Only a rise after a fall leads to another peak.
            is_better = (here := heights(moved(offset))) > np.maximum(best, last)
            best[is_better], offsets[is_better], last = here[is_better], offset, here
    if not offsets.any() or not (other := search_levels(rows, moved(offsets))):
        return point
    is_higher = (offsets != 0) & (heights(other.point) > current + _GAIN)
    return moved(is_higher * (other.point - point)[factor.columns]) if is_higher.any() else point
