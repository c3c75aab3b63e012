"""`design`: a formula's columns, for a log-density of your own."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from mle_jax.formula.encoding.variables import Variable
from mle_jax.formula.formula_rows import FormulaRows
from mle_jax.formula.frames import Frame
from mle_jax.formula.matrices import Formula, Matrix
from mle_jax.results import Floats, InputError


@dataclass(frozen=True, eq=False, repr=False)
class Design:
    """A formula's columns. The arrays have one row for each row of the frame.

    Attributes:
        x: The design matrix.
        y: The response, or None if the formula has none. A category is its place in `levels`.
        names: The names of the columns of `x`, to pass as `labels`.
        levels: The categories of the response, or None if it holds numbers.
    """

    x: Floats
    y: Floats | None
    names: tuple[str, ...]
    levels: tuple[Any, ...] | None
    _formula: Formula
    _matrix: Matrix
    _missing: str

    @property
    def data(self) -> dict[str, Floats]:
        """`x` and any `y`, to pass to `mle.fit`."""
        return {"x": self.x} if self.y is None else {"x": self.x, "y": self.y}

    def matrix(self, frame: Any) -> Floats:
        """`x` for new rows, with the levels, centres and knots of the first frame."""
        rows = FormulaRows.of(
            Frame(frame), self._formula.columns(with_response=False), {}, self._missing
        )
        for variable in self._matrix.variables.values():
            variable.check_is_repeatable()
        return np.ascontiguousarray(rows.expanded(self._matrix.apply(rows)))

    def __repr__(self) -> str:
        return f"Design({len(self.x):,} rows, names={self.names})"


def design(formula: str, frame: Any, *, missing: Literal["raise", "drop"] = "raise") -> Design:
    """The named columns that `mle.models` would fit.

    Args:
        formula: Such as "y ~ age + C(site)", or a right side alone.
        frame: A pandas, polars or pyarrow table, or a dict of columns.
        missing: With "drop", incomplete rows do not count towards levels and transforms, and are
            NaN throughout. They keep their place, so that weights and other designs still line
            up: pass `missing="drop"` to `mle.fit` as well.
    """
    table = Frame(frame)
    parsed = Formula.parse(formula, table)
    if len(parsed.parts) > 1:
        raise InputError(f"{formula!r} has several parts. Call design once for each.")
    rows = FormulaRows.of(table, parsed.columns(), {}, missing)
    rows.check_rounding(table)
    y = levels = None
    if parsed.response:
        response, _ = Variable.learn(parsed.response, rows)
        y = np.array(rows.expanded(response.values(rows)))
        levels = None if response.levels is None else tuple(response.levels)
    matrix, x = Matrix.learn(parsed, 0, rows, as_dummies=True)
    return Design(
        np.ascontiguousarray(rows.expanded(x)), y, matrix.names, levels, parsed, matrix, missing
    )
