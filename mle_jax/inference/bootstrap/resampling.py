"""Drawing new data for one term by resampling its units."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mle_jax.data import Rows, Stack
from mle_jax.inference.covariance.concentration import FEWEST_UNITS
from mle_jax.inference.handle import Handle
from mle_jax.likelihood import Likelihood, Observations
from mle_jax.results import Floats, InputError, Ints


def resampler(
    handle: Handle, term: Observations
) -> Callable[[np.random.Generator, int], list[Stack]]:
    """Return a function that draws some replicates, as a stack of rows for each padded length.

    A replicate has the rows that were drawn, weighted by how often.
    """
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
        if term.spec.is_extended and not term.spec.is_series:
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
