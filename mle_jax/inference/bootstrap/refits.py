"""The bootstrap: refits to resampled or simulated data, in batches where the likelihood allows."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from mle_jax.data import Stack
from mle_jax.inference.batches import FitChunk, Solved, chunk_load, solve_chunks
from mle_jax.inference.bootstrap.resampling import resampler, resampling
from mle_jax.inference.covariance.of_one_fit import mostly_along, penalty_shares
from mle_jax.inference.handle import Handle
from mle_jax.inference.simulation.experiment import Experiment
from mle_jax.inference.simulation.simulator import Sampler
from mle_jax.latents import has_many_levels, refitted
from mle_jax.likelihood import no_data_stack
from mle_jax.parameters import Parameters
from mle_jax.results import (
    Bools,
    Floats,
    InputError,
    Interval,
    check_level,
    listing,
    warn,
)
from mle_jax.runtime import Progress, host_algebra
from mle_jax.solvers import Solution, Status, WarmStart, batch_of

_REPLICATES_A_CHUNK = 500
# An entry is on a limit once it is within this share of the start's distance from it.
_ON_LIMIT = 1e-3
# The penalty alone decides a direction where the rows give less than this share of the curvature.
_NO_SHARE = 1e-6
# A resample lacks one given unit 37% of the time, and both of two units 14% of the time.
_FLAT_SHARE = 0.25


@dataclass(frozen=True, eq=False)
class Bootstrap:
    """The refits of a bootstrap.

    Attributes:
        kind: What was drawn: "rows", "groups", "clusters" or "parametric".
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
    """Return the central `level` of each column. Infinities count in the tails, and NaN not."""
    check_level(level)
    ordered, count = np.sort(values, axis=0), (~np.isnan(values)).sum(axis=0)
    rank = np.floor((count + 1) * (1 - level) / 2 + 1e-9).astype(int).clip(1) - 1
    columns = np.arange(values.shape[1])
    return Interval(ordered[rank, columns], ordered[count - 1 - rank, columns])


def check_inside_support(handle: Handle, wanted: Bools) -> None:
    """Refuse to bootstrap any of the `wanted` entries on the edge of the support, or on a step."""
    names = np.array(handle.likelihood.parameters.names)
    status = handle.solution.status
    if not np.isin(status[wanted], (Status.SUPPORT, Status.STEP)).any():
        return
    # The advice below is for a fit that can be bootstrapped at all.
    _check_refittable(handle)
    simulate = " fit.bootstrap(sample=...) shows the estimator's bias and spread."
    simulate = simulate if handle.can_simulate else ""
    if touched := names[wanted & (status == Status.SUPPORT)].tolist():
        raise InputError(
            f"The bootstrap cannot be right for {listing(touched)}, at the edge of the support: "
            "every refit falls on one side of the estimate, and the truth lies on the other. "
            f'confint(name, method="bootstrap") works for the other parameters.{simulate}'
        )
    if touched := names[wanted & (status == Status.STEP)].tolist():
        raise InputError(
            f"Resampling rows cannot be right for {listing(touched)}, a change point or threshold. "
            f'Use confint(method="profile").{simulate}'
        )


def run_bootstrap(
    handle: Handle,
    replicates: int = 1000,
    sample: Sampler | Mapping[str, Sampler] | None = None,
    seed: int | None = None,
    progress: bool | None = None,
) -> Bootstrap:
    """Refit to resamples of the fit's units, or with `sample` to data simulated from the fit."""
    parameters = handle.likelihood.parameters
    _check_replicates(replicates)
    if sample is None:
        handle.model.require_examples("The bootstrap")
    elif not handle.model.is_sum_over_rows:
        experiment = Experiment.of(handle, sample)
        return bootstrap_of_refits(
            handle,
            lambda rng: handle.refits(experiment.in_chunks(rng, replicates)),
            replicates,
            seed,
            progress,
        )
    is_sparse = sample is None and has_many_levels(handle.likelihood)
    if is_sparse or not handle.likelihood.is_sum_over_rows:
        ends = _one_at_a_time(handle, replicates, seed, progress)
    else:
        chunks = refits(handle, replicates, sample, seed, progress)
        ends = ((solved.solutions, solved.chunk.starts) for solved in chunks)
    estimates = [(_estimates(parameters, *each), each[0].status == Status.FLAT) for each in ends]
    values, is_flat = map(np.concatenate, zip(*estimates, strict=True))
    failed = _failures(parameters, values)
    if sample is None:
        # Resampling shows no more of what one cluster decides than the sandwich does.
        values[:, np.isin(parameters.names, handle.single_cluster)] = np.nan
        values[:, _decided_by_one_unit(handle, is_flat)] = np.nan
    if handle.likelihood.of_kind("penalty").terms and not handle.model.prior:
        values[:, np.isin(parameters.names, _decided_by_penalty(handle))] = np.nan
    kinds = {"parametric": sample is not None, "clusters": handle.is_clustered}
    first = handle.likelihood.data_terms[0]
    has_units = first.unit_codes(first.data.held) is not None
    kinds["groups"] = has_units or any(term.spec.has_groups for term in handle.model.terms)
    kind = next((kind for kind, applies in kinds.items() if applies), "rows")
    return Bootstrap(kind, parameters.names, values, failed)


