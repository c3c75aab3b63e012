"""From a formula to a response and design matrices. formulaic parses it."""

import functools
import itertools
import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from mle_jax.data import FormulaRows, Frame, SparseDesign, check_rounding
from mle_jax.formula.encoding import margins
from mle_jax.formula.encoding.variables import Value, Variable, check_finite
from mle_jax.formula.evaluation.expressions import Expression
from mle_jax.formula.evaluation.scope import callers_variables
from mle_jax.formula.limits import check_levels, check_size
from mle_jax.results import Floats, InputError

if TYPE_CHECKING:
    from formulaic import SimpleFormula
    from formulaic.parser.types import Factor, Term

    from mle_jax.formula.parsing.random_syntax import RandomTerm


@dataclass(frozen=True, eq=False)
class Formula:
    """A parsed formula, with its names looked up.

    Attributes:
        response: What stands left of `~`, if anything.
        parts: The terms of each part of the right side, between `|`.
        expressions: The pieces of those terms, by their code.
        random: Each random term, with its effects as a formula.
    """

    response: Expression | None
    parts: tuple["SimpleFormula", ...]
    expressions: dict[str, Expression]
    random: tuple[tuple["RandomTerm", "Formula"], ...] = ()

    @staticmethod
    def parse(text: str, frame: Frame, roles: Collection[Any] = ()) -> "Formula":
        """Parse a formula. `.` stands for every column but the response and those in `roles`."""
        from mle_jax.formula.parsing import random_syntax, syntax

        if not isinstance(text, str):
            raise InputError(f"The formula must be text, such as 'y ~ x'; got {text!r:.60}.")
        text, terms = random_syntax.split(text) if "|" in text else (text, ())
        groups = [name for term in terms for name in term.by]
        taken = tuple(role for role in (*roles, *groups) if isinstance(role, str))
        left, parts = syntax.parse(text, tuple(frame.names), taken)
        scope = callers_variables()
        response = None if left is None else Expression.of(left, frame, scope)
        factors = [factor for part in parts for term in part for factor in _varying(term)]
        expressions = {f.expr: Expression.of(f, frame, scope) for f in factors}
        random = tuple((term, Formula.parse(term.effects, frame, taken)) for term in terms)
        return Formula(response, parts, expressions, random)

    def part(self, number: int) -> "Formula":
        """One part of the right side alone. A part that the formula lacks is an intercept."""
        random = tuple(each for each in self.random if each[0].part == number)
        return replace(self, parts=self.parts[number : number + 1], random=random)

    def columns(self, with_response: bool = True) -> list[str]:
        """List the columns of the frame that it reads, each once."""
        response = [self.response] if with_response and self.response else []
        expressions = [*response, *self.expressions.values()]
        names = [name for each in expressions for name in each.columns]
        for term, effects in self.random:
            names += [*effects.columns(), *term.by]
        return list(dict.fromkeys(names))


