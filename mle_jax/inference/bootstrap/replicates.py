"""Drawing new data for one term, by resampling its units or simulating from the model."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from mle_jax.data import InputTable, Rows, Schema, Stack, checked_rows
from mle_jax.inference.bootstrap.simulate import Simulator, takes_a_row
from mle_jax.inference.covariance.concentration import FEWEST_UNITS
from mle_jax.inference.handle import Handle
from mle_jax.likelihood import Likelihood, Observations, Term, naming_term
from mle_jax.results import Array, Floats, InputError, Ints, listing

# A user's function that draws one example: `sample(key, params)` or `sample(key, params, row)`.
Sampler: TypeAlias = Callable[..., Any]
# A function that draws a number of replicates, as a stack of rows for each padded length.
Draw: TypeAlias = Callable[[np.random.Generator, int], list[Stack]]

_MOST_SIMULATED_ROWS = 10**8


def replicator(handle: Handle, term: Observations, sample: Sampler | None, point: Floats) -> Draw:
    """Return a function that draws replicates of one term: resampled, or simulated at `point`."""
    if sample is None:
        return _resampler(handle, term)
    likelihood = _likelihood_of(handle, term)
    handle.require_independent_rows("Simulating from the model", "Leave out sample=.")
    if likelihood.n > _MOST_SIMULATED_ROWS:
        raise InputError(
            f"A simulated data set may hold at most {_MOST_SIMULATED_ROWS:,} examples."
        )
    if term.spec.whole and term.spec.expected_count:
        raise InputError("A sampler draws arrays of fixed lengths, so it cannot vary their count.")
    # A group or an event stands for the same share of the expected count as of the rows.
    rate = expected_count(likelihood, point) / likelihood.n if term.spec.expected_count else None
    with naming_term(term.name):
        draws = [_simulator(each, point, sample, rate) for each in likelihood.data_terms]
    return lambda rng, count: [draw(rng, count) for draw in draws]


def expected_count(likelihood: Likelihood, point: Floats) -> float:
    """Return the total of the likelihood's expected counts at a point."""
    return likelihood.of_kind("count").at(point) / float(likelihood.unit)


def _resampler(handle: Handle, term: Observations) -> Draw:
    """Return a `Draw` whose replicates are the rows that were drawn, weighted by how often."""
    draw_times = resampling(handle, term)
    parts = [each.data.held for each in _likelihood_of(handle, term).data_terms]
    examples = [replace(p.copy(), weights=p.weights / p.frequencies, clusters=None) for p in parts]
    cuts = np.cumsum([len(part) for part in parts])[:-1]

    def draw(rng: np.random.Generator, count: int) -> list[Stack]:
        return list(map(_repeated, examples, np.split(draw_times(rng, count), cuts, axis=1)))

    return draw


def resampling(
    handle: Handle, term: Observations
) -> Callable[[np.random.Generator, int], np.ndarray]:
    """Return a function that draws, for each of some replicates, how often each row counts."""
    likelihood = _likelihood_of(handle, term)
    rows = Rows.joined([replace(each.data.held, columns=()) for each in likelihood.data_terms])
    frequencies, strata = rows.frequencies, None
    codes: Ints | None
    if term.sampling:
        (labels,), strata = term.sampling
        codes = labels[rows.positions]
    else:
        codes = likelihood.data_terms[0].unit_codes(rows)
    units = round(frequencies.sum()) if codes is None else len(np.unique(codes))
    _check_enough(handle, term, units)

    def draw(rng: np.random.Generator, count: int) -> np.ndarray:
        if term.spec.expected_count is not None:
            return rng.poisson(frequencies, (count, len(rows)))
        if strata is not None:
            return _within_strata(rng, count, strata)[:, codes] * frequencies
        if codes is None and (frequencies != 1).any():
            return rng.multinomial(units, frequencies / frequencies.sum(), count)
        times = _counted(rng.integers(units, size=(count, units)), units)
        return times if codes is None else times[:, codes] * frequencies

    return draw


def _counted(picks: Ints, units: int) -> Ints:
    """Count how often each unit occurs in each row of `picks`."""
    apart = picks + units * np.arange(len(picks))[:, None]
    return np.bincount(apart.ravel(), minlength=len(picks) * units).reshape(-1, units)


def _within_strata(rng: np.random.Generator, count: int, strata: Ints) -> Floats:
    """Rao and Wu's (1988) bootstrap: each stratum of n units draws n - 1, and scales them to n.

    Drawing all n would leave a stratum of two units with half of its variance.
    """
    sizes, order = np.bincount(strata), np.argsort(strata, kind="stable")
    drawing = np.arange(len(sizes)).repeat((sizes - 1).clip(0))
    picks = (sizes.cumsum() - sizes)[drawing] + rng.integers(
        sizes[drawing], size=(count, len(drawing))
    )
    return _counted(order[picks], len(strata)) * (sizes[strata] / (sizes[strata] - 1))


