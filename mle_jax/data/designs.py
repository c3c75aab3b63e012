"""A design matrix whose categorical terms are codes, and never columns of dummies."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, final

import numpy as np

from mle_jax.results import Array, Bools, Floats, Ints


class Factor(NamedTuple):
    """Columns of a design in which each row has at most one entry that is not 0.

    Attributes:
        codes: Each row's level.
        columns: Each level's column, or -1 for a level that has none, such as the reference.
        values: Each row's entry, or None for ones.
    """

    codes: Ints
    columns: Ints
    values: Floats | None = None

    def scaled(self, rows: Floats) -> Floats:
        """Multiply each row of an array by that row's entry."""
        return rows if self.values is None else (rows.T * self.values).T

    def sums(self, weights: Floats) -> Array:
        """Add up the weighted entries of each level."""
        return np.bincount(self.codes, self.scaled(weights), len(self.columns))

    def of_rows(self, chosen: slice | Ints | Bools) -> "Factor":
        values = None if self.values is None else self.values[chosen]
        return Factor(self.codes[chosen], self.columns, values)


@final
@dataclass(frozen=True, eq=False)
class SparseDesign:
    """A matrix of dense columns and factors. `np.asarray` expands it.

    Attributes:
        dense: The columns that are not factors.
        columns: The position of each dense column in the matrix.
        factors: The other columns, as codes.
        width: The number of columns in all.
    """

    dense: Floats
    columns: Ints
    factors: tuple[Factor, ...]
    width: int

    dtype, ndim = np.dtype(np.float64), 2
    # This makes NumPy leave `weights @ design` to `__rmatmul__`.
    __array_priority__ = 1

    @staticmethod
    def of(matrix: "Floats | SparseDesign") -> "SparseDesign":
        if isinstance(matrix, SparseDesign):
            return matrix
        width = matrix.shape[1]
        return SparseDesign(np.asarray(matrix, np.float64), np.arange(width), (), width)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    def __len__(self) -> int:
        return len(self.dense)

    def __getitem__(self, rows: slice | Ints | Bools) -> "SparseDesign":
        factors = tuple(factor.of_rows(rows) for factor in self.factors)
        return replace(self, dense=self.dense[rows], factors=factors)

    def __matmul__(self, coefficients: Floats) -> Floats:
        product = self.dense @ coefficients[self.columns]
        for factor in self.factors:
            if len(factor.codes) < len(factor.columns):
                columns = factor.columns[factor.codes]
                entries = coefficients[columns]
                entries[columns < 0] = 0
            else:
                table = coefficients[factor.columns]
                table[factor.columns < 0] = 0
                entries = table.take(factor.codes, axis=0)
            product += factor.scaled(entries)
        return product

    def __rmatmul__(self, weights: Floats) -> Floats:
        sums = np.zeros(self.width + 1)
        np.add.at(sums, self.columns, weights @ self.dense)
        for factor in self.factors:
            np.add.at(sums, factor.columns, factor.sums(weights))
        return sums[:-1]

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> Floats:
        matrix = np.zeros(self.shape, dtype)
        matrix[:, self.columns] = self.dense
        for factor in self.factors:
            rows = np.flatnonzero((columns := factor.columns[factor.codes]) >= 0)
            matrix[rows, columns[rows]] += 1 if factor.values is None else factor.values[rows]
        return matrix

    def map(self, function: Callable[[Floats], Floats]) -> "SparseDesign":
        """Apply a function to each entry. It must leave 0 and 1 as they are."""
        factors = (
            each if each.values is None else each._replace(values=function(each.values))
            for each in self.factors
        )
        return replace(self, dense=function(self.dense), factors=tuple(factors))

    def entries(self) -> tuple[Floats, Ints]:
        """List each row's entries and their columns. A level without one has 0 in column 0."""
        values, columns = [self.dense], [np.broadcast_to(self.columns, self.dense.shape)]
        for factor in self.factors:
            places = factor.columns[factor.codes]
            values.append(factor.scaled((places >= 0).astype(float)))
            columns.append(places.clip(0))
        return np.column_stack(values), np.column_stack(columns)

    def moved(self, places: Ints, width: int) -> "SparseDesign":
        """Embed it in a matrix of another width, in which column k stands at `places[k]`."""
        places = np.append(places, -1)
        factors = tuple(each._replace(columns=places[each.columns]) for each in self.factors)
        return SparseDesign(self.dense, places[self.columns], factors, width)
