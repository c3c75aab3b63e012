"""Sparse symmetric matrices that can be ordered into a band with a dense border.

Such a matrix is one flat array. It holds the band as LAPACK does, then a row for each entry of the
border, and then one spare number for whatever a caller wants to discard.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, final

import numpy as np

from mle_jax.lazy import scipy_linalg, sparse
from mle_jax.results import Floats, Ints

# The border holds the rows that have more than one of these numbers of entries.
_DEGREES = 4.0 ** np.arange(1, 8)
# Up to this bandwidth, one triangular solve gives the band of the inverse sooner than blocks do.
_NARROW = 3
# A block of the inverse has this many rows, which balances Python's loop against idle arithmetic.
_BLOCK = 40


@final
@dataclass(frozen=True, eq=False)
class BandLayout:
    """Where each entry of such a matrix is stored.

    Attributes:
        order: The rows in their new order, with those of the border last.
        bandwidth: How far from the diagonal the band reaches.
        border: The number of dense rows.
    """

    order: Ints
    bandwidth: int
    border: int

    @staticmethod
    def of(size: int, rows: Ints, columns: Ints) -> "BandLayout":
        """The layout that is cheapest to factor, for a matrix with these entries."""
        pattern = symmetric_pattern(size, rows, columns)
        degrees = np.diff(pattern.indptr) - pattern.diagonal()
        best, borders = BandLayout(np.arange(size), 0, size), {size}
        for is_dense in (degrees > most for most in (*_DEGREES, np.inf)):
            if (border := int(is_dense.sum())) in borders or border**2 * size >= 3 * best.cost:
                continue
            borders.add(border)
            inside = np.flatnonzero(~is_dense)
            order, bandwidth = _narrowest(pattern[inside][:, inside] if border else pattern)
            layout = BandLayout(
                np.append(inside[order], np.flatnonzero(is_dense)), bandwidth, border
            )
            best = min(best, layout, key=lambda each: each.cost)
        return best

    @property
    def size(self) -> int:
        return len(self.order)

    @property
    def length(self) -> int:
        """The length of the flat array."""
        return self._band_length + self.border * self.size + 1

    @cached_property
    def is_chain(self) -> bool:
        """Whether the matrix is tridiagonal as it stands."""
        return self.bandwidth == 1 and not self.border and bool((np.diff(self.order) == 1).all())

    @cached_property
    def ranks(self) -> Ints:
        """The place of each row in `order`."""
        ranks = np.empty_like(self.order)
        ranks[self.order] = np.arange(self.size)
        return ranks

    @cached_property
    def diagonal(self) -> Ints:
        """The slot of each row's diagonal entry."""
        return self.slots(np.arange(self.size), np.arange(self.size))

    def slots(self, rows: Ints, columns: Ints) -> Ints:
        """The place of each entry in the flat array. One that is not stored gets the spare."""
        first, second = self.ranks[rows], self.ranks[columns]
        row, column = np.maximum(first, second), np.minimum(first, second)
        slots = np.where(
            row - column <= self.bandwidth, column * self.bandwidth + row, self.length - 1
        )
        if not self.border:
            return slots
        in_border = row - (self.size - self.border)
        return np.where(in_border < 0, slots, self._band_length + in_border * self.size + column)

    def parts(self, flat: Floats) -> tuple[Floats, Floats]:
        """Views of the band, with a row for each of its columns, and of the border's rows."""
        band, border = flat[: self._band_length], flat[self._band_length : -1]
        return band.reshape(-1, self.bandwidth + 1), border.reshape(self.border, self.size)

    def factored(self, flat: Floats) -> "BandCholesky | None":
        """Factor a matrix, which is overwritten, or give None if it is not positive definite."""
        band, border = self.parts(flat)
        inside, corner = len(band), border[:, len(band) :]
        band, failed = _factored(band)
        border = border[:, :inside].T
        if self.border and not failed:
            border = _solved(band, border)
            corner, failed = scipy_linalg.lapack.dpotrf(corner - border.T @ border, lower=True)
        return None if failed else BandCholesky(self, band, border, corner)

    def colours(self) -> tuple[Ints, Ints]:
        """A colour for each column, and each column's precedence.

        The product of the matrix with all columns of one colour then shows each entry alone, in the
        colour of whichever of its row and its column has precedence.
        """
        inside = self.size - self.border
        count = min(2 * self.bandwidth + 1, inside)
        in_border = self.ranks - inside
        return np.where(in_border < 0, self.ranks % (count or 1), count + in_border), self.ranks

    @property
    def _band_length(self) -> int:
        return (self.size - self.border) * (self.bandwidth + 1)

    @property
    def cost(self) -> float:
        return (self.size - self.border) * (
            self.bandwidth + self.border + 1
        ) ** 2 + self.border**3 / 3


