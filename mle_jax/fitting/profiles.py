"""Computing the grids that profile and contour plots draw."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from mle_jax import report
from mle_jax.fitting.handled import Handled
from mle_jax.inference import Profiler, Quantities
from mle_jax.lazy import scipy_special
from mle_jax.results import Floats, InputError, check_level, listing

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Quantity: TypeAlias = str | Callable[[Any], Any]

# A grid has so many points along each axis.
_CURVE_POINTS, _SURFACE_POINTS = 41, 21
# A grid reaches this multiple of the cutoff in deviance, so that the plot shows the crossing.
_CURVE_HEIGHT, _SURFACE_HEIGHT = 1.7, 1.25


def plot_profile(fit: Handled, quantity: Quantity, level: float, ax: "Axes | None") -> "Axes":
    profiler, (label,) = _profiler(fit, [quantity])
    check_level(level)
    cutoff = scipy_special.chdtri(1, 1 - level)
    (grid,) = _grids(profiler, _CURVE_HEIGHT * cutoff, _CURVE_POINTS)
    ends = np.ravel(profiler.intervals(level))
    return report.plot_profile(grid, profiler.deviance(grid[:, None]), ends, level, label, ax)


def plot_contour(
    fit: Handled, x: Quantity, y: Quantity, levels: Sequence[float], ax: "Axes | None"
) -> "Axes":
    profiler, labels = _profiler(fit, [x, y])
    levels = sorted(np.atleast_1d(levels))
    for level in levels:
        check_level(level)
    cutoff = scipy_special.chdtri(2, 1 - levels[-1])
    grids = _grids(profiler, _SURFACE_HEIGHT * cutoff, _SURFACE_POINTS)
    nodes = np.stack(np.meshgrid(*grids), axis=-1)
    surface = profiler.deviance(nodes.reshape(-1, 2)).reshape(nodes.shape[:2])
    return report.plot_contour(grids, surface, profiler.estimates, levels, labels, ax)


def _profiler(fit: Handled, wanted: list[Quantity]) -> tuple[Profiler, list[str]]:
    """Return the profiler of some quantities, each one free number, and their labels."""
    parts = [
        Quantities.derived(fit.template, fit.values, fit._by_name(one))[0]
        if callable(one)
        else Quantities.entries(fit, fit.locate(one).ravel())
        for one in wanted
    ]
    labels = [getattr(one, "__name__", str(one)).replace("<lambda>", "derived") for one in wanted]
    for part, label in zip(parts, labels, strict=True):
        if len(part.floor) != 1 or part.floor[0] == part.ceiling[0]:
            raise InputError(f"A profile is of one free number, such as coef[0]; {label} is not.")
    profiler = Profiler.of(fit, fit._handle_for("A profile likelihood"), Quantities.joined(parts))
    if np.isnan(profiler.scaling.ratios).any():
        raise InputError(f"There is no robust profile of {listing(labels)} to draw.")
    return profiler, labels


def _grids(profiler: Profiler, deviance: float, count: int) -> list[Floats]:
    """Return values of each quantity, out to where its profile reaches `deviance`."""
    ends = np.column_stack(profiler.intervals(float(scipy_special.chdtr(1, deviance))))
    grids = []
    for estimate, (low, high) in zip(profiler.estimates, ends, strict=True):
        # An open end is drawn a few times as far out as the closed one.
        reach = 5 * min(estimate - low, high - estimate) if np.isfinite([low, high]).any() else 1.0
        low = low if np.isfinite(low) else estimate - max(reach, abs(estimate))
        high = high if np.isfinite(high) else estimate + max(reach, abs(estimate))
        inset = 1e-6 * (high - low)
        grids.append(np.linspace(low + inset, high - inset, count))
    return grids
