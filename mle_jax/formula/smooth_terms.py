"""The smooth terms of a formula: where they may stand, and which columns their curves have."""

import ast
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import reduce

import numpy as np

from mle_jax.data import FormulaRows, Frame, combinations, lies_within
from mle_jax.formula.evaluation.expressions import Expression
from mle_jax.formula.evaluation.smooth import Curve, curves, is_factor
from mle_jax.formula.matrices import Formula, Matrix
from mle_jax.results import InputError


def calls_smooth(expression: Expression) -> bool:
    """Whether it calls `s`, and that is no function of the user's."""
    is_called = any(name == "s" for name, _ in expression.source.calls)
    return (
        is_called
        and not callable(expression.scope.values.get("s"))
        and "s" not in expression.scope.lost
    )


def with_smooths_checked(
    formula: Formula, frame: Frame, rows: FormulaRows, absorbed: Collection[list[str]]
) -> Formula:
    """Refuse a smooth that is not a term by itself, and give each level of `by` its intercept.

    The curves have a mean of 0. Another term, a random intercept or an absorbed factor may already
    give the levels their means. `absorbed` has the columns of each such factor.
    """
    from formulaic import SimpleFormula
    from formulaic.parser.types import Factor, Term

    elsewhere = [formula.response, *(e for _, f in formula.random for e in f.expressions.values())]
    for expression in filter(calls_smooth, filter(None, elsewhere)):
        raise _misplaced(expression)
    terms, expressions = (
        [term for part in formula.parts for term in part],
        dict(formula.expressions),
    )
    alone = [expressions.get(term.factors[0].expr) for term in terms if len(term.factors) == 1]
    with_means = {
        term.by[0]
        for term, effects in formula.random
        if not term.by[1:] and any(str(each) == "1" for each in effects.parts[0])
    }
    with_means |= {each.columns[0] for each in filter(None, alone) if each.is_column}
    for term in list(terms):
        pieces = filter(None, (expressions.get(factor.expr) for factor in term.factors))
        for expression in filter(calls_smooth, pieces):
            if len(term.factors) > 1:
                raise _misplaced(expression)
            by, is_marked = _by(expression)
            if by is None or by in with_means or not (is_marked or is_factor(rows.columns[by])):
                continue
            if not any(_is_constant_within(rows, by, factor) for factor in absorbed):
                code = f"C({by if by.isidentifier() else f'`{by}`'})" if is_marked else by
                factor = Factor(code, eval_method="python" if is_marked else "lookup")
                terms, expressions[code] = (
                    [*terms, Term([factor])],
                    Expression.of(factor, frame, {}),
                )
                with_means.add(by)
    if len(terms) == sum(map(len, formula.parts)):
        return formula
    return replace(formula, parts=(SimpleFormula(terms),), expressions=expressions)


def _is_constant_within(rows: FormulaRows, column: str, factor: list[str]) -> bool:
    coarser, *parts = (rows.columns[each].factorize()[0] for each in (column, *factor))
    return lies_within(reduce(combinations, parts), coarser)


def curves_of(matrix: Matrix) -> Iterator[tuple[str, Curve]]:
    """Each curve of a matrix's smooth terms, with its name and its columns in the matrix."""
    for number, pieces in enumerate(matrix.pieces()):
        if pieces and calls_smooth(expression := pieces[0].expression):
            columns = np.flatnonzero(np.equal(matrix.owners, number))
            state = next(each for each in expression.state.values() if "roughness" in each)
            for curve in curves(state):
                name = expression.code + ("" if curve.level is None else f"[{curve.level}]")
                yield name, curve._replace(columns=columns[curve.columns])


def _by(expression: Expression) -> tuple[str | None, bool]:
    """The column of a smooth's `by`, and whether it stands in `C`. A faulty call is refused."""
    source = expression.source
    match ast.parse(source.runnable, mode="eval").body:
        case ast.Call(ast.Name("s"), data, given) if [name for name, _ in source.calls].count(
            "s"
        ) == 1:
            keywords = {each.arg: each.value for each in given}
        case _:
            raise _misplaced(expression)
    if len(data) == 1 and keywords.keys() <= {"k", "by"}:
        match by := keywords.get("by"):
            case None:
                return None, False
            case ast.Name(name) | ast.Call(ast.Name("C"), [ast.Name(name)], []):
                if (column := source.aliases.get(name, name)) in expression.columns:
                    return column, isinstance(by, ast.Call)
    raise InputError(
        f"Cannot read {expression.code}. s takes one variable, and may take k, the number of its "
        "knots, and by, a column or C(column), as in s(x, k=20, by=g). It is always a cubic "
        "spline. For several variables, add a term for each."
    )


def _misplaced(expression: Expression) -> InputError:
    return InputError(
        f"{expression.code} must be a fixed term of its own, as in 'y ~ s(x) + z'. For a curve in "
        "each level of g write s(x, by=g), and for a spline without a penalty cr(x, df=5)."
    )