@dataclass(frozen=True, eq=False)
class Matrix:
    """The recipe for one design matrix, which gives new rows the same columns.

    Attributes:
        terms: The terms, as formulaic parsed them.
        variables: The variable for each piece of those terms, by its code.
        names: The names of the columns.
        owners: The position in `terms` of each column's term.
    """

    terms: "SimpleFormula"
    variables: dict[str, Variable]
    names: tuple[str, ...] = ()
    owners: tuple[int, ...] = ()

    @staticmethod
    def learn(
        formula: Formula,
        part: int,
        rows: FormulaRows,
        as_dummies: bool,
        with_intercept: bool = False,
    ) -> tuple["Matrix", Floats | SparseDesign]:
        """Learn the recipe from these rows, and build their matrix.

        Args:
            formula: The parsed formula.
            part: Which part of its right side to use. One that it lacks is an intercept.
            rows: The rows of the fit.
            as_dummies: Whether categories must become dense columns, however many their levels.
            with_intercept: Whether to add an intercept if the part has none.
        """
        from formulaic import SimpleFormula

        written = formula.parts[part] if part < len(formula.parts) else SimpleFormula.from_spec("1")
        if with_intercept and all(term.degree for term in written):
            written = SimpleFormula([*SimpleFormula.from_spec("1"), *written])
        codes = dict.fromkeys(factor.expr for term in written for factor in _varying(term))
        widths = {code: formula.expressions[code].least_width(rows) for code in codes}
        learned: dict[str, Variable] = {}
        values: dict[str, Value] = {}
        # Narrow variables go first, so that no wide basis is built if the design is too large.
        for code in sorted(codes, key=widths.__getitem__):
            if widths[code] > 1:
                _check_size(written, widths, _coded(values, as_dummies), len(rows))
            learned[code], values[code] = Variable.learn(formula.expressions[code], rows)
            widths[code] = learned[code].width
        for variable in learned.values():
            if variable.levels is not None and len(variable.levels) < 2:
                raise InputError(
                    f"{variable.name} is {variable.levels.tolist()[0]!r} in every row in use. "
                    "Take it out of the formula."
                )
        matrix = Matrix(written, {code: learned[code] for code in codes})
        names, owners, built = matrix._build(values, rows, as_dummies)
        for column, dense in zip(built.columns, built.dense.T, strict=True):
            check_rounding(f"The design's column {names[column]}", dense)
        matrix = replace(matrix, names=tuple(names), owners=owners)
        return matrix, built if built.factors else built.dense

    def apply(self, rows: FormulaRows, as_dummies: bool = True) -> Floats | SparseDesign:
        """Build the matrix of some rows."""
        return self.of_values(self.values(rows), rows, as_dummies)

    def values(self, rows: FormulaRows) -> dict[str, Value]:
        """Evaluate each variable in some rows."""
        self.check_widths(len(rows))
        return {code: _of_width(each, each.value(rows)) for code, each in self.variables.items()}

    def check_widths(self, n_rows: int) -> None:
        """Refuse a design that is too large even if all its categories stay codes."""
        widths = {code: each.width for code, each in self.variables.items() if each.levels is None}
        _check_size(self.terms, dict.fromkeys(self.variables, 1) | widths, set(), n_rows)

    def of_values(
        self, values: dict[str, Value], rows: FormulaRows, as_dummies: bool
    ) -> Floats | SparseDesign:
        """Build the matrix from the variables' values. It is a plain array if it holds no codes."""
        built = self._build(values, rows, as_dummies)[-1]
        return built if built.factors else built.dense

    def _build(
        self, values: dict[str, Value], rows: FormulaRows, as_dummies: bool
    ) -> tuple[list[str], tuple[int, ...], SparseDesign]:
        """Give the names of the columns, the term of each, and the matrix."""
        from formulaic.errors import FormulaicError

        from mle_jax.formula.encoding import term_columns as encoding

        variables = self.variables
        widths = {code: each.width for code, each in variables.items()}
        _check_size(self.terms, widths, _coded(values, as_dummies), len(rows))

        @functools.cache
        def encoded(code: str, is_reduced: bool) -> encoding.Encoded:
            (numbers, mark), levels = values[code], variables[code].levels
            if mark is None:
                return encoding.of_numbers(code, numbers, is_reduced)
            return encoding.of_levels(code, numbers, levels, mark, is_reduced)

        spanning = frozenset(
            code
            for code, (_, mark) in values.items()
            if (variables[code].spans_intercept if mark is None else mark.spans_intercept)
        )
        products = margins.products(self.terms, spanning)
        try:
            with np.errstate(all="ignore"):
                terms = [
                    (scale, list(itertools.starmap(encoded, is_reduced.items())))
                    for _, scale, is_reduced in products
                ]
                counts = [math.prod(len(part.names) for part in parts) for _, parts in terms]
                if self.names and sum(counts) != len(self.names):
                    raise ValueError(f"The fit had {len(self.names):,}, not {sum(counts):,}.")
                names, built = encoding.assembled(terms, len(rows), as_dummies)
        except (FormulaicError, ValueError, TypeError, IndexError) as error:
            raise InputError(f"Cannot build the columns of {self.terms}. {error}") from error
        arrays = [*zip(built.columns, built.dense.T, strict=True)]
        arrays += [(f.columns.max(), f.values) for f in built.factors if f.values is not None]
        for column, array in arrays:
            check_finite(names[column], array, rows)
        return names, tuple(np.repeat([p.term for p in products], counts).tolist()), built

    def pieces(self) -> list[list[Variable]]:
        """List the variables of each term."""
        return [[self.variables[factor.expr] for factor in _varying(term)] for term in self.terms]


def _of_width(variable: Variable, value: Value) -> Value:
    """Refuse numbers that have other columns than in the fit."""
    numbers, expected = value.numbers, variable.width + variable.spans_intercept
    count = len(numbers) if isinstance(numbers, dict) else math.prod(numbers.shape[1:])
    if variable.levels is None and count != expected:
        raise InputError(
            f"{variable.name} has {count:,} columns in these rows, and had {expected:,} in the "
            "fit. Make its columns part of the frame, and fit again."
        )
    return value


def _coded(values: dict[str, Value], as_dummies: bool) -> set[str]:
    """Find the variables that stay codes, and so need no array for each of their columns."""
    from mle_jax.formula.encoding.term_columns import is_treatment

    marks = {} if as_dummies else {code: value.mark for code, value in values.items()}
    return {code for code, mark in marks.items() if mark and is_treatment(mark.contrasts)}


def _check_size(
    terms: "SimpleFormula", widths: dict[str, int], coded: set[str], n_rows: int
) -> None:
    """Refuse terms that need too many arrays, or too many levels in those that stay codes."""
    pieces = {str(term): [factor.expr for factor in _varying(term)] for term in terms}
    dense = {term: [code for code in codes if code not in coded] for term, codes in pieces.items()}
    check_size({k: math.prod(widths[c] for c in codes) for k, codes in dense.items()}, n_rows)
    check_levels({k: math.prod(widths[c] for c in codes) for k, codes in pieces.items()})


def _varying(term: "Term") -> list["Factor"]:
    """List a term's factors, apart from literal numbers such as the intercept's 1."""
    return [factor for factor in term.factors if factor.eval_method.value != "literal"]