def bootstrap_of_refits(
    handle: Handle,
    refits: Callable[[np.random.Generator], Iterator[Handle | None]],
    replicates: int,
    seed: int | None,
    progress: bool | None,
) -> Bootstrap:
    """The parametric bootstrap of a model whose data sets are drawn and fitted one at a time."""
    _check_replicates(replicates)
    parameters = handle.at_maximum("The bootstrap").parameters
    rng = np.random.default_rng([handle.seed if seed is None else seed, *b"refits"])
    values = np.full((replicates, len(parameters.names)), np.nan)
    with Progress(progress, "replicates", replicates) as bar:
        for row, new in zip(values, refits(rng), strict=False):
            if new and (own := new.likelihood.parameters).names == parameters.names:
                row[:] = _estimates(own, batch_of(new.solution), own.start[None])[0]
            bar.advance()
    return Bootstrap("parametric", parameters.names, values, _failures(parameters, values))


def _failures(parameters: Parameters, values: Floats) -> int:
    """Count the replicates that lack an estimate, and warn of them."""
    failed = int((~np.isfinite(values) & (parameters.floor < parameters.ceiling)).any(axis=1).sum())
    if failed:
        warn(
            f"{failed:,} of {len(values):,} bootstrap replicates failed for some parameters. Those "
            "that ran away count in the tails, and those left undetermined are left out."
        )
    return failed


def _estimates(parameters: Parameters, solutions: Solution, starts: Floats) -> Floats:
    """Return the refits' entries, with a runaway at its limit and NaN for what is undetermined."""
    starts = parameters.values(starts)
    values, status = parameters.values(solutions.point), solutions.status
    limits = np.where(values > starts, parameters.ceiling, parameters.floor)
    is_maximum = np.isin(status, (Status.REGULAR, Status.SUPPORT, Status.KINK, Status.STEP))
    cases = [is_maximum, status == Status.EDGE, status == Status.RUNAWAY]
    return np.select(cases, [values, _on_limits(parameters, values), limits], np.nan)


def _decided_by_one_unit(handle: Handle, is_flat: Bools) -> Bools:
    """Find the entries that many resamples leave undetermined. The other resamples all agree."""
    is_decided = is_flat.mean(axis=0) > _FLAT_SHARE
    names = np.array(handle.likelihood.parameters.names)
    if new := names[is_decided & (handle.solution.status != Status.FLAT)].tolist():
        warn(
            f"One of the resampled units decides {listing(new)}, so the bootstrap cannot show its "
            "spread. Use a Wald or profile interval there."
        )
    return is_decided


def _decided_by_penalty(handle: Handle) -> tuple[str, ...]:
    """Name the entries that no row informs. Their refits vary far less than they are uncertain."""
    likelihood, solution = handle.likelihood, handle.solution
    shares, axes = np.linalg.eigh(penalty_shares(likelihood, solution))
    axes = solution.basis @ axes
    uninformed = axes * (shares > 1 - _NO_SHARE)
    if names := mostly_along(likelihood.parameters, solution, uninformed, axes):
        warn(f"Only the penalty decides {listing(names)}. Use a Wald or profile interval there.")
    return names


def _on_limits(parameters: Parameters, values: Floats) -> Floats:
    """Set the entries that have all but reached a limit on that limit."""
    start = parameters.values(parameters.start)
    for limit in (parameters.floor, parameters.ceiling):
        values = np.where(abs(values - limit) < _ON_LIMIT * abs(start - limit), limit, values)
    return values


def refits(
    handle: Handle,
    replicates: int,
    sample: Sampler | Mapping[str, Sampler] | None,
    seed: int | None,
    progress: bool | None,
) -> Iterator[Solved]:
    """Draw and refit the replicates, a chunk at a time, each from the fit's own maximum."""
    chunks = drawn_chunks(handle, replicates, sample, seed, handle.solution.point)
    likelihood = handle.likelihood
    summands = [term.summand for term in likelihood.terms]
    with Progress(progress, "replicates", replicates) as bar:
        for solved in solve_chunks(summands, likelihood.placement, chunks):
            bar.advance(len(solved.chunk.starts))
            yield solved


