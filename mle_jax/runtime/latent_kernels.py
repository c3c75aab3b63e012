"""What is compiled for latent leaves: each row's derivatives in the entries that it reads.

A kernel takes `(constants, block, point, entries)`, with rows along the last axis of `entries`. A
row's Hessian comes as its products with a few seeds, from which the caller picks its entries.
"""

from dataclasses import dataclass
from typing import Any, final

import jax
import jax.numpy as jnp

from mle_jax.results import Array
from mle_jax.runtime.kernels import Block, Constants, GradientMode, Kernels
from mle_jax.runtime.row_slopes import row_slopes
from mle_jax.tracing import FLOAT64, Program, jaxprs


@final
@dataclass(frozen=True)
class LatentKernels:
    """The kernels of a program whose first column holds the latent entries of a row.

    Attributes:
        seeds: How many seeds one call takes.
    """

    program: Program
    seeds: int
    mode: GradientMode = "reverse"

    def inputs(self, kernel: str, rows: int) -> list[jax.ShapeDtypeStruct]:
        """The shapes of a kernel's arguments, from `entries` on."""
        entries = jaxprs.size(self.program.row[0]), rows
        seeds = self.seeds, entries[0]
        further: dict[str, list[tuple[int, ...]]] = {
            "slopes": [],
            "expansion": [seeds],
            "laplace": [seeds, (self.seeds, *entries), ()],
            "shift": [entries],
        }
        return [jax.ShapeDtypeStruct(each, FLOAT64) for each in [entries, *further[kernel]]]

    def slopes(self, constants: Constants, block: Block, point: Array, entries: Array) -> Any:
        """Each row's loss, their sum's gradient in the point, and each row's in its entries."""
        return row_slopes(
            lambda *at: self._losses(constants, block, *at), point, entries, self.mode
        )

    def expansion(
        self, constants: Constants, block: Block, point: Array, entries: Array, seeds: Array
    ) -> Any:
        """Each row's loss and gradient, and its Hessian times each seed."""

        def gradient(entries: Array) -> tuple[Array, Array]:
            losses, back = jax.vjp(lambda at: self._losses(constants, block, point, at), entries)
            return back(jnp.ones_like(losses))[0], losses

        def along(seed: Array) -> Any:
            return jax.jvp(gradient, (entries,), (_in_each_row(seed, entries),), has_aux=True)

        gradients, products, losses = jax.vmap(along, out_axes=(None, 0, None))(seeds)
        return losses, gradients, products

    def laplace(
        self,
        constants: Constants,
        block: Block,
        point: Array,
        entries: Array,
        seeds: Array,
        weights: Array,
        share: Array,
    ) -> Any:
        """The gradient of `share` times the loss, plus the weighted products of `expansion`."""

        def total(point: Array, entries: Array) -> Array:
            losses, _, products = self.expansion(constants, block, point, entries, seeds)
            return share * losses.sum() + jnp.sum(weights * products)

        return jax.grad(total, (0, 1))(point, entries)

    def shift(
        self, constants: Constants, block: Block, point: Array, entries: Array, change: Array
    ) -> Array:
        """The gradient in the point of the loss's slope along a change of the entries."""

        def slope(point: Array) -> Array:
            def total(entries: Array) -> Array:
                return self._losses(constants, block, point, entries).sum()

            return jax.jvp(total, (entries,), (change,))[1]

        return jax.grad(slope)(point)

    def _losses(self, constants: Constants, block: Block, point: Array, entries: Array) -> Array:
        whole = block._replace(columns=(entries.T, *block.columns))
        return -block.weights * Kernels(self.program, self.mode).rows(constants, whole, point)


def _in_each_row(seed: Array, entries: Array) -> Array:
    return jnp.broadcast_to(seed[:, None], entries.shape)
