"""Reaching a minimum that Newton's method cannot: at a kink, or against a wall of the support."""

from itertools import islice

import numpy as np

from mle_jax.likelihood import Objective, rounding
from mle_jax.optimize.driver import Listener
from mle_jax.optimize.lines import finite_or_inf, widths
from mle_jax.optimize.quasi_newton import descend
from mle_jax.results import Floats

_RESTARTS = 8


def grind(objective: Objective, point: Floats, listener: Listener) -> tuple[Floats, bool]:
    """The best point reachable without curvature, and whether restarts stopped improving on it."""
    rng, value = np.random.default_rng(0), objective.at(point)
    for _ in range(_RESTARTS):
        before, lengths = value, widths(objective, point)
        for stage in islice(descend(objective, point, lengths), 200 + 100 * len(point)):
            point, value = stage.point, stage.value
        nearby = point + 1e-6 * lengths * rng.standard_normal((8 + 2 * len(point), len(point)))
        if len(point) > 1 and not np.isfinite(objective.value(nearby)).all():
            point, value = _along_walls(objective, point, value, lengths, rng)
        listener(point, value)
        if before - value < 1e-7 + 100 * rounding(value):
            return point, True
    return point, False


def _along_walls(
    objective: Objective, point: Floats, value: float, lengths: Floats, rng: np.random.Generator
) -> tuple[Floats, float]:
    """A (1+1) evolution strategy that learns the walls from the trials that cross them.

    A gradient knows nothing of a wall, so it stops at the first one. The update is that of Arnold
    and Hansen, "A (1+1)-CMA-ES for constrained optimisation" (2012).
    """
    size = len(point)
    axes, path, success = np.diag(lengths), np.zeros(size), 2 / 11
    reach, wall = 1.0, np.zeros(size)
    recent = [np.inf, value]
    for _ in range(2000 * size**2):
        draw = rng.standard_normal(size)
        trial = point + reach * (axes @ draw)
        found = finite_or_inf(objective.at(trial))
        if found == np.inf:
            wall += (draw - wall) / (size + 2)
            axes -= 0.1 / (size + 2) * np.outer(axes @ wall, wall) / (wall @ wall)
            continue
        success += (float(found < value) - success) / 12
        reach *= np.exp((success - 2 / 11) / (9 / 11) / (1 + size / 2))
        if abs(found - value) < 1e-11 + rounding(value):
            recent.append(found)
            if len(recent) > 10:
                break
        if found < value:
            point, value = trial, found
            rate, learning = 2 / (size + 2), 2 / (size**2 + 6)
            path = (1 - rate) * path + np.sqrt(rate * (2 - rate)) * draw
            grown = np.sqrt(1 + learning * (path @ path) / (1 - learning)) - 1
            axes = np.sqrt(1 - learning) * (
                axes + grown * np.outer(axes @ path, path) / (path @ path)
            )
    return point, value