def drawn_chunks(
    handle: Handle,
    replicates: int,
    sample: Sampler | Mapping[str, Sampler] | None,
    seed: int | None,
    truth: Floats,
) -> list[Callable[[], FitChunk]]:
    """Return a function that draws each chunk of replicates. A sampler draws them at `truth`."""
    _check_replicates(replicates)
    _check_refittable(handle)
    likelihood, solution = handle.at_maximum("The bootstrap"), handle.solution
    summands, placement = handle.model.summands, likelihood.placement
    sizes: list[float]
    if sample is None:
        draw, sizes = _resamples(handle), [part.counts.rows for part in handle.model.parts]
    else:
        experiment = Experiment.of(handle, sample, truth)
        draw, sizes = lambda *given: experiment.draw(*given).stacks, experiment.sizes
    at_once = int(np.clip(1 / chunk_load(summands, sizes, placement), 1, _REPLICATES_A_CHUNK))
    # Refits would take long to leave an edge or a flat direction, so use the user's own start.
    is_stuck = not np.isin(solution.status, (Status.REGULAR, Status.KINK)).all()
    start = likelihood.parameters.start if is_stuck else solution.point

    def chunk(rng: np.random.Generator, count: int) -> FitChunk:
        return FitChunk(
            draw(rng, count),
            np.tile(start, (count, 1)),
            np.tile(solution.basis, (count, 1, 1)) if solution.is_regular else None,
        )

    rng = np.random.default_rng(handle.seed if seed is None else seed)
    counts = (min(at_once, replicates - done) for done in range(0, replicates, at_once))
    return [partial(chunk, rng.spawn(1)[0], count) for count in counts]


def _resamples(handle: Handle) -> Callable[[np.random.Generator, int], list[Stack]]:
    """Return a function that draws the rows of each summand, for some resamples."""
    draws, summands = (
        [resampler(handle, term) for term in handle.model.terms],
        handle.model.summands,
    )

    def draw(rng: np.random.Generator, count: int) -> list[Stack]:
        stacks = iter([stack for of_term in draws for stack in of_term(rng, count)])
        return [next(stacks) if each.has_data else no_data_stack(count) for each in summands]

    return draw


def _one_at_a_time(
    handle: Handle, replicates: int, seed: int | None, progress: bool | None
) -> Iterator[tuple[Solution, Floats]]:
    """Refit resamples in turn, for a likelihood that is no sum over rows or has many levels.

    Each solution comes with its start, as a batch of one.
    """
    _check_refittable(handle)
    likelihood, solution = handle.at_maximum("The bootstrap"), handle.solution
    draws = {term.name: resampling(handle, term) for term in handle.model.terms}
    start = likelihood.parameters.start
    # A refit could not leave an edge, where the gradient is 0.
    guess = WarmStart(solution.point, solution.basis) if solution.is_regular else WarmStart(start)
    rng = np.random.default_rng(handle.seed if seed is None else seed)
    with Progress(progress, "replicates", replicates) as bar:
        for _ in range(replicates):
            times = {name: draw(rng, 1)[0] for name, draw in draws.items()}
            try:
                with host_algebra(len(start)):
                    refit = refitted(likelihood.resampled(times), guess)
            except InputError:
                refit = Solution.unconverged(likelihood, start, np.nan, Status.NO_START)
            bar.advance()
            yield batch_of(refit), guess.point[None]


def can_resample(handle: Handle) -> bool:
    """Whether the bootstrap would resample the rows of this fit, if it reached a maximum."""
    try:
        handle.model.require_examples("The bootstrap")
        _check_refittable(handle)
        for term in handle.model.terms:
            resampling(handle, term)
    except InputError:
        return False
    return handle.solution.basis is not None


def _check_refittable(handle: Handle) -> None:
    is_two_way = any(t.sampling and t.sampling.strata is None for t in handle.model.terms)
    if handle.is_serial or is_two_way:
        raise InputError(
            "The bootstrap does not keep two-way clusters or an order in time, since their rows "
            "fall into no independent units. Use a Wald or profile interval."
        )
    if not handle.is_local:
        raise InputError(
            "The bootstrap needs all rows in one process's memory. Use Wald intervals."
        )


def _check_replicates(replicates: Any) -> None:
    if not (isinstance(replicates, int | np.integer) and replicates >= 2):
        raise InputError(f"replicates must be a whole number of at least 2; got {replicates!r}.")
