"""A density on data, with its kernels summed over blocks, devices and processes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, TypeVar, final

import jax
import numpy as np

from mle_jax.data import Counts, Data, Rows
from mle_jax.likelihood.inputs.summands import Summand
from mle_jax.likelihood.terms.differences import as_scores, score_calls
from mle_jax.likelihood.terms.row_samples import (
    OverRows,
    RowSample,
    as_bases,
    powers_of_rows,
    sample_size,
)
from mle_jax.likelihood.terms.term import ClusterSums, RowCounter, Scores, Term
from mle_jax.results import Array, Floats, InputError, Ints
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
    has_primitives,
    is_well_conditioned,
    sums_by_code,
    weighted_gram,
    weighted_loss,
)
from mle_jax.tracing import Density

T = TypeVar("T")

# From this many blocks on, starting on a subsample saves more than it costs.
_BLOCKS_OF_LARGE_DATA = 6
# One row's Hessian of this size overflows the cache, and costs more than BFGS takes to replace it.
_COSTLY_ROW_BYTES = 2**20


@final
@dataclass(frozen=True, eq=False)
class BlockTerm(Term):
    """A summand on rows that all fits share, cut into blocks of one shape."""

    blocks: Blocks
    executables: Executables

    @staticmethod
    def of(
        summand: Summand,
        data: Data,
        placement: Placement,
        processes: ProcessGroup = ProcessGroup(),  # noqa: B008
        size: int | None = None,
        counter: RowCounter | None = None,
    ) -> "BlockTerm":
        """A term whose weights average 1. `size` is the number of rows in a block."""
        rows, examples, weight, squares, dropped = processes.sum(np.array(data.counts, np.float64))
        counts = Counts(int(rows), examples, weight, squares, int(dropped))
        scale = examples / weight if weight > 0 else 1.0
        shared = summand, data, placement, counts, processes, scale, counter or RowCounter()
        return BlockTerm(*shared, *_in_blocks(summand, data, placement, size))

    @staticmethod
    def like(term: Term) -> "BlockTerm":
        """The summand and rows of any kind of term, as a sum over blocks."""
        blocks, executables = _in_blocks(term.summand, term.data, term.placement)
        return BlockTerm(**term.as_fields(), blocks=blocks, executables=executables)

    @property
    def plain(self) -> "BlockTerm":
        return self

    def on(self, rows: Rows, own_blocks: bool = False) -> "BlockTerm":
        size = None if own_blocks else self.blocks.size
        other = BlockTerm.of(
            self.summand, Data.of(rows), self.placement, self.processes, size, self.counter
        )
        return other if own_blocks else replace(other, executables=self.executables)

    def with_density(self, density: Density) -> "BlockTerm":
        summand = self.summand._replace(density=density, steps=None)
        executables = replace(self.executables, density=density)
        return replace(self, summand=summand, executables=executables)

    def reread(self) -> "BlockTerm":
        blocks = _in_blocks(self.summand, self.data, self.placement, self.blocks.size)[0]
        return replace(self, blocks=blocks)

    @property
    def block_rows(self) -> int:
        return self.blocks.size

    @property
    def is_large(self) -> bool:
        return self.counts.rows >= _BLOCKS_OF_LARGE_DATA * self.rows_at_once

    @property
    def has_costly_rows(self) -> bool:
        program = self.density.program
        return program.size * program.row_bytes() >= _COSTLY_ROW_BYTES

    @cached_property
    def rows_at_once(self) -> int:
        """The rows of one block in each process, added up.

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
        """A Hessian costs a gradient for each parameter, or one through linear predictors."""
        return self.density.program.size if self._route("hessian", "reverse") == "hessian" else 1

    def _route(self, kernel: str, mode: GradientMode) -> str:
        """The name of the kernel to run: this one, or its form through the linear predictors."""
        program, linear = self.density.program, f"linear_{kernel}"
        if not (predictors := program.predictors) or not predictors.are_plain or mode != "reverse":
            return kernel
        # With few columns one fused kernel is faster, but would be compiled for each formula.
        is_wide = program.size >= 2 * (predictors.count + len(predictors.direct) + 1)
        if kernel in ("gradient", "hessian") and is_wide:
            return linear
        is_shared = self.summand.is_formula and self.executables.on_cpu
        return linear if is_shared and linear in PER_ROW else kernel

    def prepare(self, kernels: Sequence[str], mode: GradientMode, compiles: bool = False) -> None:
        executables = replace(self.executables, compiles=True) if compiles else self.executables
        # Small data may never need these kernels, and tracing them is most of what they cost. A
        # series is slow in NumPy even if it is small, since its steps run one at a time.
        calls = self.blocks.count * (self.is_large or self.summand.kind == "series")
        for kernel, device in product(kernels, set(self.blocks.workers)):
            executables.begin(self._route(kernel, mode), mode, device, calls)

    def value(self, points: Floats) -> Floats:
        return self._total("rows", "reverse", (points,), (), weighted_loss)

    def values_on_lines(self, points: Floats) -> Floats:
        return self._total("line", "reverse", (points,), points.shape[1:2])

    def rounding_effects(self, points: Floats) -> Floats:
        return self._total("rounding_effects", "reverse", (points,), (2,))

    def shortfall(self, points: Floats) -> tuple[Floats, Floats]:
        failed, value = self._total("rows", "reverse", (points,), (2,), failures_and_loss).T
        return (failed / self.scale).round(), value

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
        """The sums on the host. An accelerator gets all its work queued before the host waits."""
        return jax.device_get(list(sums)) if self.placement.accelerated else sums

    def per_row(self, kernel: str, point: Floats) -> Iterator[tuple[Rows, np.ndarray]]:
        def of_block(placed: DeviceBlock, results: Iterator[Array]) -> tuple[Rows, np.ndarray]:
            return placed.rows, np.asarray(next(results))[: len(placed.rows)]

        for share in self._pass(kernel, "reverse", (point[None],), of_block, list):
            yield from share

    def over_rows(self, summed: OverRows, points: Floats) -> Floats:
        """This process's total of `summed(weights, *logs)`, with log-densities at each point."""
        summed = self.placement.beside_results(summed)

        def of_block(placed: DeviceBlock, results: Iterator[Array]) -> list[Array]:
            return [summed(placed.block.weights, *results)]

        shares = self._pass("rows", "reverse", (points,), of_block, lambda s: [*self._fetched(s)])
        return np.sum([total for share in shares for (total,) in share], axis=0)

    def row_sample(self, mode: GradientMode, point: Floats) -> RowSample | None:
        few = sampled_rows(self)
        return few and _BlockSample(self.data.counts.rows / few.counts.rows, few, mode, point)

    def outer_products(self, mode: GradientMode, point: Floats, basis: Floats) -> Floats:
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
        return in_order(block for share in self.scores(mode, point, basis, list) for block in share)

    def cluster_sums(
        self, mode: GradientMode, point: Floats, basis: Floats, consume: Callable[[ClusterSums], T]
    ) -> Iterator[T]:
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
        """Hand each block's scores to `of_block`, and each worker's results to `consume`."""
        term, steps = self, 1
        if self.summand.steps is not None:
            term = BlockTerm.like(replace(self, summand=self.summand.by_step))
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
        Each worker hands its results of `of_block` to `consume`.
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
                    outputs = (runs[device](placed.block, *call) for call in sent)
                    yield of_block(placed, outputs if accelerated else map(np.asarray, outputs))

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


