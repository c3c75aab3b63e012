"""The data sets of `fit_many`: cut into slabs, solved, and opened one at a time as a `Fit`."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from mle_jax.data import Groups, Recipe, Roles, Rows, Table, checked_rows
from mle_jax.fitting.result import Fit, assemble
from mle_jax.inference import Slab, Verdict, single, slab_capacity, solve_slabs, unconverged
from mle_jax.likelihood import Density, Placement, Way, host_algebra, ways
from mle_jax.optimize import Progress
from mle_jax.results import CovType, Floats, Ints


class Solutions(NamedTuple):
    """The verdicts on all data sets, as in `Solved`. `ways` has an entry for each."""

    points: Floats
    values: Floats
    bases: Floats
    examined: dict[int, Verdict]
    ways: list[Way]

    def verdict(self, group: int) -> Verdict:
        if group in self.examined:
            return self.examined[group]
        return Verdict(self.points[group], self.values[group], self.bases[group], self.ways[group])


@dataclass(frozen=True, eq=False)
class Members:
    """The checked rows of every group, one group after another."""

    density: Density
    placement: Placement
    recipe: Recipe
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
        recipe: Recipe,
        table: Table,
        groups: Groups,
        cov_type: CovType,
        roles: Roles,
        seed: int,
    ) -> "Members":
        rows, dropped = checked_rows(table, recipe)
        member = groups.member if len(rows) == len(table) else groups.member[rows.positions]
        if (member[1:] < member[:-1]).any():
            rows = rows[np.argsort(member, kind="stable")]
        sizes, lost = (
            np.bincount(m, minlength=len(groups.keys)) for m in (member, groups.member[dropped])
        )
        return Members(density, placement, recipe, groups, rows, sizes, lost, cov_type, roles, seed)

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
        (count, size), way = starts.shape, ways(self.density.program)[0]
        points, values = np.full((count, size), np.nan), np.full(count, np.nan)
        found = Solutions(points, values, np.zeros((count, size, size)), {}, [way] * count)
        for group in np.flatnonzero(self.sizes == 0).tolist():
            advice = "This group has no usable rows."
            found.examined[group] = unconverged(
                self.density.layout, points[group], np.nan, way, advice
            )
        runs = list(self._runs())
        slabs = (
            partial(
                Slab,
                self.rows[self._bounds[run[0]] : self._bounds[run[-1] + 1]],
                self.sizes[run],
                starts[run],
            )
            for run in runs
        )
        for run, solved in zip(runs, solve_slabs(self.density, self.placement, slabs), strict=True):
            points[run], values[run], found.bases[run] = solved.points, solved.values, solved.bases
            found.examined.update(
                {int(run[fit]): verdict for fit, verdict in solved.examined.items()}
            )
            found.ways[run[0] : run[-1] + 1] = [solved.batch.way] * (run[-1] + 1 - run[0])
            bar.advance(len(run))
        return found

    def _runs(self) -> Iterator[Ints]:
        """The groups of each slab: as even as can be, in a number that keeps every lane busy."""
        filled, lanes = np.flatnonzero(self.sizes), len(self.placement.lanes)
        most_rows, most_fits = slab_capacity(self.density, self.placement)
        load = np.cumsum(self.sizes[filled] / most_rows + 1 / most_fits)
        if len(filled):
            slabs = 1 if load[-1] < 0.05 else lanes * int(np.ceil(load[-1] / lanes))
            cuts = np.searchsorted(load, np.linspace(0, load[-1], slabs + 1)[1:-1], side="right")
            yield from filter(len, np.split(filled, cuts))

    def open(self, group: int, verdict: Verdict) -> Fit:
        likelihood = single(
            self.density, self.rows_of(group), self.placement, verdict.way, int(self.dropped[group])
        )
        with host_algebra(len(verdict.point)):
            return assemble(likelihood, verdict, self.recipe, self.cov_type, self.roles, self.seed)