def _repeated(examples: Rows, times: np.ndarray) -> Stack:
    """Stack, for each row of `times`, the examples that it draws, with their weights multiplied."""
    drawn, sizes = np.flatnonzero(is_drawn := times > 0), np.count_nonzero(is_drawn, axis=1)
    frequencies = times.take(drawn).astype(np.float64)
    chosen = examples[drawn - np.repeat(len(examples) * np.arange(len(times)), sizes)]
    weights = chosen.weights * frequencies
    return Stack(replace(chosen, weights=weights, frequencies=frequencies), sizes)


def _likelihood_of(handle: Handle, term: Observations) -> Likelihood:
    """Return the term's part of the likelihood, or refuse a term without rows."""
    if not (likelihood := handle.likelihood.named(term.name)).data_terms:
        raise InputError(
            f"The bootstrap needs rows in every term, and {term.label} has none. Use a Wald or "
            "profile interval."
        )
    return likelihood


def _check_enough(handle: Handle, term: Observations, units: int) -> None:
    """Refuse to resample a term that has too few independent units."""
    if units < FEWEST_UNITS:
        noun = "series" if term.spec.is_series else "groups" if term.spec.has_groups else "examples"
        linked = " Crossed effects link all rows into one." * (
            units == 1 and not handle.likelihood.has_row_densities
        )
        raise InputError(
            f"The bootstrap needs at least {FEWEST_UNITS} independent "
            f"{'clusters' if term.is_clustered else noun} to resample, and {term.label} has "
            f"{units}.{linked} Use a Wald or profile interval"
            + (", or simulate from the model with sample=." if handle.can_simulate else ".")
        )


def _simulator(
    term: Term, point: Floats, sample: Sampler, rate: float | None
) -> Callable[[np.random.Generator, int], Stack]:
    """Return a function that draws each example once, or a Poisson number of times at `rate`."""
    density, rows, is_unit = term.density, term.data.held, term.summand.kind in ("group", "series")
    columns = [
        np.asarray(c, field.dtype) for c, field in zip(rows.columns, density.fields, strict=True)
    ]
    is_conditional = is_unit or (callable(sample) and takes_a_row(sample))
    simulator = Simulator(
        _of_unit(sample) if is_unit else sample,
        density.parameters.tree(point),
        density.row(columns) if is_conditional else None,
        term.placement,
    )
    if simulator.drawn is not None:
        _check_is_used(simulator.drawn, [field.path[0] for field in density.fields])
    design = np.repeat(np.arange(len(rows)), rows.frequencies.round().astype(int))

    def draw(rng: np.random.Generator, count: int) -> Stack:
        times = np.ones((count, len(design)), int)
        times = times if rate is None else rng.poisson(rate, times.shape)
        chosen = np.tile(design, count).repeat(times.ravel())
        table = InputTable.read(simulator.draw(rng, chosen), {})
        try:
            drawn, _ = checked_rows(table, Schema(density.fields, False))
        except InputError as error:
            raise InputError(f"The sampler must return one whole example. {error}") from None
        return Stack(drawn, times.sum(axis=1))

    return draw


def _of_unit(sample: Sampler) -> Sampler:
    """Wrap `sample(key, params, rows, mask)` as the sampler of a padded group or series."""

    def of_unit(key: Array, params: Any, unit: Any) -> Any:
        rows, size = unit
        steps = jnp.arange(len(jax.tree.leaves(rows)[0]))
        try:
            drawn = sample(key, params, rows, steps < (len(steps) if size is None else size))
        except TypeError as error:
            raise InputError(
                "For groups and series, sample(key, params, rows, mask) must return the rows of a "
                f"whole one, as long as the mask. It failed with: {error}"
            ) from error
        if isinstance(rows, Mapping) and isinstance(drawn, Mapping):
            _check_is_used(list(drawn), [name for name in rows if rows[name] is not None])
            drawn = {**rows, **drawn}
        return drawn, size

    return of_unit


def _check_is_used(drawn: list[Any], used: list[Any]) -> None:
    """Refuse a sampler that draws no column which the model uses."""
    if not set(drawn) & set(used):
        raise InputError(
            f"The sampler returns {listing(drawn)}, which the model does not use. Return the "
            f"outcome under its name among {listing(dict.fromkeys(used))}."
        )
