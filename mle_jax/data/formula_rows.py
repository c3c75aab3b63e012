"""The rows of a frame that enter a formula's model, and their numbers in that frame."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mle_jax.data.designs import SparseDesign
from mle_jax.data.readers.frames import Frame, absent, is_number, plain
from mle_jax.data.readers.series import Series
from mle_jax.data.refusals import describe_gaps, refuse_rows
from mle_jax.data.rounding import check_precision
from mle_jax.data.rows import drops_missing, kept_rows
from mle_jax.data.weights import WEIGHTS, check_weights
from mle_jax.results import Bools, Floats, InputError, Ints


@dataclass(frozen=True, eq=False)
class FormulaRows:
    """The rows of a frame that miss no value in use and have no weight of 0.

    Attributes:
        columns: Their values in the columns that the formula uses.
        roles: The whole columns that keywords stand for, such as offsets and weights.
        positions: Each row's number in the frame.
        total: How many rows the frame has.
    """

    columns: dict[str, Series]
    roles: dict[str, Series]
    positions: Ints
    total: int

    @staticmethod
    def of(
        frame: Frame, names: Iterable[str], given: Mapping[str, Any], missing: str
    ) -> "FormulaRows":
        """Select the usable rows, given the columns in use and each keyword's name or array."""
        drop_missing = drops_missing(missing)
        columns = {name: frame.column(name) for name in names}
        roles = {role: frame.beside(role, value) for role, value in given.items()}
        named = {given[r] if isinstance(given[r], str) else r: roles[r] for r in roles}
        used = [*columns.items(), *named.items()]
        gaps = [(name, at) for name, column in used if (at := absent(name, column)).any()]
        weights = [~roles[role].isin([0]).to_numpy(bool) for role in roles.keys() & WEIGHTS]
        keep, dropped = kept_rows(weights, gaps, drop_missing)
        if not (keep := np.broadcast_to(keep, len(frame))).any():
            reason = f" {describe_gaps(dict(gaps))}" if dropped.any() else ""
            raise InputError(f"The frame has no row to use.{reason}")
        kept = FormulaRows(columns, roles, np.arange(len(frame)), len(frame))
        kept = kept if keep.all() else kept[keep]
        return replace(kept, columns={name: plain(c) for name, c in kept.columns.items()})

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, chosen: Bools | Ints | list[int]) -> "FormulaRows":
        columns = {k: c.iloc[chosen].reset_index(drop=True) for k, c in self.columns.items()}
        return replace(self, columns=columns, positions=self.positions[chosen])

    def check_rounding(self, frame: Frame) -> None:
        """Refuse a column that the frame holds in too few digits."""
        stored = {
            name: column.to_numpy(getattr(dtype, "numpy_dtype", dtype))
            for name, column in self.columns.items()
            if (dtype := frame.column(name).dtype).kind == "f"
        }
        check_precision([*stored], [*stored.values()])

    def numbers(self, role: str) -> Floats:
        """Give a keyword's values in these rows. Weights must pass `check_weights`."""
        column = self.roles[role]
        column = plain(column if len(self) == self.total else column.iloc[self.positions])
        if not is_number(column):
            raise InputError(
                f"{role} must hold numbers or True and False, but is {column.dtype}, with values "
                f"such as {column.iloc[0]!r}. Convert it."
            )
        values = np.array(column, np.float64)
        if role in WEIGHTS:
            check_weights(role, values, self.positions)
        return values

    def refuse(self, wrong: Bools, name: str, values: Any, rule: str) -> None:
        """Raise if any row is `wrong`, with its value and its number in the frame."""
        refuse_rows(wrong, name, values, rule, self.positions)

    def expanded_codes(self, codes: Ints) -> Ints:
        """Spread codes over all rows of the frame, with 0 in those left out."""
        return np.nan_to_num(self.expanded(codes)).astype(int) if len(self) < self.total else codes

    def expanded(self, values: Any) -> Any:
        """Spread values over all rows of the frame, with NaN in those left out.

        Given these, `mle.fit` counts the dropped rows, and knows which they were.
        """
        if len(self) == self.total:
            return values
        if isinstance(values, SparseDesign):
            # Codes cannot be NaN, so a row that is left out repeats the first.
            places = np.zeros(self.total, int)
            places[self.positions] = np.arange(len(self))
            return values[places]
        whole = np.full((self.total, *values.shape[1:]), np.nan)
        whole[self.positions] = values
        return whole
