"""Fitting many data sets: all together by Newton's method, then the suspect ones alone."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import jax
import numpy as np

from mle_jax.data import Data, Stack
from mle_jax.diagnostics import Maxima, Scanned, diagnose, diagnose_batch
from mle_jax.latents import with_indexed_terms
from mle_jax.likelihood import BatchTerm, Likelihood, Summand, common_scale, run_on_batch, tile_rows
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
# When at least so many fits have an impossible start, one search finds a start for them all.
_FEWEST_LOST = 4
# A chunk of data sets takes the memory of so many blocks of rows.
_BLOCKS_A_CHUNK = 16
_BLOCKS_A_CHUNK_ON_ACCELERATOR = 4


class FitChunk(NamedTuple):
    """Some data sets, with a start for each and perhaps a whitened basis.

    Attributes:
        stacks: The rows of those data sets, for each summand.
        others: Further starts that every fit is tried from, if other maxima are sought.
    """

    stacks: Sequence[Stack]
    starts: Floats
    bases: Floats | None = None
    others: Floats | None = None


class Solved(NamedTuple):
    """A chunk, its likelihood, and its solutions with a leading axis of fits.

    Attributes:
        units: Each fit's `Likelihood.unit`.
        maxima: The maxima of each fit that met several, by its position.
    """

    chunk: FitChunk
    summands: Sequence[Summand]
    batch: Likelihood
    units: Floats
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
    before: Scanned | None = None,
) -> Iterator[Solved]:
    """Make and solve chunks in order, one on each core at a time.

    `scans` seeks other maxima. Data sets that were drawn alike pass what the scans `before` showed.
    """
    makers, workers = iter(makers), placement.feeders
    lengths: list[int] = []
    while wave := in_parallel(list(islice(makers, len(workers)))):
        lengths = lengths or list(map(partial(tile_length, placement), summands, wave[0].stacks))
        pairs = zip(wave, workers, strict=False)
        tasks = [partial(_together, summands, placement, lengths, *pair) for pair in pairs]
        solved = in_parallel(tasks)
        with host_algebra(wave[0].starts.shape[1]):
            for each in solved:
                _diagnose(each)
                if scans:
                    _seek_higher(each, before)
        yield from solved


def tile_length(placement: Placement, summand: Summand, stack: Stack) -> int:
    """Return the length of the tiles into which a batch cuts these data sets."""
    return tile_rows(stack.sizes, placement.block_rows(np.inf, summand.density.program.row_bytes()))


def batch_units(summands: Sequence[Summand], stacks: Sequence[Stack]) -> Floats:
    """Return each fit's `Likelihood.unit`, the factor by which its objective is scaled."""
    with_data = [stack for each, stack in zip(summands, stacks, strict=True) if each.has_data]
    return common_scale(
        [stack.totals(stack.rows.frequencies) for stack in with_data],
        [stack.totals(stack.rows.weights) for stack in with_data],
    )


def batch_likelihood(
    summands: Sequence[Summand],
    placement: Placement,
    lengths: Sequence[int],
    chunk: FitChunk,
    device: jax.Device,
) -> tuple[Likelihood, Floats]:
    """Return a chunk's likelihoods, in a derivative mode that suits its starts, and their units."""
    units = batch_units(summands, chunk.stacks)
    batch = Likelihood.summing(
        BatchTerm.of(summand, stack, units, length, placement, device)
        for summand, stack, length in zip(summands, chunk.stacks, lengths, strict=True)
        if len(stack.rows)
    )
    some = np.arange(min(len(chunk.starts), 8))
    return batch.with_mode(finite_mode(batch.only(some), chunk.starts[some], hessian=True)), units


