"""From a formula to a response and design matrices. formulaic parses it and builds the columns."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mle_jax.data import check_rounding
from mle_jax.models.expressions import Expression
from mle_jax.models.frames import Frame
from mle_jax.models.limits import check_size
from mle_jax.models.rows import FormulaRows
from mle_jax.models.scope import callers_variables
from mle_jax.models.variables import Variable, check_finite
from mle_jax.results import Floats, InputError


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
        from mle_jax.models import syntax

        if not isinstance(text, str):
            raise InputError(f"The formula must be text, such as 'y ~ x'; got {text!r:.60}.")
        taken = [role for role in roles if isinstance(role, str)]
        left, parts = syntax.parse(text, frame.names, taken)
        scope = callers_variables()
        response = None if left is None else Expression.of(left, frame, scope)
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
    def learn(
        formula: Formula, part: int, rows: FormulaRows, with_intercept: bool = False
    ) -> tuple["Matrix", Floats]:
        """The recipe, and the matrix of these rows. A part that is left out is an intercept."""
        from formulaic import SimpleFormula
        from formulaic.parser.types import Factor, Term

        written = formula.parts[part] if part < len(formula.parts) else SimpleFormula.from_spec("1")
        if with_intercept and all(term.degree for term in written):
            written = SimpleFormula([*SimpleFormula.from_spec("1"), *written])
        codes = dict.fromkeys(factor.expr for term in written for factor in _varying(term))
        widths = {code: formula.expressions[code].least_width(rows) for code in codes}
        learned, values = {}, {}
        # Narrow ones first, so that no wide basis is built for a design that is too large.
        for code in sorted(codes, key=widths.__getitem__):
            if widths[code] > 1:
                _check_size(written, widths, rows)
            learned[code], values[code] = Variable.learn(formula.expressions[code], rows)
            widths[code] = learned[code].width
        _check_size(written, widths, rows)
        variables = {code: learned[code] for code in codes}
        lookups = {code: Factor(code, eval_method="lookup") for code in codes}
        terms = [
            Term([lookups.get(factor.expr, factor) for factor in term.factors]) for term in written
        ]
        matrix = Matrix(SimpleFormula(terms), variables)
        names, built = matrix._build(values, rows)
        for variable in variables.values():
            if variable.levels is not None and len(variable.levels) < 2:
                raise InputError(
                    f"{variable.name} is {variable.levels.tolist()[0]!r} in every row in use. "
                    "Take it out of the formula."
                )
        for name, column in zip(names, built.T, strict=True):
            check_rounding(f"The design's column {name}", column)
        return replace(matrix, names=names), built

    def apply(self, rows: FormulaRows) -> Floats:
        for variable in self.variables.values():
            variable.check_is_repeatable()
        _check_size(self.terms, {code: each.width for code, each in self.variables.items()}, rows)
        values = {code: each.expression.evaluate(rows) for code, each in self.variables.items()}
        return self._build(values, rows)[1]

    def _build(self, values: dict[str, Any], rows: FormulaRows) -> tuple[tuple[str, ...], Floats]:
        import formulaic
        import pandas as pd

        values = {
            code: each.for_matrix(values[code], rows) for code, each in self.variables.items()
        }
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


def _check_size(terms: Any, widths: dict[str, int], rows: FormulaRows) -> None:
    by_term = {str(term): math.prod(widths[f.expr] for f in _varying(term)) for term in terms}
    check_size(by_term, len(rows))


def _varying(term: Any) -> list[Any]:
    return [factor for factor in term.factors if factor.eval_method.value != "literal"]
