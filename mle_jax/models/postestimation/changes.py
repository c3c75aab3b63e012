"""What happens to a formula's variables when one column changes, or is set to a level."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mle_jax.data import FormulaRows, Series, is_number, plain
from mle_jax.formula.encoding.text import MOST_LEVELS
from mle_jax.formula.encoding.variables import Value, Variable, as_array, tidy
from mle_jax.formula.matrices import Matrix
from mle_jax.results import Floats, InputError

# The value of each variable of each matrix.
Values: TypeAlias = list[dict[str, Value]]

# The steps of differences, in a column's standard deviations. A design is linear in each of its
# variables, so its step can be long.
_STEP_OF_COLUMN, _STEP_OF_DESIGN = 1e-6, 1e-2
# Neighbouring differences that differ by more than this share show no single derivative.
_CURVED = 0.02
_BESIDE_A_CODE = 0.25  # any shift that reaches no other whole number


class Slope(NamedTuple):
    """The variables half a `step` of a column either way, to first order."""

    name: str
    behind: Values
    ahead: Values
    step: float


class Contrasts(NamedTuple):
    """The variables at each level of a factor, from its reference on."""

    name: str
    levels: Iterator[tuple[Any, Values]]


def with_columns(rows: FormulaRows, settings: Mapping[str, Any]) -> FormulaRows:
    """The rows with some columns replaced, each by an array or by one value for all rows."""
    given = {name: column_like(rows.columns[name], v, len(rows)) for name, v in settings.items()}
    return replace(rows, columns=rows.columns | given)


def column_like(column: Series, values: Any, count: int) -> Series:
    """Values in place of a column. A categorical stays one, as a formula may use its order."""
    import pandas as pd

    given, dtype = pd.Series(values, range(count)), column.dtype
    is_category = isinstance(dtype, pd.CategoricalDtype) and given.isin(dtype.categories).all()
    return given.astype(dtype) if is_category else plain(given)


@dataclass(frozen=True, eq=False)
class Changes:
    """The ways in which the variables of some matrices can change, in some rows.

    Attributes:
        original: The changes in the rows that decide what kind each variable is, if not these.
            They are the fit's own rows, or these before `at` set some columns.
    """

    matrices: list[Matrix]
    rows: FormulaRows
    original: "Changes | None" = None
    _known: dict[tuple[str, str], Any] = field(default_factory=dict)

    def at(self, settings: Mapping[str, Any]) -> "Changes":
        """The changes in these rows once some columns are set."""
        if not settings:
            return self
        return Changes(self.matrices, with_columns(self.rows, settings), self.original or self)

    @cached_property
    def values(self) -> Values:
        return [matrix.values(self.rows) for matrix in self.matrices]

    @cached_property
    def declared(self) -> dict[str, list[Any]]:
        """The levels of each boolean and each factor of the formula, with its reference first."""
        declared = {name: [False, True] for name, c in self.rows.columns.items() if c.dtype == bool}
        for variable, value in self._variables():
            if variable.levels is not None and variable.expression.is_column:
                levels, base = variable.levels.tolist(), getattr(value.mark.contrasts, "base", None)
                declared[variable.expression.columns[0]] = sorted(levels, key=lambda x: x != base)
        return declared

    @cached_property
    def categories(self) -> dict[str, list[Any]]:
        """The `declared` levels, and those of categories in code, as g in I((g == "b") * x)."""
        if self.original:
            return self.original.categories
        columns = self.rows.columns
        read = dict.fromkeys(n for each, _ in self._variables() for n in each.expression.columns)
        return self.declared | {
            name: tidy(columns[name].factorize(sort=True)[1]).tolist()
            for name in read
            if name not in self.declared and (not is_number(columns[name]) or self._is_code(name))
        }

    @cached_property
    def factors(self) -> set[str]:
        """The categories that need contrasts. I(g == "b") alone has a contrast of its own."""
        if self.original:
            return self.original.factors
        smooth = (each for each, _ in self._variables() if not self._is_flat(each))
        read = {name for each in smooth for name in each.expression.columns}
        return self.declared.keys() | (self.categories.keys() & read)

    @cached_property
    def steps(self) -> dict[str, Variable]:
        """Variables such as I(age > 60) and np.round(age), which are flat between their steps."""
        if self.original:
            return self.original.steps
        return {
            each.name: each
            for each, _ in self._variables()
            if not self.factors >= set(each.expression.columns) and self._is_flat(each)
        }

    @property
    def names(self) -> list[str]:
        """The columns and steps that have an effect, in the order of the formula."""
        names = []
        for variable, _ in self._variables():
            is_step = variable.name in self.steps
            names += [variable.name] * is_step
            for name in variable.expression.columns:
                is_smooth = not is_step and self._is_number(name)
                names += [name] * (name in self.factors or is_smooth)
        return list(dict.fromkeys(names))

    def of(self, name: str) -> Slope | Contrasts:
        """The change whose effect is reported for one of the `names`."""
        if name in self.categories:
            self._check_has_contrasts(name)
            return Contrasts(name, ((x, self._at_level(name, x)) for x in self.categories[name]))
        if name not in self.steps:
            return self._slope(name)
        levels = self.steps[name].levels
        numbers = next(
            values[name].numbers for values in (self.original or self).values if name in values
        )

        def given(numbers: Any) -> Values:
            numbers = np.broadcast_to(numbers, len(self.rows))
            return [
                values | {name: values[name]._replace(numbers=numbers)}
                if name in values
                else values
                for values in self.values
            ]

        if levels is None and not np.isin(numbers, (0, 1)).all():
            numbers = next(values[name].numbers for values in self.values if name in values)
            return Slope(name, given(numbers - 0.5), given(numbers + 0.5), 1.0)
        listed = [0, 1] if levels is None else levels.tolist()
        return Contrasts(name, ((level, given(code)) for code, level in enumerate(listed)))

    def _is_number(self, name: str) -> bool:
        return name not in self.categories

    def _is_flat(self, variable: Variable) -> bool:
        """Whether a variable has a derivative of 0 in every number that it reads."""
        names = filter(self._is_number, variable.expression.columns)
        return variable.levels is not None or not (
            variable.width > 1 or any(np.any(self._derivative(variable, name)) for name in names)
        )

    def _is_code(self, name: str) -> bool:
        """Whether whole numbers are only compared for equality, as in I((site == 2) * x)."""
        rows = self.rows
        readers = [each for each, _ in self._variables() if name in each.expression.columns]
        column = rows.columns[name].to_numpy(np.float64)
        if any(each.expression.is_bare for each in readers) or (column % 1).any():
            return False

        def values(shift: float) -> Floats:
            moved = with_columns(rows, {name: column + shift})
            return np.hstack([as_array(each.value(moved).numbers) for each in readers])

        try:
            below = values(-_BESIDE_A_CODE)
            return (below == values(_BESIDE_A_CODE)).all() and (below != values(0.0)).any()
        except InputError:
            return False

    def _check_has_contrasts(self, name: str) -> None:
        """Refuse a category inside code that has one level, or too many."""
        if name in (self.original or self).declared:
            return
        count, code = (
            len(self.categories[name]),
            next(each.name for each, _ in self._variables() if name in each.expression.columns),
        )
        if count < 2:
            raise InputError(
                f"{code} reads the category {name}, which has one value in these rows, and the fit "
                "knows no other. Pass a frame with all of its levels, or name the other variables."
            )
        if count > MOST_LEVELS or self.rows.columns[name].dtype.kind == "c":
            raise InputError(
                f"{code} reads {name}, which has no derivative, and {count:,} values are too many "
                "for contrasts. Name the other variables, or make the part of the term that reads "
                f"{name} a column of the frame."
            )

    def _variables(self) -> Iterator[tuple[Variable, Any]]:
        for matrix, values in zip(self.matrices, self.values, strict=True):
            yield from ((each, values[code]) for code, each in matrix.variables.items())

    def _changed(self, name: str, change: Any) -> Values:
        """The values, with `change(variable, value)` for each variable that reads a column."""
        return [
            {
                code: change(each, values[code])
                if name in each.expression.columns
                else values[code]
                for code, each in matrix.variables.items()
            }
            for matrix, values in zip(self.matrices, self.values, strict=True)
        ]

    @cached_property
    def _first_row(self) -> FormulaRows:
        return self.rows[[0]]

    def _at_level(self, name: str, level: Any) -> Values:
        """The values with a column set to one level in every row."""

        def change(variable: Variable, _: Value) -> Value:
            if not variable.expression.is_column:
                return variable.value(with_columns(self.rows, {name: level}))
            one = variable.value(with_columns(self._first_row, {name: level}))
            return one._replace(numbers=np.repeat(one.numbers, len(self.rows)))

        return self._changed(name, change)

    def _slope(self, name: str) -> Slope:
        step = _STEP_OF_DESIGN * _scale(self.rows.columns[name].to_numpy(np.float64))

        def derivative(variable: Variable, _: Value) -> Value:
            if variable.name in self.steps:
                return Value(None)
            rule = f"{variable.name} has no derivative there. Name the other variables, or use at=."
            is_infinite = np.isinf(slope := self._derivative(variable, name))
            if is_infinite.any():
                self.rows.refuse(is_infinite.any(axis=1), name, self.rows.columns[name], rule)
            return Value(slope)

        derivatives = self._changed(name, derivative)

        def moved(by: float) -> Values:
            return [
                {
                    code: value
                    if slopes[code] is value or slopes[code].numbers is None
                    else Value(as_array(value.numbers) + by * slopes[code].numbers)
                    for code, value in values.items()
                }
                for values, slopes in zip(self.values, derivatives, strict=True)
            ]

        return Slope(name, moved(-step / 2), moved(step / 2), step)

    def _derivative(self, variable: Variable, name: str) -> Any:
        if (key := (variable.name, name)) not in self._known:
            is_bare = variable.expression.is_bare
            self._known[key] = 1.0 if is_bare else _by_differences(variable, self.rows, name)
        return self._known[key]


def _scale(column: Floats) -> float:
    """A column's standard deviation, or its size if it is constant."""
    return float(column.std() if np.ptp(column) else abs(column[0]) or 1.0)


