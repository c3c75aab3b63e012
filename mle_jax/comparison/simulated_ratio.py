"""The likelihood-ratio test by simulation from the null, for where no chi-squared applies."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from mle_jax.comparison.likelihood_ratio import NAME, ratio_statistic
from mle_jax.inference import (
    Experiment,
    FitChunk,
    Handle,
    Replicates,
    TestResult,
    by_simulation,
    chunk_load,
    solve_chunks,
)
from mle_jax.results import Estimate, Floats
from mle_jax.runtime import Progress
from mle_jax.solvers import LBFGS_ABOVE, Solution, scattered

_REPLICATES_A_CHUNK = 500


def simulated_ratio(
    null: Estimate,
    full: Estimate,
    gains: Callable[[int, int], Iterator[Floats]],
    replicates: int,
    seed: int,
    progress: bool | None,
) -> TestResult:
    """Rank the data's statistic among those of simulated data sets.

    `gains(replicates, seed)` yields the full model's gains in log-likelihood, a few at a time.
    """
    (statistic, df), parts = ratio_statistic(null, full), []
    with Progress(progress, "replicates", replicates) as bar:
        for part in gains(replicates, seed):
            parts.append(part)
            bar.advance(len(part))
    # The full model contains the null, so it does at least as well.
    return by_simulation(NAME, statistic, df, 2 * np.concatenate(parts).clip(0))


def gains_by_sampler(
    null: Handle, full: Handle, sample: Any, replicates: int, seed: int
) -> Iterator[Floats]:
    """Yield the gains on data sets that a sampler draws from the null."""
    experiment, rng = Experiment.of(null, sample), np.random.default_rng([seed, *b"ratio"])
    Experiment.of(full, sample)
    placement = full.likelihood.placement
    load = max(
        chunk_load(each.model.summands, experiment.sizes, placement) for each in (null, full)
    )
    step = int(np.clip(1 / load, 1, _REPLICATES_A_CHUNK)) * len(placement.feeders)
    for done in range(0, replicates, step):
        counts = np.bincount(np.arange(min(step, replicates - done)) % len(placement.feeders))
        drawn = [experiment.draw(rng, count) for count in counts.tolist()]
        for_full = [each.given_to(full.model) for each in drawn]
        yield from map(np.subtract, _least_values(null, drawn), _least_values(full, for_full))


def gain(null: Handle | None, full: Handle | None) -> Floats:
    """The gain between the fits to one data set, or NaN if either found no maximum."""
    return _least_value(null) - _least_value(full)


def _least_values(handle: Handle, drawn: list[Replicates]) -> Iterator[Floats]:
    """Yield the data sets' negative log-likelihoods, from the search that a fit's data got."""
    model, start = handle.model, handle.model.parameters.start
    if not (model.is_sum_over_rows and 0 < len(start) <= LBFGS_ABOVE):
        return (np.hstack([*map(_least_value, handle.refits([each]))]) for each in drawn)
    others = None
    if handle.starts > 1:
        rng, centres = np.random.default_rng(handle.seed), [start, handle.solution.point]
        others = scattered(handle.likelihood, centres, rng, handle.starts - 1, widely=True)
    chunks = [partial(FitChunk, e.stacks, np.tile(start, (len(e), 1)), None, others) for e in drawn]
    scans = model.needs_scan or others is not None
    solved = solve_chunks(model.summands, handle.likelihood.placement, chunks, scans)
    return (_where_found(each.solutions) for each in solved)


def _least_value(handle: Handle | None) -> Floats:
    return np.full(1, np.nan) if handle is None else np.atleast_1d(_where_found(handle.solution))


def _where_found(solutions: Solution) -> Floats:
    """The values, with NaN where the test would have refused such a fit to the data."""
    return np.where(solutions.stopped_short | solutions.is_unbounded, np.nan, solutions.value)
