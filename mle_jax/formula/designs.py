"""`design`: a formula's columns, for a log-density of your own."""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from mle_jax.data import FormulaRows, Frame
from mle_jax.formula.encoding.variables import Variable
from mle_jax.formula.matrices import Formula, Matrix
from mle_jax.formula.recipes import from_pickle, matrix_codec, pickled_scopes
from mle_jax.formula.smooth_terms import calls_smooth
from mle_jax.released import Pickled
from mle_jax.results import Floats, InputError


@dataclass(frozen=True, eq=False, repr=False)
class Design(Pickled):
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
    _matrix: Matrix
    _missing: str
    _KIND = "design"

    @property
    def data(self) -> dict[str, Floats]:
        """`x` and any `y`, to pass to `mle.fit`."""
        return {"x": self.x} if self.y is None else {"x": self.x, "y": self.y}

    def matrix(self, frame: Any) -> Floats:
        """The design matrix of new rows, with the levels, centres and knots of the first frame.

        Args:
            frame: A table with the columns that the formula's right side uses.

        Returns:
            An array with a row for each row of the frame, and the columns of `x`.

        Examples:
            >>> design = mle.design("center(x)", {"x": [1, 2, 3]})
            >>> design.matrix({"x": [10]})  # the centre is still 2
            array([[1., 8.]])
        """
        variables = self._matrix.variables.values()
        columns = dict.fromkeys(name for each in variables for name in each.expression.columns)
        rows = FormulaRows.of(Frame(frame), list(columns), {}, self._missing)
        for variable in variables:
            variable.check_is_repeatable()
        return np.ascontiguousarray(rows.expanded(self._matrix.apply(rows)))

    def _packed(self) -> dict[str, Any]:
        return {
            "x": self.x,
            "y": self.y,
            "levels": self.levels,
            "missing": self._missing,
            "matrix": matrix_codec(from_pickle({})).in_pickle.write(self._matrix),
            "scopes": pickled_scopes(self._matrix.variables.values()),
        }

    @classmethod
    def _unpacked(cls, stored: dict[str, Any]) -> "Design":
        matrix = matrix_codec(from_pickle(stored["scopes"])).in_pickle.read(stored["matrix"])
        return cls(
            stored["x"], stored["y"], matrix.names, stored["levels"], matrix, stored["missing"]
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> "Design":
        # Unlike the arrays of a fit, these can be written to.
        return replace(self, x=deepcopy(self.x, memo), y=deepcopy(self.y, memo))

    def __repr__(self) -> str:
        return f"Design({len(self.x):,} rows, names={self.names})"


def design(formula: str, frame: Any, *, missing: Literal["raise", "drop"] = "raise") -> Design:
    """Build the named columns that `mle.models` would fit, for a log-density of your own.

    Args:
        formula: A formula such as "y ~ age + C(site)", or a right side alone.
        frame: A pandas, polars or pyarrow table, or a dict of columns.
        missing: With "drop", incomplete rows do not count towards levels and transforms, and are
            NaN throughout. They keep their place, so that weights and other designs still line
            up: pass `missing="drop"` to `mle.fit` as well.

    Returns:
        A `Design`, with the matrix `x`, the response `y` and the columns' `names`.

    Examples:
        >>> design = mle.design("y ~ g", {"y": [1, 2, 4], "g": ["a", "a", "b"]})
        >>> design.names
        ('Intercept', 'g[T.b]')
        >>> design.x.tolist()
        [[1.0, 0.0], [1.0, 0.0], [1.0, 1.0]]
    """
    table = Frame(frame)
    parsed = Formula.parse(formula, table)
    if len(parsed.parts) > 1:
        raise InputError(f"{formula!r} has several parts. Call design once for each.")
    if parsed.random:
        raise InputError(
            f"{formula!r} has a random term, which makes no columns. Leave it out here, and give "
            "your density its effects with mle.mixed."
        )
    if any(map(calls_smooth, parsed.expressions.values())):
        raise InputError(
            f"{formula!r} has a smooth term, whose penalty only mle.models fits. For the columns "
            "of a spline, write cr(x, df=5)."
        )
    rows = FormulaRows.of(table, parsed.columns(), {}, missing)
    rows.check_rounding(table)
    y = levels = None
    if parsed.response:
        response, _ = Variable.learn(parsed.response, rows)
        y = np.array(rows.expanded(response.values(rows)))
        levels = None if response.levels is None else tuple(response.levels)
    matrix, x = Matrix.learn(parsed, 0, rows, as_dummies=True)
    return Design(np.ascontiguousarray(rows.expanded(x)), y, matrix.names, levels, matrix, missing)
