"""A Hessian in the form that its size allows: dense, in blocks, or as products.

Vectors are the columns of a matrix. A solution leaves out any direction without curvature, and
takes a negative curvature for positive, so that it always points uphill.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, final

import numpy as np

from mle_jax.lazy import scipy_linalg, sparse
from mle_jax.linalg.banded import BandCholesky, BandLayout
from mle_jax.linalg.batched import eigh, product
from mle_jax.results import Floats
from mle_jax.runtime import cores, in_parallel

# A matrix is formed and factored for at most this many coordinates.
HESSIAN_UP_TO = 2000
# Conjugate gradients ask for a factor after the first of these steps, and give up after the second.
_PLAIN_ITERATIONS, _MOST_ITERATIONS = 200, 5000
# As a share of the diagonal: the ridge that lets a singular matrix be factored as a preconditioner.
_RIDGE = 1e-10
# In a Hessian scaled to a unit diagonal, a curvature below the first counts as 0 if derivatives are
# exact, and one below the second if they are from differences.
_FLAT, _SINGULAR = 1e-11, 1e-7
# A flat direction's entries are about 1 after scaling. One below this is only the solver's error,
# and is set to 0.
_MOVED = 1e-5
# A sparse product is the slower if more than this share of the entries is filled.
_FILLED = 0.05
# Up to this size, the eigenvalues of a block cost little.
_FEW = 64
# A dense intermediate holds about this many entries, which bounds its memory.
_ENTRIES_AT_ONCE = 2**20


class Curvature(ABC):
    """A Hessian in any form, with the operations that all forms support."""

    @abstractmethod
    def matvec(self, vectors: Floats) -> Floats:
        """The Hessian times each vector."""

    @abstractmethod
    def solve(self, vectors: Floats) -> Floats:
        """The inverse of the Hessian times each vector."""

    @abstractmethod
    def diagonal(self) -> Floats: ...

    @abstractmethod
    def variances(self) -> Floats:
        """The diagonal of the inverse, or NaN where that would take a solve for each entry."""

    @abstractmethod
    def signs(self) -> Floats:
        """The sign of each eigenvalue, as 1, 0 or -1, or NaN where it is not known."""

    def flat_direction(self) -> Floats:
        """A random mix of the directions without curvature, exactly 0 where none moves."""
        scale = np.sqrt(abs(self.diagonal()))[:, None]
        trial = np.random.default_rng(0).standard_normal(scale.shape) / np.where(scale, scale, 1)
        left = trial - self.solve(self.matvec(trial))
        return np.where((scale > 0) & (abs(left) * scale < _MOVED), 0.0, left)[:, 0]


def inverse_factor(solve: Callable[[Floats], Floats], gradients: Floats) -> Floats:
    """F such that `g @ F @ F.T` is `g @ inverse`, for each row g of `gradients`."""
    solved = solve(gradients.T)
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
    """Dense blocks of one size along the diagonal: many small ones, or a single one.

    Attributes:
        blocks: The blocks, as an array of shape (blocks, size, size).
        before: The diagonal before any terms cancelled, against which a curvature is judged to be
            0. By default it is the diagonal of the blocks.
    """

    blocks: Floats
    before: Floats | None = None

    def matvec(self, vectors: Floats) -> Floats:
        return _times(self.blocks, vectors)

    def solve(self, vectors: Floats) -> Floats:
        return _times(self.basis, _times(self.basis.mT, vectors))

    def diagonal(self) -> Floats:
        return np.linalg.diagonal(self.blocks).ravel()

    def variances(self) -> Floats:
        return (self.basis**2).sum(axis=-1).ravel()

    def signs(self) -> Floats:
        return np.sign(self._decomposed[0]).ravel()

    @cached_property
    def basis(self) -> Floats:
        """For each block, columns whose outer product is its inverse."""
        sizes, axes = self._decomposed
        return axes / np.sqrt(np.where(sizes != 0, abs(sizes), np.inf))[:, None]

    @cached_property
    def _decomposed(self) -> tuple[Floats, Floats]:
        """For each block, the curvatures along a set of conjugate axes, and those axes."""
        diagonal = np.linalg.diagonal(self.blocks) if self.before is None else self.before
        scale = np.sqrt(np.where(diagonal != 0, abs(diagonal), 1.0))[..., None]
        scaled = np.nan_to_num(self.blocks / scale / scale.mT)
        is_one_large = len(scaled) == 1 and len(diagonal[0]) > _FEW
        if is_one_large and (root := inverse_root(scaled[0])) is not None:
            return np.where(root[None].any(axis=1), 1.0, 0.0), root[None] / scale
        sizes, axes = eigh(scaled)
        return np.where(abs(sizes) > _FLAT, sizes, 0.0), axes / scale


def inverse_root(matrix: Floats) -> Floats | None:
    """Columns whose outer product is the inverse, with one coordinate held for each flat direction.

    They come from a pivoted Cholesky factor, which is ten times as fast as eigenvalues. The result
    is None if the matrix has a negative curvature.
    """
    root, order, rank, _ = scipy_linalg.lapack.dpstrf(matrix, tol=_FLAT)
    free, held = order[:rank] - 1, order[rank:] - 1
    left = matrix[np.ix_(held, held)] - root[:rank, rank:].T @ root[:rank, rank:]
    if abs(left).max(initial=0.0) > _SINGULAR:
        return None
    columns = np.zeros_like(matrix)
    if rank:
        columns[free, :rank] = scipy_linalg.lapack.dtrtri(np.triu(root[:rank, :rank]))[0]
    return columns


def _times(blocks: Floats, vectors: Floats) -> Floats:
    """A block-diagonal matrix times vectors."""
    if blocks.shape[1] == 1:
        return blocks[:, 0] * vectors
    by_block = vectors.reshape(*blocks.shape[:2], vectors.shape[1])
    return product(blocks, by_block).reshape(vectors.shape)


@final
@dataclass(frozen=True, eq=False)
class BlockCurvature(Curvature):
    """A Hessian in two parts: one that is quick to solve, and the rest.

    The rest is solved by its Schur complement.

    Attributes:
        inner: The Hessian of the first part.
        border: The Hessian between the two parts. It may be sparse, if `inner` is in blocks.
        corner: The Hessian of the rest, which may be sparse too.
        tolerance: The relative residual of conjugate gradients, if the rest is too large to factor.
        before: The corner's diagonal before any terms cancelled, as in `DenseCurvature`.
    """

    inner: Curvature
    border: Any
    corner: Any
    tolerance: float = 0.0
    before: Floats | None = None

    def matvec(self, vectors: Floats) -> Floats:
        first, rest = np.split(vectors, self.border.shape[:1])
        top = self.inner.matvec(first) + self.border @ rest
        return np.vstack([top, self.border.T @ first + self.corner @ rest])

    def solve(self, vectors: Floats) -> Floats:
        first, rest = np.split(vectors, self.border.shape[:1])
        refitted = self.inner.solve(first)
        left = rest - self.border.T @ refitted
        # Conjugate gradients cannot solve for what is only rounding.
        rest = self.schur.solve(np.where(abs(left) < _FLAT / 10 * abs(rest), 0.0, left))
        if not sparse.issparse(self.border):
            return np.vstack([refitted + self.response @ rest, rest])
        return np.vstack([self.inner.solve(first - self.border @ rest), rest])

    def diagonal(self) -> Floats:
        return np.append(self.inner.diagonal(), self.corner.diagonal())

    def variances(self) -> Floats:
        if not isinstance(self.schur, DenseCurvature):
            return np.full(sum(self.border.shape), np.nan)
        basis = self.schur.basis[0]
        at_once = max(1, _ENTRIES_AT_ONCE // max(1, self.border.shape[0]))
        parts = (basis[:, k : k + at_once] for k in range(0, len(basis), at_once))
        responses = (self.inner.solve(self.border @ part) for part in parts)
        through_rest = sum((response**2).sum(axis=1) for response in responses)
        return np.append(self.inner.variances() + through_rest, self.schur.variances())

    def signs(self) -> Floats:
        return np.append(self.inner.signs(), self.schur.signs())

    @cached_property
    def response(self) -> Floats:
        """How the inner part's minimum moves with each coordinate of the rest."""
        return -self.inner.solve(self.border)

    @cached_property
    def schur(self) -> Curvature:
        """The curvature of the rest, with the inner part refitted."""
        diagonal = self.corner.diagonal() if self.before is None else self.before
        if not sparse.issparse(self.border):
            matrix = self.corner + self.border.T @ self.response
        elif len(diagonal) <= HESSIAN_UP_TO:
            matrix = self.corner.toarray() - sparse_gram(self._whitened_border())
        else:
            return ImplicitCurvature(self._schur_times, diagonal, self.tolerance, self._as_band)
        return DenseCurvature(matrix[None], diagonal[None])

    def _schur_times(self, rest: Floats) -> Floats:
        # The ridge keeps rounding along a flat direction from growing without limit.
        ridge = _FLAT / 100 * abs(self.corner.diagonal())[:, None] * rest
        return self.corner @ rest + ridge - self.border.T @ self.inner.solve(self.border @ rest)

    def _as_band(self) -> BandCholesky | None:
        """A factor of the Schur complement, or None if that costs more than a dense one may.

        Conjugate gradients are slow where levels are linked as in a chain, and there the band is
        narrow.
        """
        border, affordable = self._whitened_border(), HESSIAN_UP_TO**3 / 3
        if (np.diff(border.indptr).astype(float) ** 2).sum() > affordable / _FEW:
            return None
        schur = (self.corner - border.T @ border).tocoo()
        layout = BandLayout.of(schur.shape[0], *schur.coords)
        if layout.cost > affordable:
            return None
        flat, sizes = np.zeros(layout.length), abs(self.corner.diagonal())
        flat[layout.slots(*(each.astype(int) for each in schur.coords))] = schur.data
        flat[layout.diagonal] += np.where(sizes > 0, _RIDGE * sizes, 1.0)
        return layout.factored(flat)

    def _whitened_border(self) -> Any:
        """The sparse matrix whose Gram matrix the Schur complement takes from the corner."""
        assert isinstance(self.inner, DenseCurvature)
        places, size = np.arange(len(self.inner.blocks) + 1), self.border.shape[0]
        roots = sparse.bsr_array((self.inner.basis.mT, places[:-1], places), (size, size))
        return roots.tocsr() @ self.border


