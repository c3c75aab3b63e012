"""Fitting many data sets: all together by the step rule, then the suspect ones alone."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from mle_jax.data import Dataset, Rows
from mle_jax.inference.diagnosis import (
    Verdict,
    alike,
    finite_way,
    is_healthy,
    maximize,
    unconverged,
    with_signs_of,
)
from mle_jax.likelihood import (
    Batch,
    Density,
    Likelihood,
    Placement,
    Way,
    host_algebra,
    side_by_side,
    tile_rows,
)
from mle_jax.optimize import Guess, feasible, landing, minimize
from mle_jax.results import Bools, Floats, InputError, Ints, Problem

_STEPS_TOGETHER = 60
_TOLERANCE = 1e-9
_FEWEST_ALIKE = 4
_SLAB_BYTES = 2**27


class Slab(NamedTuple):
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
    """The verdicts on a slab, as arrays with a leading axis of fits.

    Attributes:
        bases: Padded with zero columns where a fit has irregular coordinates.
        examined: The verdicts of the fits that were diagnosed alone. The rest are healthy.
    """

    slab: Slab
    batch: Batch
    points: Floats
    values: Floats
    bases: Floats
    examined: dict[int, Verdict]


def slab_capacity(density: Density, placement: Placement) -> tuple[int, int]:
    """The most rows and fits that one slab should hold, which bounds the memory in use."""
    program = density.program
    budget = _SLAB_BYTES * (8 if placement.accelerated else 1)
    rows = budget // (program.row_bytes() + 8 * (program.size + 10))
    return max(1, rows), max(1, budget // (200 * (program.size + 3) ** 2))


def solve_slabs(
    density: Density, placement: Placement, makers: Iterable[Callable[[], Slab]]
) -> Iterator[Solved]:
    """Make and solve slabs in order, one on each lane at a time."""
    makers, lanes, length = iter(makers), placement.lanes, 0
    while wave := side_by_side(list(islice(makers, len(lanes)))):
        most = placement.block_rows(np.inf, density.program.row_bytes())
        length = length or tile_rows(wave[0].sizes, most)
        pairs = zip(wave, lanes, strict=False)
        tasks = [partial(_together, density, placement, length, *pair) for pair in pairs]
        for solved, suspects in side_by_side(tasks):
            with host_algebra(density.layout.size):
                _diagnose(solved, suspects.tolist(), placement)
            yield solved


def _together(
    density: Density, placement: Placement, length: int, slab: Slab, device: Any
) -> tuple[Solved, Ints]:
    with host_algebra(density.layout.size):
        batch = Batch.of(density, slab.rows, slab.sizes, length, placement, device)
        some = np.arange(min(len(slab.sizes), 8))
        batch = batch.by(finite_way(batch.only(some), slab.starts[some], hessian=True))
        solve = partial(minimize, batch, steps=_STEPS_TOGETHER, tolerance=_TOLERANCE)
        state = solve(slab.starts, slab.bases)
        if (is_lost := np.isinf(state.value)).sum() >= _FEWEST_ALIKE:
            state = solve(
                np.where(
                    is_lost[:, None], _common_start(batch, slab, is_lost, placement), state.point
                )
            )
        healthy = is_healthy(batch, state)
        points, values = landing(state)
        points = np.where(healthy[:, None], points, state.point)
        signs = with_signs_of(slab.starts, batch, points, state.frame.basis)
    solved = Solved(slab, batch, signs * points, values, signs[..., None] * state.frame.basis, {})
    return solved, np.flatnonzero(~healthy)


def _common_start(batch: Batch, slab: Slab, is_lost: Bools, placement: Placement) -> Floats:
    """One start for the fits whose own is impossible: feasible for them all, if there is one."""
    start, rows = slab.starts[is_lost][0], slab.rows[np.repeat(is_lost, slab.sizes)]
    try:
        return feasible(single(batch.density, rows, placement, batch.way), start)
    except InputError:
        return start


def _diagnose(solved: Solved, suspects: list[int], placement: Placement) -> None:
    """Diagnose a suspect alone. The first time that a problem turns up, look for it in the rest."""
    tried: set[tuple[Problem, ...]] = set()
    starts = solved.slab.starts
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
            found |= {suspects[position]: verdict for position, verdict in matches.items()}
            suspects = [other for other in suspects if other not in found]
        for fit, verdict in found.items():
            signs = with_signs_of(
                starts[[fit]],
                solved.batch.only(np.array([fit])),
                verdict.point[None],
                verdict.square_basis[None],
            )
            solved.examined[fit] = verdict = verdict.flipped(signs[0])
            solved.points[fit], solved.values[fit] = verdict.point, verdict.value
            solved.bases[fit] = verdict.square_basis


def _alone(solved: Solved, fit: int, placement: Placement) -> Verdict:
    """All that `mle.fit` would do, from the same start."""
    batch, start = solved.batch, solved.slab.starts[fit]
    likelihood = single(batch.density, solved.slab.rows_of(fit), placement, batch.way)
    try:
        return maximize(likelihood, start, Guess(start), lambda point, value: None)
    except InputError as error:
        return unconverged(batch.layout, np.full_like(start, np.nan), np.nan, batch.way, str(error))


def single(
    density: Density, rows: Rows, placement: Placement, way: Way, dropped: int = 0
) -> Likelihood:
    """The likelihood of one data set of a batch."""
    return Likelihood.of(density, Dataset.of(rows, dropped), placement).by(way)
