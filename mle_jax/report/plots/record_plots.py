"""Plots that need only the record: the path to the maximum, and the estimates."""

from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from mle_jax.report import wording
from mle_jax.report.plots.axes import get_axes, literal
from mle_jax.results import Estimate, InputError, Ints, listing, wald_interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ESTIMATES = 200
_MOST_MARKERS = 60
_ROW_INCHES = 0.22


def plot_convergence(estimate: Estimate, ax: "Axes | None" = None) -> "Axes":
    """Plot the log-likelihood after each step, less its final value.

    The scale is logarithmic beyond 1, so that the last steps show as well as the first.
    Steps on a subsample or a minibatch are noisy, and can lie above 0. With held-out data, the
    plot is of both cross-entropies instead.

    Args:
        estimate: The fit.
        ax: Where to draw. The default is a new figure.

    Returns:
        The axes.

    Examples:
        >>> def normal(params, x):
        ...     return stats.norm.logpdf(x, params["mean"])
        >>> fit = mle.fit(normal, np.array([2.0, 3.0, 3.0, 4.0]), {"mean": 0.0})
        >>> fit.plot_convergence().get_title()
        'Converged'
    """
    ax = get_axes(ax)
    history = np.where(np.isfinite(estimate.history), estimate.history, np.nan)
    ax.set_title(wording.status(estimate), wrap=True)
    if (checks := estimate.validation) is not None:
        ax.plot(-history / estimate.n, label="training")
        ax.plot(*checks, label="held out")
        ax.axvline(checks.steps[checks.best], color="gray", linewidth=0.8, zorder=0)
        ax.set(xlabel="step", ylabel="cross-entropy")
        ax.legend()
        return ax
    best = estimate.loglik - (estimate.penalty or 0.0)
    marker = "o" if len(history) <= _MOST_MARKERS else ""
    ax.set_yscale("symlog", linthresh=1)
    ax.plot(np.arange(1, len(history) + 1), history - best, marker=marker, markersize=4)
    ax.axhline(0, color="gray", linewidth=0.8, zorder=0)
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.set(xlabel="step", ylabel="log-likelihood minus its final value")
    return ax


