"""Drawing new data for one term, by resampling its units or simulating from the model."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from mle_jax.data import InputTable, Rows, Schema, Stack, checked_rows
from mle_jax.inference.bootstrap.simulate import Simulator, takes_a_row
from mle_jax.inference.covariance.of_one_fit import FEWEST_UNITS
from mle_jax.inference.handle import Handle
from mle_jax.likelihood import Likelihood, Observations, Term, naming_term
from mle_jax.results import Array, Floats, InputError, listing

# Gives a number of replicates, as a stack for each padded length.
Draw: TypeAlias = Callable[[np.random.Generator, int], list[Stack]]

_MOST_SIMULATED_ROWS = 10**8


def replicator(handle: Handle, term: Observations, own: Likelihood, sample: Any) -> Draw:
    """`own` is the term's part of the likelihood."""
    if not own.data_terms:
        raise InputError(
            f"The bootstrap needs rows in every term, and {term.label} has none. Use a Wald or "
            "profile interval."
        )
    if sample is None:
        return _resampler(handle, term, [each.data.held for each in own.data_terms])
    handle.require_independent_rows("Simulating from the model", "Leave out sample=.")
    if own.n > _MOST_SIMULATED_ROWS:
        raise InputError(
            f"A simulated data set may hold at most {_MOST_SIMULATED_ROWS:,} examples."
        )
    point = handle.solution.point
    # A group or an event stands for the same share of the expected count as of the rows.
    rate = expected_count(own, point) / own.n if term.spec.expected_count else None
    with naming_term(term.name):
        draws = [_simulator(each, point, sample, rate) for each in own.data_terms]
    return lambda rng, count: [draw(rng, count) for draw in draws]


def expected_count(likelihood: Likelihood, point: Floats) -> float:
    return likelihood.of_kind("count").at(point) / float(likelihood.unit)


def _resampler(handle: Handle, term: Observations, parts: list[Rows]) -> Draw:
    """A replicate is the rows that were drawn, weighted by how often."""
    rows = Rows.joined([replace(part, columns=()) for part in parts])
    units, chances = len(rows), None
    if rows.clusters is not None:
        import pandas as pd

        cluster, labels = pd.factorize(rows.clusters)
        units = len(labels)
    elif (rows.frequencies != 1).any():
        units, chances = round(rows.frequencies.sum()), rows.frequencies / rows.frequencies.sum()
    _check_enough(handle, term, units)
    examples = [replace(p.copy(), weights=p.weights / p.frequencies, clusters=None) for p in parts]
    cuts = np.cumsum([len(part) for part in parts])[:-1]

    def draw(rng: np.random.Generator, count: int) -> list[Stack]:
        times: np.ndarray
        if term.spec.expected_count is not None:
            times = rng.poisson(rows.frequencies, (count, len(rows)))
        elif chances is None:
            picks = rng.integers(units, size=(count, units)) + units * np.arange(count)[:, None]
            times = np.bincount(picks.ravel(), minlength=count * units).reshape(count, units)
        else:
            times = rng.multinomial(units, chances, count)
        if rows.clusters is not None:
            times = times[:, cluster] * rows.frequencies
        return list(map(_repeated, examples, np.split(times, cuts, axis=1)))

    return draw


def _repeated(examples: Rows, times: np.ndarray) -> Stack:
    drawn, sizes = np.flatnonzero(is_drawn := times > 0), np.count_nonzero(is_drawn, axis=1)
    frequencies = times.take(drawn).astype(np.float64)
    chosen = examples[drawn - np.repeat(len(examples) * np.arange(len(times)), sizes)]
    weights = chosen.weights * frequencies
    return Stack(replace(chosen, weights=weights, frequencies=frequencies), sizes)


def _check_enough(handle: Handle, term: Observations, units: int) -> None:
    if units < FEWEST_UNITS:
        noun = "series" if term.spec.is_series else "groups" if term.spec.wrapper else "examples"
        raise InputError(
            f"The bootstrap needs at least {FEWEST_UNITS} independent "
            f"{'clusters' if term.is_clustered else noun} to resample, and {term.label} has "
            f"{units}. Use a Wald or profile interval"
            + ("." if handle.dependence else ", or simulate from the model with sample=.")
        )


def _simulator(
    term: Term, point: Floats, sample: Any, rate: float | None
) -> Callable[[np.random.Generator, int], Stack]:
    """Each example is drawn once, or a Poisson number of times at `rate`."""
    density, rows, is_unit = term.density, term.data.held, term.summand.kind != "example"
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


def _of_unit(sample: Any) -> Callable[..., Any]:
    """`sample(key, params, rows, mask)` as a sampler of a padded group or series."""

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
    if not set(drawn) & set(used):
        raise InputError(
            f"The sampler returns {listing(drawn)}, which the model does not use. Return the "
            f"outcome under its name among {listing(dict.fromkeys(used))}."
        )
