"""A column that all of many data sets share, held once."""

from dataclasses import dataclass, replace

import numpy as np

from mle_jax.results import Bools, Ints


@dataclass(frozen=True, eq=False)
class RepeatedColumn:
    """A run of the rows of one array, repeated end to end. A slice copies nothing."""

    array: np.ndarray
    count: int
    start: int = 0

    @property
    def shape(self) -> tuple[int, ...]:
        return self.count, *self.array.shape[1:]

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, chosen: slice | Ints | Bools) -> "RepeatedColumn | np.ndarray":
        if isinstance(chosen, slice):
            rows = range(self.start, self.start + self.count)[chosen]
            if rows.step == 1:
                return replace(self, count=len(rows), start=rows.start)
            chosen = np.arange(self.count)[chosen]
        places = np.flatnonzero(chosen) if chosen.dtype == bool else chosen
        return self.array.take((self.start + places) % len(self.array), axis=0)

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        rolled = np.roll(self.array, -self.start % len(self.array), axis=0)
        return np.asarray(np.resize(rolled, self.shape), dtype)
