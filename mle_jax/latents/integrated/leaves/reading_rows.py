"""Passes over the rows of one term, given the latent entries that each of them reads.

Arrays have the shape (blocks, ..., rows of a block). A latent entry's number counts on from leaf to
leaf, and the number -1 stands for a constant 0.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple, TypeAlias, final

import jax
import numpy as np

from mle_jax.data import Rows, ones
from mle_jax.latents.integrated.derivatives import Differences, differentiable
from mle_jax.latents.rows import block_rows, host, in_parts, over_parts, without_fields
from mle_jax.likelihood import Term, naming_term
from mle_jax.linalg import BandLayout
from mle_jax.results import Floats, InputError, Ints
from mle_jax.runtime import Block, Executables, LatentKernels, compiled
from mle_jax.tracing import Density, LatentReads, jaxprs, precision, sparsity, summed_over_rows

# This has an array for each block.
ByBlock: TypeAlias = Sequence[Floats]

# If all rows read more than this many entries alike, their sum is analysed as one function.
_MOST_SHARED = 16
# A term's Hessians, each times its seeds, may hold this many numbers.
MOST_NUMBERS = 2**26
# At most this many entries may all depend on each other.
MOST_DENSE = 4000
# One call of a kernel takes as many seeds as keep its widest array within this many numbers.
_NUMBERS_A_CALL = 2**22


class RowExpansion(NamedTuple):
    """Each row's loss, its gradient, and the entries of its Hessian that `pairs` lists."""

    losses: ByBlock
    gradients: ByBlock
    hessians: ByBlock


