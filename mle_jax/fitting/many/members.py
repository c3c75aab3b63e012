"""The data sets of `fit_many`: cut into chunks, solved, and opened one at a time as a `Fit`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import islice
from typing import Any, NamedTuple

import jax
import numpy as np

from mle_jax.data import Data, Stack, is_positive_total, no_total
from mle_jax.diagnostics import Disagreement, Scanned, misspecified
from mle_jax.fitting.assembly import assemble
from mle_jax.fitting.many.data_sets import DataSets
from mle_jax.fitting.options import ErrorOptions
from mle_jax.fitting.pipeline import with_refit
from mle_jax.fitting.remedies import remedies_for_errors
from mle_jax.fitting.result import Fit
from mle_jax.inference import (
    Covariances,
    FitChunk,
    Replicates,
    adjustments,
    batch_units,
    chunk_load,
    covariances,
    disagreements,
    is_compared,
    solve_chunks,
)
from mle_jax.latents import End, check_levels, with_indexed_terms
from mle_jax.likelihood import (
    Likelihood,
    Model,
    check_functions,
    check_indices,
    empty_rows,
    is_as_written,
    no_data,
    no_data_stack,
)
from mle_jax.parameters import Parameters
from mle_jax.results import Bools, Floats, Ints, Maximum, Problem, SmallSample, listing
from mle_jax.runtime import Placement, ProcessGroup, Progress, host_algebra, in_parallel
from mle_jax.solvers import Solution, Status, write


class MemberResults(NamedTuple):
    """The solutions and covariances of all the data sets, with a leading axis of fits.

    Attributes:
        maxima: The maxima of each fit that met several.
        misspecified: The problem of each fit whose observed errors the sandwich contradicts.
    """

    solutions: Solution
    covariances: Covariances
    maxima: dict[int, tuple[Maximum, ...]]
    misspecified: dict[int, Problem]


@dataclass(frozen=True, eq=False)
class Members:
    """The checked rows of every data set.

    Attributes:
        model: The model of all rows together.
        stacks: The rows of each summand.
        rows: The rows of each term's table.
        dropped: The positions of the rows that each term dropped.
        scanned: For simulated data sets, what the scans of those drawn before them have shown.
    """

    model: Model
    placement: Placement
    keys: Sequence[Any]
    key_names: tuple[str, ...]
    stacks: list[Stack]
    rows: list[Stack]
    dropped: list[Stack]
    inference: ErrorOptions
    scanned: Scanned | None = None

    @staticmethod
    def of(
        model: Model, placement: Placement, sets: DataSets, inference: ErrorOptions
    ) -> "Members":
        stacks, rows, dropped = [], [], []
        for term in model.terms:
            stacked = cache(lambda data, name=term.name: sets.stack(name, data.resident))
            pairs = zip(term.summands, term.parts, strict=True)
            stacks += [stacked(p) if s.has_data else no_data_stack(len(sets)) for s, p in pairs]
            lost = np.asarray(term.data.dropped, int)
            rows.append(stacked(term.data))
            dropped.append(sets.stack(term.name, replace(empty_rows(len(lost)), numbers=lost)))
        stacks += [no_data_stack(len(sets))] * (model.penalty is not None)
        return Members(
            model, placement, sets.keys, sets.key_names, stacks, rows, dropped, inference
        )

    @staticmethod
    def of_replicates(
        drawn: Replicates, placement: Placement, inference: ErrorOptions, scanned: Scanned
    ) -> "Members":
        """The members of data sets that were simulated."""
        rows = [first.stack for first, *_ in drawn.drawn.values()]
        dropped = [Stack(empty_rows(0), np.zeros(len(drawn), int))] * len(rows)
        keys = range(len(drawn))
        return Members(
            drawn.pooled(),
            placement,
            keys,
            ("fit",),
            drawn.stacks,
            rows,
            dropped,
            inference,
            scanned,
        )

    @property
    def parameters(self) -> Parameters:
        return self.model.parameters

    @cached_property
    def has_rows(self) -> Bools:
        return np.any([stack.sizes for stack in self._data_stacks], axis=0)

    @property
    def is_adjusted(self) -> bool:
        """Whether intervals take the small-sample rule."""
        return self.inference.small_sample and self.inference.cov_type not in ("observed", "opg")

    @property
    def _data_stacks(self) -> list[Stack]:
        pairs = zip(self.model.summands, self.stacks, strict=True)
        return [stack for summand, stack in pairs if summand.has_data]

    def adjustments(self, solutions: Solution, fits: Ints) -> list[tuple[Ints, SmallSample]]:
        """Return the small-sample rule of some fits, in runs of fits that are alike."""
        with host_algebra(self.parameters.size):
            summand, stack = self.model.summands[0], self.stacks[0]
            if self.inference.cov_type == "robust":
                stack = replace(stack, rows=replace(stack.rows, clusters=None))
            return adjustments(summand, stack, solutions, fits, self.placement)

    def check_totals(self) -> None:
        """Refuse the data sets whose signed weights do not add up to more than 0."""
        stacks = self._data_stacks
        totals, squares = (sum(s.totals(s.rows.weights**power) for s in stacks) for power in (1, 2))
        wrong = np.flatnonzero(~is_positive_total(totals, squares) & self.has_rows)
        if len(wrong):
            keys = (str(self.keys[group]) for group in wrong.tolist())
            raise no_total(f" in data set{'s' * (len(wrong) > 1)} {listing(keys, most=5)}")

    def logliks(self, solutions: Solution) -> Floats:
        """Return each fit's log-likelihood, without its penalty."""
        totals = -solutions.value / batch_units(self.model.summands, self.stacks)
        if (penalty := self.model.penalty) is None:
            return totals
        of_penalty = Likelihood.of(penalty.density, no_data(), self.placement)
        return totals + of_penalty.value(solutions.point)

    def examples(self) -> Floats:
        """Return each fit's number of examples, in which a group counts once."""
        pairs = zip(self.model.summands, self.stacks, strict=True)
        counted = [stack for summand, stack in pairs if summand.kind in ("example", "group")]
        counted += [
            e for term, e in zip(self.model.terms, self.rows, strict=True) if term.spec.is_series
        ]
        return np.sum([stack.totals(stack.rows.frequencies) for stack in counted], axis=0)

    def solve(self, starts: Floats, progress: bool | None) -> MemberResults:
        """Fit every data set from its start, a chunk at a time."""
        with Progress(progress, "fits", len(starts)) as bar:
            return self._solve(starts, bar)

    def verified(self, starts: Floats, progress: bool | None) -> tuple["Members", MemberResults]:
        """Check the functions and solve, and solve again as written if rewrites changed them."""
        pooled = with_indexed_terms(self.model.likelihood(self.placement))
        check_functions(pooled)
        check_levels(pooled)
        check_indices(pooled, self.parameters.start)
        solved = self.solve(starts, progress)
        ends = solved.solutions.point[np.isfinite(solved.solutions.value)]
        if is_as_written(pooled, ends[0] if len(ends) else self.parameters.start):
            return self, solved
        members = replace(self, model=self.model.as_written)
        return members, members.solve(starts, progress)

    def _solve(self, starts: Floats, bar: Progress) -> MemberResults:
        pooled, nowhere = self.model.likelihood(self.placement), starts[0] * np.nan
        empty = Solution.unconverged(pooled, nowhere, np.float64(np.nan), Status.NO_ROWS)
        solutions = jax.tree.map(lambda one: np.empty((len(starts), *one.shape), one.dtype), empty)
        write(solutions, ~self.has_rows, empty)

        is_observed = self.inference.cov_type == "observed"
        factors = solutions.basis if is_observed else np.full_like(solutions.basis, np.nan)
        errors = Covariances(factors, np.zeros(len(starts), int))

        def chunk(run: Ints) -> FitChunk:
            return FitChunk([stack.of_sets(run) for stack in self.stacks], starts[run])

        runs = list(self._runs())
        maxima: dict[int, tuple[Maximum, ...]] = {}
        makers = (partial(chunk, run) for run in runs)
        chunks = solve_chunks(
            self.model.summands, self.placement, makers, self.model.needs_scan, self.scanned
        )
        pairs = zip(runs, chunks, strict=True)
        doubts: dict[int, Disagreement] = {}
        while wave := list(islice(pairs, len(self.placement.feeders))):
            if is_observed and is_compared():
                compared = in_parallel([partial(disagreements, solved) for _, solved in wave])
                for (run, _), by_fit in zip(wave, compared, strict=True):
                    doubts |= {int(run[fit]): each for fit, each in by_fit.items()}
            for run, solved in wave:
                is_gapless = run[-1] - run[0] < len(run)
                places = slice(run[0], run[-1] + 1) if is_gapless else run
                write(solutions, places, solved.solutions)
                if not is_observed:
                    write(errors, run, covariances(solved, self.inference.cov_type))
                maxima |= {int(run[fit]): met for fit, met in solved.maxima.items() if met}
                bar.advance(len(run))
        return MemberResults(solutions, errors, maxima, self._as_problems(doubts))

    def _as_problems(self, doubts: dict[int, Disagreement]) -> dict[int, Problem]:
        if not doubts:
            return {}
        remedies = remedies_for_errors(self.model, ProcessGroup())
        return {fit: misspecified(self.parameters, each, remedies) for fit, each in doubts.items()}

    def _runs(self) -> Iterator[Ints]:
        """Yield the groups of each chunk. Chunks are even, and so many that no worker is idle."""
        filled, workers = np.flatnonzero(self.has_rows), len(self.placement.workers)
        sizes = [stack.sizes[filled] for stack in self.stacks]
        load = np.cumsum(chunk_load(self.model.summands, sizes, self.placement))
        if len(filled):
            chunks = 1 if load[-1] < 0.05 else workers * int(np.ceil(load[-1] / workers))
            cuts = np.searchsorted(load, np.linspace(0, load[-1], chunks + 1)[1:-1], side="right")
            yield from filter(len, np.split(filled, cuts))

    def open(self, group: int, solution: Solution) -> Fit:
        """Build the full `Fit` of one data set from its solution."""
        parts, terms = (Data.of(stack.rows_of(group)) for stack in self.stacks), []
        for term, rows, dropped in zip(self.model.terms, self.rows, self.dropped, strict=True):
            data = Data.of(rows.rows_of(group), dropped.rows_of(group).positions)
            own = tuple(islice(parts, len(term.parts)))
            terms.append(replace(term, data=data, parts=own, units=None))
        filled = [term for term in terms if term.data.counts.rows or term.spec.is_extended]
        model = replace(self.model, terms=tuple(filled or terms))
        with host_algebra(len(solution.point)):
            likelihood = with_indexed_terms(model.likelihood(self.placement))
            fit = assemble(model, End(likelihood, solution), self.inference, is_one_of_many=True)
        return with_refit(fit, self.placement)