def _together(
    summands: Sequence[Summand],
    placement: Placement,
    lengths: list[int],
    chunk: FitChunk,
    device: jax.Device,
) -> Solved:
    """Take Newton steps on all the data sets of a chunk at once."""
    with host_algebra(chunk.starts.shape[1]):
        batch, units = batch_likelihood(summands, placement, lengths, chunk, device)
        solutions = run_on_batch(_first_attempt, batch, chunk.starts, chunk.bases)
        if (is_lost := np.isinf(solutions.value)).sum() >= _FEWEST_LOST:
            pooled = _single(summands, chunk, batch, is_lost)
            common = _common_start(pooled, chunk.starts[is_lost][0])
            starts = np.where(is_lost[:, None], common, solutions.point)
            solutions = run_on_batch(_first_attempt, batch, starts)
        solutions = with_signs_of(chunk.starts, batch, solutions)
    return Solved(chunk, summands, batch, units, jax.tree.map(np.array, solutions), {})


def _common_start(pooled: Likelihood, start: Floats) -> Floats:
    """Return a start that is feasible for all the pooled rows, or `start` if none is found."""
    try:
        return feasible(pooled, start)
    except InputError:
        return start


def _diagnose(solved: Solved) -> None:
    """Diagnose the irregular fits together, and search further for each that stays unexplained."""
    starts, solutions = solved.chunk.starts, solved.solutions
    if not len(suspects := np.flatnonzero(~solutions.is_regular)):
        return
    if len(fits := suspects[np.isfinite(solutions.value[suspects])]):
        ends = diagnose_batch(solved.batch.only(fits), solutions.point[fits], starts[fits])
        write(solutions, fits, ends)
    # A runaway or a collapse may be only where one route leads, unless there is just one row.
    has_rows = sum(stack.sizes for stack in solved.chunk.stacks) > 1
    if len(fits := np.flatnonzero(~(solutions.converged | solutions.stopped_short) & has_rows)):
        ends = restarted(solved.batch.only(fits), starts[fits])
        is_higher = ends.value < solutions.value[fits] + LEVEL
        is_better = ends.is_regular & (is_higher | solutions.is_unbounded[fits])
        write(solutions, fits[is_better], take(ends, is_better))
    for fit in np.flatnonzero(solutions.stopped_short).tolist():
        write(solutions, fit, _alone(solved, fit, starts[fit]))
    signed = with_signs_of(starts[suspects], solved.batch.only(suspects), take(solutions, suspects))
    write(solutions, suspects, signed)


def _seek_higher(solved: Solved, before: Scanned | None) -> None:
    """Scan each fit for a higher maximum, and write any into `solved`."""

    def finish(fit: int, end: Solution) -> Solution:
        solution = end if end.is_regular else _alone(solved, fit, end.point)
        signed = with_signs_of(starts[[fit]], batch.only(np.array([fit])), batch_of(solution))
        return take(signed, 0)

    batch, starts = solved.batch, solved.chunk.starts
    maxima = Maxima(batch, batch, batch, solved.solutions, starts, finish)
    if (others := solved.chunk.others) is not None:
        fits = np.arange(len(starts)).repeat(len(others))
        maxima.restart(fits, np.tile(others, (len(starts), 1)), counts_repeats=False)
    maxima.search(before=before)
    solved.maxima.update({fit: maxima.listed(fit, solved.units[fit]) for fit in maxima.met})


def _alone(solved: Solved, fit: int, start: Floats) -> Solution:
    """Fit one data set of the chunk by the full search and diagnosis, as `mle.fit` would."""
    likelihood = _single(solved.summands, solved.chunk, solved.batch, fit)
    monitor = Monitor(start)
    try:
        return diagnose(maximize(likelihood, start, WarmStart(start), monitor), monitor)
    except InputError:
        return Solution.unconverged(likelihood, start * np.nan, np.nan, Status.NO_START)


def _single(
    summands: Sequence[Summand], chunk: FitChunk, batch: Likelihood, chosen: int | Bools
) -> Likelihood:
    """Return the likelihood of one data set of a chunk, or of several pooled as one."""
    parts = [Data.of(stack.rows_of(chosen)) for stack in chunk.stacks]
    plain = Likelihood.of_parts(summands, parts, batch.placement)
    return with_indexed_terms(plain).with_mode(batch.mode)
