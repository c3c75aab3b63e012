"""The rows of many data sets, one data set after another."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mle_jax.data.rows import Rows
from mle_jax.results import Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class Stack:
    """Rows sorted by data set, and how many each data set has, which may be 0."""

    rows: Rows
    sizes: Ints

    @staticmethod
    def of(rows: Rows, member: Ints, count: int) -> "Stack":
        """Sort rows that come in any order. `member` gives the data set of each."""
        if (member[1:] < member[:-1]).any():
            order = np.argsort(member, kind="stable")
            rows, member = rows[order], member[order]
        return Stack(rows, np.diff(np.searchsorted(member, np.arange(count + 1))))

    @cached_property
    def _bounds(self) -> Ints:
        return np.append(0, np.cumsum(self.sizes))

    def of_sets(self, chosen: Ints) -> "Stack":
        """Select some data sets, whose numbers must be in rising order."""
        first, stop = chosen[0], chosen[-1] + 1
        rows = self.rows[self._bounds[first] : self._bounds[stop]]
        if len(chosen) < stop - first:
            rows = rows[np.repeat(np.isin(np.arange(first, stop), chosen), self.sizes[first:stop])]
        return Stack(rows, self.sizes[chosen])

    def rows_of(self, chosen: int | Bools) -> Rows:
        """Give the rows of one data set, or of all that a mask marks."""
        if isinstance(chosen, np.ndarray):
            return self.rows[np.repeat(chosen, self.sizes)]
        return self.rows[self.span(chosen)]

    def span(self, number: int) -> slice:
        """Give the place of one data set among the rows."""
        return slice(self._bounds[number], self._bounds[number + 1])

    def totals(self, values: Floats) -> Floats:
        """Add up a value of each row by data set."""
        if values.strides == (0,):  # One value stands for all rows, which saves a pass.
            return values[:1].sum() * self.sizes
        return self.totals_of(values, self.sizes)

    @staticmethod
    def totals_of(values: Floats, sizes: Ints) -> Floats:
        """Add up consecutive runs of values, whose lengths are `sizes`."""
        totals = np.zeros((len(sizes), *values.shape[1:]))
        if (filled := sizes > 0).any():
            totals[filled] = np.add.reduceat(values, (np.cumsum(sizes) - sizes)[filled])
        return totals
