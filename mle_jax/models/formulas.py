"""From a formula to a response and design matrices. formulaic parses it and builds the columns."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mle_jax.models.expressions import Expression, callers_scope
from mle_jax.models.frames import Frame
from mle_jax.models.rows import Rows
from mle_jax.models.variables import Variable, check_finite, columns_of
from mle_jax.results import Floats, InputError

_MOST_COLUMNS = 2_000
_MOST_CELLS = 500_000_000


@dataclass(frozen=True, eq=False)
class Formula:
    """A parsed formula, with its names looked up.

    Attributes:
        response: What stands left of `~`, if anything.
        parts: The terms of each part of the right side, between `|`.
        expressions: The pieces of those terms, by their code.
    """

    response: Expression | None
    parts: tuple[Any, ...]
    expressions: dict[str, Expression]

    @staticmethod
    def parse(text: str, frame: Frame, roles: Collection[Any] = ()) -> "Formula":
        """`.` stands for every column but the response and those named in `roles`."""
        import formulaic

        if not isinstance(text, str):
            raise InputError(f"The formula must be text, such as 'y ~ x'; got {text!r:.60}.")
        taken = [role for role in roles if isinstance(role, str)]
        context = {"__formulaic_variables_available__": [n for n in frame.names if n not in taken]}
        try:
            parsed = formulaic.Formula.from_spec(text, context=context)
        except (formulaic.errors.FormulaicError, SyntaxError) as error:
            reason = str(error).partition("\n")[0]
            raise InputError(f"Cannot read the formula {text!r}. {reason}") from None
        left, right = getattr(parsed, "lhs", None), getattr(parsed, "rhs", parsed)
        parts = (right,) if isinstance(right, formulaic.SimpleFormula) else tuple(right)
        scope, response = callers_scope(), None
        if left is not None:
            if isinstance(left, tuple) or len(left) != 1 or len(left[0].factors) != 1:
                raise InputError(f"{text!r} must have one response. Put arithmetic inside I(...).")
            response = Expression.of(left[0].factors[0], frame, scope)
        factors = [factor for part in parts for term in part for factor in _varying(term)]
        return Formula(response, parts, {f.expr: Expression.of(f, frame, scope) for f in factors})

    def columns(self, with_response: bool = True) -> list[str]:
        response = [self.response] if with_response and self.response else []
        expressions = [*response, *self.expressions.values()]
        return list(dict.fromkeys(name for each in expressions for name in each.columns))


@dataclass(frozen=True, eq=False)
class Matrix:
    """The recipe for one design matrix, which gives new rows the same columns.

    Attributes:
        terms: formulaic's terms, changed to look up values that are already evaluated.
        variables: What gives those values.
        names: The names of the columns.
    """

    terms: Any
    variables: dict[str, Variable]
    names: tuple[str, ...] = ()

    @staticmethod
    def learn(formula: Formula, part: int, rows: Rows) -> tuple["Matrix", Floats]:
        """The recipe, and the matrix of these rows. A part that is left out is an intercept."""
        from formulaic import SimpleFormula
        from formulaic.parser.types import Factor, Term

        written = formula.parts[part] if part < len(formula.parts) else SimpleFormula.from_spec("1")
        codes = dict.fromkeys(factor.expr for term in written for factor in _varying(term))
        variables = {code: Variable.learn(formula.expressions[code], rows) for code in codes}
        lookups = {code: Factor(code, eval_method="lookup") for code in codes}
        terms = [
            Term([lookups.get(factor.expr, factor) for factor in term.factors]) for term in written
        ]
        matrix = Matrix(SimpleFormula(terms), variables)
        names, values = matrix._build(rows)
        for variable in variables.values():
            if variable.levels is not None and len(variable.levels) < 2:
                raise InputError(
                    f"{variable.name} is {variable.levels.tolist()[0]!r} in every row in use. "
                    "Take it out of the formula."
                )
        return replace(matrix, names=names), values

    def apply(self, rows: Rows) -> Floats:
        for variable in self.variables.values():
            variable.check_is_repeatable()
        return self._build(rows)[1]

    def _build(self, rows: Rows) -> tuple[tuple[str, ...], Floats]:
        import formulaic
        import pandas as pd

        values = {code: variable.for_matrix(rows) for code, variable in self.variables.items()}
        self._check_size(values, len(rows))
        try:
            with np.errstate(all="ignore"):
                built = self.terms.get_model_matrix(
                    pd.DataFrame(index=range(len(rows))), values, output="numpy", na_action="ignore"
                )
        except (formulaic.errors.FormulaicError, ValueError, TypeError) as error:
            raise InputError(f"Cannot build the columns of {self.terms}. {error}") from error
        names, matrix = built.model_spec.column_names, np.asarray(built, np.float64)
        for column in np.flatnonzero(~np.isfinite(matrix).all(axis=0)):
            check_finite(names[column], matrix[:, column], rows)
        return tuple(names), matrix

    def _check_size(self, values: dict[str, Any], n_rows: int) -> None:
        def width(code: str) -> int:
            levels = self.variables[code].levels
            return len(columns_of(values[code])) if levels is None else len(levels) - 1

        widths = {term: math.prod(width(f.expr) for f in _varying(term)) for term in self.terms}
        total = sum(widths.values())
        if total > _MOST_COLUMNS or total * n_rows > _MOST_CELLS:
            widest = max(widths, key=widths.__getitem__)
            raise InputError(
                f"The design would have {n_rows:,} rows and at least {total:,} columns, "
                f"{widths[widest]:,} of them from {widest}. The limit is {_MOST_COLUMNS:,} columns "
                f"and {_MOST_CELLS:,} cells. Merge levels, or write a log-density for mle.fit, "
                "which can index a vector of effects and stream its rows."
            )


def _varying(term: Any) -> list[Any]:
    return [factor for factor in term.factors if factor.eval_method.value != "literal"]