def symmetric_pattern(size: int, rows: Ints, columns: Ints) -> Any:
    """The sparse matrix that marks these entries and their transposes."""
    pattern = sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), (size, size))
    return pattern + pattern.T


def _narrowest(pattern: Any) -> tuple[Ints, int]:
    """The rows' own order or that of reverse Cuthill-McKee, with the smaller bandwidth."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    rows, columns = pattern.tocoo().coords
    own = int(abs(rows - columns).max(initial=0))
    if own > 1:
        order = reverse_cuthill_mckee(pattern, symmetric_mode=True).astype(int)
        ranks = np.argsort(order)
        if (bandwidth := int(abs(ranks[rows] - ranks[columns]).max())) < own:
            return order, bandwidth
    return np.arange(pattern.shape[0]), own


@final
@dataclass(frozen=True, eq=False)
class BandCholesky:
    """The Cholesky factor of such a matrix.

    Attributes:
        band: The factor of the band, as LAPACK holds it.
        border: The factor's rows below the band, transposed.
        corner: The factor of the border's Schur complement.
    """

    layout: BandLayout
    band: Floats
    border: Floats
    corner: Floats

    @cached_property
    def logdet(self) -> float:
        return 2 * (np.log(self.band[0]).sum() + np.log(self.corner.diagonal()).sum())

    def solve(self, vectors: Floats) -> Floats:
        """The inverse of the matrix times a vector, or times each column of a matrix."""
        if self._chain is None:
            return self.coloured(self.whitened(vectors))
        return scipy_linalg.lapack.dpttrs(*self._chain, vectors)[0]

    def whitened(self, vectors: Floats) -> Floats:
        """The inverse of the factor times vectors. Its square is the inverse's quadratic form."""
        first, last = np.split(vectors.take(self.layout.order, axis=0), [len(self.border)])
        first = _solved(self.band, first)
        if not self.layout.border:
            return first
        return np.concatenate([first, self._in_corner(last - self.border.T @ first, "N")])

    def coloured(self, normals: Floats) -> Floats:
        """The transpose of `whitened`. It gives standard normals the inverse as covariance."""
        first, last = np.split(normals, [len(self.border)])
        if self.layout.border:
            first = first - self.border @ (last := self._in_corner(last, "T"))
        return np.concatenate([_solved(self.band, first, "T"), last]).take(
            self.layout.ranks, axis=0
        )

    @cached_property
    def selected_inverse(self) -> Floats:
        """The entries of the inverse that the layout stores, as a flat array. The spare is 0."""
        band, border = self.layout.parts(flat := np.zeros(self.layout.length))
        if inside := len(band):
            is_narrow = self.layout.bandwidth <= _NARROW
            band[:] = (_inverse_by_recurrence if is_narrow else _inverse_by_blocks)(self.band.T)
        if self.layout.border:
            root = self._in_corner(np.eye(self.layout.border), "N")
            through = _solved(self.band, self.border, "T") @ root.T
            border[:, :inside], border[:, inside:] = -root.T @ through.T, root.T @ root
            for offset in range(min(self.layout.bandwidth + 1, inside)):
                count = inside - offset
                band[:count, offset] += np.einsum("ij,ij->i", through[:count], through[offset:])
        return flat

    @cached_property
    def _chain(self) -> tuple[Floats, Floats] | None:
        """The factor as LAPACK's faster tridiagonal solver takes it, if that applies."""
        if self.layout.is_chain:
            return self.band[0] ** 2, self.band[1, :-1] / self.band[0, :-1]
        return None

    def _in_corner(self, vectors: Floats, trans: str) -> Floats:
        return scipy_linalg.solve_triangular(self.corner, vectors, trans, True, check_finite=False)


