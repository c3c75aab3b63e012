"""Kernels through linear predictors: tiny per-row derivatives, then products with the design.

The products are written once for NumPy and for JAX. On a CPU they run in NumPy, whose BLAS is more
than twice as fast as XLA's and reads the user's arrays without a copy. They are `dot`, not
`@`, which holds Python's lock when the result is small.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mle_jax.results import Array, Floats, Ints
from mle_jax.runtime.kernels import Block, Constants, Kernels, unpacked
from mle_jax.runtime.reductions import weighted_loss
from mle_jax.tracing import Predictors, Program, jaxprs, with_short_forms

# A Gram product squares the condition number. Past this, the general route keeps more digits.
_WORST_CONDITION = 3e4
# Up to this many columns, a Gram product is taken a column at a time.
_NARROW = 8
# Each method of `LinearKernels` calls this kernel of the reduced program.
PER_ROW = {
    "linear_rows": "rows",
    "linear_line": "rows",
    "linear_gradient": "row_gradients",
    "linear_hessian": "row_hessians",
    "linear_scores": "row_scores",
}


@dataclass(frozen=True)
class RowKernels:
    """The derivatives of a reduced program, with rows along their last axis."""

    program: Program

    def row_gradients(self, constants: Constants, block: Block, direct: Array) -> tuple[Array, ...]:
        """The loss and its gradient in the direct coordinates, and that in the predictors."""
        return self._gradients(constants, block, direct, block.columns[0])

    def row_hessians(self, constants: Constants, block: Block, direct: Array) -> tuple[Array, ...]:
        """The two results of `row_gradients`, and the two parts of the Hessian that `gram` takes.

        Those are the Hessian in the direct coordinates, and the derivatives of each row's gradient
        in its predictors, along each predictor and then along each direct coordinate.
        """
        predicted, gradients = block.columns[0], partial(self._gradients, constants, block)

        def along(axis: Array) -> Any:
            shift, move = jnp.split(axis, predicted.shape[1:])
            tangents = move, jnp.broadcast_to(shift, predicted.shape)
            return jax.jvp(gradients, (direct, predicted), tangents)

        axes = np.eye(predicted.shape[1] + len(direct), dtype=direct.dtype)
        (sums, each), (in_sums, in_each) = jax.vmap(along, out_axes=(None, 0))(axes)
        return sums, each, in_sums[predicted.shape[1] :, 1:], in_each

    def row_scores(self, constants: Constants, block: Block, direct: Array) -> Array:
        """Each row's gradient of its log-density: in the predictors, then the direct ones."""

        def score(predicted: Array, *rest: Array) -> Array:
            def log_density(predicted: Array, direct: Array) -> Array:
                return self.program(constants, direct, [predicted, *rest], with_short_forms)

            return jnp.concatenate(jax.grad(log_density, (0, 1))(predicted, direct))

        return jax.vmap(score, out_axes=1)(*block.columns)

    def _gradients(self, constants: Constants, block: Block, *at: Array) -> tuple[Array, ...]:
        def loss(direct: Array, predicted: Array) -> Array:
            moved = block._replace(columns=(predicted, *block.columns[1:]))
            return Kernels(self.program).loss(constants, moved, direct)

        value, (gradient, each) = jax.value_and_grad(loss, (0, 1))(*at)
        return jnp.append(value, gradient), each.T


def designs(program: Program, constants: Constants, block: Block) -> list[Array]:
    """The matrix of each product, then for each lookup the coordinates that the rows reach."""
    predictors = program.predictors
    assert predictors is not None

    def of_row(row: tuple[Array, ...]) -> list[Array]:
        known = dict(zip([*program.constants, *program.row], [*constants, *row], strict=True))
        wanted = [product.design for product in predictors.products]
        matrices = jaxprs.evaluate(program.eqns, known, wanted, with_short_forms)
        for eqn, table in predictors.lookups:
            indices = jaxprs.evaluate(program.eqns, known, eqn.invars[1:])
            matrices.append(jaxprs.bind(eqn, [table.astype(program.dtype), *indices])[0].ravel())
        return matrices

    return jax.vmap(of_row)(block.columns)


