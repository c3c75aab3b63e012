"""A batch's likelihood inside one compiled program, so that a whole search runs on its device."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from mle_jax.likelihood.inputs.summands import Summand
from mle_jax.likelihood.likelihood import Likelihood
from mle_jax.likelihood.terms.batch import BatchTerm, batch_terms, filled
from mle_jax.results import Array, Floats
from mle_jax.runtime import Block, GradientMode, Kernels, lowered
from mle_jax.tracing import precision

T = TypeVar("T")

# With fewer fits, NumPy takes their steps too quickly to repay the compilation.
_FEWEST_FITS = 2**13
# CUDA decomposes larger matrices one at a time, more slowly than the host does.
_MOST_PARAMETERS = 32


class Tiles(NamedTuple):
    """The arrays of a `BatchTerm`.

    Attributes:
        owner: The fit of each tile, and -1 for those past the last fit's.
    """

    constants: list[Array]
    block: Block
    owner: Array
    first: Array
    count: Array

    @staticmethod
    def of(term: BatchTerm) -> "Tiles":
        owner = np.repeat(np.arange(len(term.count)), term.count)
        owner = np.pad(owner, (0, len(term.tiles.weights) - len(owner)), constant_values=-1)
        constants = term.summand.density.constants
        return Tiles(constants, term.tiles, owner, filled(term.first), filled(term.count))


class TracedTerm(NamedTuple):
    """A `BatchTerm` for points that are JAX arrays."""

    summand: Summand
    tiles: Tiles

    def summed(self, kernel: str, mode: GradientMode, *arguments: Array) -> Array:
        constants, block, owner, first, count = self.tiles
        of_tile = getattr(Kernels(self.summand.density.program, mode, on_cpu=False), kernel)
        each = jax.vmap(lambda *at: of_tile(constants, *at))(block, *(a[owner] for a in arguments))

        # Tiles are added in pairs. A GPU's scatter would add in another order on every run.
        def doubled(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            sums, reach = carry
            ahead = jnp.arange(len(owner)) + reach
            is_own = owner.at[ahead].get(mode="fill", fill_value=-2) == owner
            return sums + jnp.where(is_own[:, None], sums[ahead], 0), 2 * reach

        longest = count.max()
        sums, _ = jax.lax.while_loop(lambda carry: carry[1] < longest, doubled, (each, 1))
        return jnp.where(count[:, None] > 0, sums[first], 0)


def run_on_batch(
    solver: Callable[..., T], batch: Likelihood, starts: Floats, bases: Floats | None = None
) -> T:
    """Call `solver(batch, starts, bases)`, as one program on an accelerator if that pays.

    The solver must take NumPy and JAX arrays alike, and return arrays with a leading axis of fits.
    """
    (fits, size), terms = starts.shape, batch_terms(batch)
    term = terms[0]
    pays = fits >= _FEWEST_FITS and size <= _MOST_PARAMETERS
    if not (pays and term.placement.accelerated and batch.mode.exact_hessian):
        return solver(batch, starts, bases)
    summands = [each.summand for each in batch.terms]

    def traced(tiles: list[Tiles], starts: Array, bases: Array | None) -> T:
        # A solver under a trace asks a term only for its summand and its sums.
        stand_ins: Any = map(TracedTerm, summands, tiles)
        return solver(batch.with_terms(stand_ins), starts, bases)

    arguments: Any = [*map(Tiles.of, terms)], *jax.tree.map(filled, (starts, bases))
    programs = tuple(summand.density.program for summand in summands)
    shapes = tuple(leaf.shape for leaf in jax.tree.leaves(arguments))
    key = solver, programs, batch.mode, batch.logarithmic.tobytes(), shapes, term.device
    with precision():
        run = programs[0].kernels(key, lambda: lowered(traced, arguments, term.device)())
        return jax.tree.map(lambda array: array[:fits], jax.device_get(run(*arguments)))
