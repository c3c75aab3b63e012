"""An endless supply of rows in random order, for minibatches."""

from collections.abc import Iterator

import numpy as np

from mle_jax.data.data import Data
from mle_jax.data.rows import Rows

_WINDOW_BYTES = 2**27


class Shuffled:
    """A supply that gives every row once an epoch. A stream is shuffled in windows of 128 MB."""

    def __init__(self, dataset: Data, rng: np.random.Generator) -> None:
        self._windows, self._rng = _windows(dataset), rng
        self._refill()

    def _refill(self) -> None:
        self.window = next(self._windows)
        self._order = self._rng.permutation(len(self.window))

    def take(self, count: int) -> Rows:
        parts = []
        while count:
            if not len(self._order):
                self._refill()
            chosen, self._order = self._order[:count], self._order[count:]
            parts.append(self.window[chosen])
            count -= len(chosen)
        return Rows.joined(parts)


def _windows(dataset: Data) -> Iterator[Rows]:
    """Yield windows of rows without end. Data in memory is a single window."""
    row_bytes = 8 * (1 + sum(int(np.prod(column.shape[1:])) for column in dataset.head(1).columns))
    size = dataset.counts.rows if dataset.resident else max(1, _WINDOW_BYTES // row_bytes)
    while True:
        yield from dataset.batches(size)
