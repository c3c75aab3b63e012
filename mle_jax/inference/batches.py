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
from mle_jax.optimize import Guess, landing, minimize
from mle_jax.results import Floats, InputError, Ints

_STEPS_TOGETHER = 60
_TOLERANCE = 1e-9
_SLAB_BYTES = 2**26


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
    budget = _SLAB_BYTES * (16 if placement.accelerated else 1)
    rows = budget // (program.row_bytes() + 8 * (program.size + 10))
    return max(1, rows), max(1, budget // (200 * (program.size + 3) ** 2))


def solve_slabs(density: Density, placement: Placement, slabs: Iterable[Slab]) -> Iterator[Solved]:
    """Solve slabs in order, one on each lane at a time."""
    slabs, lanes, length = iter(slabs), placement.lanes, 0
    while wave := list(islice(slabs, len(lanes))):
        most = placement.block_rows(np.inf, density.program.row_bytes())
        length = length or tile_rows(wave[0].sizes, most)
        batch_of = partial(Batch.of, density, length=length, placement=placement)
        tasks = [partial(_together, batch_of, *pair) for pair in zip(wave, lanes, strict=False)]
        for solved, suspects in side_by_side(tasks):
            for fit in suspects.tolist():
                _alone(solved, fit, placement)
            yield solved


def _together(batch_of: Callable[..., Batch], slab: Slab, device: Any) -> tuple[Solved, Ints]:
    with host_algebra(slab.starts.shape[1]):
        batch = batch_of(slab.rows, slab.sizes, device=device)
        some = np.arange(min(len(slab.sizes), 8))
        batch = batch.by(finite_way(batch.only(some), slab.starts[some], hessian=True))
        state = minimize(
            batch, slab.starts, slab.bases, steps=_STEPS_TOGETHER, tolerance=_TOLERANCE
        )
        healthy = is_healthy(batch, state)
        points, values = landing(state)
        points = np.where(healthy[:, None], points, state.point)
        signs = with_signs_of(slab.starts, batch, points, state.frame.basis)
    solved = Solved(slab, batch, signs * points, values, signs[..., None] * state.frame.basis, {})
    return solved, np.flatnonzero(~healthy)


def _alone(solved: Solved, fit: int, placement: Placement) -> None:
    """Put one fit through all that `mle.fit` would do, from the same start."""
    batch, start = solved.batch, solved.slab.starts[fit]
    likelihood = single(batch.density, solved.slab.rows_of(fit), placement, batch.way)
    try:
        with host_algebra(len(start)):
            verdict = maximize(likelihood, start, Guess(start), lambda point, value: None)
    except InputError as error:
        verdict = unconverged(
            batch.layout, np.full_like(start, np.nan), np.nan, batch.way, str(error)
        )
    solved.examined[fit] = verdict
    solved.points[fit], solved.values[fit] = verdict.point, verdict.value
    solved.bases[fit] = verdict.square_basis


def single(
    density: Density, rows: Rows, placement: Placement, way: Way, dropped: int = 0
) -> Likelihood:
    """The likelihood of one data set of a batch."""
    return Likelihood.of(density, Dataset.of(rows, dropped), placement).by(way)
