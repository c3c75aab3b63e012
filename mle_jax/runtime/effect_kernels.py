"""What is compiled for a density with random effects: each row's derivatives in its own effects.

A kernel takes `(constants, block, direct, inputs)`. `inputs` has rows along its last axis: their
linear predictors, then their effects, and then whatever else the kernel names. A symmetric or
triangular matrix stands there as its upper triangle. A node of NaN is padding, and is skipped.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations_with_replacement
from math import prod
from typing import Any, TypeAlias, final

import jax
import jax.numpy as jnp

from mle_jax.results import Array
from mle_jax.runtime.kernels import Block, Constants, GradientMode, Kernels
from mle_jax.runtime.row_slopes import row_slopes
from mle_jax.tracing import FLOAT64, Program, jaxprs

# Each number of a row is one array over the rows. XLA fuses work on these better than on small
# matrices.
Numbers: TypeAlias = Sequence[Array]
Losses: TypeAlias = Callable[[Array, Numbers], Array]

NODES_A_CALL = 16


@final
@dataclass(frozen=True)
class EffectKernels:
    """The kernels of one program with random effects.

    Attributes:
        slots: The positions, in the program's row, of the columns that come from `inputs`.
        predictors: How many of the numbers in those columns are linear predictors.
        held: How many of the first numbers the Hessians leave out.
        mode: How `slopes` and `over_nodes` are differentiated.
    """

    program: Program
    slots: tuple[int, ...]
    predictors: int
    held: int
    mode: GradientMode = "reverse"

    @property
    def width(self) -> int:
        """The number of predictors and effects."""
        return sum(jaxprs.size(self.program.row[slot]) for slot in self.slots)

    def inputs(self, kernel: str, rows: int) -> list[jax.ShapeDtypeStruct]:
        """The shapes of a kernel's arguments, from `inputs` on."""
        moving, effects = self.width - self.held, self.width - self.predictors
        triangle, nodes = moving * (moving + 1) // 2, (NODES_A_CALL, effects)
        by_kernel: dict[str, tuple[int, list[tuple[int, ...]]]] = {
            "slopes": (0, []),
            "expansion": (0, []),
            "laplace": (triangle, [()]),
            "shift": (effects, []),
            "at_nodes": (triangle, [nodes]),
            "over_nodes": (triangle, [nodes, (NODES_A_CALL, rows)]),
        }
        further, rest = by_kernel[kernel]
        return [
            jax.ShapeDtypeStruct(each, FLOAT64) for each in [(self.width + further, rows), *rest]
        ]

    def slopes(self, constants: Constants, block: Block, direct: Array, inputs: Array) -> Any:
        """Each row's loss, the gradient of their sum in `direct`, and each row's in its inputs."""
        return row_slopes(self._losses(constants, block), direct, inputs, self.mode)

    def expansion(self, constants: Constants, block: Block, direct: Array, inputs: Array) -> Any:
        """Each row's loss, gradient and Hessian."""
        losses, gradient, hessian = self._taylor(self._losses(constants, block), direct, [*inputs])
        return [losses, *gradient, *hessian]

    def laplace(
        self, constants: Constants, block: Block, direct: Array, inputs: Array, share: Array
    ) -> Any:
        """The gradient of `share` times the loss, plus half the Hessian's trace with a matrix."""
        pairs = combinations_with_replacement(range(self.width - self.held), 2)
        weights = [
            e / (1 + (a == b)) for e, (a, b) in zip(inputs[self.width :], pairs, strict=True)
        ]

        def total(direct: Array, numbers: Numbers) -> Array:
            losses, _, hessian = self._taylor(self._losses(constants, block), direct, numbers)
            return jnp.sum(share * losses + sum(map(jnp.multiply, weights, hessian)))

        return _gradient(total, direct, inputs[: self.width])

    def shift(self, constants: Constants, block: Block, direct: Array, inputs: Array) -> Any:
        """The gradient, in all but the effects, of the loss's slope along a change of effects."""
        change = [*jnp.zeros_like(inputs[: self.predictors]), *inputs[self.width :]]

        def total(direct: Array, numbers: Numbers) -> Array:
            losses = partial(self._losses(constants, block), direct)
            return jax.jvp(losses, (numbers,), (change,))[1].sum()

        in_direct, in_rows = _gradient(total, direct, inputs[: self.width])
        return in_direct, in_rows[: self.predictors]

    def at_nodes(
        self, constants: Constants, block: Block, direct: Array, inputs: Array, nodes: Array
    ) -> Array:
        """Each row's loss, with its effects moved by a triangular matrix times each node."""
        at = partial(self._at_node, self._losses(constants, block), direct, [*inputs])

        def unless_filling(node: Array) -> Array:
            return jax.lax.cond(jnp.isnan(node[0]), lambda _: block.weights, at, node)

        return jax.lax.map(unless_filling, nodes)

    def over_nodes(
        self,
        constants: Constants,
        block: Block,
        direct: Array,
        inputs: Array,
        nodes: Array,
        shares: Array,
    ) -> Any:
        """The gradient of the sum of `at_nodes` times `shares`, in the matrix too."""

        def add(number: Array, total: Any) -> Any:
            node, share = nodes[number], shares[number]
            # An impossible node has no share, but its NaN would still reach the gradient.
            moves = [jnp.where(share > 0, entry, 0.0) for entry in node]

            def at(direct: Array, numbers: Numbers) -> Array:
                return share * self._at_node(self._losses(constants, block), direct, numbers, moves)

            return jax.tree.map(jnp.add, total, row_slopes(at, direct, [*inputs], self.mode)[1:])

        zeros = jax.tree.map(jnp.zeros_like, (direct, [*inputs]))
        return jax.lax.fori_loop(0, jnp.isfinite(nodes[:, 0]).sum(), add, zeros)

    def _at_node(self, losses: Losses, direct: Array, numbers: Numbers, node: Numbers) -> Array:
        """Each row's loss, with its effects moved by its triangular matrix times one node."""
        moved = list(numbers[: self.width])
        pairs = combinations_with_replacement(range(self.width - self.predictors), 2)
        for entry, (a, b) in zip(numbers[self.width :], pairs, strict=True):
            moved[self.predictors + a] += entry * node[b]
        return losses(direct, moved)

    def _taylor(self, losses: Losses, direct: Array, numbers: Numbers) -> tuple[Array, ...]:
        """Each row's loss, gradient and Hessian's upper triangle, in the numbers not held."""

        def gradient(moving: Numbers) -> tuple[Numbers, Array]:
            values, back = jax.vjp(lambda m: losses(direct, [*numbers[: self.held], *m]), moving)
            return back(jnp.ones_like(values))[0], values

        def along(k: int) -> Any:
            """Differentiate in number k alone, so that JAX knows the other tangents to be 0."""

            def in_one(number: Array) -> Any:
                return gradient([*moving[:k], number, *moving[k + 1 :]])

            return jax.jvp(in_one, (moving[k],), (jnp.ones_like(moving[k]),), has_aux=True)

        moving = numbers[self.held :]
        firsts, seconds, values = zip(*map(along, range(len(moving))), strict=True)
        return values[0], firsts[0], [entry for k, row in enumerate(seconds) for entry in row[k:]]

    def _losses(self, constants: Constants, block: Block) -> Losses:
        """Each row's weighted loss, as a function of the direct coordinates and its numbers."""

        def losses(direct: Array, numbers: Numbers) -> Array:
            left, given, filled = iter(numbers), iter(block.columns), {}
            for slot in self.slots:
                shape = jaxprs.shape(self.program.row[slot])
                entries = [next(left) for _ in range(prod(shape))]
                filled[slot] = jnp.stack(entries, axis=-1).reshape(-1, *shape)
            count = len(self.program.row)
            columns = tuple(filled[k] if k in filled else next(given) for k in range(count))
            whole = block._replace(columns=columns)
            return -block.weights * Kernels(self.program, self.mode).rows(constants, whole, direct)

        return losses


def _gradient(total: Callable[[Array, Numbers], Array], direct: Array, inputs: Array) -> Any:
    return jax.grad(total, (0, 1))(direct, [*inputs])