def _factored(band: Floats) -> tuple[Floats, int]:
    """The Cholesky factor of a band, and LAPACK's code for a failure."""
    if band.shape[1] != 2:
        return (
            scipy_linalg.lapack.dpbtrf(band.T, lower=True, overwrite_ab=True)
            if len(band)
            else (band.T, 0)
        )
    pivots, ratios, failed = scipy_linalg.lapack.dpttrf(band[:, 0], band[:-1, 1])
    factor = np.zeros_like(band)
    factor[:, 0] = roots = np.sqrt(abs(pivots))
    factor[:-1, 1] = ratios * roots[:-1]
    return factor.T, failed


def _solved(band: Floats, vectors: Floats, trans: str = "N", diag: str = "N") -> Floats:
    """The inverse of a lower banded triangle, or of its transpose, times vectors."""
    if not vectors.size:
        return vectors
    columns = vectors.reshape(len(vectors), -1)
    return scipy_linalg.lapack.dtbtrs(band, columns, "L", trans, diag)[0].reshape(vectors.shape)


def _inverse_by_recurrence(factor: Floats) -> Floats:
    """The band of the inverse, by solving Takahashi's equations as one banded triangular system."""
    size, bandwidth = len(factor), factor.shape[1] - 1
    system, known = np.zeros((*factor.shape, bandwidth**2 + 1)), np.zeros(factor.shape)
    known[:, 0] = 1 / factor[:, 0] ** 2
    for below in range(1, bandwidth + 1):
        ratios = factor[:, below] / factor[:, 0]
        for offset in range(bandwidth + 1):
            distance = min(below, offset) * (bandwidth + 1) + abs(below - offset) - offset
            system[:, offset, distance] = ratios
    return _solved(system.reshape(known.size, -1).T, known.ravel(), "T", "U").reshape(size, -1)


def _inverse_by_blocks(factor: Floats) -> Floats:
    """The band of the inverse, by Takahashi's equations for one block of rows after another."""
    size, bandwidth = len(factor), factor.shape[1] - 1
    rows = _BLOCK
    inverse = np.vstack([factor, np.eye(1, bandwidth + 1).repeat(-size % rows, axis=0)])
    # Rows that are one entry longer turn the diagonals of a dense block into columns.
    skewed, width = np.zeros((3, rows + bandwidth, rows + bandwidth + 1)), rows + bandwidth
    ours, *windows = (each.ravel()[: width**2].reshape(width, width) for each in skewed)
    for number, block in enumerate(inverse.reshape(-1, rows, bandwidth + 1)[::-1]):
        window, later = windows[number % 2], windows[1 - number % 2][:bandwidth, :bandwidth]
        skewed[0, :rows, : bandwidth + 1] = block
        root = scipy_linalg.lapack.dtrtri(ours[:rows, :rows].T, lower=True)[0].T
        slopes = -root @ ours[:rows, rows:]
        between = np.matmul(slopes, later, out=window[:rows, rows:])
        window[:rows, :rows] = root @ root.T + between @ slopes.T
        window[rows:, :rows], window[rows:, rows:] = between.T, later
        block[:] = skewed[1 + number % 2, :rows, : bandwidth + 1]
    return inverse[:size]
