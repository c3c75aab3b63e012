"""Fitting many data sets: all together by the step rule, then the suspect ones alone."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import jax
import numpy as np

from mle_jax.data import Data, Stack
from mle_jax.diagnostics import Maxima, diagnose, diagnose_batch
from mle_jax.latent import with_indexed_terms
from mle_jax.likelihood import Likelihood, Summand, TermBatch, common_scale, run_on_batch, tile_rows
from mle_jax.results import Bools, Floats, InputError, Maximum
from mle_jax.runtime import Placement, host_algebra, in_parallel
from mle_jax.solvers import (
    LEVEL,
    Monitor,
    Solution,
    Status,
    WarmStart,
    attempt,
    batch_of,
    feasible,
    finite_mode,
    maximize,
    restarted,
    take,
    with_signs_of,
    write,
)

# Few regular fits need more steps, and the diagnosis goes on with those.
_first_attempt = partial(attempt, steps=20)
_FEWEST_LOST = 4
_BLOCKS_A_CHUNK = 16
_BLOCKS_A_CHUNK_ON_ACCELERATOR = 4


class FitChunk(NamedTuple):
    """Some data sets, with a start for each and perhaps a whitened basis.

    Attributes:
        stacks: Their rows, for each summand.
    """

    stacks: Sequence[Stack]
    starts: Floats
    bases: Floats | None = None


class Solved(NamedTuple):
    """A chunk, its likelihood, and its solutions with a leading axis of fits.

    Attributes:
        maxima: Those of each fit that met several.
    """

    chunk: FitChunk
    summands: Sequence[Summand]
    batch: Likelihood
    solutions: Solution
    maxima: dict[int, tuple[Maximum, ...]]


def chunk_load(summands: Sequence[Summand], sizes: Sequence[Any], placement: Placement) -> Any:
    """The share of a chunk's memory that a data set takes, from its rows for each summand."""
    count = summands[0].density.parameters.size
    row_bytes = [summand.density.program.row_bytes() + 8 * (count + 10) for summand in summands]
    total = sum(map(operator.mul, row_bytes, sizes)) + 200 * (count + 3) ** 2
    blocks = _BLOCKS_A_CHUNK_ON_ACCELERATOR if placement.accelerated else _BLOCKS_A_CHUNK
    return total / (blocks * placement.block_bytes)


def solve_chunks(
    summands: Sequence[Summand],
    placement: Placement,
    makers: Iterable[Callable[[], FitChunk]],
    scans: bool = False,
) -> Iterator[Solved]:
    """Make and solve chunks in order, one on each core at a time. `scans` seeks other maxima."""
    makers, workers = iter(makers), placement.feeders
    lengths: list[int] = []
    while wave := in_parallel(list(islice(makers, len(workers)))):
        lengths = lengths or [
            tile_rows(stack.sizes, placement.block_rows(np.inf, each.density.program.row_bytes()))
            for each, stack in zip(summands, wave[0].stacks, strict=True)
        ]
        pairs = zip(wave, workers, strict=False)
        tasks = [partial(_together, summands, placement, lengths, *pair) for pair in pairs]
        solved = in_parallel(tasks)
        with host_algebra(wave[0].starts.shape[1]):
            for each in solved:
                _diagnose(each, placement)
                if scans:
                    _seek_higher(each, placement)
        yield from solved


def batch_units(summands: Sequence[Summand], stacks: Sequence[Stack]) -> Floats:
    """Each fit's `Likelihood.unit`."""
    with_data = [stack for each, stack in zip(summands, stacks, strict=True) if each.has_data]
    return common_scale(
        [stack.totals(stack.rows.frequencies) for stack in with_data],
        [stack.totals(stack.rows.weights) for stack in with_data],
    )


