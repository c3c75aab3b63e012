"""Fitting many data sets: all together by the step rule, then the suspect ones alone."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from mle_jax.data import Data, Rows
from mle_jax.diagnostics import alike, diagnose
from mle_jax.likelihood import Batch, DerivativeMode, Likelihood, tile_rows
from mle_jax.results import Bools, Floats, InputError, Ints, Problem
from mle_jax.runtime import Placement, host_algebra, in_parallel
from mle_jax.solvers import (
    Solution,
    WarmStart,
    feasible,
    final_newton_step,
    finite_mode,
    is_healthy,
    maximize,
    minimize,
    unconverged,
    unheard,
    with_signs_of,
)
from mle_jax.tracing import Density

_STEPS_TOGETHER = 60
_TOLERANCE = 1e-9
_FEWEST_ALIKE = 4
_CHUNK_BYTES = 2**27


class FitChunk(NamedTuple):
    """Some data sets, one after another, with a start for each and perhaps a whitened basis."""

    rows: Rows
    sizes: Ints
    starts: Floats
    bases: Floats | None = None

    def rows_of(self, fit: int) -> Rows:
        start = self.sizes[:fit].sum()
        return self.rows[start : start + self.sizes[fit]]


@dataclass(frozen=True, eq=False)
class Solved:
    """The solutions on a chunk, as arrays with a leading axis of fits.

    Attributes:
        bases: Padded with zero columns where a fit has irregular coordinates.
        examined: The solutions of the fits that were diagnosed alone. The rest are healthy.
    """

    chunk: FitChunk
    batch: Batch
    points: Floats
    values: Floats
    bases: Floats
    examined: dict[int, Solution]


def chunk_capacity(density: Density, placement: Placement) -> tuple[int, int]:
    """The most rows and fits that one chunk should hold, which bounds the memory in use."""
    program = density.program
    budget = _CHUNK_BYTES * (8 if placement.accelerated else 1)
    rows = budget // (program.row_bytes() + 8 * (program.size + 10))
    return max(1, rows), max(1, budget // (200 * (program.size + 3) ** 2))


def solve_chunks(
    density: Density, placement: Placement, makers: Iterable[Callable[[], FitChunk]]
) -> Iterator[Solved]:
    """Make and solve chunks in order, one on each worker at a time."""
    makers, workers, length = iter(makers), placement.workers, 0
    while wave := in_parallel(list(islice(makers, len(workers)))):
        most = placement.block_rows(np.inf, density.program.row_bytes())
        length = length or tile_rows(wave[0].sizes, most)
        pairs = zip(wave, workers, strict=False)
        tasks = [partial(_together, density, placement, length, *pair) for pair in pairs]
        for solved, suspects in in_parallel(tasks):
            with host_algebra(density.parameters.size):
                _diagnose(solved, suspects.tolist(), placement)
            yield solved


def _together(
    density: Density, placement: Placement, length: int, chunk: FitChunk, device: Any
) -> tuple[Solved, Ints]:
    with host_algebra(density.parameters.size):
        batch = Batch.of(density, chunk.rows, chunk.sizes, length, placement, device)
        some = np.arange(min(len(chunk.sizes), 8))
        batch = batch.with_mode(finite_mode(batch.only(some), chunk.starts[some], hessian=True))
        solve = partial(minimize, batch, steps=_STEPS_TOGETHER, tolerance=_TOLERANCE)
        state = solve(chunk.starts, chunk.bases)
        if (is_lost := np.isinf(state.value)).sum() >= _FEWEST_ALIKE:
            state = solve(
                np.where(
                    is_lost[:, None], _common_start(batch, chunk, is_lost, placement), state.point
                )
            )
        healthy = is_healthy(batch, state)
        points, values = final_newton_step(state)
        points = np.where(healthy[:, None], points, state.point)
        signs = with_signs_of(chunk.starts, batch, points, state.curvature.basis)
    solved = Solved(
        chunk, batch, signs * points, values, signs[..., None] * state.curvature.basis, {}
    )
    return solved, np.flatnonzero(~healthy)


def _common_start(batch: Batch, chunk: FitChunk, is_lost: Bools, placement: Placement) -> Floats:
    """One start for the fits whose own is impossible: feasible for them all, if there is one."""
    start, rows = chunk.starts[is_lost][0], chunk.rows[np.repeat(is_lost, chunk.sizes)]
    try:
        return feasible(single(batch.density, rows, placement, batch.mode), start)
    except InputError:
        return start


def _diagnose(solved: Solved, suspects: list[int], placement: Placement) -> None:
    """Diagnose a suspect alone. The first time that a problem turns up, look for it in the rest."""
    tried: set[tuple[Problem, ...]] = set()
    starts = solved.chunk.starts
    while suspects:
        fit, *suspects = suspects
        found = {fit: _alone(solved, fit, placement)}
        if (
            found[fit].causes
            and found[fit].problems not in tried
            and len(suspects) >= _FEWEST_ALIKE
        ):
            tried.add(found[fit].problems)
            others = solved.batch.only(np.array(suspects))
            matches = alike(others, starts[suspects], solved.points[suspects], found[fit])
            found |= {suspects[position]: solution for position, solution in matches.items()}
            suspects = [other for other in suspects if other not in found]
        for fit, solution in found.items():
            signs = with_signs_of(
                starts[[fit]],
                solved.batch.only(np.array([fit])),
                solution.point[None],
                solution.square_basis[None],
            )
            solved.examined[fit] = solution = solution.flipped(signs[0])
            solved.points[fit], solved.values[fit] = solution.point, solution.value
            solved.bases[fit] = solution.square_basis


def _alone(solved: Solved, fit: int, placement: Placement) -> Solution:
    """All that `mle.fit` would do, from the same start."""
    batch, start = solved.batch, solved.chunk.starts[fit]
    likelihood = single(batch.density, solved.chunk.rows_of(fit), placement, batch.mode)
    try:
        return diagnose(maximize(likelihood, start, WarmStart(start), unheard), unheard)
    except InputError as error:
        return unconverged(
            batch.parameters, np.full_like(start, np.nan), np.nan, batch.mode, str(error)
        )


def single(
    density: Density, rows: Rows, placement: Placement, mode: DerivativeMode, dropped: int = 0
) -> Likelihood:
    """The likelihood of one data set of a batch."""
    return Likelihood.of(density, Data.of(rows, dropped), placement).with_mode(mode)
