"""The columns that the matrix of a loaded recipe would have, worked out without any rows.

Each function raises `ValueError` where the recipe disagrees with itself. This module imports
formulaic, so import it lazily.
"""

import ast
import builtins
import contextlib
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mle_jax.data import Index
from mle_jax.formula.encoding import margins
from mle_jax.formula.encoding import term_columns as encoding
from mle_jax.formula.encoding.term_columns import Encoded
from mle_jax.formula.encoding.variables import Variable
from mle_jax.formula.evaluation import transform_states
from mle_jax.formula.evaluation.expressions import Expression
from mle_jax.formula.evaluation.interpreter import Interpreter
from mle_jax.formula.evaluation.marked import Marked
from mle_jax.formula.evaluation.permitted import NotListed
from mle_jax.formula.evaluation.transforms import FUNCTIONS
from mle_jax.formula.limits import check_size
from mle_jax.formula.matrices import Matrix
from mle_jax.formula.parsing.code import state_key

_ANY = "\0"  # This stands for a part of a column's name that only the rows would tell.
# These nodes bind names or leave parts unevaluated. The interpreter refuses all of them.
_SCOPED = ast.Lambda | ast.comprehension | ast.NamedExpr | ast.IfExp | ast.BoolOp


class StoredVariable:
    """What the code and the state of a variable tell of its columns.

    Attributes:
        keys: The keys of its basis, if it is a call of a listed one.
        mark: How its levels are coded, or None if that takes rows or code that is not listed.
    """

    def __init__(self, variable: Variable) -> None:
        self._variable, expression = variable, variable.expression
        self.keys: Sequence[Any] | None = None
        self.mark: Marked | None = Marked(None)
        if not expression.is_bare:
            self._read_code(expression)
        count = variable.width + variable.spans_intercept
        if variable.levels is not None:
            is_right = count == variable.width == len(variable.levels) - 1 and self.keys is None
        elif expression.is_bare:
            is_right = count == variable.width == 1
        else:
            is_right = self.keys is None or count == len(self.keys)
        if not (is_right and variable.width > 0):
            raise ValueError(f"the width of {variable.name} cannot be right")
        if (expression.is_bare or expression.only_marks) and not variable.is_repeatable:
            raise ValueError(f"{variable.name} cannot depend on other rows")

    @property
    def is_known(self) -> bool:
        """Whether the number of its columns is known."""
        return self._variable.levels is None or self.mark is not None

    @property
    def spans_intercept(self) -> bool:
        if self._variable.levels is None:
            return self._variable.spans_intercept
        return self.mark is None or bool(self.mark.spans_intercept)

    def encoded(self, is_reduced: bool, stored_names: tuple[str, ...]) -> Encoded:
        """Give the names of its columns. `_ANY` stands for what is not known of them."""
        name, levels = self._variable.name, self._variable.levels
        if levels is not None:
            assert self.mark is not None
            if not encoding.is_treatment(self.mark.contrasts):
                check_size({name: self._variable.width}, 0)
            columns = encoding.of_levels(name, np.zeros(0, int), levels, self.mark, is_reduced)
            if not _are_enumerated(name, levels, stored_names):
                return columns
            return Encoded([f"{name}[{_ANY}]"] * len(columns.names))
        if self.keys is not None:
            return Encoded([f"{name}[{key}]" for key in self.keys[is_reduced:]])
        count = self._variable.width + self._variable.spans_intercept
        if count > 1:
            return Encoded([f"{name}[{_ANY}]"] * (count - is_reduced))
        return Encoded([name if self._variable.expression.is_bare else name + _ANY])

    def _read_code(self, expression: Expression) -> None:
        """Check the state of each transform in the code, and find `keys` and `mark`."""
        self._interpreter = Interpreter(expression.source, {}, expression.scope.values, {})
        tree = ast.parse(expression.source.runnable, mode="eval").body
        is_plain = not any(isinstance(node, _SCOPED) for node in ast.walk(tree))
        _check_names(expression, is_plain)
        nodes = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
        # A user's function that was lost may have had the name of a listed one.
        kept = [node for node in nodes if ast.unparse(node.func) not in expression.scope.lost]
        calls = {node: call for node in kept if (call := self._interpreter.listed_call(node))}
        while tree in calls and calls[tree][0] == "I" and calls[tree][1]:
            tree = calls[tree][1]["data"]
        for node, (name, arguments) in calls.items():
            if name in transform_states.DEFAULTS and is_plain:
                known = self._fixed(transform_states.DEFAULTS[name], arguments)
                basis = transform_states.checked(name, expression.state.get(state_key(node)), known)
                self.keys = basis.keys if node is tree else self.keys
        if tree in calls and calls[tree][0] == "C":
            known = self._fixed({"contrasts": None, "spans_intercept": True}, calls[tree][1])
            self.mark = Marked(None, **known) if len(known) == 2 else None
            if self._variable.levels is None:
                raise ValueError(f"{expression.code} has no levels")
        elif not self._is_plain_value():
            self.mark = None

    def _is_plain_value(self) -> bool:
        """Whether the code calls nothing that could attach contrasts to its value, as `C` does."""
        source, scope = self._variable.expression.source, self._variable.expression.scope
        known = {*FUNCTIONS, *vars(builtins), *scope.values, *scope.lost} - {"C"}
        return all(name in known for name, _ in source.calls)

    def _fixed(self, defaults: Mapping[str, Any], given: Mapping[str, ast.expr]) -> dict[str, Any]:
        """Evaluate the arguments that need no rows and no function of the user's."""
        known = {key: value for key, value in defaults.items() if key not in given}
        expression = self._variable.expression
        absent = {*expression.columns, *expression.scope.lost}
        for key in defaults.keys() & given.keys():
            if not any(
                self._interpreter.calls_users_function(node) or getattr(node, "id", "") in absent
                for node in ast.walk(given[key])
            ):
                with contextlib.suppress(NotListed), np.errstate(all="ignore"):
                    known[key] = self._interpreter.value(given[key])
        return known


