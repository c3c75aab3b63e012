"""The Hessian in random effects: the identity of their prior, plus a small matrix for each cell.

The first factor is eliminated level by level. If it is nested in the others, what is left has the
same form. Otherwise that is factored densely.
"""

from functools import cached_property, partial
from typing import Any, NamedTuple, final

import numpy as np

from mle_jax.latents.integrated.cells import ByLevel, Cells, sums_by
from mle_jax.lazy import scipy_linalg, sparse
from mle_jax.linalg.curvature import sparse_gram
from mle_jax.results import Bools, Floats, Ints
from mle_jax.runtime import in_parallel

# Each thread holds this many entries of the border times the inverse at once.
_ENTRIES_AT_ONCE = 2**19
# The prior adds 1 to each pivot. One below this is too flat a maximum to approximate around.
_LEAST_PIVOT = 1e-6


def times(left: Floats, right: Floats) -> Floats:
    """Products of matrices with matrices or vectors, for each place on the last axis."""
    return np.einsum("ijn,j...n->i...n", left, right)


def transposed(matrices: Floats) -> Floats:
    return matrices.swapaxes(0, 1)


class Roots(NamedTuple):
    """The inverse Cholesky factors of many small matrices, each with the identity added.

    Attributes:
        roots: Upper triangles whose outer products are the inverses.
        is_definite: Whether each sum is positive definite. If not, its pivots were changed.
    """

    roots: Floats
    logdets: Floats
    is_definite: Bools

    @staticmethod
    def of(matrices: Floats) -> "Roots":
        """Factor the matrices by Gram-Schmidt on the axes, in the inner product of each."""
        size, count = matrices.shape[1:]
        roots, images = np.zeros((2, size, size, count))
        logdets, is_definite = np.zeros(count), np.ones(count, bool)
        for k in range(size):
            pivot, roots[k, k] = 1 + matrices[k, k], 1.0
            for j in range(k):
                roots[: j + 1, k] -= images[k, j] * roots[: j + 1, j]
                pivot -= images[k, j] ** 2
            if not (is_positive := pivot > _LEAST_PIVOT).all():
                pivot = np.where(is_positive, pivot, 1 - pivot)
                is_definite &= is_positive
            roots[: k + 1, k] /= np.sqrt(pivot)
            images[k + 1 :, k] = times(matrices[k + 1 :, : k + 1], roots[: k + 1, k])
            logdets += np.log(pivot)
        return Roots(roots, logdets, is_definite)


@final
class Precision:
    """The Hessian in the random effects, factored.

    Attributes:
        logdets: For each factor, each level's part of the log-determinant.
        is_definite: For each factor, False at the levels whose pivots had to be changed.
    """

    def __init__(self, cells: Cells, hessians: Floats) -> None:
        self.cells, self.hessians, first = cells, hessians, cells.spans[0]
        self._roots, logdets, is_definite = Roots.of(cells.to_levels(0, hessians[first, first]))
        self.logdets, self.is_definite = [logdets], [is_definite]
        self._rest: _Nested | _Crossed | None = None
        if cells.codes[1:]:
            rest = slice(first.stop, None)
            self._border = times(transposed(cells.to_cells(0, self._roots)), hessians[first, rest])
            kind = _Nested if cells.is_nested else _Crossed
            self._rest = kind(cells, self._border, hessians[rest, rest])
            self.logdets += self._rest.logdets
            self.is_definite += self._rest.is_definite

    def solve(self, vectors: ByLevel) -> ByLevel:
        """The inverse of the Hessian times a vector, which is given by factor and level."""
        cells, first = self.cells, times(transposed(self._roots), vectors[0])
        if self._rest is None:
            return [times(self._roots, first)]
        pushed = times(transposed(self._border), cells.to_cells(0, first))
        pushed_by_level = cells.summed(np.vstack([np.empty_like(self._border[:, 0]), pushed]))[1:]
        rest = self._rest.solve(list(map(np.subtract, vectors[1:], pushed_by_level)))
        by_cell = np.vstack([cells.to_cells(*each) for each in enumerate(rest, 1)])
        first -= cells.to_levels(0, times(self._border, by_cell))
        return [times(self._roots, first), *rest]

    @cached_property
    def covariances(self) -> Floats:
        """For each cell, the entries of the inverse among its own effects."""
        cells, roots = self.cells, self._roots
        if self._rest is None:
            return times(roots, transposed(roots))
        among_rest, through = self._rest.inverse()
        inner = cells.to_levels(0, times(through, transposed(self._border)))
        first = times(roots, times(inner + np.eye(len(roots))[..., None], transposed(roots)))
        between = -times(cells.to_cells(0, roots), through)
        upper = np.hstack([cells.to_cells(0, first), between])
        return np.vstack([upper, np.hstack([transposed(between), among_rest])])

    def level_covariances(self, factor: int) -> Floats:
        """The conditional covariance of the effects of each level of a factor."""
        cells, span = self.cells, self.cells.spans[factor]
        blocks = np.empty((cells.widths[factor], cells.widths[factor], cells.counts[factor]))
        blocks[..., cells.codes[factor]] = self.covariances[span, span]
        return blocks

    def among(self, levels: Ints) -> Floats:
        """For each row of `levels`, the entries of the inverse among those levels' effects.

        A row has a level of each factor, or -1 if the entries of that factor are not wanted.
        """
        import pandas as pd

        cells = self.cells
        combinations, of_row = np.unique(levels, axis=0, return_inverse=True)
        cell = np.zeros(len(combinations), int)
        for is_wanted in filter(np.any, np.unique(combinations >= 0, axis=0)):
            fitted, examples = np.unique(
                np.array(cells.codes)[is_wanted], axis=1, return_index=True
            )
            chosen = ((combinations >= 0) == is_wanted).all(axis=1)
            asked = pd.MultiIndex.from_arrays(combinations[chosen].T[is_wanted])
            cell[chosen] = np.append(examples, -1)[
                pd.MultiIndex.from_arrays(fitted).get_indexer(asked)
            ]
        inverses = np.moveaxis(self.covariances, -1, 0)[cell]
        # The selected inverse covers the cells. Any other combination takes a solution an effect.
        effects = [(f, e) for f, width in enumerate(cells.widths) for e in range(width)]
        for k in np.flatnonzero(cell < 0):
            for place, (factor, effect) in enumerate(effects):
                unit = cells.zeros()
                unit[factor][effect, combinations[k, factor]] = 1.0
                solved = zip(self.solve(unit), combinations[k], strict=True)
                inverses[k, place] = np.concatenate([each[:, level] for each, level in solved])
        return inverses[of_row.ravel()]


