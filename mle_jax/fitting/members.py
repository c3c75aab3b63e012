"""The data sets of `fit_many`: cut into chunks, solved, and opened one at a time as a `Fit`."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from mle_jax.data import Groups, InputTable, Roles, Rows, Schema, checked_rows
from mle_jax.fitting.result import Fit, assemble
from mle_jax.inference import FitChunk, chunk_capacity, single, solve_chunks
from mle_jax.likelihood import DerivativeMode, modes
from mle_jax.results import CovType, Floats, Ints
from mle_jax.runtime import Placement, host_algebra
from mle_jax.solvers import Progress, Solution, unconverged
from mle_jax.tracing import Density


class Solutions(NamedTuple):
    """The solutions on all data sets, as in `Solved`. `modes` has an entry for each."""

    points: Floats
    values: Floats
    bases: Floats
    examined: dict[int, Solution]
    modes: list[DerivativeMode]

    def solution(self, group: int) -> Solution:
        if group in self.examined:
            return self.examined[group]
        return Solution(
            self.points[group], self.values[group], self.bases[group], self.modes[group]
        )


@dataclass(frozen=True, eq=False)
class Members:
    """The checked rows of every group, one group after another."""

    density: Density
    placement: Placement
    schema: Schema
    groups: Groups
    rows: Rows
    sizes: Ints
    dropped: Ints
    cov_type: CovType
    roles: Roles
    seed: int

    @staticmethod
    def of(
        density: Density,
        placement: Placement,
        schema: Schema,
        table: InputTable,
        groups: Groups,
        cov_type: CovType,
        roles: Roles,
        seed: int,
    ) -> "Members":
        rows, dropped = checked_rows(table, schema)
        member = groups.member if len(rows) == len(table) else groups.member[rows.positions]
        if (member[1:] < member[:-1]).any():
            rows = rows[np.argsort(member, kind="stable")]
        sizes, lost = (
            np.bincount(m, minlength=len(groups.keys)) for m in (member, groups.member[dropped])
        )
        return Members(density, placement, schema, groups, rows, sizes, lost, cov_type, roles, seed)

    @cached_property
    def _bounds(self) -> Ints:
        return np.append(0, np.cumsum(self.sizes))

    def rows_of(self, group: int) -> Rows:
        return self.rows[self._bounds[group] : self._bounds[group + 1]]

    def totals(self, values: Floats) -> Floats:
        """Sums by group of something that each row has."""
        totals = np.zeros(len(self.sizes))
        if (filled := self.sizes > 0).any():
            totals[filled] = np.add.reduceat(values, self._bounds[:-1][filled])
        return totals

    def solve(self, starts: Floats, bar: Progress) -> Solutions:
        (count, size), mode = starts.shape, modes(self.density.program)[0]
        points, values = np.full((count, size), np.nan), np.full(count, np.nan)
        found = Solutions(points, values, np.zeros((count, size, size)), {}, [mode] * count)
        for group in np.flatnonzero(self.sizes == 0).tolist():
            advice = "This group has no usable rows."
            found.examined[group] = unconverged(
                self.density.parameters, points[group], np.nan, mode, advice
            )
        runs = list(self._runs())
        chunks = (
            partial(
                FitChunk,
                self.rows[self._bounds[run[0]] : self._bounds[run[-1] + 1]],
                self.sizes[run],
                starts[run],
            )
            for run in runs
        )
        for run, solved in zip(
            runs, solve_chunks(self.density, self.placement, chunks), strict=True
        ):
            points[run], values[run], found.bases[run] = solved.points, solved.values, solved.bases
            found.examined.update(
                {int(run[fit]): solution for fit, solution in solved.examined.items()}
            )
            found.modes[run[0] : run[-1] + 1] = [solved.batch.mode] * (run[-1] + 1 - run[0])
            bar.advance(len(run))
        return found

    def _runs(self) -> Iterator[Ints]:
        """The groups of each chunk: as even as can be, in a number that keeps all workers busy."""
        filled, workers = np.flatnonzero(self.sizes), len(self.placement.workers)
        most_rows, most_fits = chunk_capacity(self.density, self.placement)
        load = np.cumsum(self.sizes[filled] / most_rows + 1 / most_fits)
        if len(filled):
            chunks = 1 if load[-1] < 0.05 else workers * int(np.ceil(load[-1] / workers))
            cuts = np.searchsorted(load, np.linspace(0, load[-1], chunks + 1)[1:-1], side="right")
            yield from filter(len, np.split(filled, cuts))

    def open(self, group: int, solution: Solution) -> Fit:
        likelihood = single(
            self.density,
            self.rows_of(group),
            self.placement,
            solution.mode,
            int(self.dropped[group]),
        )
        with host_algebra(len(solution.point)):
            return assemble(likelihood, solution, self.schema, self.cov_type, self.roles, self.seed)
