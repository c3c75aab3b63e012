"""The picture of a study: error against n, and efficiency against n."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from mle_jax.report import literal, new_axes
from mle_jax.results import InputError, listing

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_MOST_PARAMETERS = 6
_MOST_TICKS = 6
_PANEL_INCHES = (4.8, 3.2)
_MARKERS = "os^Dv<>"
_THEORY: dict[str, Any] = {"color": "gray", "linestyle": "--", "linewidth": 1.2, "zorder": 3}


def plot_study(frame: "pd.DataFrame", parameters: str | Iterable[str] | None, axes: Any) -> Any:
    """Draw a row of two panels for each parameter, and return the figure."""
    known = list(dict.fromkeys(frame["parameter"]))
    chosen = known[:_MOST_PARAMETERS] if parameters is None else parameters
    chosen = [chosen] if isinstance(chosen, str) else list(chosen)
    if not chosen or not set(chosen) <= set(known):
        raise InputError(f"parameters must name some of {listing(known)}; got {parameters!r}.")
    if axes is None:
        axes = new_axes(len(chosen), 2, 2 * _PANEL_INCHES[0], len(chosen) * _PANEL_INCHES[1])
    if np.size(axes) != 2 * len(chosen):
        raise InputError(f"axes must hold two axes for each of {listing(chosen)}.")
    estimators, ticks = list(dict.fromkeys(frame["estimator"])), _spaced(sorted(set(frame["n"])))
    for name, (left, right) in zip(chosen, np.reshape(axes, (-1, 2)), strict=True):
        _plot_parameter(frame[frame["parameter"] == name], estimators, left, right)
        for ax in (left, right):
            ax.set(title=literal(name), xlabel="examples, n")
            ax.set_xticks(ticks, [f"{n:,}" for n in ticks])
            ax.set_xticks([], minor=True)
    return left.figure


def _spaced(sizes: list[int]) -> list[int]:
    """The sizes whose labels have room on a log axis."""
    kept = sizes[:1]
    for size in sizes[1:]:
        if size / kept[-1] >= (sizes[-1] / sizes[0]) ** (1 / _MOST_TICKS):
            kept.append(size)
    return kept


def _plot_parameter(
    frame: "pd.DataFrame", estimators: list[str], left: "Axes", right: "Axes"
) -> None:
    """Draw one parameter's MSE on the left, and its efficiency on the right."""
    column, label, ratio = (
        ("sandwich", "sandwich variance", "sandwich variance / MSE")
        if "sandwich" in frame
        else ("bound", "bound for unbiased estimators", "efficiency: bound / MSE")
    )
    frame = frame.assign(theory=frame[column].where(np.isfinite(frame[column])))
    has_theory = frame["theory"].notna().any()
    left.set(xscale="log", yscale="log", ylabel="mean squared error")
    right.set(xscale="log", ylabel=ratio)
    for name, part in frame.groupby("estimator", sort=False):
        rank = estimators.index(name)
        marker, color = f"{_MARKERS[rank % len(_MARKERS)]}-", f"C{rank}"
        # The MLE's rings stay in sight where another estimator lies on top of it.
        size = 4 if rank else 9
        mse = part["mse"].where(part["mse"] > 0)
        # The band is two errors either way on the log scale, so that it cannot reach 0.
        band = np.exp(2 * part["mse_se"] / mse)
        for ax, line in ((left, mse), (right, part["theory"] / mse))[: 1 + has_theory]:
            ax.plot(part["n"], line, marker, color=color, label=literal(name), ms=size, mfc="none")
            ax.fill_between(part["n"], line / band, line * band, color=color, alpha=0.2, lw=0)
    if has_theory:
        theory = frame.drop_duplicates("n")
        left.plot(theory["n"], theory["theory"], marker="_", label=label, **_THEORY)
        right.axhline(1, **_THEORY)
        right.set_ylim(0, 1.05 * right.get_ylim()[1])
    else:
        right.text(0.5, 0.5, "The bound does not apply", ha="center", transform=right.transAxes)
        right.set_axis_off()
    left.legend(fontsize="small")
