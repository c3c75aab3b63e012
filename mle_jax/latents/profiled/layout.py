"""Where the levels of some factors stand in a sparse Hessian, and how its entries are summed.

The order is: the blocks of the largest factor, the levels of the others, the shared coordinates.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from typing import NamedTuple, final

import numpy as np

from mle_jax.data import Factor
from mle_jax.lazy import sparse
from mle_jax.linalg.curvature import BlockCurvature, Curvature, DenseCurvature
from mle_jax.results import Array, Floats, Ints


class Pair(NamedTuple):
    """The entries of the Hessian that lie between two factors.

    Attributes:
        first: The number of one factor. If just one of the two is in blocks, it is that one.
        cells: Each row's entry, or None if every row has its own.
        rows: The place of each entry along the first factor.
    """

    first: int
    second: int
    cells: Ints | None
    rows: Ints
    columns: Ints


@final
@dataclass(frozen=True, eq=False)
class LevelLayout:
    """An order of the levels.

    Attributes:
        factors: The given factors, whose columns are now places in this order.
        in_blocks: Whether each factor is in the block-diagonal part, which has a block a level.
        shape: The number of blocks, and their size.
        coordinates: The column that each place was given with. It is -1 for a reference level.
    """

    factors: list[Factor]
    in_blocks: list[bool]
    shape: tuple[int, int]
    coordinates: Ints

    @staticmethod
    def of(given: Sequence[Factor]) -> "LevelLayout":
        factors = _with_shared_codes([_without_reference(factor) for factor in given])
        codes, table = _largest_blocks(factors)
        in_blocks = [factor.codes is codes for factor in factors]
        rest = [factor.columns for factor in factors if factor.codes is not codes]
        others = np.unique(np.concatenate([np.zeros(0, int), *rest]))
        places = np.arange(table.size).reshape(table.shape)

        def placed(factor: Factor) -> Factor:
            if factor.codes is not codes:
                return factor._replace(columns=table.size + np.searchsorted(others, factor.columns))
            in_table = np.equal(table.T, factor.columns).all(1).argmax()
            return factor._replace(columns=places[:, in_table])

        coordinates = np.append(table, others)
        return LevelLayout(list(map(placed, factors)), in_blocks, table.shape, coordinates)

    def __len__(self) -> int:
        return len(self.coordinates)

    @cached_property
    def kinds(self) -> Ints:
        """For each place, the number of a factor that has it. Its levels share their units."""
        kinds = np.zeros(len(self), int)
        for number, factor in enumerate(self.factors):
            kinds[factor.columns] = number
        return kinds

    @cached_property
    def pairs(self) -> list[Pair]:
        """Every pair of factors, including each factor with itself."""
        order = sorted(range(len(self.factors)), key=lambda k: not self.in_blocks[k])
        return [self._pair(*both) for both in combinations_with_replacement(order, 2)]

    def _pair(self, first: int, second: int) -> Pair:
        (codes, rows, _), (others, columns, _) = self.factors[first], self.factors[second]
        if codes is others:
            return Pair(first, second, codes, rows, columns)
        if len(rows) * len(columns) > len(codes):
            return Pair(first, second, None, rows[codes], columns[others])
        grid = np.meshgrid(rows, columns, indexing="ij")
        return Pair(first, second, codes * len(columns) + others, *map(np.ravel, grid))

    def entries(self, pair: Pair, weights: Floats) -> Array:
        """The weighted sums of the products of two factors' values."""
        weights = self.factors[pair.first].scaled(self.factors[pair.second].scaled(weights))
        return weights if pair.cells is None else np.bincount(pair.cells, weights, len(pair.rows))

    def diagonal(self, entries: Sequence[Floats]) -> Floats:
        """Roughly the Hessian's diagonal: it takes only each factor's products with itself."""
        total = np.zeros(len(self))
        for pair, values in zip(self.pairs, entries, strict=True):
            if pair.first == pair.second:
                total[pair.rows] += values
        return total

    def curvature(self, entries: Sequence[Floats], ridge: Floats, tolerance: float) -> Curvature:
        """The Hessian in the levels, from each pair's entries, plus `ridge` on the diagonal."""
        (count, width), size = self.shape, self.shape[0] * self.shape[1]
        blocks = ridge[:size].reshape(count, width, 1) * np.eye(width)
        rest = np.arange(len(self) - size)
        between, among = [np.zeros(0)], [(ridge[size:], rest, rest)]
        for (first, second, _, rows, columns), values in zip(self.pairs, entries, strict=True):
            sides = [(rows, columns), (columns, rows)][: 1 + (first != second)]
            if self.in_blocks[second]:
                for one, other in sides:
                    blocks[:, one[0], other[0]] += values
            elif self.in_blocks[first]:
                between.append(values)
            else:
                among += [(values, one - size, other - size) for one, other in sides]
        # Factors that share levels can cancel, and what is left is then only rounding.
        before = abs(self.diagonal(entries)) + abs(ridge)
        inner = DenseCurvature(blocks, before[:size].reshape(count, width))
        if not len(rest):
            return inner
        order, *places = self._border_pattern
        border = sparse.csr_array((np.concatenate(between)[order], *places), (size, len(rest)))
        values, *places = map(np.concatenate, zip(*among, strict=True))
        corner = sparse.csr_array((values, tuple(places)), (len(rest),) * 2)
        return BlockCurvature(inner, border, corner, tolerance, before[size:])

    @cached_property
    def _border_pattern(self) -> tuple[Ints, Ints, Ints]:
        """The order that sorts the border's entries by row, their columns, and the row starts."""
        size, none = self.shape[0] * self.shape[1], np.zeros(0, int)
        pairs = [p for p in self.pairs if self.in_blocks[p.first] and not self.in_blocks[p.second]]
        rows = np.concatenate([none, *(pair.rows for pair in pairs)])
        columns = np.concatenate([none, *(pair.columns for pair in pairs)]) - size
        # SciPy's conversion is a counting sort.
        each = np.ones(len(rows), bool), rows, np.arange(len(rows) + 1)
        by_row = sparse.csc_array(each, (size, len(rows))).tocsr()
        return by_row.indices, columns[by_row.indices], by_row.indptr