def plot_estimates(
    estimate: Estimate,
    names: str | Iterable[str] | None = None,
    level: float = 0.95,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot estimates with their Wald intervals, one to a row.

    All rows share one axis, so choose `names` that share a scale. An arrow marks an open end.

    Args:
        estimate: The fit.
        names: Flat names, or names of whole leaves. The default is all that are not fixed.
        level: The intervals' coverage.
        ax: Where to draw. The default is a new figure, tall enough for the rows.

    Returns:
        The axes.

    Examples:
        >>> frame = {"treated": [0, 0, 1, 1], "visits": [1, 3, 5, 7]}
        >>> fit = mle.models.poisson("visits ~ treated", frame)
        >>> [label.get_text() for label in fit.plot_estimates().get_yticklabels()]
        ['coef[Intercept]', 'coef[treated]']
    """
    shown = _positions(estimate, names)
    values = estimate.values[shown]
    ends = np.array(estimate.wald(level))[:, shown]
    remarks = np.select(
        [estimate.fixed[shown], np.isnan(ends).any(axis=0)], [" (fixed)", " (no interval)"], ""
    )
    labels = [literal(estimate.names[i] + remark) for i, remark in zip(shown, remarks, strict=True)]

    ax = get_axes(ax, height=1.5 + _ROW_INCHES * len(shown))
    rows = np.arange(len(shown))
    colour = ax.plot(values, rows, "o", markersize=5)[0].get_color()
    # matplotlib leaves out a line that has an infinite end, so stop it past all the others.
    finite = np.append(values[np.isfinite(values)], ends[np.isfinite(ends)])
    margin = 0.1 * np.ptp(finite) or 1.0
    drawn = np.clip(ends, finite.min() - margin, finite.max() + margin)
    ax.hlines(rows, drawn[0], drawn[1], color=colour)
    for arrow, is_open, end in zip("<>", np.isinf(ends), drawn, strict=True):
        ax.plot(end[is_open], rows[is_open], arrow, color=colour)
    if finite.min() < 0 < finite.max():
        ax.axvline(0, color="gray", linewidth=0.8, zorder=0)

    ax.set_yticks(rows, labels)
    ax.set_ylim(len(shown) - 0.5, -0.5)
    ax.set_xlabel(f"estimate and {100 * level:g}% Wald interval")
    if wording.is_doubtful(estimate):
        ax.set_title(wording.status(estimate), wrap=True)
    return ax


def plot_caterpillar(
    estimate: Estimate,
    name: Hashable,
    effect: str | int = 0,
    level: float = 0.95,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot a factor's random effects in rising order, each with its conditional interval.

    Args:
        estimate: The fit.
        name: The grouping factor.
        effect: The name or position of the effect to draw, if a level has several.
        level: The intervals' coverage.
        ax: Where to draw. The default is a new figure.

    Returns:
        The axes.

    Examples:
        >>> frame = {"g": [*"aabbcc"], "y": [4, 6, 8, 10, 0, 2]}
        >>> fit = mle.models.linear("y ~ 1 + (1 | g)", frame)
        >>> [label.get_text() for label in fit.plot_caterpillar("g").get_yticklabels()]
        ['c', 'a', 'b']
    """
    effects = estimate._random_effects(name)
    columns = effects.columns or ("effect",)
    column = _column_of(columns, "effect", effect)
    order = np.argsort(effects.modes[:, column])
    modes, rows = effects.modes[order, column], np.arange(len(order))
    ends = wald_interval(modes, effects.sds[order, column], level)
    is_few = len(rows) <= _MOST_MARKERS

    ax = get_axes(ax, height=1.5 + _ROW_INCHES * (len(rows) if is_few else 15))
    colour = ax.plot(modes, rows, "o" if is_few else "-", markersize=4)[0].get_color()
    ax.hlines(rows, *ends, color=colour, alpha=1.0 if is_few else 0.25, rasterized=not is_few)
    ax.axvline(0, color="gray", linewidth=0.8, zorder=0)
    if is_few:
        ax.set_yticks(rows, [literal(str(effects.levels[k])) for k in order])
    ax.set_ylim(-0.5, len(rows) - 0.5)
    ax.set_ylabel(literal(effects.name + ", ranked" * (not is_few)))
    ax.set_xlabel(literal(f"{columns[column]}: mode and {100 * level:g}% conditional interval"))
    return ax


def plot_latent(
    estimate: Estimate,
    name: str,
    x: Any = None,
    column: str | int = 0,
    level: float = 0.95,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot the modes of a latent leaf in order, with their conditional band.

    Args:
        estimate: The fit.
        name: The latent leaf.
        x: Where to draw each place along its first axis, such as dates. The default counts them.
        column: The label or position of the column to draw, if the leaf is a matrix.
        level: The band's coverage at each point.
        ax: Where to draw. The default is a new figure.

    Returns:
        The axes.

    Examples:
        >>> def walk(params, y):
        ...     steps = stats.norm.logpdf(jnp.diff(params["level"]), 0, params["sd"])
        ...     return steps.sum() + stats.norm.logpdf(y, params["level"]).sum()
        >>> init = {"sd": mle.positive(1.0), "level": mle.latent(np.zeros(5))}
        >>> fit = mle.fit(mle.whole(walk), np.array([0.0, 3.0, 4.0, 9.0, 8.0]), init)
        >>> fit.plot_latent("level").get_ylabel()
        'level: mode and 95% conditional band'
    """
    effects = estimate._random_effects(name)
    place = _column_of(effects.columns or ("",), "column", column)
    x = np.arange(len(effects.modes)) if x is None else np.asarray(x)
    if x.shape != (len(effects.modes),):
        raise InputError(f"x needs {len(effects.modes):,} values, as {name} has; got {x.shape}.")
    order = np.argsort(x, kind="stable")
    x, modes, sds = x[order], effects.modes[order, place], effects.sds[order, place]

    ax = get_axes(ax)
    colour = ax.plot(x, modes)[0].get_color()
    ends = wald_interval(modes, sds, level)
    ax.fill_between(x, *ends, color=colour, alpha=0.25, linewidth=0, rasterized=len(x) > 10**4)
    shown = f"{name}[{effects.columns[place]}]" if effects.columns else name
    ax.set_ylabel(literal(f"{shown}: mode and {100 * level:g}% conditional band"))
    return ax


def _column_of(columns: tuple[str, ...], keyword: str, given: str | int) -> int:
    if given not in (*columns, *range(len(columns))):
        raise InputError(f"{keyword} must be one of {listing(map(repr, columns))}; got {given!r}.")
    return columns.index(given) if isinstance(given, str) else given


def _positions(estimate: Estimate, names: str | Iterable[str] | None) -> Ints:
    if names is None:
        shown = np.flatnonzero(~estimate.fixed)
    else:
        wanted = [names] if isinstance(names, str) else names
        shown = np.array([i for name in wanted for i in estimate.locate(name).flat], dtype=int)
    if not 0 < len(shown) <= _MOST_ESTIMATES:
        raise InputError(
            f"A plot holds 1 to {_MOST_ESTIMATES} estimates, not {len(shown):,}. "
            "Choose them with names=."
        )
    return shown
