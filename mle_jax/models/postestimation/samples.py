"""The rows that effects and residuals are taken over: a fit's own, or those of another frame."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mle_jax.data import WEIGHTS, FormulaRows, Frame, SparseDesign, absent, check_total
from mle_jax.formula.encoding.text import check_labels
from mle_jax.inference import Handle
from mle_jax.models.families.linking import Tree
from mle_jax.results import Bools, Floats, InputError, Ints


def weights_of(rows: FormulaRows) -> Floats:
    """The product of all kinds of weights in each row."""
    product = np.ones(len(rows))
    for role in rows.roles.keys() & WEIGHTS:
        product *= rows.numbers(role)
    return product


@dataclass(frozen=True, eq=False)
class Sample:
    """A frame, its usable rows, and their data."""

    frame: Frame
    rows: FormulaRows
    data: Tree

    def __getitem__(self, chosen: Bools | Ints) -> "Sample":
        data = {key: column[chosen] for key, column in self.data.items()}
        return Sample(self.frame, self.rows[chosen], data)

    @cached_property
    def weights(self) -> Floats:
        return weights_of(self.rows)

    def shares(self, rows: Ints | slice) -> Floats:
        """The weights of some rows, as parts of their total."""
        weights = self.weights[rows]
        check_total(weights.sum(), weights @ weights, " in the rows to average over")
        return weights / weights.sum()

    def groups(
        self, by: str | Sequence[str] | None
    ) -> tuple[list[str], dict[tuple[Any, ...], Any]]:
        """The columns that `by` names, and the rows of each combination of their values."""
        import pandas as pd

        if by is None:
            return [], {(): slice(None)}
        names = [by] if isinstance(by, str) else list(by)
        if not (names and all(isinstance(name, str) for name in names)):
            raise InputError("by must name a column or several. Put the labels in the frame.")
        columns = {name: self.frame.column(name).iloc[self.rows.positions] for name in names}
        for name, column in columns.items():
            self.rows.refuse(
                absent(name, column), name, column, "Fill it in, or leave those rows out."
            )
            check_labels(name, column, self.rows)
        members = pd.DataFrame(columns).groupby(names, observed=True).indices
        return names, {key if names[1:] else (key,): rows for key, rows in members.items()}

    def repeated(self, most: int) -> "Sample":
        """An unweighted sample of at most `most` rows, each about as often as it counts."""
        if (self.weights < 0).any():
            raise InputError(
                "A row of negative weight cannot be drawn as a point. Use a histogram of "
                "fit.residuals() with those weights."
            )
        rows, totals = self.rows, self.weights.cumsum()
        count = rows.numbers("freq_weights").sum() if "freq_weights" in rows.roles else len(rows)
        count = int(min(max(count, len(rows)), most))
        chosen = np.searchsorted(totals, (np.arange(count) + 0.5) * totals[-1] / count)
        roles = {role: column for role, column in rows.roles.items() if role not in WEIGHTS}
        return replace(self, rows=replace(rows, roles=roles))[chosen]

    def check_is_fitted(self, handle: Handle, matrices: Collection[str]) -> None:
        """Refuse a frame that has changed since the fit, which keeps no copy of it."""
        term, ramp = handle.model.terms[0], np.sqrt(np.arange(1.0, len(self.rows) + 1))
        for field, column in zip(term.schema.fields, term.data.held.columns, strict=True):
            if field.path[0] in self.data.keys() & {*matrices, "y"}:
                then, now = (
                    ramp @ SparseDesign.of(x if x.ndim > 1 else x[:, None]).map(abs)
                    for x in (column, self.data[field.path[0]])
                )
                if not np.allclose(then, now, rtol=1e-9, atol=0):
                    raise InputError(
                        "The frame has changed since this fit was made. Fit again, or pass the "
                        "frame that you mean."
                    )