@final
class _Nested:
    """The Schur complement for the other factors, if the first is nested in them."""

    def __init__(self, cells: Cells, border: Floats, corner: Floats) -> None:
        (outer, self._codes), self._border = cells.outer, border
        left = corner - times(transposed(border), border)
        self._outer = Precision(outer, sums_by(self._codes, len(outer), left))
        self.logdets, self.is_definite = self._outer.logdets, self._outer.is_definite
        self.solve = self._outer.solve

    def inverse(self) -> tuple[Floats, Floats]:
        """Each cell's entries of the inverse, and of the border times the inverse."""
        inverse = self._outer.covariances.take(self._codes, axis=-1)
        return inverse, times(self._border, inverse)


@final
class _Crossed:
    """The Schur complement for the other factors as a dense matrix, if they cross the first."""

    def __init__(self, cells: Cells, border: Floats, corner: Floats) -> None:
        self._cells, size, places = cells, cells.crossed_effects, cells.places
        entries, rows, columns = cells.border_pattern
        height = cells.counts[0] * cells.widths[0]
        starts = np.searchsorted(rows, np.arange(height + 1))
        values = np.bincount(entries.ravel(), border.ravel())
        self._border = sparse.csr_array((values, columns, starts), (height, size))
        pairs = places[:, None] * size + places
        matrix: Any = np.bincount(pairs.ravel(), corner.ravel(), size**2).reshape(size, size)
        matrix -= sparse_gram(self._border)
        matrix.flat[:: size + 1] += 1
        self._factor, failed = scipy_linalg.lapack.dpotrf(matrix.T, lower=True)
        is_definite = np.arange(1, size + 1) != failed
        if failed:
            # A dominant diagonal still gives steps that go downhill.
            self._factor = np.diag(np.sqrt(1 + abs(matrix).sum(axis=0)))
        log_pivots = 2 * np.log(self._factor.diagonal())
        self.logdets = [each.sum(axis=0) for each in self._split(log_pivots)]
        self.is_definite: list[Any] = [each.all(axis=0) for each in self._split(is_definite)]

    def solve(self, vectors: ByLevel) -> ByLevel:
        joined = np.concatenate([each.ravel() for each in vectors])
        return self._split(scipy_linalg.lapack.dpotrs(self._factor, joined, lower=True)[0])

    def inverse(self) -> tuple[Floats, Floats]:
        """Each cell's entries of the inverse, and of the border times the inverse."""
        lower = scipy_linalg.lapack.dpotri(self._factor, lower=True)[0]
        inverse, border, places = lower.T + lower, self._border, self._cells.places
        np.fill_diagonal(inverse, lower.diagonal())
        entries, rows, columns = self._cells.border_pattern
        at_once = max(1, _ENTRIES_AT_ONCE // len(inverse))

        def of_rows(first: int) -> Floats:
            span = slice(*border.indptr[[first, min(first + at_once, border.shape[0])]])
            return (border[first : first + at_once] @ inverse)[rows[span] - first, columns[span]]

        parts = in_parallel([partial(of_rows, k) for k in range(0, border.shape[0], at_once)])
        return inverse[places[:, None], places], np.concatenate(parts)[entries]

    def _split(self, vector: np.ndarray) -> list[np.ndarray]:
        widths, counts = self._cells.widths[1:], self._cells.counts[1:]
        parts = np.split(vector, np.cumsum(np.multiply(widths, counts))[:-1])
        return [part.reshape(width, -1) for part, width in zip(parts, widths, strict=True)]
