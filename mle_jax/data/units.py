"""Rows that belong together, as a group or a series does, padded to a few lengths."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from mle_jax.data.groups import grouped_by
from mle_jax.data.readers.table import InputTable
from mle_jax.data.rows import Rows
from mle_jax.results import Bools, InputError, Ints, listing

# A further length is used only if the padding it saves is this share of the rows, and this many.
_LEAST_SHARE_SAVED = 0.2
_FEWEST_ROWS_SAVED = 2**12


def unit_numbers(table: InputTable, by: Sequence[Hashable], within: Ints | None = None) -> Ints:
    """Number each row's unit, in sorted order of the keys `by`.

    `within` gives each row's data set, if there are several. No unit spans two of them.
    """
    keys = [table.named("by", name) for name in by]
    member = np.zeros(len(table), np.int64)
    if by and len(table):
        member = grouped_by(keys).member
    if within is None:
        return member
    pairs, numbers = np.unique(within * (member.max() + 1) + member, return_inverse=True)
    # Labels may restart in consecutive data sets. In interleaved ones, a repeat is ambiguous.
    is_mixed = np.count_nonzero(np.diff(within)) > within.max()
    if by and is_mixed and len(pairs) > member.max() + 1:
        raise InputError(
            f"Rows that agree in {listing(by)} lie in different data sets, so fit_many would cut "
            "a group or series. If the labels restart in each data set, name its column too in "
            "the by= of grouped or sequential."
        )
    return numbers


def padded_lengths(sizes: Ints) -> Ints:
    """Choose a few lengths to pad units to, which keep the padding in proportion to the rows."""
    if (sizes == sizes[0]).all():
        return sizes[:1]
    # Lengths are rounded up to three binary digits, so that similar data reuses compiled code.
    steps = 2 ** (np.log2(sizes).astype(int) - 2).clip(0)
    lengths, counts = np.unique(-(-sizes // steps) * steps, return_counts=True)
    chosen = [lengths[-1]]
    while True:
        padded = np.sort(chosen)[np.searchsorted(np.sort(chosen), lengths)]
        savings = counts @ ((padded[:, None] - lengths).clip(0) * (lengths[:, None] <= lengths))
        if savings.max() < max(_LEAST_SHARE_SAVED * sizes.sum(), _FEWEST_ROWS_SAVED):
            return np.sort(chosen)
        chosen.append(lengths[savings.argmax()])


@dataclass(frozen=True, eq=False)
class Units:
    """Checked rows, and the units that they form.

    Attributes:
        rows: The rows, in the order of the data.
        order: Their positions in `rows`, one unit after another.
        starts: Where each unit begins in `order`.
        sizes: How many rows each unit has.
    """

    rows: Rows
    order: Ints
    starts: Ints
    sizes: Ints

    @staticmethod
    def of(rows: Rows, dropped: Ints, member: Ints, is_series: bool) -> "Units":
        """Form units from the usable rows, the numbers of the dropped ones, and every row's unit.

        A group that misses a value is left out whole. A series may miss values only at its ends.
        """
        noun = "series" if is_series else "group"
        whole, kept, lost = (
            np.bincount(units, minlength=member.max(initial=0) + 1)
            for units in (member, member[rows.positions], member[dropped])
        )
        if (is_split := (kept > 0) & (kept + lost < whole)).any():
            raise _not_constant("The weight", noun, np.flatnonzero(is_split[member]))
        if len(dropped) and not is_series:
            rows = rows[lost[member[rows.positions]] == 0]
        unit_of_row = member[rows.positions]
        order = np.argsort(unit_of_row, kind="stable")
        starts = np.flatnonzero(np.diff(unit_of_row[order], prepend=-1))
        units = Units(rows, order, starts, np.diff(starts, append=len(order)))
        if len(dropped) and is_series:
            units._check_has_no_gap(dropped, member)
        roles = {"The weight": rows.weights, "freq_weights": rows.frequencies}
        for role, values in (roles | {"clusters": rows.clusters}).items():
            if values is not None and values.strides != (0,):
                units.check_constant(role, noun, values)
        return units

    def check_constant(self, role: str, noun: str, values: np.ndarray) -> None:
        """Refuse `values`, one for each row, if they differ within a unit."""
        differs = values[self.order] != np.repeat(values[self.order[self.starts]], self.sizes)
        if differs.any():
            raise _not_constant(role, noun, np.sort(self.rows.positions[self.order[differs]]))

    def _check_has_no_gap(self, dropped: Ints, member: Ints) -> None:
        """Refuse a dropped row that lies between two kept rows of its series."""
        first, last = np.full((2, member.max() + 1), -1)
        for ends, at in ((first, self.starts), (last, self.starts + self.sizes - 1)):
            positions = self.rows.positions[self.order[at]]
            ends[member[positions]] = positions
        inside = dropped[(first[member[dropped]] < dropped) & (dropped < last[member[dropped]])]
        if len(inside):
            raise InputError(
                f"Values are missing inside a series, in rows {listing(inside)}. Dropping them "
                "would join steps that are not adjacent. Fill them with any number and add a "
                "column that tells the step to skip them, or start a new series with by=."
            )

    def padded(self, chosen: Ints, length: int, rng: np.random.Generator | None = None) -> Rows:
        """Make one row of each chosen unit, with a last column that counts its real rows.

        The padding repeats the unit's last row, or with `rng` is drawn from all rows.
        """
        starts, sizes = self.starts[chosen], self.sizes[chosen]
        taken = self.order[starts[:, None] + np.minimum(np.arange(length), sizes[:, None] - 1)]
        if rng is not None:
            is_padding = np.arange(length) >= sizes[:, None]
            taken[is_padding] = rng.integers(len(self.rows), size=is_padding.sum())
        rows, first = self.rows, self.order[starts]
        return Rows(
            (*(column.take(taken, axis=0) for column in rows.columns), sizes),
            rows.weights[first],
            rows.frequencies[first],
            rows.positions[first],
            None if rows.clusters is None else rows.clusters[first],
        )

    def positions_from(self, firsts: Ints, length: int) -> tuple[Ints, Bools]:
        """Give the padded row numbers of the units that begin at `firsts`, and mark real ones."""
        positions = self.rows.positions[self.order]
        by_first = np.argsort(positions[self.starts])
        chosen = by_first[np.searchsorted(positions[self.starts[by_first]], firsts)]
        taken = self.starts[chosen, None] + np.arange(length)
        return positions.take(taken, mode="clip"), np.arange(length) < self.sizes[chosen, None]

    def buckets(self) -> list[tuple[int, Ints]]:
        """List each padded length, with the units that are padded to it."""
        lengths = padded_lengths(self.sizes) if len(self.sizes) else self.sizes
        bucket = np.searchsorted(lengths, self.sizes)
        return [(int(length), np.flatnonzero(bucket == k)) for k, length in enumerate(lengths)]


def _not_constant(what: str, noun: str, positions: Ints) -> InputError:
    return InputError(
        f"{what} differs within a {noun}, in rows {listing(positions)}. A {noun} is weighted and "
        "resampled whole, so give all of its rows the same."
    )
