"""Drawing profile curves and confidence regions from computed deviances."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from mle_jax.lazy import scipy_special
from mle_jax.report.plots.axes import get_axes, literal
from mle_jax.results import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_profile(
    grid: Floats, deviance: Floats, ends: Floats, level: float, label: str, ax: "Axes | None"
) -> "Axes":
    """Plot the profile's fall from the maximum, with the cutoff and the interval that it gives."""
    ax = get_axes(ax)
    ax.plot(grid, deviance)
    cutoff = scipy_special.chdtri(1, 1 - level)
    name = f"{100 * level:g}% interval: {ends[0]:.4g} to {ends[1]:.4g}"
    ax.axhline(cutoff, color="gray", linestyle="--", linewidth=0.8, label=name)
    ax.vlines(ends[np.isfinite(ends)], 0, cutoff, color="gray", linestyle=":", linewidth=0.8)
    ax.set(xlabel=literal(label), ylabel="profile χ² statistic", ylim=(0, None))
    ax.legend(loc="upper center")
    return ax


def plot_contour(
    grids: Sequence[Floats],
    deviance: Floats,
    estimates: Floats,
    levels: Sequence[float],
    labels: Sequence[str],
    ax: "Axes | None",
) -> "Axes":
    """Plot joint confidence regions. `deviance` has a row for each y and a column for each x."""
    from scipy.interpolate import RectBivariateSpline

    ax = get_axes(ax)
    cutoffs = scipy_special.chdtri(2, 1 - np.array(levels))
    # A likelihood is near quadratic, so a spline draws smooth curves from a coarse grid.
    if np.isfinite(deviance).all() and deviance.max() < 1e3 * cutoffs[-1]:
        fine = [np.linspace(grid[0], grid[-1], 200) for grid in grids]
        grids, deviance = fine, RectBivariateSpline(*grids[::-1], deviance)(*fine[::-1])
    lines = ax.contour(*grids, deviance, levels=cutoffs, colors="C0")
    ax.clabel(
        lines, fmt={cut: f"{100 * level:g}%" for cut, level in zip(cutoffs, levels, strict=True)}
    )
    ax.plot(*estimates, "+", color="C0")
    ax.set(xlabel=literal(labels[0]), ylabel=literal(labels[1]))
    return ax


def plot_limit(
    sizes: Floats, curves: Floats, limit: float, level: float, label: str, ax: "Axes | None"
) -> "Axes":
    """Draw CLs against the signal's size: observed in column 0, and then the five expected."""
    ax = get_axes(ax)
    observed, *expected = curves.T
    for band, colour in ((2, "gold"), (1, "limegreen")):
        name = f"expected ± {band} sd"
        ax.fill_between(sizes, expected[2 - band], expected[2 + band], color=colour, label=name)
    ax.plot(sizes, expected[2], "k--", label="expected")
    ax.plot(sizes, observed, "k", label="observed")
    ax.axhline(1 - level, color="red", linewidth=0.8, label=f"{100 * level:g}% limit: {limit:.4g}")
    ax.set(xlabel=literal(label), ylabel="CLs", xlim=sizes[[0, -1]], ylim=(0, 1))
    ax.legend()
    return ax
