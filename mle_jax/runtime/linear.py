"""Gradients and Hessians through linear predictors: tiny per-row derivatives, then Gram products.

The products are written once for NumPy and for JAX. On a CPU they run in NumPy, whose BLAS is more
than twice as fast as XLA's and reads the user's arrays without a copy. They are `dot`, not
`@`, which holds Python's lock when the result is small.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mle_jax.results import Array, Floats, Ints
from mle_jax.runtime.kernels import Block, Constants, unpacked
from mle_jax.tracing import Predictors, Program, jaxprs, with_short_forms

# A Gram product squares the condition number. Past this, the general route keeps more digits.
_WORST_CONDITION = 3e4


@dataclass(frozen=True)
class LinearKernels:
    """The compiled parts. Results are in the slots of `Predictors.coordinates`."""

    program: Program
    predictors: Predictors

    def designs(self, constants: Constants, block: Block) -> list[Array]:
        """The matrix of each product, for when they are not columns of the data as they stand."""
        wanted = [product.design for product in self.predictors.products]
        return jax.vmap(lambda row: self._evaluate(constants, row, {}, wanted))(block.columns)

    def row_gradients(
        self, constants: Constants, block: Block, point: Array, predicted: Array
    ) -> Any:
        """The loss with its gradient in the direct coordinates, then in each row's predictors."""
        program, products = self.program, self.predictors.products
        cuts = np.cumsum([product.coordinates.shape[1] for product in products])[:-1]

        def one(point: Array, row: Sequence[Array], predictors: Array) -> Array:
            parts = zip(products, jnp.split(predictors, cuts), strict=True)
            known = {p.output: part.reshape(jaxprs.shape(p.output)) for p, part in parts}
            return self._evaluate(constants, row, known | {program.point: point}, [program.output])[
                0
            ]

        def loss(point: Array, predicted: Array) -> Array:
            logs = jax.vmap(one, (None, 0, 0))(point, block.columns, predicted)
            return -jnp.sum(block.weights * logs)

        value, (gradient, each) = jax.value_and_grad(loss, (0, 1))(point, predicted)
        return [value, gradient[self.predictors.direct]], [each.T]

    def row_hessians(
        self, constants: Constants, block: Block, point: Array, predicted: Array
    ) -> Any:
        """`row_gradients`, and their derivatives along each predictor and direct coordinate."""
        count, direct = predicted.shape[1], self.predictors.direct
        axes = np.eye(count + len(direct), dtype=point.dtype)
        moves = axes[:, count:] @ np.equal.outer(direct, np.arange(len(point)))

        def along(move: Array, shift: Array) -> Any:
            tangents = (move, jnp.broadcast_to(shift, predicted.shape))
            return jax.jvp(
                lambda *at: self.row_gradients(constants, block, *at), (point, predicted), tangents
            )

        (sums, each), (summed_hessians, hessians) = jax.vmap(along, out_axes=(None, 0))(
            moves, axes[:, :count]
        )
        return sums + summed_hessians[1:], each + hessians

    def _evaluate(self, constants: Constants, row: Sequence[Array], known: Any, wanted: Any) -> Any:
        program = self.program
        given = dict(zip([*program.constants, *program.row], [*constants, *row], strict=True))
        return jaxprs.evaluate(program.eqns, given | known, wanted, with_short_forms)

    def raw_designs(self, block: Block) -> list[Array] | None:
        columns = dict(zip(self.program.row, block.columns, strict=True))
        found = [columns.get(product.design) for product in self.predictors.products]
        return None if any(design is None for design in found) else found

    def without_designs(self, block: Block) -> Block:
        kept = zip(block.columns, self.predictors.columns, strict=True)
        return Block(tuple(column if is_used else None for column, is_used in kept), block.weights)

    def assembled(self, designs: list[Array], per_row: Callable[..., Any], point: Array) -> Array:
        """The packed value, gradient and perhaps Hessian, from a block's per-row derivatives."""
        xp = point.__array_namespace__()
        pairs = list(zip(designs, self.predictors.products, strict=True))
        predicted = xp.concatenate(
            [xp.dot(design, point[p.coordinates]) for design, p in pairs], axis=1
        )
        (value, direct, *in_direct), (each, *in_each) = jax.tree.map(
            xp.asarray, per_row(point, predicted)
        )
        matrices = [design for design, p in pairs for _ in range(p.coordinates.shape[1])]
        parts = [value[None], *map(xp.dot, each, matrices), direct]
        if in_each:
            parts.append(_hessian(matrices, *in_each, *in_direct).ravel())
        return xp.concatenate(parts)


def _hessian(matrices: list[Array], in_each: Array, in_direct: Array) -> Array:
    xp, count = in_each.__array_namespace__(), len(matrices)
    grams = {
        (a, b): _gram(matrices[a], in_each[a, b], matrices[b], a == b)
        for a in range(count)
        for b in range(a, count)
    }
    edges = [xp.dot(in_each[count:, a], matrices[a]) for a in range(count)]
    rows = [
        [grams[a, b] if a <= b else grams[b, a].T for b in range(count)] + [edges[a].T]
        for a in range(count)
    ]
    return xp.block([*rows, [*edges, in_direct[count:]]])


def _gram(left: Array, weights: Array, right: Array, is_square: bool) -> Array:
    if is_square and isinstance(weights, np.ndarray) and weights.min() >= 0:
        # BLAS does half the work for a matrix times its own transpose.
        scaled = left * np.sqrt(weights)[:, None]
        return np.dot(scaled.T, scaled)
    return (left * weights[:, None]).T.dot(right)


def from_slots(packed: Floats, slots: Ints, size: int, bases: Floats | None = None) -> Floats:
    """Packed results in slots, restated in the coordinates or, with a Hessian, in the bases."""
    if bases is None:
        return np.column_stack([packed[:, 0], [np.bincount(slots, g, size) for g in packed[:, 1:]]])
    (value, gradient, hessian), axes = unpacked(packed, len(slots)), bases[:, slots]
    whitened = (axes.mT @ hessian @ axes).reshape(len(packed), -1)
    return np.column_stack([value, (gradient[:, None] @ axes)[:, 0], whitened])


def is_well_conditioned(bases: Floats) -> bool:
    """Whether whitened bases show a Hessian that survives being formed in the coordinates."""
    for basis in bases:
        moving = basis[np.ix_(basis.any(axis=1), basis.any(axis=0))]
        scaled = moving / np.linalg.norm(moving, axis=1, keepdims=True)
        if not np.isfinite(scaled).all():
            return False
        sizes = np.linalg.eigvalsh(scaled.T @ scaled)
        if sizes[0] * _WORST_CONDITION**2 < sizes[-1]:
            return False
    return True