def _by_differences(variable: Variable, rows: FormulaRows, name: str) -> Floats:
    """The smaller of two differences beside each value, of which a jump can spoil only one."""
    scale = _scale(column := rows.columns[name].to_numpy(np.float64))
    # Steps stay inside a spline's knots, and are short where a logarithm is steep.
    sizes = column.clip(_STEP_OF_COLUMN * scale, scale) if column.min() > 0 else scale
    sizes = np.maximum(_STEP_OF_COLUMN * sizes, 16 * np.spacing(abs(column)))
    inward = np.where(column > (column.min() + column.max()) / 2, -sizes, sizes)

    def beside(steps: Floats) -> tuple[Floats, Floats]:
        places = column + np.outer([1, 2, 3], steps)
        values = (variable.value(with_columns(rows, {name: x})).numbers for x in places)
        return places[..., None], np.array(list(map(as_array, values)))

    try:
        places, values = beside(inward)
    except InputError:
        places, values = beside(-inward)
    first, second = np.diff(values, axis=0) / np.diff(places, axis=0)
    slope = np.where(abs(first) < abs(second), first, second)
    # A slope is infinite, as a root's is at 0, if it is steep and changes even over these steps.
    is_steep = abs(slope) * scale > 2 * np.ptp(values[0], axis=0)
    return np.where(is_steep & (abs(first - second) > _CURVED * abs(slope)), np.inf, slope)
