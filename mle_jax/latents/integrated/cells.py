"""How the levels of some grouping factors meet. A cell is a combination of levels that has rows.

Arrays have cells or levels along their last axis, so that NumPy's loops run along those.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import TypeAlias, final

import numpy as np

from mle_jax.lazy import sparse
from mle_jax.results import Floats, InputError, Ints, listing

# Such a list has an array for each factor, with a row for each effect and a column for each level.
ByLevel: TypeAlias = list[Floats]

# The most effects of crossed factors, apart from the largest. A matrix of them takes 800 MB.
_MOST_CROSSED_EFFECTS = 10_000


def sums_by(codes: Ints, count: int, array: Floats) -> Floats:
    """Sum an array's last axis by code, for the codes from 0 to `count` - 1."""
    sums = [np.bincount(codes, each, count) for each in array.reshape(-1, len(codes))]
    return np.reshape(sums, (*array.shape[:-1], count))


@final
@dataclass(frozen=True, eq=False)
class Cells:
    """Cells in the order of their levels. The factor with the most levels comes first.

    Attributes:
        codes: For each factor, the level of each cell. Every level has a cell.
        widths: For each factor, the number of effects that a level has.
    """

    codes: tuple[Ints, ...]
    widths: tuple[int, ...]

    @staticmethod
    def of(codes: Sequence[Ints], widths: Sequence[int]) -> tuple["Cells", Ints]:
        """The cells of some rows, from their levels, and the cell of each row."""
        cell = codes[0]
        for levels in codes[1:]:
            cell = np.unique(cell * (levels.max() + 1) + levels, return_inverse=True)[1]
        example = np.zeros(cell.max() + 1, int)
        example[cell] = np.arange(len(cell))
        return Cells(tuple(levels[example] for levels in codes), tuple(widths)), cell

    def __len__(self) -> int:
        return len(self.codes[0])

    @cached_property
    def counts(self) -> list[int]:
        """The number of levels of each factor."""
        return [int(levels.max()) + 1 for levels in self.codes]

    @cached_property
    def spans(self) -> list[slice]:
        """Where each factor's effects stand among those of a cell."""
        return [slice(*ends) for ends in pairwise([0, *accumulate(self.widths)])]

    @property
    def is_nested(self) -> bool:
        """Whether each level of the first factor lies within one level of every other."""
        return len(self) == self.counts[0]

    @cached_property
    def outer(self) -> tuple["Cells", Ints]:
        """The cells of the other factors, and the one of those that holds each of these."""
        return Cells.of(self.codes[1:], self.widths[1:])

    @property
    def crossed_effects(self) -> int:
        """The size of the part of a Hessian that must be factored densely."""
        if self.is_nested:
            return self.outer[0].crossed_effects if self.codes[1:] else 0
        return int(np.dot(self.counts[1:], self.widths[1:]))

    def check_size(self, factors: str) -> None:
        """Refuse a dense part that is too large. The message calls the factors by `factors`."""
        if (count := self.crossed_effects) > _MOST_CROSSED_EFFECTS:
            raise InputError(
                f"Crossed factors may have {_MOST_CROSSED_EFFECTS:,} effects beside those of the "
                f"largest, and these have {count:,}: {factors} have "
                f"{listing(f'{each:,}' for each in self.counts)} levels. Fit a part of the levels, "
                "or treat all the factors as fixed effects with absorb=."
            )

    def zeros(self) -> ByLevel:
        return [np.zeros(shape) for shape in zip(self.widths, self.counts, strict=True)]

    def to_cells(self, factor: int, array: Floats) -> Floats:
        """Give each cell the entry of its level of a factor."""
        return array if self.is_nested and not factor else array.take(self.codes[factor], axis=-1)

    def to_levels(self, factor: int, array: Floats) -> Floats:
        """The sums over each level's cells."""
        if self.is_nested and not factor:
            return array
        return sums_by(self.codes[factor], self.counts[factor], array)

    def gathered(self, effects: ByLevel) -> Floats:
        """All the effects of each cell."""
        return np.vstack([self.to_cells(*each) for each in enumerate(effects)])

    def summed(self, vectors: Floats) -> ByLevel:
        """The transpose of `gathered`."""
        return [self.to_levels(factor, vectors[span]) for factor, span in enumerate(self.spans)]

    @cached_property
    def groups(self) -> list[Ints]:
        """For each factor, the independent group that holds each level."""
        from scipy.sparse.csgraph import connected_components

        if not self.codes[1:]:
            return [np.arange(len(self))]
        firsts = np.cumsum([0, *self.counts])
        ends = np.concatenate(
            [each + first for each, first in zip(self.codes, firsts, strict=False)]
        )
        links = np.ones(len(ends)), (np.tile(self.codes[0], len(self.codes)), ends)
        labels = connected_components(sparse.coo_array(links, (firsts[-1],) * 2), directed=False)[1]
        return np.split(labels.astype(int), firsts[1:-1])

    @cached_property
    def group_count(self) -> int:
        return int(self.groups[0].max()) + 1

    def by_group(self, numbers: Sequence[np.ndarray]) -> Floats:
        """Sum by independent group a number for each level, given for the leading factors."""
        if not self.codes[1:]:
            return numbers[0]
        pairs = zip(self.groups, numbers, strict=False)
        return np.sum([np.bincount(group, each, self.group_count) for group, each in pairs], axis=0)

    @cached_property
    def places(self) -> Ints:
        """Where each cell's effects of the other factors stand in one vector of them all."""
        sizes = np.multiply(self.counts[1:], self.widths[1:])
        others = zip(self.codes[1:], self.counts[1:], self.widths[1:], sizes.cumsum(), strict=True)
        by_factor = [
            end + levels - count * np.arange(width, 0, -1)[:, None]
            for levels, count, width, end in others
        ]
        return np.vstack(by_factor)

    @cached_property
    def border_pattern(self) -> tuple[Ints, Ints, Ints]:
        """The pattern of the sparse matrix from the first factor's effects to the others.

        It is the entry that each pair of a cell's effects adds to, then the entries' rows and
        their columns.
        """
        rows = self.codes[0] * self.widths[0] + np.arange(self.widths[0])[:, None, None]
        filled, entries = np.unique(rows * self.crossed_effects + self.places, return_inverse=True)
        return entries, *np.divmod(filled, self.crossed_effects)
