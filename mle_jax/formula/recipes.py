"""The codecs of variables and matrices, which store all that gives new rows the same columns."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from mle_jax.formula.encoding.variables import Variable
from mle_jax.formula.evaluation import permitted
from mle_jax.formula.evaluation.expressions import Expression
from mle_jax.formula.evaluation.marked import Marked
from mle_jax.formula.evaluation.scope import Scope, unpickled_scope
from mle_jax.formula.matrices import Matrix
from mle_jax.formula.parsing.code import ParsedCode
from mle_jax.report.storage.codec import (
    AS_IS,
    BOOL,
    COUNT,
    TEXT,
    TEXTS,
    Codec,
    dict_of,
    expect,
    or_none,
    record,
    tuple_of,
)
from mle_jax.report.storage.values import VALUE
from mle_jax.results import listing

if TYPE_CHECKING:
    import pandas as pd

# Gives a variable its scope, from its stored fields and its parsed code.
Scoping = Callable[[SimpleNamespace, ParsedCode], Scope]
# A term is stored as the code and the kind ("lookup", "python" or "literal") of each piece.
_Terms = tuple[tuple[tuple[str, ...], ...], ...]
_NUMBER = re.compile(r"[0-9]{0,300}(\.[0-9]*)?")


def pickled_scopes(variables: Iterable[Variable]) -> dict[str, Any]:
    """The user's functions and constants in each variable, which a pickle adds to a recipe."""
    return {variable.name: variable.expression.scope.pickled() for variable in variables}


def from_pickle(scopes: Mapping[str, Any]) -> Scoping:
    """Give each variable the scope that `pickled_scopes` stored."""
    return lambda stored, source: unpickled_scope(*scopes[stored.code])


def from_file(functions: Mapping[str, object]) -> Scoping:
    """Give code only its constants, listed functions, and the `functions` that the user passed."""

    def scoping(stored: SimpleNamespace, source: ParsedCode) -> Scope:
        values = dict_of(VALUE).read(stored.constants)
        own, from_numpy = stored.own, stored.from_numpy
        used = {*source.values, *(name for name, _ in source.calls)}
        used |= {source.aliases.get(name, name) for name in used}
        if not used >= {*values, *own, *from_numpy} or any("." in k for k in from_numpy):
            raise ValueError(f"{stored.code!r} does not use the names that are stored with it")
        for alias, name in from_numpy.items():
            expect(name == "" or name in permitted.IN_NUMPY, "a listed function of NumPy", name)
            values[alias] = getattr(np, name) if name else np
        roots = {*own, "np", *(alias for alias, name in from_numpy.items() if not name)}
        given = {
            k: v for k, v in functions.items() if k in own or k.partition(".")[0] in roots - {k}
        }
        # A function of the user's must not give way to a transform of the same name.
        lost = sorted({*own} - {name.partition(".")[0] for name in given})
        reason = permitted.explained(listing(lost))
        return Scope(values | given, dict.fromkeys(lost, reason), is_from_file=True)

    return scoping


def variable_codec(scoping: Scoping) -> Codec:
    return record(
        partial(_variable, scoping),
        partial(_checked_variable, scoping),
        _fields_of_variable,
        code=TEXT,
        is_bare=BOOL,
        columns=TEXTS,
        constants=AS_IS,
        from_numpy=dict_of(TEXT),
        own=TEXTS,
        state=VALUE,
        levels=or_none(LEVELS),
        is_ordered=BOOL,
        is_repeatable=BOOL,
        width=COUNT,
        spans_intercept=BOOL,
    )


def _fields_of_variable(variable: Variable) -> SimpleNamespace:
    """Sort the names in its scope into constants, NumPy's functions, and the user's `own`."""
    expression, constants, from_numpy, own = variable.expression, {}, {}, []
    for name, value in expression.scope.values.items():
        in_numpy = "" if value is np else getattr(value, "__name__", None)
        if value is np or (in_numpy in permitted.IN_NUMPY and value is getattr(np, in_numpy)):
            from_numpy[name] = in_numpy
        elif value is not Marked:
            try:
                constants[name] = VALUE.write(value)
            except TypeError:
                own.append(name)
    names = {
        "constants": constants,
        "from_numpy": from_numpy,
        "own": [*own, *expression.scope.lost],
    }
    fields = vars(variable) | vars(expression) | names | {"is_bare": expression.is_bare}
    return SimpleNamespace(**fields)


def _variable(scoping: Scoping, **fields: Any) -> Variable:
    stored, code = SimpleNamespace(**fields), fields["code"]
    source = ParsedCode(code, {}, (code,)) if stored.is_bare else ParsedCode.parse(code)
    scope, state = scoping(stored, source), source.rekeyed(stored.state)
    facts = stored.is_ordered, stored.is_repeatable, stored.width, stored.spans_intercept
    return Variable(Expression(code, stored.columns, source, scope, state), stored.levels, *facts)


def _checked_variable(scoping: Scoping, **fields: Any) -> Variable:
    code, columns = fields["code"], fields["columns"]
    if fields["is_bare"] != (columns == (code,)) or not 0 < len(columns) == len(set(columns)):
        raise ValueError(f"{code!r} does not match its columns")
    expect(isinstance(fields["state"], dict), "a dict as the state", fields["state"])
    return _variable(scoping, **fields)


def matrix_codec(scoping: Scoping) -> Codec:
    return record(
        _matrix,
        _checked_matrix,
        _fields_of_matrix,
        terms=tuple_of(tuple_of(TEXTS)),
        variables=tuple_of(variable_codec(scoping)),
        names=TEXTS,
    )


def _fields_of_matrix(matrix: Matrix) -> SimpleNamespace:
    terms = [[(f.expr, f.eval_method.value) for f in term.factors] for term in matrix.terms]
    return SimpleNamespace(terms=terms, variables=matrix.variables.values(), names=matrix.names)


def _matrix(terms: _Terms, variables: tuple[Variable, ...], names: tuple[str, ...]) -> Matrix:
    from formulaic.parser.types import Factor, Term

    parsed = [Term([Factor(code, eval_method=kind) for code, kind in term]) for term in terms]
    return Matrix(parsed, {variable.name: variable for variable in variables}, names)


def _checked_matrix(
    terms: _Terms, variables: tuple[Variable, ...], names: tuple[str, ...]
) -> Matrix:
    kinds = {v.name: "lookup" if v.expression.is_bare else "python" for v in variables}
    for term in terms:
        for code, kind in term:
            is_number = kind == "literal" and _NUMBER.fullmatch(code) and (term[1:] or code == "1")
            expect(is_number or kind == kinds.get(code), "a variable or a number", code)
    matrix = _matrix(terms, variables, names)
    used = {code for term in terms for code, kind in term if kind != "literal"}
    are_distinct = len(set(matrix.terms)) == len(terms) and len(kinds) == len(variables)
    if not (all(terms) and are_distinct and kinds.keys() == used):
        raise ValueError("the terms do not match the variables")
    return matrix


def _read_levels(stored: object) -> "pd.Index":
    import pandas as pd

    labels = VALUE.read(stored)
    expect(isinstance(labels, list) and 0 < len(labels) == len(set(labels)), "levels", labels)
    expect(all(each is not None and each == each for each in labels), "no missing level", labels)
    # pandas would make floats of the integers in a mixed list, which print differently.
    is_mixed = set(map(type, labels)) == {int, float}
    return pd.Index(labels, object if is_mixed else None, tupleize_cols=False)


LEVELS = Codec(lambda index: VALUE.write(index.tolist()), _read_levels)
