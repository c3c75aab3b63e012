"""The fitted density, on new data or over the old."""

from collections.abc import Container
from typing import TYPE_CHECKING, Any

import numpy as np

from mle_jax import report
from mle_jax.data import Data, Roles, Source
from mle_jax.inference import Handle
from mle_jax.likelihood import Likelihood, check_indices
from mle_jax.results import Floats, InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def weights_for(handle: Handle, columns: Container[Any], freq_weights: Any) -> Roles:
    """The weights given, or else those among `columns` that the fit named."""
    if freq_weights is not None:
        return Roles(freq_weights)
    named = (handle.roles.freq_weights, handle.roles.sampling_weights)
    return Roles(*(name if isinstance(name, str) and name in columns else None for name in named))


def weighted_source(handle: Handle, data: Any, freq_weights: Any = None) -> Source:
    names = {path[0] for path in Source(data, {}).first.columns if len(path) == 1}
    return Source(data, weights_for(handle, names, freq_weights).given())


def _likelihood_of(handle: Handle, source: Source) -> Likelihood:
    fitted = handle.likelihood
    dataset = Data.read(source, handle.schema, np.random.default_rng(0))
    likelihood = Likelihood.of(fitted.density, dataset, fitted.blocks.placement)
    check_indices(likelihood, handle.solution.point)
    return likelihood


def log_densities(handle: Handle, data: Any) -> Floats:
    likelihood = _likelihood_of(handle, Source(data, {}))
    found = np.full(likelihood.counts.rows + likelihood.counts.dropped, np.nan)
    for rows, logs in likelihood.per_row("rows", handle.solution.point):
        found[rows.positions] = logs
    return found


def cross_entropy(handle: Handle, source: Source) -> float:
    likelihood = _likelihood_of(handle, source)
    if not likelihood.counts.rows:
        raise InputError("The data has no rows.")
    return likelihood.at(handle.solution.point) / likelihood.counts.examples


def plot_density(handle: Handle, data: Any, discrete: bool | None, ax: "Axes | None") -> "Axes":
    density = handle.likelihood.density
    if len(density.fields) != 1 or np.prod(density.fields[0].shape) != 1:
        raise InputError(
            "plot_density draws the density of one number, and this model uses several columns. "
            "Plot np.exp(fit.log_density(grid)) over a grid of your own."
        )
    likelihood = (
        handle.checked() if data is None else _likelihood_of(handle, weighted_source(handle, data))
    )
    dataset, field = likelihood.blocks.dataset, density.fields[0]
    rows = dataset.held

    def log_density(grid: np.ndarray) -> Floats:
        return log_densities(handle, density.row([grid.reshape(-1, *field.shape)]))

    label = "" if field.name == "data" else field.name
    return report.plot_density(
        rows.columns[0].ravel(), log_density, rows.weights, discrete, label, ax
    )
