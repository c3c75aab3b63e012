"""The bootstrap, as batched refits of resampled rows, resampled clusters or simulated data."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from mle_jax.data import InputTable, Rows, checked_rows
from mle_jax.inference.batches import FitChunk, Solved, chunk_capacity, solve_chunks
from mle_jax.inference.handle import Handle
from mle_jax.inference.simulate import Simulator, takes_a_row
from mle_jax.likelihood import Likelihood
from mle_jax.parameters import Parameters
from mle_jax.results import Bools, Floats, InputError, Interval, Ints, check_level, listing, warn
from mle_jax.solvers import Progress

Draw = Callable[[np.random.Generator, int], tuple[Rows, Ints]]

_MOST_SIMULATED_ROWS = 10**8
_REPLICATES_A_CHUNK = 500
# Resamples of fewer units are too alike: those of 5 cover a median at most 94 % of the time.
_FEWEST_UNITS = 10


@dataclass(frozen=True, eq=False)
class Bootstrap:
    """The refits of a bootstrap.

    Attributes:
        kind: What was drawn: "rows", "clusters" or "parametric".
        names: The flat names of the parameters.
        values: One row of estimates for each replicate. NaN marks what a replicate left
            undetermined, and an infinity what ran away.
        failed: How many replicates have such a mark.
    """

    kind: str
    names: tuple[str, ...]
    values: Floats
    failed: int

    def __repr__(self) -> str:
        return f"Bootstrap({self.kind}: {len(self.values):,} replicates, {self.failed:,} failed)"


def percentile_interval(values: Floats, level: float) -> Interval:
    """The central share of each column. A runaway counts in its tail, and NaN not at all."""
    check_level(level)
    ordered, count = np.sort(values, axis=0), (~np.isnan(values)).sum(axis=0)
    rank = np.floor((count + 1) * (1 - level) / 2 + 1e-9).astype(int).clip(1) - 1
    columns = np.arange(values.shape[1])
    return Interval(ordered[rank, columns], ordered[count - 1 - rank, columns])


def check_inside_support(handle: Handle, wanted: Bools) -> None:
    """Refuse to bootstrap any of the `wanted` entries that lies at the edge of the support."""
    solution, names = handle.solution, np.array(handle.likelihood.parameters.names)[wanted]
    on_edge = {name for p in solution.problems if p.kind == "boundary" for name in p.parameters}
    if "support" in solution.causes and (touched := [name for name in names if name in on_edge]):
        raise InputError(
            f"The bootstrap cannot be right for {listing(touched)}, at the edge of the support: "
            "every refit falls on one side of the estimate, and the truth lies on the other. "
            "fit.bootstrap(sample=...) shows the estimator's bias and spread, and "
            'confint(name, method="bootstrap") works for the other parameters.'
        )


def bootstrap(
    handle: Handle,
    replicates: int = 1000,
    sample: Callable[..., Any] | None = None,
    seed: int | None = None,
    progress: bool | None = None,
) -> Bootstrap:
    parameters = handle.likelihood.parameters
    parts = []
    for solved in refits(handle, replicates, sample, seed, progress):
        parts.append(values := parameters.values(solved.points))
        for fit, solution in solved.examined.items():
            for problem in solution.problems:
                touched: Bools = np.isin(parameters.names, problem.parameters)
                if problem.kind == "no_maximum":
                    limit = np.where(
                        values[fit] > parameters.values(solved.chunk.starts[fit]),
                        parameters.ceiling,
                        parameters.floor,
                    )
                    values[fit, touched] = np.nan if solution.is_unbounded else limit[touched]
                elif problem.kind in ("not_converged", "unidentified"):
                    values[fit, touched] = np.nan
                elif "edge" in solution.causes and problem.kind == "boundary":
                    values[fit, touched] = _on_limits(parameters, values[fit])[touched]
    values = np.concatenate(parts)
    failed = int((~np.isfinite(values) & (parameters.floor < parameters.ceiling)).any(axis=1).sum())
    if failed:
        warn(
            f"{failed:,} of {replicates:,} bootstrap replicates failed for some parameters. Those "
            "that ran away count in the tails, and those left undetermined are left out."
        )
    if sample is None:
        # Resampling shows no more of what one cluster decides than the sandwich does.
        values[:, np.isin(parameters.names, handle.single_cluster)] = np.nan
    kind = "parametric" if sample else "clusters" if handle.is_clustered else "rows"
    return Bootstrap(kind, parameters.names, values, failed)


def _on_limits(parameters: Parameters, values: Floats) -> Floats:
    """Entries that have all but reached a limit, set on it."""
    for limit in (parameters.floor, parameters.ceiling):
        is_there = abs(values - limit) < 1e-3 * abs(parameters.values(parameters.start) - limit)
        values = np.where(is_there, limit, values)
    return values


def refits(
    handle: Handle,
    replicates: int,
    sample: Callable[..., Any] | None,
    seed: int | None,
    progress: bool | None,
) -> Iterator[Solved]:
    """Draw and refit the replicates, a chunk at a time, each from the fit's own maximum."""
    if not (isinstance(replicates, int | np.integer) and replicates >= 2):
        raise InputError(f"replicates must be a whole number of at least 2; got {replicates!r}.")
    likelihood, solution = handle.at_maximum("The bootstrap"), handle.solution
    rows = likelihood.blocks.dataset.resident
    if rows is None or not handle.is_local:
        raise InputError(
            "The bootstrap needs all rows in one process's memory. Use Wald intervals."
        )
    draw = _resampler(rows) if sample is None else _simulator(handle, likelihood, rows, sample)
    rng = np.random.default_rng(handle.seed if seed is None else seed)
    placement = likelihood.blocks.placement
    most_rows, most_fits = chunk_capacity(likelihood.density, placement)
    size = len(rows) if sample is None else int(likelihood.counts.examples)
    at_once = max(1, min(most_rows // size, most_fits, _REPLICATES_A_CHUNK))
    # Refits would take long to leave an edge or a flat direction, so use the user's own start.
    is_stuck = any(problem.kind != "non_smooth" for problem in solution.problems)
    start = likelihood.parameters.start if is_stuck else solution.point

    def chunk(rng: np.random.Generator, count: int) -> FitChunk:
        bases = None if solution.problems else np.tile(solution.square_basis, (count, 1, 1))
        return FitChunk(*draw(rng, count), np.tile(start, (count, 1)), bases)

    frequencies = (min(at_once, replicates - done) for done in range(0, replicates, at_once))
    chunks = (partial(chunk, rng.spawn(1)[0], count) for count in frequencies)
    with Progress(progress, "replicates", replicates) as bar:
        for solved in solve_chunks(likelihood.density, placement, chunks):
            bar.advance(len(solved.points))
            yield solved


def _resampler(rows: Rows) -> Draw:
    """A replicate is the rows that were drawn, weighted by how often."""
    units, chances = len(rows), None
    each_example = replace(rows.copy(), weights=rows.weights / rows.frequencies, clusters=None)
    if rows.clusters is not None:
        import pandas as pd

        cluster, labels = pd.factorize(rows.clusters)
        units = len(labels)
    elif (rows.frequencies != 1).any():
        units, chances = round(rows.frequencies.sum()), rows.frequencies / rows.frequencies.sum()
    if units < _FEWEST_UNITS:
        raise InputError(
            f"The bootstrap needs at least {_FEWEST_UNITS} independent "
            f"{'examples' if rows.clusters is None else 'clusters'} to resample, and this fit has "
            f"{units}. Use a Wald or profile interval, or simulate from the model with sample=."
        )

    def draw(rng: np.random.Generator, count: int) -> tuple[Rows, Ints]:
        times: np.ndarray
        if chances is None:
            picks = rng.integers(units, size=(count, units)) + units * np.arange(count)[:, None]
            times = np.bincount(picks.ravel(), minlength=count * units).reshape(count, units)
        else:
            times = rng.multinomial(units, chances, count)
        if rows.clusters is not None:
            times = times[:, cluster] * rows.frequencies
        drawn, sizes = np.flatnonzero(is_drawn := times > 0), np.count_nonzero(is_drawn, axis=1)
        frequencies = times.take(drawn).astype(np.float64)
        chosen = each_example[drawn - np.repeat(len(rows) * np.arange(count), sizes)]
        return replace(chosen, weights=chosen.weights * frequencies, frequencies=frequencies), sizes

    return draw


def _simulator(
    handle: Handle, likelihood: Likelihood, rows: Rows, sample: Callable[..., Any]
) -> Draw:
    handle.require_independent_rows("Simulating from the model")
    density = likelihood.density
    if likelihood.counts.examples > _MOST_SIMULATED_ROWS:
        raise InputError(
            f"A simulated data set may hold at most {_MOST_SIMULATED_ROWS:,} examples."
        )
    columns = [
        np.asarray(c, field.dtype) for c, field in zip(rows.columns, density.fields, strict=True)
    ]
    covariates = density.row(columns) if callable(sample) and takes_a_row(sample) else None
    simulator = Simulator(sample, density.parameters.tree(handle.solution.point), covariates)
    if simulator.drawn is not None and not any(
        f.path[0] in simulator.drawn for f in density.fields
    ):
        raise InputError(
            f"The sampler returns {listing(simulator.drawn)}, which the model does not use. Return "
            f"the outcome under its name among {listing(field.name for field in density.fields)}."
        )
    design = np.repeat(np.arange(len(rows)), rows.frequencies.round().astype(int))

    def draw(rng: np.random.Generator, count: int) -> tuple[Rows, Ints]:
        table = InputTable.read(simulator.draw(rng, np.tile(design, count)), {})
        try:
            drawn, _ = checked_rows(table, handle.schema._replace(drop_missing=False))
        except InputError as error:
            raise InputError(f"The sampler must return one whole example. {error}") from None
        return drawn, np.full(count, len(design))

    return draw