def _without_reference(factor: Factor) -> Factor:
    """The factor with values of 0 in any reference level, which then needs no special case."""
    if factor.columns.min() >= 0:
        return factor
    return factor._replace(values=factor.scaled((factor.columns >= 0).astype(float)[factor.codes]))


def _with_shared_codes(factors: list[Factor]) -> list[Factor]:
    """The factors, with one array of codes for all that divide the rows alike."""
    shared: list[Factor] = []
    for factor in factors:
        alike = (each.codes for each in shared if len(each.columns) == len(factor.columns))
        codes = next((each for each in alike if np.array_equal(each, factor.codes)), factor.codes)
        shared.append(factor._replace(codes=codes))
    return shared


def _largest_blocks(factors: list[Factor]) -> tuple[Ints | None, Ints]:
    """The codes that have the most columns to themselves, and each level's columns."""
    tables: dict[int, dict[bytes, Ints]] = {}
    for factor in factors:
        tables.setdefault(id(factor.codes), {})[factor.columns.tobytes()] = factor.columns
    stacked = {key: np.column_stack(list(table.values())) for key, table in tables.items()}
    uses = np.bincount(1 + np.concatenate([[-1], *map(np.ravel, stacked.values())]))
    uses[0] = 1
    options = [(factor.codes, stacked[id(factor.codes)]) for factor in factors]
    alone = (option for option in options if (uses[1 + option[1]] == 1).all())
    return max(alone, key=lambda option: option[1].size, default=(None, np.zeros((0, 1), int)))
