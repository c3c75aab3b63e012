"""The fitted density, or the fitted probabilities, over the data."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mle_jax.report.plots.axes import get_axes, literal
from mle_jax.results import Floats, InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Density: TypeAlias = Callable[[Floats], Floats]

_FEWEST_BINS, _MOST_BINS = 10, 60
_GRID_POINTS = 1000

# The axes are logarithmic once the 95th percentile is this many times as far from the 5th as the
# median is. An exponential has 4.6.
_SKEW_LIMIT = 20


class _View(NamedTuple):
    """The stretch of the axis that is drawn."""

    low: float
    high: float
    is_log: bool = False

    def spaced(self, count: int) -> Floats:
        return (np.geomspace if self.is_log else np.linspace)(self.low, self.high, count)


def plot_density(
    sample: ArrayLike,
    log_density: Callable[[NDArray[Any]], ArrayLike],
    weights: ArrayLike | None = None,
    discrete: bool | None = None,
    label: str = "",
    ax: "Axes | None" = None,
    total: float | None = None,
) -> "Axes":
    """Plot a model over its data: bars and points for counts, else a histogram and a curve.

    Very skewed positive data gets logarithmic axes. Otherwise far outliers are left out of
    view, and the legend gives their share. Heights are always relative to all of the data.

    Args:
        sample: One number for each example.
        log_density: Maps a vector of the sample's dtype to its log-densities.
        weights: One weight for each example. A negative one is subtracted from its bar.
        discrete: Whether these are counts. The default is yes if all are whole numbers.
        label: The variable's name, for the horizontal axis.
        ax: Where to draw. The default is a new figure.
        total: For an intensity, the number of events that the bars add up to.

    Returns:
        The axes.
    """
    sample = np.asarray(sample)
    values, shares = _checked(sample, weights)
    is_whole = bool(np.all(values == np.round(values)))
    if discrete and not is_whole:
        raise InputError("discrete=True needs whole numbers. Leave it out to get a histogram.")
    if discrete is None:
        # Large floats are whole only because they have no room for a fraction.
        discrete = is_whole and bool(abs(values).max() < 2**52)

    def density(points: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.exp(np.asarray(log_density(points.astype(sample.dtype)), dtype=float))

    view = _view(values, shares, discrete)
    if discrete:
        edges = _count_edges(view)
        x, fitted = _fitted_counts(density, view, edges)
    else:
        bins = min(max(math.isqrt(len(values)), _FEWEST_BINS), _MOST_BINS)
        edges = np.unique(view.spaced(bins + 1))
        x = np.unique(view.spaced(_GRID_POINTS).astype(sample.dtype)).astype(float)
        fitted = density(x)
    widths = np.diff(edges)
    heights = np.histogram(values, edges, weights=shares)[0] / widths * (total or 1)
    unseen = np.average((values < edges[0]) | (values > edges[-1]), weights=abs(shares))

    ax = get_axes(ax)
    if view.is_log:
        ax.set(xscale="log", yscale="log")
    name = f"data\n({100 * unseen:.2g}% out\nof view)" if unseen else "data"
    filled = widths * (0.85 if discrete else 1)
    ax.bar(edges[:-1] + widths / 2, heights, filled, color="gray", alpha=0.45, label=name)
    ax.plot(x, fitted, "o" if discrete else "-", markersize=4, label="fit")
    # A pole, or a tail far too thin, would flatten the bars if it set the scale.
    if view.is_log:
        ax.set_ylim(heights[heights > 0].min() / 10, heights.max() * 10)
    elif not discrete and np.any(fitted > 2 * heights.max()):
        ax.set_ylim(min(0, 1.05 * heights.min()), 2 * heights.max())
    if discrete and not view.is_log:
        ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    height = "intensity" if total else "probability" if discrete else "density"
    ax.set(xlabel=literal(label), ylabel=height)
    ax.legend()
    return ax


def _checked(sample: NDArray[Any], weights: ArrayLike | None) -> tuple[Floats, Floats]:
    """The examples that have any weight, and each one's share of it."""
    if sample.ndim != 1 or sample.dtype.kind not in "biuf" or not sample.size:
        raise InputError(
            "A density plot needs one number for each example; "
            f"got shape {sample.shape} of {sample.dtype}."
        )
    mass = np.ones(len(sample)) if weights is None else np.asarray(weights, dtype=float)
    if mass.shape != sample.shape:
        raise InputError(f"weights has shape {mass.shape}, but there are {len(sample):,} examples.")
    if not (np.isfinite(mass).all() and mass.sum() > 0):
        raise InputError("weights must be finite, and add up to more than 0.")
    used = mass != 0
    if len(bad := np.flatnonzero(used & ~np.isfinite(sample))):
        raise InputError(f"Row {bad[0]} is {sample[bad[0]]}, which cannot be drawn. Drop it.")
    return sample[used].astype(float), mass[used] / mass.sum()


def _view(values: Floats, shares: Floats, discrete: bool) -> _View:
    """Choose the stretch to draw, which leaves out far outliers unless it is logarithmic."""
    least, most = values.min(), values.max()
    if least == most and not discrete:
        margin = abs(least) / 10 or 1.0
        return _View(least - margin, most + margin)
    if discrete and most - least < _MOST_BINS:
        return _View(least, most)
    low, median, high = np.quantile(
        values, [0.05, 0.5, 0.95], weights=abs(shares), method="inverted_cdf"
    )
    if least > 0 and high - low > _SKEW_LIMIT * (median - low):
        return _View(least, most, is_log=True)
    reach = max(high - low, _MOST_BINS // 2) if discrete else (high - low) or np.inf
    return _View(max(least, low - reach), min(most, high + reach))


def _count_edges(view: _View) -> Floats:
    """Edges halfway between counts. A bar spans several counts where there are too many."""
    if view.is_log:
        firsts = np.unique(np.floor(view.spaced(_MOST_BINS)[:-1]))
    else:
        width = math.ceil((view.high - view.low + 1) / _MOST_BINS)
        firsts = np.arange(view.low, view.high + 1, width)
    return np.append(firsts, view.high + 1) - 0.5


def _fitted_counts(density: Density, view: _View, edges: Floats) -> tuple[Floats, Floats]:
    """Each bar's centre, and the model's mean probability over the counts that the bar spans."""
    # Take every count near the low end, where a spike at 0 or a steep fall needs them all.
    offsets = np.geomspace(1, view.high - view.low + 1, _GRID_POINTS) - 1
    grid = np.concatenate([view.low + offsets, view.spaced(_GRID_POINTS), edges[:-1] + 0.5])
    counts = np.unique(np.round(grid))
    probability = density(counts)
    # Counts that the grid skips are interpolated, and credited to the one before them.
    skipped = np.diff(counts) - 1
    between = np.where(skipped > 0, (probability[:-1] + probability[1:]) / 2, 0) * skipped
    mass = np.add.reduceat(probability + np.append(between, 0), counts.searchsorted(edges[:-1]))
    return (edges[:-1] + edges[1:]) / 2, mass / np.diff(edges)
