"""Whether an expression holds numbers or categories, as learned from the rows of the fit."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from mle_jax.data import LARGEST_EXACT, FormulaRows, Index, Series, absent, is_number, plain
from mle_jax.formula.encoding.text import as_categories
from mle_jax.formula.evaluation.expressions import Expression
from mle_jax.formula.evaluation.marked import Marked, as_marked
from mle_jax.formula.limits import check_size
from mle_jax.results import Floats, InputError, Ints, listing

# A row of a basis whose sum is within this of 1 differs from it only by rounding.
_SUM_TOLERANCE = 1e-9
# A row alone may differ from its value among all rows by this share of the range, from rounding.
_REPEAT_TOLERANCE = 1e-9


class Value(NamedTuple):
    """A variable's value in some rows.

    Attributes:
        numbers: Finite numbers, the columns of a basis, or the codes of categories.
        mark: How to contrast the categories, or None for numbers.
    """

    numbers: Any
    mark: Marked | None = None


@dataclass(frozen=True, eq=False)
class Variable:
    """An expression with the levels that it took.

    Attributes:
        levels: The categories that occurred, in order, or None if it holds numbers.
        is_ordered: Whether that order means something, and is not just alphabetical.
        is_repeatable: Whether a row alone gets the same value, unlike in `I(x - x.mean())`.
        width: The fewest columns that it adds to a design.
        spans_intercept: Whether it is a basis that adds up to 1 in each row, as `cr` is. Like
            categories, it then loses its first column beside an intercept.
    """

    expression: Expression
    levels: Index
    is_ordered: bool = False
    is_repeatable: bool = True
    width: int = 1
    spans_intercept: bool = False

    @staticmethod
    def learn(
        expression: Expression, rows: FormulaRows, as_levels: bool = False
    ) -> tuple["Variable", Value]:
        """Learn the variable from these rows, and give its value in them.

        With `as_levels`, numbers count as categories.
        """
        check_size({expression.code: (width := expression.least_width(rows))}, len(rows))
        if width > len(rows):
            raise InputError(
                f"{expression.code} has at least {width:,} columns, which {len(rows):,} rows "
                "cannot determine. Lower its df or degree."
            )
        raw = _evaluated(expression, rows)
        if _is_block(raw) and not as_levels:
            variable, value = Variable(expression, None), Value(raw)
        else:
            column = _column(expression, raw, rows)
            levels, is_ordered, codes = _levels(expression.code, raw, column, rows, as_levels)
            variable = Variable(expression, levels, is_ordered)
            if levels is None:
                value = variable._numbers(column, rows)
            else:
                variable = replace(variable, width=len(levels) - 1)
                value = Value(codes, as_marked(raw))
        if expression.is_bare:
            return variable, value
        whole = as_array(value.numbers)
        for each in whole.T:
            check_finite(variable.name, each, rows)
        if (count := whole.shape[1]) > 1:
            spans = bool(abs(whole.sum(axis=1) - 1).max() < _SUM_TOLERANCE)
            variable = replace(variable, width=count - spans, spans_intercept=spans)
        is_repeatable = expression.only_marks or variable._repeats(whole, rows)
        return replace(variable, is_repeatable=is_repeatable), value

    @property
    def name(self) -> str:
        return self.expression.code

    def values(self, rows: FormulaRows) -> Floats:
        """Give one finite number for each row. A category gets its position in `levels`."""
        raw = _evaluated(self.expression, rows)
        return np.asarray(self._of_column(raw, rows).numbers, np.float64)

    def value(self, rows: FormulaRows) -> Value:
        """Evaluate it in some rows, and check the result against what the fit learned."""
        raw = _evaluated(self.expression, rows)
        return Value(raw) if self.levels is None and _is_block(raw) else self._of_column(raw, rows)

    def check_is_repeatable(self) -> None:
        if not self.is_repeatable:
            raise InputError(
                f"The value of {self.name} in one row depends on the other rows, so it would mean "
                "something else in new data. Use center(), scale() or fixed numbers, or make it "
                "a column of the frame, and fit again."
            )

    def _repeats(self, whole: Floats, rows: FormulaRows) -> bool:
        """Whether a row alone gets the same value as among all rows.

        The two extreme rows are tried, since a rule that looks at other rows moves them the most.
        """

        def alone(row: int) -> Floats:
            return as_array(self.value(rows[[row]]).numbers)

        try:
            return all(
                np.allclose(alone(row), whole[row], 0, _REPEAT_TOLERANCE * np.ptp(whole))
                for row in (int(whole[:, 0].argmin()), int(whole[:, 0].argmax()))
            )
        except InputError:
            return False

    def _of_column(self, raw: Any, rows: FormulaRows) -> Value:
        column = _column(self.expression, raw, rows)
        if self.levels is None:
            return self._numbers(column, rows)
        codes, met = column.factorize()
        known = {level: code for code, level in enumerate(comparable(self.levels))}
        codes = np.array([known.get(level, -1) for level in comparable(met)])[codes]
        if codes.min() < 0:
            rule = f"The model knows only the levels {listing(map(repr, self.levels))}."
            rows.refuse(codes < 0, self.name, column, rule)
        return Value(codes, as_marked(raw))

    def _numbers(self, column: Series, rows: FormulaRows) -> Value:
        if not is_number(column):
            raise InputError(
                f"{self.name} held numbers in the fit, but here it is {column.dtype}, with values "
                f"such as {column.iloc[0]!r}. Convert it."
            )
        check_finite(self.name, numbers := column.to_numpy(np.float64), rows)
        return Value(numbers)


def _evaluated(expression: Expression, rows: FormulaRows) -> Any:
    """Evaluate an expression, and refuse a complex result. It may read complex columns."""
    if any(rows.columns[name].dtype.kind == "c" for name in expression.columns):
        with warnings.catch_warnings():
            # A spline would otherwise drop the imaginary part.
            warnings.simplefilter("error", np.exceptions.ComplexWarning)
            value = expression.evaluate(rows)
    else:
        value = expression.evaluate(rows)
    parts = value.values() if isinstance(value, dict) else [as_marked(value).data]
    if any(getattr(getattr(part, "dtype", None), "kind", "") == "c" for part in parts):
        name = expression.columns[0]
        raise InputError(
            f"{expression.code} holds complex numbers, and a formula needs real ones. Write "
            f"np.real({name}), np.imag({name}), np.abs({name}) or np.angle({name})."
        )
    return value


def as_array(numbers: Any) -> Floats:
    """Give one array, or the several columns of a basis, as a matrix of floats."""
    if isinstance(numbers, dict):
        return np.column_stack(list(numbers.values())).astype(np.float64)
    return np.asarray(numbers, np.float64).reshape(len(numbers), -1)


def check_finite(name: str, values: Floats, rows: FormulaRows) -> None:
    rule = "It must be finite: change the formula, or correct or remove those rows."
    if not (is_finite := np.isfinite(values)).all():
        rows.refuse(~is_finite, name, values, rule)


def _is_block(value: Any) -> bool:
    """Whether it has several columns, as a spline basis does."""
    return isinstance(value, dict) or getattr(value, "ndim", 0) == 2


def _column(expression: Expression, value: Any, rows: FormulaRows) -> Series:
    """Check that an expression's value is one complete column, as a bare column already is."""
    import pandas as pd

    if expression.is_bare:
        return value
    name, data = expression.code, as_marked(value).data
    if np.shape(data) != (len(rows),):
        raise InputError(f"{name} must give one value for each row.")
    column = pd.Series(data)
    rule = "Its columns are complete there, so the formula made the gap. Change it, or those rows."
    rows.refuse(absent(name, column), name, column, rule)
    return plain(column)


