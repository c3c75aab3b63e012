"""Plots of a formula model: its residuals, and the effect of one variable."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mle_jax.lazy import scipy_special
from mle_jax.report.plots.axes import get_axes, literal, new_axes
from mle_jax.results import Floats, InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PANEL_INCHES = 3.8
_MOST_POINTS = 3000
_MOST_BINS, _ROWS_A_BIN = 20, 25
_MOST_LINES = 12


class Frequencies(NamedTuple):
    """The observed and expected frequency of each bar. `firsts` holds each bar's lowest count."""

    firsts: Floats
    observed: Floats
    expected: Floats


def plot_diagnostics(
    residuals: Floats, fitted: Floats, label: str, counts: Frequencies | None, name: str, axes: Any
) -> Any:
    """Draw a QQ plot, the residuals against the fit, and for counts a rootogram."""
    panels = 2 if counts is None else 3
    if axes is None:
        axes = new_axes(1, panels, panels * _PANEL_INCHES, _PANEL_INCHES)
    if len(axes := np.ravel(axes)) < panels:
        raise InputError(f"axes must hold {panels} axes for this model; got {len(axes)}.")
    _quantiles(np.sort(residuals), axes[0])
    _against_fit(residuals, fitted, axes[1])
    axes[1].set_xlabel(literal(label))
    if counts is not None:
        _rootogram(counts, axes[2])
        axes[2].set_xlabel(literal(name))
    return axes


def _quantiles(ordered: Floats, ax: "Axes") -> None:
    count = len(ordered)
    # Thin the points evenly along the axis, which keeps every point of the tails.
    ranks = np.unique((count * scipy_special.ndtr(np.linspace(-5, 5, _MOST_POINTS))).astype(int))
    ranks = np.arange(count) if count <= _MOST_POINTS else ranks
    low, middle, high = (
        scipy_special.ndtri(scipy_special.betaincinv(ranks + 1, count - ranks, share))
        for share in (0.025, 0.5, 0.975)
    )
    ax.fill_between(middle, low, high, color="gray", alpha=0.3, linewidth=0, label="95% for each")
    ax.plot(middle, middle, color="gray", linewidth=0.8)
    ax.plot(middle, ordered[ranks], ".", markersize=4)
    ax.set(title="Normal QQ plot", xlabel="normal quantile", ylabel="quantile residual")
    ax.legend(loc="upper left")


def _against_fit(residuals: Floats, fitted: Floats, ax: "Axes") -> None:
    rng = np.random.default_rng(0)
    shown = rng.permutation(len(fitted))
    order, shown = shown[np.argsort(fitted[shown], kind="stable")], shown[:_MOST_POINTS]
    ax.plot(fitted[shown], residuals[shown], ".", markersize=3, alpha=0.4)
    bins = np.array_split(order, np.clip(len(order) // _ROWS_A_BIN, 1, _MOST_BINS))
    centres = [np.median(fitted[rows]) for rows in bins]
    quartiles = np.array([np.quantile(residuals[rows], [0.25, 0.5, 0.75]) for rows in bins])
    ax.plot(centres, quartiles, color="C1", marker="_")[0].set_label("quartiles")
    for height in scipy_special.ndtri([0.25, 0.5, 0.75]):
        ax.axhline(height, color="gray", linewidth=0.8, zorder=0)
    if 0 < 100 * fitted.min() < fitted.max() > 1:
        ax.set_xscale("log")
    ax.set(title="Residuals against the fit", ylabel="quantile residual")
    ax.legend(loc="upper right")


def _rootogram(counts: Frequencies, ax: "Axes") -> None:
    """Hang the observed frequencies from the expected ones, so that a good fit ends at 0."""
    observed, expected = np.sqrt(counts.observed), np.sqrt(counts.expected.clip(0))
    width = np.diff(counts.firsts).min(initial=np.inf) if len(counts.firsts) > 1 else 1
    middles = counts.firsts + (width - 1) / 2
    ax.use_sticky_edges = False
    ax.bar(middles, observed, 0.9 * width, expected - observed, alpha=0.5, label="observed")
    ax.plot(middles, expected, "o-", color="C1", markersize=3, label="expected")
    ax.axhline(0, color="gray", linewidth=0.8)
    ax.locator_params(axis="x", integer=True)
    ax.set(title="Hanging rootogram", ylabel="root of the frequency")
    ax.legend()


def plot_effect(
    grid: Any,
    lines: Mapping[str, Floats],
    is_factor: bool,
    labels: tuple[str, str, str],
    ax: "Axes | None",
) -> "Axes":
    """Plot predictions along a grid of one variable.

    Each line holds the estimates, and then any low and high ends. `labels` holds the label of each
    axis and the title.
    """
    if len(lines) > _MOST_LINES:
        raise InputError(
            f"A plot holds {_MOST_LINES} lines, not {len(lines)}. Choose fewer with at=."
        )
    ax = get_axes(ax)
    for number, (label, (estimates, *ends)) in enumerate(lines.items()):
        x = np.arange(len(grid)) + 0.5 * (number + 0.5) / len(lines) - 0.25 if is_factor else grid
        (line,) = ax.plot(x, estimates, "o" if is_factor else "-", label=literal(label))
        if ends and is_factor:
            ax.vlines(x, *ends, color=line.get_color())
        elif ends:
            ax.fill_between(x, *ends, color=line.get_color(), alpha=0.2, linewidth=0)
    if is_factor:
        ax.set_xticks(range(len(grid)), map(literal, grid), rotation=90 * (len(grid) > 8))
        ax.set_xlim(-0.5, len(grid) - 0.5)
    if len(lines) > 1:
        ax.legend()
    ax.set(xlabel=literal(labels[0]), ylabel=literal(labels[1]))
    ax.set_title(literal(labels[2]), fontsize="medium", wrap=True)
    return ax