@final
class ReadingRows:
    """One term, as a function of the parameters and of the latent entries that its rows read.

    Attributes:
        places: The number of each entry that a row reads.
        pairs: The two reads of each entry of a row's Hessian that can differ from 0, once each.
        is_by_differences: Whether second and third derivatives are differences.
    """

    def __init__(self, term: Term) -> None:
        density, rows = term.density, term.data.held.on_host()
        # A later change of the user's arrays must not reach the blocks.
        rows = replace(rows, columns=tuple(map(np.array, rows.columns)))
        self.term, self.reads = term, LatentReads.of(density)
        reads = self.reads
        is_wide = reads.shared_width > _MOST_SHARED or len(rows) * reads.width**2 > MOST_NUMBERS
        if is_wide and len(rows) > 1:
            rows, density = _as_one_row(rows, density)
            reads = LatentReads.of(density)
        local = reads.local(density)
        kept = replace(rows, columns=(None, *compress(rows.columns, reads.columns)))
        given, inner = without_fields(kept, local, [0])
        row_bytes = local.program.row_bytes() * reads.width
        size = _block_size(len(rows), row_bytes)
        with precision():
            self._blocks = jax.device_put(
                [p.block for p in in_parts(given, inner, [], size)], host()
            )
        self.places = _places(reads, density, rows, size)
        with naming_term(term.name):
            self.pairs, colours, self._picks = _pattern(local, self._blocks[0], reads.width)
        moved = jaxprs.downstream(local.program.eqns, local.program.row[:1])
        at_once = max(1, _NUMBERS_A_CALL // (size * max(map(jaxprs.size, moved))))
        calls = -(-(count := colours.max() + 1) // at_once)
        seeds = np.arange(calls * -(-count // calls))[:, None] == colours
        self._seeds = seeds.astype(float).reshape(calls, -1, reads.width)
        kernels = LatentKernels(local.program, self._seeds.shape[1])
        executables = Executables(inner, (size,), True, term.placement.compiles, kernels)
        self._executables, self.is_by_differences = differentiable(
            executables, host(), len(self._blocks)
        )
        if not self.is_by_differences:
            self._executables.begin("shift", "reverse", host(), len(self._blocks))

    def expansion(self, point: Floats, entries: Floats, units: Floats) -> RowExpansion:
        """The expansion of each row at its own entries. `units` is as for `Differences`."""

        def of_block(k: int, run: Callable[..., Any], rough: Differences) -> list[Floats]:
            if self.is_by_differences:
                losses, _, gradients = rough.slopes()
                of_rows = units[self.places[k]]
                products: Any = [rough.hessian_times(seed, of_rows) for seed in self._each_seed()]
            else:
                (losses, gradients, products), *others = map(run, self._seeds)
                products = np.vstack([products, *(e[2] for e in others)]) if others else products
            hessians = np.reshape(products, (-1, len(losses)))
            return [losses, gradients, hessians[self._picks]]

        return RowExpansion(*self._pass("expansion", point, entries, of_block, len(self._seeds)))

    def gradients(self, point: Floats, entries: Floats) -> ByBlock:
        """Each row's gradient alone, which saves much only where its Hessian is differences."""

        def of_block(k: int, run: Callable[..., Any], rough: Differences) -> list[Floats]:
            return [rough.slopes()[2] if self.is_by_differences else run(self._seeds[0])[1]]

        return self._pass("expansion", point, entries, of_block)[0]

    def laplace(self, point: Floats, entries: Floats, weights: Floats) -> tuple[Floats, ByBlock]:
        """The gradient of the loss plus the weighted Hessians: in the point, and in each read."""

        def of_block(k: int, run: Callable[..., Any], rough: Differences) -> list[Floats]:
            by_seed = np.zeros((self._seeds.size, entries.shape[-1]))
            by_seed[self._picks] = weights[k]
            if self.is_by_differences:
                return rough.laplace(self._each_seed(), by_seed.reshape(-1, *entries.shape[1:]), 1)
            calls = zip(self._seeds, by_seed.reshape(*self._seeds.shape, -1), strict=True)
            first, *others = (run(*each, np.float64(not n)) for n, each in enumerate(calls))
            return [sum(parts, total) for total, *parts in zip(first, *others, strict=True)]

        in_point, in_reads = self._pass("laplace", point, entries, of_block, len(self._seeds))
        return np.sum(in_point, axis=0), in_reads

    def shift(self, point: Floats, entries: Floats, change: Floats, units: Floats) -> Floats:
        """The gradient in the point of the loss's slope along a change of the entries."""

        def of_block(k: int, run: Callable[..., Any], rough: Differences) -> list[Floats]:
            if self.is_by_differences:
                return rough.shift(change[k], units[self.places[k]])[:1]
            return [run(change[k])]

        return np.sum(self._pass("shift", point, entries, of_block)[0], axis=0)

    def _each_seed(self) -> list[Floats]:
        return list(self._seeds.reshape(-1, self._seeds.shape[-1], 1))

    def _pass(
        self,
        kernel: str,
        point: Floats,
        entries: Floats,
        of_block: Callable[[int, Callable[..., Any], Differences], list[Floats]],
        calls: int = 1,
    ) -> list[ByBlock]:
        """Call `of_block` with each block's number and kernel, and list each of its results."""
        self.term.counter.rows += self.term.counts.rows * self.term.summand.has_data
        name = "slopes" if self.is_by_differences else kernel
        executable = self._executables.get(name, "reverse", host(), calls * len(self._blocks))

        def work(k: int) -> list[Floats]:
            arguments = self._blocks[k], point, entries[k]

            def run(*rest: Floats) -> Any:
                return jax.tree.map(np.asarray, executable(*arguments, *rest))

            return of_block(k, run, Differences(executable, *arguments))

        return list(zip(*over_parts(work, range(len(self._blocks))), strict=True))


def _block_size(count: int, row_bytes: int) -> int:
    """The rows in a block. Several blocks are shortened alike, to leave little padding."""
    size = block_rows(count, row_bytes) if count > 1 else 1
    if count <= size:
        return size
    blocks, step = -(-count // size), max(size // 16, 1)
    return -(-count // (blocks * step)) * step


def _as_one_row(rows: Rows, density: Density) -> tuple[Rows, Density]:
    columns = tuple(np.asarray(column)[None] for column in (rows.weights, *rows.columns))
    return Rows(columns, ones(1), ones(1), range(1)), summed_over_rows(density, len(rows))


def _places(reads: LatentReads, density: Density, rows: Rows, size: int) -> Ints:
    """The number of each entry that each row reads, found by reading leaves that hold numbers."""
    starts = list(density.parameters.latent.values())
    ends = np.cumsum([0, *(start.size for start in starts)])
    numbers = [1.0 + first + np.arange(s.size).reshape(s.shape) for first, s in zip(ends, starts)]  # noqa: B905
    constants = [*density.constants[: -len(starts)], *numbers]
    blocks = [part.block.columns for part in in_parts(rows, density, [], size)]

    def of_block(constants: list[Floats], columns: list[Floats]) -> Floats:
        return jax.vmap(reads.entries, (None, 0), -1, axis_size=size)(constants, columns)

    read = compiled(of_block, constants, blocks[0])
    return np.nan_to_num([read(constants, columns) for columns in blocks]).astype(int) - 1


def _pattern(local: Density, block: Block, width: int) -> tuple[Ints, Ints, Ints]:
    """The pairs of a row's Hessian, each read's seed, and each pair's place in the products."""
    if len(block.weights) == 1 and width > _MOST_SHARED:

        def log_density(entries: Floats, point: Floats, fixed: Any) -> Floats:
            return local.program(fixed[0], point, [entries, *fixed[1]])

        fixed = local.constants, [np.asarray(column)[0] for column in block.columns]
        with precision():
            arguments = np.zeros(width), np.zeros(local.program.size), fixed
            pattern = sparsity(log_density, arguments, compiled).hessian
        if pattern is not None and pattern.nnz < width**2 / 4:
            pairs = np.array((pattern + pattern.T).tocoo().coords, int)
            colours, precedence = BandLayout.of(width, *pairs).colours()
            if (colours.max() + 1) * width <= MOST_NUMBERS:
                pairs = pairs[:, precedence[pairs[0]] <= precedence[pairs[1]]]
                return pairs, colours, colours[pairs[1]] * width + pairs[0]
    if width > MOST_DENSE:
        raise InputError(
            f"The function ties {width:,} latent entries together, and at most {MOST_DENSE:,} may "
            "be dense. A loop, a cumulative sum or a product with a matrix ties all that it takes. "
            "Make the states themselves latent, and give the prior a row for each state or edge."
        )
    pairs = np.array(np.triu_indices(width))
    return pairs, np.arange(width), pairs[1] * width + pairs[0]
