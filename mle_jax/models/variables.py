"""Whether an expression holds numbers or categories, as learned from the rows of the fit."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mle_jax.data import LARGEST_EXACT
from mle_jax.models.expressions import Expression
from mle_jax.models.frames import Series, absent, is_number, plain
from mle_jax.models.limits import check_size
from mle_jax.models.marked import Marked
from mle_jax.models.rows import FormulaRows
from mle_jax.models.text import check_is_categories
from mle_jax.results import Floats, InputError, listing

_SUM_TOLERANCE = 1e-9  # absolute: the rounding in a row of a basis that adds up to 1


@dataclass(frozen=True, eq=False)
class Variable:
    """An expression with the levels that it took.

    Attributes:
        levels: The categories that occurred, in order. None for numbers.
        is_ordered: Whether that order means something, and is not just alphabetical.
        is_repeatable: Whether a row alone gets the same value. From `I(x - x.mean())` it does not.
        width: The fewest columns that it adds to a design.
        spans_intercept: Whether it is a basis that adds up to 1 in each row, as `cr` is. Like
            categories, it then loses its first column beside an intercept.
    """

    expression: Expression
    levels: Any
    is_ordered: bool = False
    is_repeatable: bool = True
    width: int = 1
    spans_intercept: bool = False

    @staticmethod
    def learn(
        expression: Expression, rows: FormulaRows, as_levels: bool = False
    ) -> tuple["Variable", Any]:
        """The variable, and its value in these rows. With `as_levels`, numbers are categories."""
        check_size({expression.code: (width := expression.least_width(rows))}, len(rows))
        if width > len(rows):
            raise InputError(
                f"{expression.code} has at least {width:,} columns, which {len(rows):,} rows "
                "cannot determine. Lower its df or degree."
            )
        value = expression.evaluate(rows)
        variable = Variable(expression, *_levels(expression.code, value, rows, as_levels))
        if variable.levels is not None:
            variable = replace(variable, width=len(variable.levels) - 1)
        if expression.is_bare:
            return variable, value
        whole = variable._as_array(value, rows)
        for column in whole.T:
            check_finite(variable.name, column, rows)
        if (count := whole.shape[1]) > 1:
            spans = bool(abs(whole.sum(axis=1) - 1).max() < _SUM_TOLERANCE)
            variable = replace(variable, width=count - spans, spans_intercept=spans)
        return replace(variable, is_repeatable=variable._repeats(whole, rows)), value

    @property
    def name(self) -> str:
        return self.expression.code

    def values(self, rows: FormulaRows) -> Floats:
        """One finite number for each row. That of a category is its position in `levels`."""
        return self._checked(self.expression.evaluate(rows), rows)

    def for_matrix(self, value: Any, rows: FormulaRows) -> Any:
        """The expression's value, in the form that formulaic encodes."""
        import pandas as pd
        from formulaic import FactorValues
        from formulaic.transforms import C
        from formulaic.utils.cast import as_columns

        if self.spans_intercept:
            basis = as_columns(value)
            return FactorValues(
                basis, kind="numerical", spans_intercept=True, drop_field=next(iter(basis))
            )
        if self.levels is None:
            return value if _is_block(value) else self._checked(value, rows)
        mark = value if isinstance(value, Marked) else Marked(value)
        column = pd.Categorical.from_codes(self._checked(value, rows).astype(int), self.levels)
        return C(pd.Series(column), mark.contrasts, spans_intercept=mark.spans_intercept)

    def check_is_repeatable(self) -> None:
        if not self.is_repeatable:
            raise InputError(
                f"The value of {self.name} in one row depends on the other rows, so it would mean "
                "something else in new data. Use center(), scale() or fixed numbers, or make it "
                "a column of the frame, and fit again."
            )

    def _repeats(self, whole: Floats, rows: FormulaRows) -> bool:
        """Try the two extreme rows, which a rule that looks at other rows moves the most."""

        def alone(row: int) -> Floats:
            return self._as_array(self.expression.evaluate(one := rows[[row]]), one)

        try:
            return all(
                np.allclose(alone(row), whole[row], 0, 1e-9 * np.ptp(whole))
                for row in (int(whole[:, 0].argmin()), int(whole[:, 0].argmax()))
            )
        except InputError:
            return False

    def _as_array(self, value: Any, rows: FormulaRows) -> Floats:
        if isinstance(value, dict):
            return np.column_stack(list(value.values())).astype(np.float64)
        if _is_block(value):
            return np.asarray(value, np.float64)
        return self._checked(value, rows)[:, None]

    def _checked(self, value: Any, rows: FormulaRows) -> Floats:
        column = _column(self.name, value, rows)
        if self.levels is not None:
            codes, met = column.factorize()
            known = {level: code for code, level in enumerate(self.levels)}
            found = np.array([known.get(level, -1) for level in met], np.float64)[codes]
            rule = f"The model knows only the levels {listing(map(repr, self.levels))}."
            rows.refuse(found < 0, self.name, column, rule)
            return found
        if not is_number(column):
            raise InputError(
                f"{self.name} held numbers in the fit, but here it is {column.dtype}, with values "
                f"such as {column.iloc[0]!r}. Convert it."
            )
        check_finite(self.name, numbers := np.array(column, np.float64), rows)
        return numbers


def check_finite(name: str, values: Floats, rows: FormulaRows) -> None:
    rule = "It must be finite: change the formula, or correct or remove those rows."
    rows.refuse(~np.isfinite(values), name, values, rule)


def _is_block(value: Any) -> bool:
    """Whether it has several columns, as a spline basis does."""
    return isinstance(value, dict) or getattr(value, "ndim", 0) == 2


def _column(name: str, value: Any, rows: FormulaRows) -> Series:
    import pandas as pd

    data = value.data if isinstance(value, Marked) else value
    if np.shape(data) != (len(rows),):
        raise InputError(f"{name} must give one value for each row.")
    column = pd.Series(data)
    rule = "Its columns are complete there, so the formula made the gap. Change it, or those rows."
    rows.refuse(absent(column), name, column, rule)
    return plain(column)


def _levels(name: str, value: Any, rows: FormulaRows, as_levels: bool) -> tuple[Any, bool]:
    """The levels that occur, or None for numbers, and whether they have an order."""
    import pandas as pd

    if _is_block(value) and not as_levels:
        return None, False
    column, is_marked = _column(name, value, rows), isinstance(value, Marked)
    if not (is_marked or isinstance(column.dtype, pd.CategoricalDtype)):
        if not is_number(column):
            check_is_categories(name, column, rows)
        elif not as_levels:
            return None, False
    found = pd.Categorical(column).remove_unused_categories()
    if is_marked and value.levels is not None:
        listed = pd.Index(value.levels).unique()
        rule = f"It is not among the levels {listing(map(repr, listed))}."
        rows.refuse(~column.isin(listed).to_numpy(), name, column, rule)
        return _tidy(listed[listed.isin(found.categories)]), True
    return _tidy(found.categories), found.ordered or is_number(found.categories)


def _tidy(levels: Any) -> Any:
    """Whole numbers print without a decimal point."""
    is_whole = levels.dtype.kind == "f" and all(
        x.is_integer() and abs(x) <= LARGEST_EXACT for x in levels
    )
    return levels.astype(np.int64) if is_whole else levels
