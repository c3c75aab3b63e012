"""The likelihood of one data set: kernels summed over blocks, devices and processes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, TypeVar, final

import jax
import numpy as np

from mle_jax.data import Counts, Data, Rows
from mle_jax.likelihood.differences import Differentiable
from mle_jax.likelihood.objective import DerivativeMode, modes
from mle_jax.results import Floats, Ints
from mle_jax.runtime import (
    Blocks,
    DeviceBlock,
    Executables,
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
class Likelihood(Differentiable):
    """The negative log-likelihood of one data set. All fits in its batch share the rows.

    Weights are scaled to average 1 per example, so that a rise of 1/2 is one standard error.
    """

    blocks: Blocks
    executables: Executables
    counts: Counts
    processes: ProcessGroup
    mode: DerivativeMode
    counter: RowCounter = field(default_factory=RowCounter)

    @staticmethod
    def of(
        density: Density,
        dataset: Data,
        placement: Placement,
        processes: ProcessGroup = ProcessGroup(),  # noqa: B008
        block_size: int | None = None,
    ) -> "Likelihood":
        blocks = Blocks(density, dataset, placement, block_size)
        rows, examples, weight, squares, dropped = processes.sum(
            np.array(dataset.counts, np.float64)
        )
        counts = Counts(int(rows), examples, weight, squares, int(dropped))
        executables = Executables(density, (blocks.size,), on_cpu=not placement.accelerated)
        return Likelihood(blocks, executables, counts, processes, modes(density.program)[0])

    def on(self, rows: Rows) -> "Likelihood":
        """The same model on other rows, with the same compiled code."""
        blocks = self.blocks
        other = Likelihood.of(
            self.density, Data.of(rows), blocks.placement, self.processes, blocks.size
        )
        return replace(other, executables=self.executables, mode=self.mode, counter=self.counter)

    def reread(self) -> "Likelihood":
        """With its blocks cut afresh, from arrays that the user may since have changed."""
        old = self.blocks
        return replace(self, blocks=Blocks(self.density, old.dataset, old.placement, old.size))

    def only(self, fits: Ints) -> Self:
        return self

    @property
    def unit(self) -> float:
        """What the weights are multiplied by: 1 unless there are sampling weights."""
        return self.counts.examples / self.counts.weight if self.counts.rows else 1.0

    @property
    def is_large(self) -> bool:
        """Whether passes over all rows cost enough to be worth saving. All processes agree."""
        return self.counts.rows >= _BLOCKS_OF_LARGE_DATA * self.rows_at_once

    @cached_property
    def rows_at_once(self) -> int:
        """The rows in one block of each process."""
        return int(self.processes.sum(np.array(self.blocks.size)))

    @property
    def _predictors(self) -> Predictors | None:
        """The linear predictors, where there are enough rows for the route through them to pay."""
        is_worthwhile = (
            self.rows_at_once * self.parameters.size > _FEWEST_FOR_PREDICTORS * self.processes.size
        )
        return (
            self.density.program.predictors
            if is_worthwhile and self.mode.gradient == "reverse"
            else None
        )

    def prepare(self, *kernels: str) -> None:
        for kernel in kernels:
            self._compile(_THROUGH_PREDICTORS.get(kernel, kernel) if self._predictors else kernel)

    def _compile(self, kernel: str) -> None:
        for device in set(self.blocks.workers):
            self.executables.begin(kernel, self.mode.gradient, device)

    def value(self, points: Floats) -> Floats:
        def weigh(rows: Rows, logs: np.ndarray) -> Any:
            return -(rows.weights * logs[: len(rows)]).sum()

        return self._total("rows", (points,), weigh, ())

    def shortfall(self, points: Floats) -> tuple[Floats, Floats]:
        """How many rows have no finite log-density, and the value of the others."""

        def count(rows: Rows, logs: np.ndarray) -> Any:
            finite = np.isfinite(logs := logs[: len(rows)])
            return np.sum(~finite) / self.unit, -np.sum(rows.weights * logs, where=finite)

        failed, value = self._total("rows", (points,), count, (2,)).T
        return failed.round(), value

    def _summed(self, kernel: str, points: Floats, *bases: Floats) -> Floats:
        def total(kernel: str, arguments: tuple[Floats, ...], size: int) -> Floats:
            length = 1 + size + size * size * len(bases)
            return self._total(kernel, arguments, lambda rows, sums: sums, (length,))

        if (predictors := self._predictors) and all(map(is_well_conditioned, bases)):
            slots = predictors.coordinates
            packed = total(_THROUGH_PREDICTORS[kernel], (points,), len(slots))
            return from_slots(packed, slots, points.shape[1], *bases)
        return total(kernel, (points, *bases), points.shape[1])

    def _total(
        self,
        kernel: str,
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

        total = sum(self._pass(kernel, arguments, add_up), np.zeros((count, *shape)))
        return self.unit * self.processes.sum(total)

    def per_row(self, kernel: str, point: Floats) -> Iterator[tuple[Rows, np.ndarray]]:
        """This process's rows, a block at a time in no set order, with a result for each row."""
        for share in self._pass(kernel, (point[None],), list):
            yield from ((rows, found[: len(rows)]) for rows, (found,) in share)

    def log_densities(self, point: Floats) -> Floats:
        """Each row's log-density, in order."""
        return in_order(self.per_row("rows", point))

    def outer_products(self, point: Floats, basis: Floats) -> Floats:
        """Sums of the outer products of the examples' scores: by squared weight, and by weight."""

        def add_up(blocks: Scores) -> Any:
            total = np.zeros((2, *basis.shape))
            for rows, scores in blocks:
                total[1] += (scores.T * rows.weights) @ scores
                if self.counts.has_unequal_weights:
                    total[0] += (scores.T * (rows.weights**2 / rows.frequencies)) @ scores
            return total

        shares = self.scores(point, basis, add_up)
        squared, plain = self.unit * self.processes.sum(sum(shares, np.zeros((2, *basis.shape))))
        return np.array([self.unit * squared if self.counts.has_unequal_weights else plain, plain])

    def scores(self, point: Floats, basis: Floats, consume: Callable[[Scores], T]) -> Iterator[T]:
        """Each row's gradient of the log-density in a whitened basis, a block at a time.

        Each thread hands its blocks to `consume`, so the scores of all rows are never held.
        """
        kernel, calls = self._score_calls(point[None], basis[None])

        def feed(results: Iterator[tuple[Rows, list[np.ndarray]]]) -> T:
            return consume((rows, self._as_scores(found)[: len(rows)]) for rows, found in results)

        return self._pass(kernel, tuple(map(np.concatenate, zip(*calls, strict=True))), feed)

    def _pass(
        self, kernel: str, arguments: tuple[Floats, ...], consume: Callable[[Iterator[Any]], Any]
    ) -> Iterator[Any]:
        """Run a kernel for each fit on each block. Each worker hands its results to `consume`."""
        self.counter.rows += self.counts.rows
        if len(self.blocks.workers) > 1:
            self._compile(kernel)
        dtype = self.density.program.dtype
        calls = list(zip(*(array.astype(dtype) for array in arguments), strict=True))
        # An accelerator gets all its work queued before the host waits. A CPU works in its cache.
        queues = self.blocks.placement.accelerated and kernel != "scores"

        def results(
            device: Any, share: Sequence[DeviceBlock]
        ) -> Iterator[tuple[Rows, list[np.ndarray]]]:
            run = self.executables.get(kernel, self.mode.gradient, device)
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
    ordered = sorted(blocks, key=lambda block: block[0].positions[0])
    return np.concatenate([found for _, found in ordered])
