"""Running a kernel over small tiles of its block, inside one compiled call.

XLA on a CPU writes most intermediates to memory. For a tile they stay in the core's cache.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp

from mle_jax.results import Array
from mle_jax.runtime.kernels import Block, Constants
from mle_jax.tracing import jaxprs

# A tile has this many rows.
_TILE = 1024


def summed_over_tiles(
    kernel: Callable[..., Array], constants: Constants, block: Block, *rest: Array
) -> Array:
    """`kernel(constants, block, *rest)` for a sum over rows. What needs no row is computed once."""
    if len(block.weights) <= 2 * _TILE:
        return kernel(constants, block, *rest)
    arrays, structure = jax.tree.flatten(block)
    tiles = [array.reshape(len(array) // _TILE, _TILE, *array.shape[1:]) for array in arrays]
    traced = jax.make_jaxpr(
        lambda *tile: kernel(constants, jax.tree.unflatten(structure, tile), *rest)
    )(*(jax.ShapeDtypeStruct(tile.shape[1:], tile.dtype) for tile in tiles))
    # XLA moves scalars out of the loop before it looks for repeats, and then sees none.
    traced = jaxprs.rewritten(traced, jaxprs.without_repeats())
    jaxpr = traced.jaxpr
    by_row = jaxprs.downstream(jaxpr.eqns, jaxpr.invars)
    results = (var for eqn in jaxpr.eqns for var in eqn.outvars)
    once = [var for var in results if var not in by_row and _TILE not in jaxprs.shape(var)]
    known = dict(zip(jaxpr.constvars, traced.consts, strict=True))
    known |= dict(zip(once, jaxprs.evaluate(jaxpr.eqns, known, once), strict=True))

    def add(total: Array, tile: list[Array]) -> tuple[Array, None]:
        given = known | dict(zip(jaxpr.invars, tile, strict=True))
        return total + jaxprs.evaluate(jaxpr.eqns, given, jaxpr.outvars)[0], None

    return jax.lax.scan(add, jnp.zeros_like(traced.out_avals[0]), tiles)[0]


def fit_by_fit(
    kernel: Callable[..., Array], constants: Constants, block: Block, *rest: Array
) -> Array:
    """The kernel for each entry of a leading axis of fits, about a tile of rows at a time."""
    fits, rows = block.weights.shape
    at_once = math.gcd(fits, 1 << (_TILE // rows).bit_length())
    return jax.lax.map(lambda one: kernel(constants, *one), (block, *rest), batch_size=at_once)