@final
@dataclass(frozen=True, eq=False)
class _BlockSample(RowSample):
    """Some rows of one fit, held on the host as a term of their own."""

    term: BlockTerm
    mode: GradientMode
    point: Floats

    def totals(self, over_rows: OverRows, fits: Ints, moves: Floats) -> Floats:
        return self.term.over_rows(over_rows, self.point + moves[0])[None]

    def score_powers(self, directions: Floats) -> Floats:
        program = self.term.density.program
        # Where a kernel must be compiled, that of values takes less time than that of scores.
        if self.mode != "reverse" or not (program.predictors or has_primitives(program.eqns)):
            return super().score_powers(directions)

        def along(basis: Floats) -> Floats:
            shares = self.term.scores(self.mode, self.point, basis, list)
            blocks = (block for share in shares for block in share)
            return np.sum([powers_of_rows(rows, scores) for rows, scores in blocks], axis=0)

        powers = np.concatenate(list(map(along, as_bases(directions[0]))))
        return powers[None, : directions.shape[1]]


def sampled_rows(term: Term) -> BlockTerm | None:
    """The term on the host, with as many of this process's rows as a `RowSample` takes."""
    most = sample_size(term.density.parameters.size)
    if not len(rows := term.data.few(np.random.default_rng(0), most).on_host()):
        return None
    size = min(term.block_rows, most)
    return BlockTerm.of(term.summand, Data.of(rows), Placement.of_host(), size=size)


def log_densities(term: Term, point: Floats) -> Floats:
    """Each row's log-density, in order of position."""
    (failures := term.density.failures).clear()
    logs = in_order(term.per_row("rows", point))
    if failures:
        raise InputError(f"On some of these rows, the function raised {failures[0]}")
    return logs


def _in_blocks(
    summand: Summand, data: Data, placement: Placement, size: int | None = None
) -> tuple[Blocks, Executables]:
    blocks = Blocks(summand.density, data, placement, size, by_column=summand.is_formula)
    return blocks, Executables.of(summand.density, (blocks.size,), placement)


def in_order(blocks: Iterable[tuple[Rows, np.ndarray]]) -> Floats:
    """The results of all rows in order of position, from blocks in any order."""
    ordered = sorted(blocks, key=lambda block: block[0].numbers[0])
    joined = np.concatenate([part for _, part in ordered])
    if all(isinstance(rows.numbers, range) for rows, _ in ordered):
        return joined
    return joined[
        np.argsort(np.concatenate([rows.positions for rows, _ in ordered]), kind="stable")
    ]
