"""Finding where a density has its mass. Its logarithm has a slope even far from there."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mle_jax.quadrature.supports import Support
from mle_jax.results import Array

# The first points lie at these distances from each end of the support, and from 0.
_DISTANCES = 10.0 ** np.r_[-30:-5:6, -4:9, 12:31:6]
# Each round tries new points at these fractions of a bracket.
_FRACTIONS = np.arange(1, 9) / 9
_MOST_ROUNDS = 40
# A bracket is about as wide as its peak once its ends are at most this many nats lower.
_DROP = 1.0


class _Bracket(NamedTuple):
    """The highest point so far between its neighbours, and the heights of the three."""

    points: Array
    heights: Array

    @staticmethod
    def around(best: Array, points: Array, heights: Array) -> "_Bracket":
        """Bracket the point numbered `best`. A side without a neighbour ends at that point."""
        sides = [jnp.where(s * points > s * points[best], s * points, jnp.inf) for s in (-1, 1)]
        left, right = (jnp.where(side.min() < jnp.inf, side.argmin(), best) for side in sides)
        chosen = jnp.stack([left, best, right])
        return _Bracket(points[chosen], heights[chosen])


def find_peaks(
    log_density: Callable[[Array], Array], support: Support, hints: Array, count: int
) -> tuple[Array, Array]:
    """The places of the highest peaks in rising order, and their widths. Some may repeat.

    `log_density` takes a vector. `hints` are numbers where a narrow peak may lie.
    """
    low, high, is_discrete = support

    def measured(points: Array) -> tuple[Array, Array]:
        points = jnp.clip(jnp.round(points) if is_discrete else points, low, high)
        # On a log scale from each end, even a density that is infinite there has its peak inside.
        heights = log_density(points)
        for gap in [points - low] * (low > -np.inf) + [high - points] * (high < np.inf):
            heights += jnp.log(gap)
        return points, jnp.where(jnp.isnan(heights), -jnp.inf, heights)

    def is_wide(state: tuple[_Bracket, Array]) -> Array:
        (points, heights), rounds = state
        is_steep = (jnp.isfinite(heights) & (heights < heights[1] - _DROP)).any()
        is_steep |= jnp.isneginf(heights[::2]).all()
        finest = 2 if is_discrete else 8 * jnp.finfo(points.dtype).eps * abs(points[1])
        is_open = jnp.isfinite(heights[1]) & (points[2] - points[0] > finest)
        return is_steep & is_open & (rounds < _MOST_ROUNDS)

    def narrowed(state: tuple[_Bracket, Array]) -> tuple[_Bracket, Array]:
        bracket, rounds = state
        left, _, right = bracket.points
        new = measured(left + (right - left) * _FRACTIONS.astype(left.dtype))
        points, heights = map(jnp.append, bracket, new)
        return _Bracket.around(heights.argmax(), points, heights), rounds + 1

    def refined(best: Array) -> tuple[Array, Array]:
        start = _Bracket.around(best, points, heights), 0
        left, peak, right = jax.lax.while_loop(is_wide, narrowed, start)[0].points
        return peak, (right - left) / 2

    points, heights = measured(jnp.append(_first_points(support).astype(hints.dtype), hints))
    if count == 1:
        peak, width = refined(heights.argmax())
        return peak[None], width[None]
    around = jax.vmap(_Bracket.around, (0, None, None))(jnp.arange(len(points)), points, heights)
    is_first = ~jnp.tril(points[:, None] == points, -1).any(axis=1)
    is_peak = is_first & (heights >= around.heights.max(axis=1))
    tops, chosen = jax.lax.top_k(jnp.where(is_peak, heights, -jnp.inf), count)
    peaks, widths = jax.vmap(refined)(jnp.where(tops > -jnp.inf, chosen, chosen[0]))
    return jnp.sort(peaks), widths[peaks.argsort()]


def _first_points(support: Support) -> np.ndarray:
    """Points at every scale inside the support, from which the search for peaks starts."""
    low, high, is_discrete = support
    near = _DISTANCES * (1.0 if is_discrete or np.isinf(high - low) else (high - low) / 2)
    inward = np.r_[low + near, high - near, (low + high) / 2 if high - low < np.inf else 0.0]
    points = np.r_[inward, np.r_[-_DISTANCES, _DISTANCES] if low < 0 < high else []]
    points = np.unique(points.round() if is_discrete else points)
    return points[(low < points) & (points < high)]
