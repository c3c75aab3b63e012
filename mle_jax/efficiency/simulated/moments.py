"""Means and their Monte Carlo errors, kept in constant memory."""

import numpy as np

from mle_jax.results import Floats


class RunningMoments:
    """The running mean and spread of each column. A NaN is not counted."""

    def __init__(self, *shape: int) -> None:
        self.count = np.zeros(shape, np.int64)
        self._total, self._squares = np.zeros(shape), np.zeros(shape)

    def add(self, values: Floats) -> None:
        """Take in more values, which lie along the first axis."""
        is_known = ~np.isnan(values)
        count, total = is_known.sum(axis=0), np.sum(values, axis=0, where=is_known)
        mean, before = total / np.maximum(count, 1), self._total / np.maximum(self.count, 1)
        between = (mean - before) ** 2 * count * self.count / np.maximum(count + self.count, 1)
        self._squares += np.sum((values - mean) ** 2, axis=0, where=is_known) + between
        self._total += total
        self.count += count

    @property
    def mean(self) -> Floats:
        return self._total / self.count

    @property
    def variance(self) -> Floats:
        return self._squares / self.count

    @property
    def error(self) -> Floats:
        """The standard error of `mean`."""
        return np.sqrt(self.variance / (self.count - 1))
