"""A density on data, with its kernels summed over blocks, devices and processes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar, final

import jax
import numpy as np

from mle_jax.data import Counts, Data, Rows
from mle_jax.likelihood.differences import as_scores, score_calls
from mle_jax.likelihood.summands import Summand
from mle_jax.results import Floats, Ints, listing
from mle_jax.runtime import (
    Blocks,
    DeviceBlock,
    Executables,
    GradientMode,
    Placement,
    ProcessGroup,
    from_slots,
    is_well_conditioned,
)
from mle_jax.tracing import Density, Predictors

T = TypeVar("T")
Scores = Iterator[tuple[Rows, Floats]]

_BLOCKS_OF_LARGE_DATA = 6
_FEWEST_FOR_PREDICTORS = 2**13
_THROUGH_PREDICTORS = {"gradient": "row_gradients", "hessian": "row_hessians"}


@dataclass
class RowCounter:
    """How many rows have been gone over, by a likelihood and those made from it."""

    rows: int = 0


@final
@dataclass(frozen=True, eq=False)
class Term:
    """A summand on rows that all fits share.

    Attributes:
        counts: Those of the rows of all processes.
        scale: What its values and derivatives are multiplied by.
    """

    summand: Summand
    blocks: Blocks
    executables: Executables
    counts: Counts
    processes: ProcessGroup
    scale: float
    counter: RowCounter

    @staticmethod
    def of(
        summand: Summand,
        data: Data,
        placement: Placement,
        processes: ProcessGroup = ProcessGroup(),  # noqa: B008
        size: int | None = None,
        counter: RowCounter | None = None,
    ) -> "Term":
        """`size` is that of a block."""
        blocks = Blocks(summand.density, data, placement, size)
        rows, examples, weight, squares, dropped = processes.sum(np.array(data.counts, np.float64))
        counts = Counts(int(rows), examples, weight, squares, int(dropped))
        executables = Executables(summand.density, (blocks.size,), on_cpu=not placement.accelerated)
        scale = examples / weight if rows else 1.0
        return Term(summand, blocks, executables, counts, processes, scale, counter or RowCounter())

    def on(self, rows: Rows) -> "Term":
        """The same summand on other rows, with the same compiled code."""
        old = self.blocks
        other = Term.of(self.summand, Data.of(rows), old.placement, self.processes, old.size)
        return replace(other, executables=self.executables, counter=self.counter)

    def with_density(self, density: Density, placement: Placement | None = None) -> "Term":
        """The same rows under another trace of the function."""
        summand, placement = (
            self.summand._replace(density=density),
            placement or self.blocks.placement,
        )
        other = Term.of(summand, self.data, placement, self.processes, counter=self.counter)
        return replace(other, scale=self.scale)

    def reread(self) -> "Term":
        """With its blocks cut afresh, from arrays that the user may since have changed."""
        old = self.blocks
        return replace(self, blocks=Blocks(self.density, old.dataset, old.placement, old.size))

    @property
    def name(self) -> str | None:
        return self.summand.name

    @property
    def density(self) -> Density:
        return self.summand.density

    @property
    def data(self) -> Data:
        return self.blocks.dataset

    def describe(self, positions: Ints) -> str:
        """Some of its rows, for a message."""
        rows = f"row{'s' * (len(positions) > 1)} {listing(positions)}"
        kind, where = self.summand.kind, "" if self.name is None else f" of term {self.name!r}"
        return (rows if kind == "example" else f"the {kind} beginning in {rows}") + where

    @property
    def is_large(self) -> bool:
        """Whether passes over all rows cost enough to be worth saving. All processes agree."""
        return self.counts.rows >= _BLOCKS_OF_LARGE_DATA * self.rows_at_once

    @cached_property
    def rows_at_once(self) -> int:
        """The rows in one block of each process."""
        return int(self.processes.sum(np.array(self.blocks.size)))

    def _predictors(self, mode: GradientMode) -> Predictors | None:
        """The linear predictors, where there are enough rows for the route through them to pay."""
        program = self.density.program
        pays = self.rows_at_once * program.size > _FEWEST_FOR_PREDICTORS * self.processes.size
        return program.predictors if pays and mode == "reverse" else None

    def prepare(self, kernels: Sequence[str], mode: GradientMode) -> None:
        renamed = _THROUGH_PREDICTORS if self._predictors(mode) else {}
        for kernel in kernels:
            self._compile(renamed.get(kernel, kernel), mode)

    def _compile(self, kernel: str, mode: GradientMode) -> None:
        for device in set(self.blocks.workers):
            self.executables.begin(kernel, mode, device)

    def value(self, points: Floats) -> Floats:
        def weigh(rows: Rows, logs: np.ndarray) -> Any:
            return -(rows.weights * logs[: len(rows)]).sum()

        return self._total("rows", "reverse", (points,), weigh, ())

    def shortfall(self, points: Floats) -> tuple[Floats, Floats]:
        """How many rows have no finite log-density, and the value of the others."""

        def count(rows: Rows, logs: np.ndarray) -> Any:
            finite = np.isfinite(logs := logs[: len(rows)])
            return np.sum(~finite) / self.scale, -np.sum(rows.weights * logs, where=finite)

        failed, value = self._total("rows", "reverse", (points,), count, (2,)).T
        return failed.round(), value

    def summed(self, kernel: str, mode: GradientMode, points: Floats, *bases: Floats) -> Floats:
        """The total of the "gradient" or "hessian" kernel."""

        def total(kernel: str, arguments: tuple[Floats, ...], size: int) -> Floats:
            length = 1 + size + size * size * len(bases)
            return self._total(kernel, mode, arguments, lambda rows, sums: sums, (length,))

        if (predictors := self._predictors(mode)) and all(map(is_well_conditioned, bases)):
            slots = predictors.coordinates
            packed = total(_THROUGH_PREDICTORS[kernel], (points,), len(slots))
            return from_slots(packed, slots, points.shape[1], *bases)
        return total(kernel, (points, *bases), points.shape[1])

    def _total(
        self,
        kernel: str,
        mode: GradientMode,
        arguments: tuple[Floats, ...],
        reduce: Callable[[Rows, np.ndarray], Any],
        shape: tuple[int, ...],
    ) -> Floats:
        count = len(arguments[0])

        def add_up(results: Iterator[tuple[Rows, list[np.ndarray]]]) -> Floats:
            total = np.zeros((count, *shape))
            for rows, found in results:
                total += [reduce(rows, result) for result in found]
            return total

        total = sum(self._pass(kernel, mode, arguments, add_up), np.zeros((count, *shape)))
        return self.scale * self.processes.sum(total)

    def per_row(self, kernel: str, point: Floats) -> Iterator[tuple[Rows, np.ndarray]]:
        """This process's rows, a block at a time in no set order, with a result for each row."""
        for share in self._pass(kernel, "reverse", (point[None],), list):
            yield from ((rows, found[: len(rows)]) for rows, (found,) in share)

    def log_densities(self, point: Floats) -> Floats:
        """Each row's log-density, in order of position."""
        return in_order(self.per_row("rows", point))

    def outer_products(self, mode: GradientMode, point: Floats, basis: Floats) -> Floats:
        """Sums of the outer products of the examples' scores: by squared weight, and by weight."""
        is_weighted = self.counts.has_unequal_weights

        def add_up(blocks: Scores) -> Any:
            total = np.zeros((2, *basis.shape))
            for rows, scores in blocks:
                total[1] += (scores.T * rows.weights) @ scores
                if is_weighted:
                    total[0] += (scores.T * (rows.weights**2 / rows.frequencies)) @ scores
            return total

        shares = self.scores(mode, point, basis, add_up)
        squared, plain = self.scale * self.processes.sum(sum(shares, np.zeros((2, *basis.shape))))
        squared = squared if is_weighted else plain * self.counts.weight / self.counts.examples
        return np.array([self.scale * squared, plain])

    def scores(
        self, mode: GradientMode, point: Floats, basis: Floats, consume: Callable[[Scores], T]
    ) -> Iterator[T]:
        """Each example's gradient of the log-density in a whitened basis, a block at a time.

        Each thread hands its blocks to `consume`, so the scores of all rows are never held. The
        steps of a series come one by one, with its row repeated.
        """
        term = self
        if self.summand.steps is not None:
            term = self.with_density(self.summand.steps)
            mode = "forward" if mode == "reverse" else mode
        kernel, calls = score_calls(mode, point[None], basis[None])

        def each_example(rows: Rows, found: list[np.ndarray]) -> tuple[Rows, Floats]:
            scores = as_scores(mode, found)[: len(rows)]
            if scores.ndim == 2:
                return rows, scores
            steps = np.repeat(np.arange(len(rows)), scores.shape[1])
            return replace(rows, columns=())[steps], scores.reshape(len(steps), -1)

        def feed(results: Iterator[tuple[Rows, list[np.ndarray]]]) -> T:
            return consume(each_example(*result) for result in results)

        return term._pass(kernel, mode, tuple(map(np.concatenate, zip(*calls, strict=True))), feed)

    def _pass(
        self,
        kernel: str,
        mode: GradientMode,
        arguments: tuple[Floats, ...],
        consume: Callable[[Iterator[Any]], Any],
    ) -> Iterator[Any]:
        """Run a kernel for each fit on each block. Each worker hands its results to `consume`."""
        self.counter.rows += self.counts.rows * self.summand.has_data
        if len(self.blocks.workers) > 1:
            self._compile(kernel, mode)
        dtype = self.density.program.dtype
        calls = list(zip(*(array.astype(dtype) for array in arguments), strict=True))
        # An accelerator gets all its work queued before the host waits. A CPU works in its cache.
        queues = self.blocks.placement.accelerated and kernel != "scores"

        def results(
            device: Any, share: Sequence[DeviceBlock]
        ) -> Iterator[tuple[Rows, list[np.ndarray]]]:
            run = self.executables.get(kernel, mode, device)
            if queues:
                found = jax.device_get(
                    [[run(placed.block, *call) for call in calls] for placed in share]
                )
                return zip((placed.rows for placed in share), found, strict=True)
            return (
                (rows, [np.asarray(run(block, *call)) for call in calls]) for block, rows in share
            )

        def work(device: Any, share: Sequence[DeviceBlock]) -> Any:
            with jax.enable_x64(dtype == np.float64), np.errstate(all="ignore"):
                return consume(results(device, share))

        return self.blocks.each(work)


def in_order(blocks: Iterable[tuple[Rows, np.ndarray]]) -> Floats:
    """Results for each row, from blocks in any order."""
    positions, found = zip(*((rows.positions, found) for rows, found in blocks), strict=True)
    return np.concatenate(found)[np.argsort(np.concatenate(positions), kind="stable")]