def _levels(
    name: str, value: Any, column: Series, rows: FormulaRows, as_levels: bool
) -> tuple["Index | None", bool, Ints | None]:
    """Give the levels that occur, whether they are ordered, and the codes. Numbers have none."""
    import pandas as pd

    is_marked = isinstance(value, Marked)
    if not (is_marked or as_levels) and is_number(column):
        return None, False, None
    if not (is_marked or is_number(column) or isinstance(column.dtype, pd.CategoricalDtype)):
        codes, levels = as_categories(name, column, rows)
        return levels, False, codes
    categorical = pd.Categorical(column)
    codes, levels = categorical.codes.astype(int), categorical.categories
    is_met = np.bincount(codes, minlength=len(levels)) > 0
    if is_marked and value.levels is not None:
        listed = pd.Index(value.levels).unique()
        rule = f"It is not among the levels {listing(map(repr, listed))}."
        rows.refuse(~levels.isin(listed)[codes], name, column, rule)
        listed = listed[listed.isin(levels[is_met])]
        places = {level: code for code, level in enumerate(listed)}
        return tidy(listed), True, np.array([places.get(level, -1) for level in levels])[codes]
    codes = codes if is_met.all() else (np.cumsum(is_met) - 1)[codes]
    return tidy(levels[is_met]), categorical.ordered or is_number(levels), codes


def tidy(levels: Index) -> Index:
    """Turn levels that are whole floats into integers, which print without a decimal point."""
    if levels.dtype.kind != "f":
        return levels
    values = levels.to_numpy()
    is_whole = (values == values.round()) & (abs(values) <= LARGEST_EXACT)
    return levels.astype(np.int64) if is_whole.all() else levels


def comparable(levels: Index) -> Index:
    """Turn dates into timestamps, so that they match however a library has read them."""
    return levels.astype("datetime64[s]") if levels.inferred_type == "date" else levels