def with_owners(matrix: Matrix) -> Matrix:
    """Check the stored names of the columns, and find the term of each if that can be known."""
    matrix.check_widths(0)
    variables = {code: StoredVariable(each) for code, each in matrix.variables.items()}
    if not all(each.is_known for each in variables.values()):
        return matrix
    spanning = frozenset(code for code, each in variables.items() if each.spans_intercept)
    encoded: dict[tuple[str, bool], Encoded] = {}
    owners: list[int] = []
    for product in margins.products(matrix.terms, spanning):
        for code, is_reduced in product.is_reduced.items() - encoded.keys():
            encoded[code, is_reduced] = variables[code].encoded(is_reduced, matrix.names)
        parts = [encoded[each] for each in product.is_reduced.items()]
        count = math.prod(len(part.names) for part in parts)
        if len(stored := matrix.names[len(owners) : len(owners) + count]) < count:
            raise ValueError("the terms have more columns than there are names")
        for name, expected in zip(stored, encoding.column_names(parts), strict=True):
            if not _matches(name, expected):
                shown = expected.replace(_ANY, "")
                raise ValueError(f"the column {name!r} should be {shown!r}")
        owners += [product.term] * count
    if len(owners) < len(matrix.names):
        raise ValueError("the terms have fewer columns than there are names")
    return replace(matrix, owners=tuple(owners))


def _check_names(expression: Expression, is_plain: bool) -> None:
    """Check that the code reads all its columns, and no name that the fit did not know."""
    read, scope = set(expression.source.values), expression.scope
    roots = {name.split(".")[0] for name in (*scope.values, *scope.lost)}
    unknown = read - {*expression.columns, *roots, *FUNCTIONS, *vars(builtins)}
    if not read.issuperset(expression.columns) or (unknown and is_plain):
        raise ValueError(f"{expression.code} does not match its columns and constants")


def _are_enumerated(name: str, levels: Index, stored_names: tuple[str, ...]) -> bool:
    """Whether the levels were an Enum's, which are stored by value but named as in Color.RED."""
    member = re.compile(rf"{re.escape(name)}\[([A-Z]\.)?([^\W\d]\w+\.)[^\W\d]\w*\]")
    match = next(filter(None, map(member.search, stored_names)), None)
    return bool(match and not any(str(level).startswith(match[2]) for level in levels))


def _matches(name: str, expected: str) -> bool:
    """Whether a name fits a pattern in which `_ANY` stands for any text."""
    first, *rest = expected.split(_ANY)
    if name == expected or not rest or not name.startswith(first):
        return name == expected
    place = len(first)
    for part in rest[:-1]:
        if (place := name.find(part, place)) < 0:
            return False
        place += len(part)
    return name[place:].endswith(rest[-1])