def _together(
    summands: Sequence[Summand],
    placement: Placement,
    lengths: list[int],
    chunk: FitChunk,
    device: Any,
) -> Solved:
    with host_algebra(chunk.starts.shape[1]):
        units = batch_units(summands, chunk.stacks)
        batch = Likelihood.summing(
            TermBatch.of(summand, stack, units, length, placement, device)
            for summand, stack, length in zip(summands, chunk.stacks, lengths, strict=True)
            if len(stack.rows)
        )
        some = np.arange(min(len(chunk.starts), 8))
        batch = batch.with_mode(finite_mode(batch.only(some), chunk.starts[some], hessian=True))
        found = run_on_batch(_first_attempt, batch, chunk.starts, chunk.bases)
        if (is_lost := np.isinf(found.value)).sum() >= _FEWEST_LOST:
            pooled = _single(summands, chunk, is_lost, placement).with_mode(batch.mode)
            common = _common_start(pooled, chunk.starts[is_lost][0])
            found = run_on_batch(
                _first_attempt, batch, np.where(is_lost[:, None], common, found.point)
            )
        signs = with_signs_of(chunk.starts, batch, found.point, found.basis)
    return Solved(chunk, summands, batch, jax.tree.map(np.array, found.flipped(signs)), {})


def _common_start(pooled: Likelihood, start: Floats) -> Floats:
    """One start for the fits whose own is impossible: feasible for them all, if there is one."""
    try:
        return feasible(pooled, start)
    except InputError:
        return start


def _diagnose(solved: Solved, placement: Placement) -> None:
    """Examine the suspects together, and search further for each that this leaves unexplained."""
    starts, solutions = solved.chunk.starts, solved.solutions
    if not len(suspects := np.flatnonzero(~solutions.is_regular)):
        return
    if len(fits := suspects[np.isfinite(solutions.value[suspects])]):
        found = diagnose_batch(solved.batch.only(fits), solutions.point[fits], starts[fits])
        write(solutions, fits, found)
    # A runaway or a collapse may be only where one route leads, unless there is just one row.
    has_rows = sum(stack.sizes for stack in solved.chunk.stacks) > 1
    if len(fits := np.flatnonzero(~(solutions.converged | solutions.stopped_short) & has_rows)):
        found = restarted(solved.batch.only(fits), starts[fits])
        is_higher = found.value < solutions.value[fits] + LEVEL
        is_better = found.is_regular & (is_higher | solutions.is_unbounded[fits])
        write(solutions, fits[is_better], take(found, is_better))
    for fit in np.flatnonzero(solutions.stopped_short).tolist():
        write(solutions, fit, _alone(solved, fit, starts[fit], placement))
    found = take(solutions, suspects)
    signs = with_signs_of(starts[suspects], solved.batch.only(suspects), found.point, found.basis)
    write(solutions, suspects, found.flipped(signs))


def _seek_higher(solved: Solved, placement: Placement) -> None:
    def finish(fit: int, end: Solution) -> Solution:
        found = end if end.is_regular else _alone(solved, fit, end.point, placement)
        own, at = batch.only(np.array([fit])), batch_of(found)
        return found.flipped(with_signs_of(starts[[fit]], own, at.point, at.basis)[0])

    batch, starts = solved.batch, solved.chunk.starts
    maxima = Maxima(batch, batch, batch, solved.solutions, starts, finish)
    maxima.search()
    if maxima.met:
        units = batch_units(solved.summands, solved.chunk.stacks)
        solved.maxima.update({fit: maxima.listed(fit, units[fit]) for fit in list(maxima.met)})


def _alone(solved: Solved, fit: int, start: Floats, placement: Placement) -> Solution:
    """All that `mle.fit` would do."""
    likelihood = _single(solved.summands, solved.chunk, fit, placement).with_mode(solved.batch.mode)
    monitor = Monitor(start)
    try:
        return diagnose(maximize(likelihood, start, WarmStart(start), monitor), monitor)
    except InputError:
        return Solution.unconverged(likelihood, start * np.nan, np.nan, Status.NO_START)


def _single(
    summands: Sequence[Summand], chunk: FitChunk, chosen: int | Bools, placement: Placement
) -> Likelihood:
    """The likelihood of one data set of a chunk, or of several as one."""
    parts = [Data.of(stack.rows_of(chosen)) for stack in chunk.stacks]
    return with_indexed_terms(Likelihood.of_parts(summands, parts, placement))
