"""A sparse symmetric matrix in which rows that share no entry are eliminated before a band.

On a grid those are the black squares of a chessboard. What is left has the same bandwidth and half
the rows. The flat array holds their diagonal, then their other entries, and then the band's array.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias, final

import numpy as np

from mle_jax.lazy import sparse
from mle_jax.linalg.banded import BandCholesky, BandLayout, symmetric_pattern
from mle_jax.results import Bools, Floats, Ints

# A narrower band than this takes less time to factor than elimination takes to save.
_WIDE = 32
# Only a row with at most this many other entries is eliminated, since it links them all.
_MOST_LINKS = 8


@final
class EliminatedLayout:
    """Where each entry of such a matrix is stored.

    Attributes:
        is_first: Which rows are eliminated.
        links: Their other entries, with a column for each row that is left.
        pairs: Each two links of one row, in both orders.
        rest: The layout of the rows that are left.
    """

    def __init__(self, pattern: Any, is_first: Bools) -> None:
        self.is_first, self.size = is_first, len(is_first)
        self.links = links = pattern[is_first][:, ~is_first].sorted_indices()
        self.owners = np.repeat(np.arange(links.shape[0]), np.diff(links.indptr))
        of_owner = sparse.csr_array((np.ones(links.nnz, bool), np.arange(links.nnz), links.indptr))
        self.pairs = (of_owner.T @ of_owner).tocoo().coords
        filled = pattern[~is_first][:, ~is_first] + links.T @ links
        self.rest = BandLayout.of(links.shape[1], *filled.tocoo().coords)
        self.pair_slots = self.rest.slots(*(links.indices[each] for each in self.pairs))
        self.length = links.shape[0] + links.nnz + self.rest.length
        self.diagonal = self.slots(np.arange(self.size), np.arange(self.size))

    def slots(self, rows: Ints, columns: Ints) -> Ints:
        """The place of each entry in the flat array. One that is not stored gets the spare."""
        is_first, (count, width) = self.is_first, self.links.shape
        places = np.where(is_first, is_first.cumsum(), (~is_first).cumsum()) - 1
        rows, columns = np.where(is_first[columns], [columns, rows], [rows, columns])
        row, column, keys = places[rows], places[columns], self.owners * width + self.links.indices
        link = np.searchsorted(keys, row * width + column).clip(max=len(keys) - 1)
        is_link = ~is_first[columns] & (keys[link] == row * width + column)
        in_rest = count + len(keys) + self.rest.slots(row % width, column % width)
        cases = [~is_first[rows], rows == columns, is_link]
        return np.select(cases, [in_rest, row, count + link], self.length - 1)

    def factored(self, flat: Floats) -> "EliminatedCholesky | None":
        """Factor a matrix, which is overwritten, or give None if it is not positive definite."""
        pivots, entries, rest = np.split(flat, np.cumsum([self.links.shape[0], self.links.nnz]))
        if not (pivots > 0).all():
            return None
        roots, (first, second) = np.sqrt(pivots), self.pairs
        entries, is_lower = entries / roots[self.owners], first >= second
        np.subtract.at(
            rest, self.pair_slots[is_lower], (entries[first] * entries[second])[is_lower]
        )
        links = sparse.csr_array((entries, self.links.indices, self.links.indptr), self.links.shape)
        return (inner := self.rest.factored(rest)) and EliminatedCholesky(self, roots, links, inner)


@final
@dataclass(frozen=True, eq=False)
class EliminatedCholesky:
    """The Cholesky factor of such a matrix, with the methods of `BandCholesky`."""

    layout: EliminatedLayout
    roots: Floats
    links: Any
    rest: BandCholesky

    @property
    def logdet(self) -> float:
        return 2 * np.log(self.roots).sum() + self.rest.logdet

    def solve(self, vectors: Floats) -> Floats:
        return self.coloured(self.whitened(vectors))

    def whitened(self, vectors: Floats) -> Floats:
        first = (vectors[self.layout.is_first].T / self.roots).T
        rest = self.rest.whitened(vectors[~self.layout.is_first] - self.links.T @ first)
        return np.concatenate([first, rest])

    def coloured(self, normals: Floats) -> Floats:
        (first, rest), result = np.split(normals, [len(self.roots)]), np.empty(normals.shape)
        result[~self.layout.is_first] = rest = self.rest.coloured(rest)
        result[self.layout.is_first] = ((first - self.links @ rest).T / self.roots).T
        return result

    @cached_property
    def selected_inverse(self) -> Floats:
        layout, rest = self.layout, self.rest.selected_inverse
        (first, second), ratios = layout.pairs, self.links.data / self.roots[layout.owners]
        of_links = -np.bincount(first, rest[layout.pair_slots] * ratios[second], len(ratios))
        diagonal = self.roots**-2 - np.bincount(layout.owners, ratios * of_links, len(self.roots))
        return np.concatenate([diagonal, of_links, rest])


Layout: TypeAlias = BandLayout | EliminatedLayout
Cholesky: TypeAlias = BandCholesky | EliminatedCholesky


def with_elimination(band: BandLayout, rows: Ints, columns: Ints) -> Layout:
    """The layout of a matrix with these entries, or one with elimination if that costs less."""
    if band.bandwidth < _WIDE:
        return band
    pattern = symmetric_pattern(band.size, rows, columns)
    starts, is_first = pattern.indptr, np.diff(pattern.indptr) <= _MOST_LINKS + 1
    # Each row that is still free is taken in turn, and rules out its neighbours.
    for row in np.flatnonzero(is_first).tolist():
        if is_first[row]:
            is_first[pattern.indices[starts[row] : starts[row + 1]]] = False
            is_first[row] = True
    if is_first.mean() < 1 / 4:
        return band
    eliminated = EliminatedLayout(pattern, is_first)
    return eliminated if eliminated.rest.cost < 0.7 * band.cost else band
