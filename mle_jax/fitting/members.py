"""The data sets of `fit_many`: cut into chunks, solved, and opened one at a time as a `Fit`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from mle_jax.data import Data, Groups, Stack
from mle_jax.fitting.assembly import assemble
from mle_jax.fitting.result import Fit
from mle_jax.inference import FitChunk, batch_units, chunk_load, solve_chunks
from mle_jax.likelihood import (
    DerivativeMode,
    Grouped,
    Likelihood,
    Model,
    empty_rows,
    modes,
    no_data,
    no_data_stack,
)
from mle_jax.linalg import norm
from mle_jax.parameters import Parameters
from mle_jax.results import CovType, Floats, Ints
from mle_jax.runtime import Placement, host_algebra, in_parallel
from mle_jax.solvers import Progress, Solution, unconverged


class Solutions(NamedTuple):
    """The solutions on all data sets, as in `Solved`. `modes` has an entry for each."""

    points: Floats
    values: Floats
    bases: Floats
    estimates: Floats
    errors: Floats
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
    """The checked rows of every data set.

    Attributes:
        model: That of all rows together.
        rows: The rows of the user's table.
        stacks: Those of each summand.
        dropped: The positions of the rows that were dropped.
    """

    model: Model
    placement: Placement
    groups: Groups
    rows: Stack
    stacks: list[Stack]
    dropped: Stack
    cov_type: CovType
    seed: int

    @staticmethod
    def of(
        model: Model, placement: Placement, groups: Groups, cov_type: CovType, seed: int
    ) -> "Members":
        data, count = model.terms[0].data, len(groups.keys)
        stacked = cache(lambda data: groups.stack(data.resident))
        stacks = [
            stacked(part) if summand.has_data else no_data_stack(count)
            for summand, part in zip(model.summands, model.parts, strict=True)
        ]
        lost = replace(empty_rows(len(data.dropped)), numbers=np.asarray(data.dropped, int))
        return Members(
            model, placement, groups, stacked(data), stacks, groups.stack(lost), cov_type, seed
        )

    @property
    def parameters(self) -> Parameters:
        return self.model.summands[0].density.parameters

    def logliks(self, solutions: Solutions) -> Floats:
        found = -solutions.values / batch_units(self.model.summands, self.stacks)
        if (penalty := self.model.penalty) is None:
            return found
        return found + Likelihood.of(penalty.density, no_data(), self.placement).value(
            solutions.points
        )

    def examples(self) -> Floats:
        """Each fit's `n`."""
        counted = [self.rows]
        if isinstance(self.model.terms[0].spec.wrapper, Grouped):
            pairs = zip(self.model.summands, self.stacks, strict=True)
            counted = [stack for summand, stack in pairs if summand.has_data]
        return np.sum([stack.totals(stack.rows.frequencies) for stack in counted], axis=0)

    def solve(self, starts: Floats, bar: Progress) -> Solutions:
        (count, size), summands = starts.shape, self.model.summands
        parameters, mode = self.parameters, modes(summands)[0]
        shapes = [(size,), (), (size, size), *[(len(parameters.names),)] * 2]
        arrays = [np.empty((count, *shape)) for shape in shapes]
        found = Solutions._make([*arrays, {}, [mode] * count])

        def record(groups: Ints, points: Floats, values: Floats, bases: Floats) -> None:
            with np.errstate(all="ignore"):
                errors = norm(parameters.jacobian(points, bases))
            parts = points, values, bases, parameters.values(points), errors
            for array, part in zip(arrays, parts, strict=True):
                array[groups] = part

        empty, nowhere = np.flatnonzero(self.rows.sizes == 0), np.full(size, np.nan)
        record(empty, nowhere, np.array(np.nan), np.zeros((size, size)))
        failure = unconverged(parameters, nowhere, np.nan, mode, "This group has no usable rows.")
        found.examined.update(dict.fromkeys(empty.tolist(), failure))

        def chunk(run: Ints) -> FitChunk:
            return FitChunk([stack.of_sets(run) for stack in self.stacks], starts[run])

        runs, records = list(self._runs()), []
        chunks = solve_chunks(summands, self.placement, (partial(chunk, run) for run in runs))
        for run, solved in zip(runs, chunks, strict=True):
            records.append(partial(record, run, solved.points, solved.values, solved.bases))
            found.examined.update({int(run[fit]): each for fit, each in solved.examined.items()})
            if solved.batch.mode != mode:
                found.modes[run[0] : run[-1] + 1] = [solved.batch.mode] * (run[-1] + 1 - run[0])
            bar.advance(len(run))
        in_parallel(records)
        return found

    def _runs(self) -> Iterator[Ints]:
        """The groups of each chunk: as even as can be, in a number that keeps all workers busy."""
        filled, workers = np.flatnonzero(self.rows.sizes), len(self.placement.workers)
        sizes = [stack.sizes[filled] for stack in self.stacks]
        load = np.cumsum(chunk_load(self.model.summands, sizes, self.placement))
        if len(filled):
            chunks = 1 if load[-1] < 0.05 else workers * int(np.ceil(load[-1] / workers))
            cuts = np.searchsorted(load, np.linspace(0, load[-1], chunks + 1)[1:-1], side="right")
            yield from filter(len, np.split(filled, cuts))

    def open(self, group: int, solution: Solution) -> Fit:
        (term,) = self.model.terms
        data = Data.of(self.rows.rows_of(group), self.dropped.rows_of(group).positions)
        parts = [Data.of(stack.rows_of(group)) for stack in self.stacks[: len(term.parts)]]
        own = replace(term, data=data, parts=tuple(parts), units=None)
        model = replace(self.model, terms=(own,))
        with host_algebra(len(solution.point)):
            return assemble(
                model, model.likelihood(self.placement), solution, self.cov_type, self.seed
            )
