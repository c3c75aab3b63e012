"""A density on data, with its kernels summed over blocks, devices and processes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import product
from typing import Any, TypeVar

import jax
import numpy as np

from mle_jax.data import Counts, Data, Rows
from mle_jax.likelihood.inputs.summands import Summand
from mle_jax.likelihood.terms.differences import as_scores, score_calls
from mle_jax.results import Array, Floats, InputError, Ints, listing
from mle_jax.runtime import (
    PER_ROW,
    Blocks,
    DeviceBlock,
    Executables,
    GradientMode,
    Placement,
    ProcessGroup,
    bucket,
    failures_and_loss,
    from_slots,
    is_well_conditioned,
    sums_by_code,
    weighted_gram,
    weighted_loss,
)
from mle_jax.tracing import Density

T = TypeVar("T")
Scores = Iterator[tuple[Rows, Floats]]

_BLOCKS_OF_LARGE_DATA = 6


@dataclass
class RowCounter:
    """How many rows have been gone over, by a likelihood and those made from it."""

    rows: int = 0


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
        blocks = Blocks(summand.density, data, placement, size, by_column=summand.is_formula)
        rows, examples, weight, squares, dropped = processes.sum(np.array(data.counts, np.float64))
        counts = Counts(int(rows), examples, weight, squares, int(dropped))
        executables = Executables.of(summand.density, (blocks.size,), placement)
        scale = examples / weight if weight > 0 else 1.0
        return Term(summand, blocks, executables, counts, processes, scale, counter or RowCounter())

    def on(self, rows: Rows, own_blocks: bool = False) -> "Term":
        """The same summand on other rows, with the same compiled code unless `own_blocks`."""
        old = self.blocks
        if own_blocks:
            data = Data.of(rows)
            return Term.of(self.summand, data, old.placement, self.processes, counter=self.counter)
        other = Term.of(self.summand, Data.of(rows), old.placement, self.processes, old.size)
        return replace(other, executables=self.executables, counter=self.counter)

    def in_this_process(self, rows: Rows, size: int) -> "Term":
        """The same summand on some rows in this process's memory, in blocks of this size."""
        return Term.of(self.summand, Data.of(rows), Placement.of_host(), size=size)

    def with_density(self, density: Density, placement: Placement | None = None) -> "Term":
        """The same rows under another trace of the function."""
        summand, placement = (
            self.summand._replace(density=density),
            placement or self.placement,
        )
        other = Term.of(summand, self.data, placement, self.processes, counter=self.counter)
        return replace(other, scale=self.scale)

    def as_fields(self) -> dict[str, Any]:
        """Those that every kind of term has."""
        return {each.name: getattr(self, each.name) for each in fields(Term)}

    def reread(self) -> "Term":
        """With no blocks on a device yet. They are cut afresh, from the arrays as they then are."""
        old = self.blocks
        blocks = Blocks(self.density, old.dataset, old.placement, old.size, old.by_column)
        return replace(self, blocks=blocks)

    @property
    def name(self) -> str | None:
        return self.summand.name

    @property
    def density(self) -> Density:
        return self.summand.density

    @property
    def placement(self) -> Placement:
        return self.blocks.placement

    @property
    def rows_a_fit(self) -> float:
        return self.counts.examples

    @property
    def block_rows(self) -> int:
        return self.blocks.size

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
        """The rows that cost about as much as one, over all processes: those of a block each.

        Reading a stream takes the host as long, whatever the size of an accelerator's blocks.
        """
        size = self.blocks.size
        if self.data.resident is None:
            host = replace(self.placement, accelerated=False)
            row_bytes = self.density.program.row_bytes()
            size = min(size, host.block_rows(self.data.counts.rows, row_bytes))
        return int(self.processes.sum(np.array(size)))

    @property
    def hessian_cost(self) -> int:
        """In gradients: one for each parameter, unless it goes through the linear predictors."""
        return self.density.program.size if self._route("hessian", "reverse") == "hessian" else 1

    def _route(self, kernel: str, mode: GradientMode) -> str:
        """The kernel's name, or that of its like through the linear predictors."""
        program, linear = self.density.program, f"linear_{kernel}"
        if not (predictors := program.predictors) or not predictors.are_plain or mode != "reverse":
            return kernel
        # With few columns one fused kernel is faster, but would be compiled for each formula.
        is_wide = program.size >= 2 * (predictors.count + len(predictors.direct) + 1)
        if kernel in ("gradient", "hessian") and is_wide:
            return linear
        is_shared = self.summand.is_formula and self.executables.on_cpu
        return linear if is_shared and linear in PER_ROW else kernel

    def prepare(self, kernels: Sequence[str], mode: GradientMode) -> None:
        # Small data may never need these kernels, and tracing them is most of what they cost.
        calls = self.blocks.count * self.is_large
        for kernel, device in product(kernels, set(self.blocks.workers)):
            self.executables.begin(self._route(kernel, mode), mode, device, calls)

    def value(self, points: Floats) -> Floats:
        return self._total("rows", "reverse", (points,), (), weighted_loss)

    def values_on_lines(self, points: Floats) -> Floats:
        return self._total("line", "reverse", (points,), points.shape[1:2])

    def rounding_effects(self, points: Floats) -> Floats:
        return self._total("rounding_effects", "reverse", (points,), (2,))

    def shortfall(self, points: Floats) -> tuple[Floats, Floats]:
        """How many rows have no finite log-density, and the value of the others."""
        failed, value = self._total("rows", "reverse", (points,), (2,), failures_and_loss).T
        return (failed / self.scale).round(), value

    def summed(self, kernel: str, mode: GradientMode, points: Floats, *bases: Floats) -> Floats:
        """The total of the "gradient" or "hessian" kernel."""
        # A search begins by asking for the one that its start was checked with.
        if len(points) > 1:
            return self._summed(kernel, mode, points, *bases)
        key = kernel, mode, *(array.tobytes() for array in (points, *bases))
        if (found := self._last.get(key)) is None:
            self._last.clear()
            found = self._last[key] = self._summed(kernel, mode, points, *bases)
        return found.copy()

    @cached_property
    def _last(self) -> dict[Any, Floats]:
        return {}

    def _summed(self, kernel: str, mode: GradientMode, points: Floats, *bases: Floats) -> Floats:
        def total(kernel: str, arguments: tuple[Floats, ...], size: int) -> Floats:
            length = 1 + size + size * size * len(bases)
            return self._total(kernel, mode, arguments, (length,))

        predictors, routed = self.density.program.predictors, self._route(kernel, mode)
        if predictors and routed != kernel and all(map(is_well_conditioned, bases)):
            slots = predictors.coordinates
            return from_slots(total(routed, (points,), len(slots)), slots, points.shape[1], *bases)
        return total(kernel, (points, *bases), points.shape[1])

    def _total(
        self,
        kernel: str,
        mode: GradientMode,
        arguments: tuple[Floats, ...],
        shape: tuple[int, ...],
        over_rows: Callable[[Array, Array], Array] | None = None,
    ) -> Floats:
        """The sum over all blocks, for each fit. `over_rows` takes their weights and results."""
        zero = np.zeros((len(arguments[0]), *shape))
        summed = over_rows and self.placement.beside_results(over_rows)

        def of_block(placed: DeviceBlock, results: Iterator[Array]) -> list[Array]:
            return [summed(placed.block.weights, r) if summed else r for r in results]

        def add_up(blocks: Iterator[list[Array]]) -> Floats:
            return sum(self._fetched(blocks), zero)

        total = sum(self._pass(kernel, mode, arguments, of_block, add_up), zero)
        return self.scale * self.processes.sum(total)

    def _fetched(self, sums: Iterable[list[Array]]) -> Iterable[Any]:
        """An accelerator gets all its work queued before the host waits."""
        return jax.device_get(list(sums)) if self.placement.accelerated else sums

    def per_row(self, kernel: str, point: Floats) -> Iterator[tuple[Rows, np.ndarray]]:
        """This process's rows, a block at a time in no set order, with a result for each row."""

        def of_block(placed: DeviceBlock, results: Iterator[Array]) -> tuple[Rows, np.ndarray]:
            return placed.rows, np.asarray(next(results))[: len(placed.rows)]

        for share in self._pass(kernel, "reverse", (point[None],), of_block, list):
            yield from share

    def over_rows(self, summed: Callable[..., Array], points: Floats) -> Floats:
        """This process's total of `summed(weights, *logs)`, with log-densities at each point."""
        summed = self.placement.beside_results(summed)

        def of_block(placed: DeviceBlock, results: Iterator[Array]) -> list[Array]:
            return [summed(placed.block.weights, *results)]

        shares = self._pass("rows", "reverse", (points,), of_block, lambda s: [*self._fetched(s)])
        return np.sum([found for share in shares for (found,) in share], axis=0)

    def log_densities(self, point: Floats) -> Floats:
        """Each row's log-density, in order of position."""
        (failures := self.density.failures).clear()
        found = in_order(self.per_row("rows", point))
        if failures:
            raise InputError(f"On some of these rows, the function raised {failures[0]}")
        return found

    def outer_products(self, mode: GradientMode, point: Floats, basis: Floats) -> Floats:
        """Sums of the outer products of the examples' scores: by squared weight, and by weight."""
        is_weighted, zero = self.counts.has_unequal_weights, np.zeros((2, *basis.shape))
        gram = self.placement.beside_results(weighted_gram)

        def of_block(placed: DeviceBlock, scores: Array) -> list[Array]:
            plain, rows = gram(placed.block.weights, scores), placed.rows
            if not is_weighted:
                return [plain, plain]
            squares = np.pad(rows.weights**2 / rows.frequencies, (0, len(scores) - len(rows)))
            return [gram(squares, scores), plain]

        shares = self._scores(mode, point, basis, of_block, lambda s: sum(self._fetched(s), zero))
        squared, plain = self.scale * self.processes.sum(sum(shares, zero))
        squared = squared if is_weighted else plain * self.counts.weight / self.counts.examples
        return np.array([self.scale * squared, plain])

    def example_scores(self, mode: GradientMode, point: Floats, basis: Floats) -> Floats:
        """Those of `scores` all together, in order of position."""
        return in_order(block for own in self.scores(mode, point, basis, list) for block in own)

    def cluster_sums(
        self, mode: GradientMode, point: Floats, basis: Floats, consume: Callable[[Any], T]
    ) -> Iterator[T]:
        """Each block's sums of weighted scores with their cluster labels, handed as in `scores`."""
        import pandas as pd

        by_code = self.placement.beside_results(sums_by_code)

        def of_block(placed: DeviceBlock, scores: Array) -> tuple[Floats, np.ndarray]:
            codes, labels = pd.factorize(placed.rows.clusters)
            codes = np.pad(codes, (0, len(scores) - len(codes)))
            zeros = np.zeros(bucket(len(labels), step=8))
            sums = by_code(placed.block.weights, scores, codes, zeros)
            return np.asarray(sums)[: len(labels)], labels

        return self._scores(mode, point, basis, of_block, consume)

    def scores(
        self, mode: GradientMode, point: Floats, basis: Floats, consume: Callable[[Scores], T]
    ) -> Iterator[T]:
        """Each example's gradient of the log-density in a whitened basis, a block at a time.

        Each thread hands its blocks to `consume`, so the scores of all rows are never held. Those
        of a series have an axis for its steps.
        """

        def of_block(placed: DeviceBlock, scores: Array) -> tuple[Rows, Floats]:
            return placed.rows, np.asarray(scores)[: len(placed.rows)]

        return self._scores(mode, point, basis, of_block, consume)

    def _scores(
        self,
        mode: GradientMode,
        point: Floats,
        basis: Floats,
        of_block: Callable[[DeviceBlock, Array], Any],
        consume: Callable[[Iterator[Any]], T],
    ) -> Iterator[T]:
        term, steps = self, 1
        if self.summand.steps is not None:
            term = self.with_density(self.summand.steps)
            mode, steps = "forward" if mode == "reverse" else mode, term.density.program.outputs
        # The scores of a whole block may take far more memory than its rows.
        size = min(term.blocks.size, self.placement.rows_within(8 * len(point) * steps))
        if size < term.blocks.size:
            term = replace(term, executables=replace(term.executables, shape=(size,)))
        kernel, calls = score_calls(mode, point[None], basis[None])
        arguments = tuple(map(np.concatenate, zip(*calls, strict=True)))

        def from_results(placed: DeviceBlock, results: Iterator[Array]) -> Any:
            return of_block(placed, as_scores(mode, list(results)))

        return term._pass(kernel, mode, arguments, from_results, consume)

    def _pass(
        self,
        kernel: str,
        mode: GradientMode,
        arguments: tuple[Floats, ...],
        of_block: Callable[[DeviceBlock, Iterator[Array]], Any],
        consume: Callable[[Iterator[Any]], T],
    ) -> Iterator[T]:
        """Run a kernel for each fit on each block.

        `of_block` gets the results for one block, which an accelerator has not yet downloaded.
        Each worker hands what it returns to `consume`.
        """
        self.counter.rows += self.counts.rows * self.summand.has_data
        if kernel not in ("gradient", "hessian"):
            kernel = self._route(kernel, mode)
        dtype, accelerated = self.density.program.dtype, self.placement.accelerated
        calls = list(zip(*(array.astype(dtype) for array in arguments), strict=True))
        runs = self._runs(kernel, mode, len(calls))

        def results(device: Any, share: Sequence[DeviceBlock]) -> Iterator[Any]:
            # Uploaded once, and not again for each block.
            sent = jax.device_put(calls, device) if accelerated and len(share) > 1 else calls
            for whole in share:
                for placed in whole.pieces(*self.executables.shape):
                    found = (runs[device](placed.block, *call) for call in sent)
                    yield of_block(placed, found if accelerated else map(np.asarray, found))

        def work(device: Any, share: Sequence[DeviceBlock]) -> T:
            with jax.enable_x64(dtype == np.float64), np.errstate(all="ignore"):
                return consume(results(device, share))

        return self.blocks.each(work)

    def _runs(self, kernel: str, mode: GradientMode, fits: int) -> dict[Any, Callable[..., Any]]:
        """The kernel on each device, for one pass."""
        devices = set(self.blocks.workers)
        calls = fits * -(-self.data.counts.rows // self.executables.shape[0])
        # The compilations for several devices run side by side.
        for device in devices if len(devices) > 1 else ():
            self.executables.begin(kernel, mode, device, calls)
        return {device: self.executables.get(kernel, mode, device, calls) for device in devices}


def in_order(blocks: Iterable[tuple[Rows, np.ndarray]]) -> Floats:
    """Results for each row, from blocks in any order."""
    ordered = sorted(blocks, key=lambda block: block[0].numbers[0])
    found = np.concatenate([found for _, found in ordered])
    if all(isinstance(rows.numbers, range) for rows, _ in ordered):
        return found
    return found[np.argsort(np.concatenate([rows.positions for rows, _ in ordered]), kind="stable")]