def raw_designs(program: Program, columns: tuple[Any, ...]) -> list[Any]:
    """For each product, the column that is its matrix, or None if that must be computed."""
    assert program.predictors is not None
    given = dict(zip(program.row, columns, strict=True))
    return [given.get(product.design) for product in program.predictors.products]


@dataclass(frozen=True)
class LinearKernels:
    """The methods of `Kernels`, with derivatives in the slots of `Predictors.coordinates`.

    Attributes:
        designs: A function from a block to the matrix of each product.
        per_row: The kernel that `PER_ROW` names. It takes a reduced block and direct coordinates.
    """

    predictors: Predictors
    designs: Callable[[Block], list[Array]]
    per_row: Callable[[Block, Array], Any]

    def linear_rows(self, block: Block, point: Array) -> Array:
        return self._at(block, self.designs(block), point)

    def linear_line(self, block: Block, points: Floats) -> Floats:
        matrices = self.designs(block)
        logs = np.array([self._at(block, matrices, point) for point in points])
        return weighted_loss(np.asarray(block.weights), logs)

    def linear_gradient(self, block: Block, point: Array) -> Array:
        """The loss and its gradient, then the flat Hessian if `per_row` gives one."""
        xp, matrices = point.__array_namespace__(), self.designs(block)
        sums, each, *second = map(xp.asarray, self._at(block, matrices, point))
        matrices = self._for_each_predictor(matrices)
        parts = [sums[:1], *map(xp.dot, each, matrices), sums[1:]]
        return xp.concatenate([*parts, gram(matrices, *second).ravel()] if second else parts)

    linear_hessian = linear_gradient

    def linear_scores(self, block: Block, point: Floats, basis: Floats) -> Floats:
        matrices = self.designs(block)
        each, count = np.asarray(self._at(block, matrices, point)), self.predictors.count
        pairs = zip(self._for_each_predictor(matrices), each[:count], strict=True)
        slots = np.vstack([*(matrix.T * scores for matrix, scores in pairs), each[count:]])
        return np.dot(slots.T, basis[self.predictors.coordinates])

    def _at(self, block: Block, matrices: list[Array], point: Array) -> Any:
        """The result of `per_row` at the predictors that a point gives."""
        xp, predictors = point.__array_namespace__(), self.predictors
        pairs = zip(matrices, predictors.products, strict=True)
        parts = [xp.dot(matrix, point[product.coordinates]) for matrix, product in pairs]
        predicted = xp.concatenate(parts, axis=1) if len(parts) > 1 else parts[0]
        columns = (predicted, *compress(block.columns, predictors.columns))
        return self.per_row(Block(columns, block.weights), point[predictors.direct])

    def _for_each_predictor(self, matrices: list[Array]) -> list[Array]:
        pairs = zip(matrices, self.predictors.products, strict=True)
        return [matrix for matrix, product in pairs for _ in range(product.coordinates.shape[1])]


def gram(matrices: list[Array], in_direct: Array, in_each: Array) -> Array:
    """The Hessian in the columns of each predictor's matrix, and then the direct coordinates."""
    xp, count = in_each.__array_namespace__(), len(matrices)
    grams = {
        (a, b): _product(matrices[a], in_each[a, b], matrices[b], a == b)
        for a in range(count)
        for b in range(a, count)
    }
    if len(in_each) == 1:
        return grams[0, 0]
    edges = [xp.dot(in_each[count:, a], matrices[a]) for a in range(count)]
    rows = [
        [grams[a, b] if a <= b else grams[b, a].T for b in range(count)] + [edges[a].T]
        for a in range(count)
    ]
    return xp.concatenate([xp.concatenate(row, axis=1) for row in (*rows, [*edges, in_direct])])


def _product(left: Array, weights: Array, right: Array, is_square: bool) -> Array:
    """`left.T @ diag(weights) @ right`. `is_square` says that the two matrices are the same."""
    on_host = is_square and isinstance(weights, np.ndarray)
    if on_host and 0 < left.shape[1] <= _NARROW and left.strides[0] == left.itemsize:
        # For so few columns, BLAS spends longer packing a matrix than multiplying it.
        upper = np.zeros((left.shape[1],) * 2)
        for k, column in enumerate(left.T):
            upper[k, k:] = (column * weights) @ left[:, k:]
        return upper + np.triu(upper, 1).T
    if on_host and weights.min() >= 0:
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
