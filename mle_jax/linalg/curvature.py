"""A positive definite Hessian in the form that its size allows: dense, in blocks, or as products.

Vectors are the columns of a matrix. Where the Hessian is not definite, solutions are NaN.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import final

import numpy as np

from mle_jax.results import Floats, Ints

# Of a residual, as a share of the right-hand side. A variance is then right to about its square.
_RESIDUAL = 1e-5
_MOST_ITERATIONS = 2000
# The smallest eigenvalue, after scaling to a unit diagonal, that differences can tell from 0.
_SINGULAR = 1e-7


class Curvature(ABC):
    """What can be asked of a Hessian in any form."""

    @abstractmethod
    def matvec(self, vectors: Floats) -> Floats: ...

    @abstractmethod
    def solve(self, vectors: Floats) -> Floats: ...

    def inverse_factor(self, gradients: Floats) -> Floats:
        """F such that `g @ F @ F.T` is `g @ inverse`, for each row g of `gradients`."""
        solved = self.solve(gradients.T)
        is_solved = np.isfinite(solved).all(axis=0)
        solved = np.where(is_solved, solved, 0.0)
        errors = np.sqrt(abs(np.einsum("qp,pq->q", gradients, solved)))
        solved /= np.where(errors > 0, errors, 1.0)
        correlations = gradients @ solved / np.where(errors > 0, errors, np.inf)[:, None]
        sizes, axes = np.linalg.eigh(correlations * np.outer(is_solved, is_solved))
        return solved @ axes / np.sqrt(np.where(sizes > _SINGULAR, sizes, np.inf))


@final
@dataclass(frozen=True, eq=False)
class DenseCurvature(Curvature):
    """A matrix, or a stack of them."""

    matrix: Floats

    def matvec(self, vectors: Floats) -> Floats:
        return self.matrix @ vectors

    def solve(self, vectors: Floats) -> Floats:
        return self._basis @ (self._basis.mT @ vectors)

    def logdet(self) -> float:
        return float(-2 * np.linalg.slogdet(self._basis)[1].sum())

    @cached_property
    def _basis(self) -> Floats:
        """Columns whose outer product is the inverse."""
        scale = np.sqrt(abs(np.linalg.diagonal(self.matrix)))[..., None]
        sizes, axes = np.linalg.eigh(np.nan_to_num(self.matrix / scale / scale.mT))
        return axes / scale / np.sqrt(np.where(sizes > _SINGULAR, sizes, np.nan))[..., None, :]


@final
@dataclass(frozen=True, eq=False)
class BlockCurvature(Curvature):
    """Small blocks on the diagonal, and a dense border. Its cost grows with the number of blocks.

    Attributes:
        indexed: The coordinates of each block, with shape (blocks, block size).
        shared: The other coordinates.
        blocks: The Hessian within each block.
        border: That between each block and the shared coordinates.
        corner: That of the shared coordinates.
    """

    indexed: Ints
    shared: Ints
    blocks: DenseCurvature
    border: Floats
    corner: Floats

    def matvec(self, vectors: Floats) -> Floats:
        own, shared = vectors[self.indexed], vectors[self.shared]
        return self._joined(
            self.blocks.matvec(own) + self.border @ shared,
            self._to_shared(own) + self.corner @ shared,
        )

    def solve(self, vectors: Floats) -> Floats:
        own = self.blocks.solve(vectors[self.indexed])
        shared = self._schur.solve(vectors[self.shared] - self._to_shared(own))
        return self._joined(own - self.blocks.solve(self.border @ shared), shared)

    def logdet(self) -> float:
        return self.blocks.logdet() + self._schur.logdet()

    @cached_property
    def _schur(self) -> DenseCurvature:
        """The curvature of the shared coordinates, with the blocks refitted."""
        return DenseCurvature(self.corner - self._to_shared(self.blocks.solve(self.border)))

    def _to_shared(self, own: Floats) -> Floats:
        return np.tensordot(self.border, own, ((0, 1), (0, 1)))

    def _joined(self, own: Floats, shared: Floats) -> Floats:
        vectors = np.empty((self.indexed.size + self.shared.size, own.shape[-1]))
        vectors[self.indexed], vectors[self.shared] = own, shared
        return vectors


@final
@dataclass(frozen=True, eq=False)
class ImplicitCurvature(Curvature):
    """Known only by its products with vectors, and solved by conjugate gradients.

    It may be singular, as long as the right-hand side lies in its range.
    """

    product: Callable[[Floats], Floats]

    def matvec(self, vectors: Floats) -> Floats:
        return self.product(vectors)

    def solve(self, vectors: Floats) -> Floats:
        from scipy.sparse.linalg import LinearOperator, cg

        operator = LinearOperator(
            (len(vectors),) * 2, lambda v: self.product(v[:, None]), dtype=float
        )
        runs = (cg(operator, each, rtol=_RESIDUAL, maxiter=_MOST_ITERATIONS) for each in vectors.T)
        return np.transpose([solved * (np.nan if failed else 1) for solved, failed in runs])
