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
    def of(rows: Rows, own: Ints, count: int) -> "Stack":
        """From rows in any order. `own` gives the data set of each."""
        if (own[1:] < own[:-1]).any():
            order = np.argsort(own, kind="stable")
            rows, own = rows[order], own[order]
        return Stack(rows, np.diff(np.searchsorted(own, np.arange(count + 1))))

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
        if values.strides == (0,):  # No weights, so save the pass.
            return values[:1].sum() * self.sizes
        return self.totals_of(values, self.sizes)

    @staticmethod
    def totals_of(values: Floats, sizes: Ints) -> Floats:
        totals = np.zeros((len(sizes), *values.shape[1:]))
        if (filled := sizes > 0).any():
            totals[filled] = np.add.reduceat(values, (np.cumsum(sizes) - sizes)[filled])
        return totals