def sparse_gram(matrix: Any) -> Floats:
    """`matrix.T @ matrix` as a dense array, for a matrix in compressed rows."""
    height, width = matrix.shape
    if matrix.nnz < _FILLED * height * width:
        return (matrix.T @ matrix).toarray()
    at_once = max(1, _ENTRIES_AT_ONCE // (4 * width))

    def of_rows(starts: range) -> Floats:
        total = np.zeros((width, width))
        for k in starts:
            part = matrix[k : k + at_once].toarray()
            total += np.dot(part.T, part)
        return total

    starts = range(0, height, at_once)
    shares = [starts[k :: cores()] for k in range(min(cores(), len(starts)))]
    return sum(in_parallel([partial(of_rows, each) for each in shares]), np.zeros((width, width)))


@final
@dataclass(frozen=True, eq=False)
class ImplicitCurvature(Curvature):
    """A Hessian known only by its products with vectors, and solved by conjugate gradients.

    It may be singular. A solution is NaN if the right-hand side lies outside its range.

    Attributes:
        product: The function that multiplies vectors by the Hessian.
        sizes: An estimate of the Hessian's diagonal, which is the first preconditioner.
        tolerance: The residual that may be left, as a share of the right-hand side.
        factor: A function that may give a better preconditioner. It is called once, and only if
            the first is slow.
    """

    product: Callable[[Floats], Floats]
    sizes: Floats
    tolerance: float
    factor: Callable[[], BandCholesky | None] = lambda: None

    def matvec(self, vectors: Floats) -> Floats:
        return self.product(vectors)

    def solve(self, vectors: Floats) -> Floats:
        from scipy.sparse.linalg import LinearOperator, cg

        roots = np.sqrt(abs(self.sizes))[:, None]
        units = 1 / np.where(roots != 0, roots, np.inf)

        def scaled(times: Callable[[Floats], Floats], by: Floats) -> Any:
            return LinearOperator(
                (len(by),) * 2, lambda v: by * times(by * v[:, None]), dtype=float
            )

        run = partial(cg, scaled(self.product, units), rtol=self.tolerance)
        solved, inverse = np.empty_like(vectors), None
        for column, each in enumerate((units * vectors).T):
            solution, failed = run(each, maxiter=_PLAIN_ITERATIONS, M=inverse)
            if failed:
                inverse = scaled(self._factor.solve, roots) if self._factor else None
                solution, failed = run(each, solution, maxiter=_MOST_ITERATIONS, M=inverse)
            solved[:, column] = np.nan if failed else solution
        return units * solved

    @cached_property
    def _factor(self) -> BandCholesky | None:
        return self.factor()

    def diagonal(self) -> Floats:
        return self.sizes

    def variances(self) -> Floats:
        return np.full_like(self.sizes, np.nan)

    signs = variances
