"""The rows of many data sets, one data set after another."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mle_jax.data.rows import Rows
from mle_jax.results import Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class Stack:
    """Rows, and how many of them each data set has. That may be none."""

    rows: Rows
    sizes: Ints

    @staticmethod
    def of(rows: Rows, member: Ints, count: int) -> "Stack":
        """From rows in any order. `member` gives the data set of each position."""
        own = member[rows.positions]
        if (own[1:] < own[:-1]).any():
            rows = rows[np.argsort(own, kind="stable")]
        return Stack(rows, np.bincount(own, minlength=count))

    @cached_property
    def _bounds(self) -> Ints:
        return np.append(0, np.cumsum(self.sizes))

    def of_sets(self, chosen: Ints) -> "Stack":
        """Some data sets, in rising order."""
        first, stop = chosen[0], chosen[-1] + 1
        rows = self.rows[self._bounds[first] : self._bounds[stop]]
        if len(chosen) < stop - first:
            rows = rows[np.repeat(np.isin(np.arange(first, stop), chosen), self.sizes[first:stop])]
        return Stack(rows, self.sizes[chosen])

    def rows_of(self, chosen: int | Bools) -> Rows:
        if isinstance(chosen, np.ndarray):
            return self.rows[np.repeat(chosen, self.sizes)]
        return self.rows[self._bounds[chosen] : self._bounds[chosen + 1]]

    def totals(self, values: Floats) -> Floats:
        """Sums by data set of something that each row has."""
        return self.totals_of(values, self.sizes)

    @staticmethod
    def totals_of(values: Floats, sizes: Ints) -> Floats:
        totals = np.zeros((len(sizes), *values.shape[1:]))
        if (filled := sizes > 0).any():
            totals[filled] = np.add.reduceat(values, (np.cumsum(sizes) - sizes)[filled])
        return totals
