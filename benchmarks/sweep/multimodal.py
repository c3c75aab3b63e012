"""Problems with several maxima, from starts that lead Newton's method to a lower one."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.scipy import stats
from scipy import stats as sp

import mle_jax as mle
from benchmarks.sweep.cases import Answer, Case, Rng, Unsuitable, size, solved, unit


def _highest(grid: np.ndarray, heights: np.ndarray) -> float:
    """The best point of a grid, if it is inside and no other peak comes close."""
    is_peak = (heights[1:-1] > heights[:-2]) & (heights[1:-1] > heights[2:])
    others = np.sort([heights[0], heights[-1], *heights[1:-1][is_peak]])
    if others[-1] - others[-2] < 0.01 or heights.argmax() in (0, len(grid) - 1):
        raise Unsuitable
    return grid[heights.argmax()]


def two_dispersions(rng: Rng) -> Case:
    """Small counts that vary widely, and a few large ones that barely do."""
    group = np.repeat([0, 1], [rng.integers(15, 40), rng.integers(3, 8)])
    y = np.where(
        group, rng.poisson(1000 * unit(rng, 0.7), len(group)), rng.geometric(0.2, len(group)) - 1
    )
    means = np.bincount(group, y) / np.bincount(group)

    def logs(log_dispersion: Any, means: np.ndarray = means) -> np.ndarray:
        count = np.exp(-log_dispersion)
        return sp.nbinom.logpmf(y, count, count / (count + means[group]))

    grid = np.linspace(-14, 3, 500)
    best = _highest(grid, logs(grid[:, None]).sum(axis=1))
    return Case(
        lambda p, row: mle.dist.negative_binomial.logpmf(
            row[1], p["means"][row[0]], p["dispersion"]
        ),
        (group, y),
        {"means": mle.positive(means), "dispersion": mle.positive(unit(rng, 1))},
        solved(lambda t: logs(t[0]), [best], lambda t: {"dispersion": np.exp(t[0])}),
    )


def clumped_cauchy(rng: Rng) -> Case:
    scale, centres = unit(rng, 4), rng.uniform(-20, 20, 3)
    z = rng.normal(centres.repeat(rng.integers(2, 9, 3)), 0.5)
    grid = np.linspace(-30, 30, 6001)
    best = _highest(grid, sp.cauchy.logpdf(z, grid[:, None]).sum(axis=1))
    return Case(
        lambda p, y: stats.cauchy.logpdf(y, p["loc"], p["scale"]),
        z * scale,
        {"loc": scale * z.mean(), "scale": mle.fixed(scale)},
        solved(lambda t: sp.cauchy.logpdf(z, t[0]), [best], lambda t: {"loc": scale * t[0]}),
    )


def seasonal_phase(rng: Rng) -> Case:
    t, height = rng.uniform(0, 20, size(rng)), unit(rng, 3)
    z = np.cos(t - rng.uniform(0.3, 6)) + 0.4 * rng.normal(size=len(t))
    waves = np.c_[np.cos(t), np.sin(t)]
    a, b = np.linalg.lstsq(waves, z)[0]
    if abs(np.arctan2(b, a)) < 0.05:
        raise Unsuitable
    return Case(
        lambda p, row: stats.norm.logpdf(row[1], p["size"] * jnp.cos(row[0] - p["phase"]), p["sd"]),
        (t, z * height),
        {
            "size": mle.positive(height),
            "phase": mle.bounded(rng.uniform(0.1, 6.2), 0, 2 * np.pi),
            "sd": mle.positive(height),
        },
        Answer({"size": height * np.hypot(a, b), "phase": np.arctan2(b, a) % (2 * np.pi)}),
    )


FAMILIES = [two_dispersions, clumped_cauchy, seasonal_phase]
