"""The fitted density, on new data or over the old."""

from collections.abc import Callable, Container
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from mle_jax import inference, latents, report
from mle_jax.data import WEIGHTS, Data, Roles, Source, check_total, drops_missing, unit_numbers
from mle_jax.inference import Handle
from mle_jax.latents import with_indexed_terms
from mle_jax.likelihood import (
    BlockTerm,
    Grouped,
    Likelihood,
    Observations,
    check_indices,
    in_memory,
)
from mle_jax.results import Floats, InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def weights_for(term: Observations, columns: Container[Any], freq_weights: Any) -> Roles:
    """The weights given, or else those among `columns` that the fit named."""
    if freq_weights is not None:
        return Roles(freq_weights)
    named = {role: getattr(term.spec.roles, role) for role in WEIGHTS}
    return Roles(
        **{r: name for r, name in named.items() if isinstance(name, str) and name in columns}
    )


def weighted_source(term: Observations, data: Any, freq_weights: Any = None) -> Source:
    names = {path[0] for path in Source(data, {}).first.columns if len(path) == 1}
    return Source(data, weights_for(term, names, freq_weights).given())


def with_missing(term: Observations, missing: str | None) -> Observations:
    """The term with another rule for missing values than the fit's own, if one is given."""
    if missing is None:
        return term
    drops = drops_missing(missing)
    spec, schema = replace(term.spec, drops_missing=drops), term.schema._replace(drop_missing=drops)
    return replace(term, spec=spec, schema=schema)


def check_has_row_densities(likelihood: Likelihood) -> None:
    if not likelihood.has_row_densities:
        raise InputError(
            "Rows that share random effects have no density of their own. fit.cross_entropy scores "
            "new rows together."
        )


def _on_new_data(
    fitted: Likelihood, point: Floats, term: Observations, source: Source
) -> tuple[Observations, Likelihood]:
    """The term on other rows, without any expected count."""
    check_has_row_densities(fitted.named(term.name))
    if term.spec.wrapper:
        term = term.on_units_of(in_memory(source), point)
    else:
        data = Data.read(source, term.schema, np.random.default_rng(0))
        term = replace(term, data=data, summands=term.summands[:1], parts=(data,))
    likelihood = with_indexed_terms(
        Likelihood.of_parts(term.summands, term.parts, fitted.placement)
    )
    if likelihood.counts.rows:
        check_total(likelihood.counts.weight, likelihood.counts.squares)
    check_indices(likelihood, point)
    return term, likelihood


def log_densities(handle: Handle, term: Observations, data: Any) -> Floats:
    source, point = Source(data, {}), handle.solution.point
    term, likelihood = _on_new_data(handle.likelihood, point, term, source)
    found = np.full(term.data.counts.rows + term.data.counts.dropped, np.nan)
    for part in likelihood.terms:
        if part.summand.steps is None:
            for rows, logs in part.per_row("rows", point):
                found[rows.positions] = logs
        elif term.units is not None:
            by_step = BlockTerm.like(replace(part, summand=part.summand.by_step))
            for rows, logs in by_step.per_row("rows", point):
                positions, is_real = term.units.positions_from(rows.positions, logs.shape[1])
                found[positions[is_real]] = logs[is_real]
    if isinstance(wrapper := term.spec.wrapper, Grouped):
        return found[np.unique(unit_numbers(source.first, wrapper.by), return_index=True)[1]]
    return found


def cross_entropy(handle: Handle, term: Observations, source: Source) -> float:
    point = handle.solution.point
    if not handle.likelihood.named(term.name).has_row_densities:
        return latents.held_out_loss(handle.checked(), point, term, in_memory(source))
    return float(held_out(handle.likelihood, point, term, source)[0](point))


def held_out(
    fitted: Likelihood, point: Floats, term: Observations, source: Source
) -> tuple[Callable[[Floats], float], int]:
    """The cross-entropy of new rows at any point, and their number. `point` is to check them."""
    likelihood = _on_new_data(fitted, point, term, source)[1]
    if not likelihood.counts.rows:
        raise InputError("The data has no rows.")

    def at(point: Floats) -> float:
        mean = likelihood.at(point) / likelihood.n
        if term.spec.is_series or not term.spec.is_extended:
            return mean
        return mean + float(np.log(inference.expected_count(fitted.named(term.name), point)))

    return at, likelihood.counts.rows


def plot_density(
    handle: Handle, term: Observations, data: Any, discrete: bool | None, ax: "Axes | None"
) -> "Axes":
    check_has_row_densities(handle.likelihood.named(term.name))
    density = term.summands[0].density
    if term.spec.wrapper or len(density.fields) != 1 or np.prod(density.fields[0].shape) != 1:
        raise InputError(
            "plot_density draws the density of one number, and this model uses several columns or "
            "rows. Plot np.exp(fit.log_density(grid)) over a grid of your own."
        )
    if data is None:
        handle.checked()
        shown = term
    else:
        source = weighted_source(term, data)
        shown = _on_new_data(handle.likelihood, handle.solution.point, term, source)[0]
    rows, field = shown.data.held, density.fields[0]

    def log_density(grid: np.ndarray) -> Floats:
        return log_densities(handle, term, density.row([grid.reshape(-1, *field.shape)]))

    label = "" if field.name == "data" else field.name
    total = None if term.spec.expected_count is None else shown.data.counts.weight
    sample = rows.columns[0].ravel()
    return report.plot_density(sample, log_density, rows.weights, discrete, label, ax, total)
