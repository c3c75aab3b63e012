"""One piece of a formula, such as `age` or `np.log(dose)`: what it refers to, and its value."""

import ast
import copy
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from mle_jax.models.frames import Frame
from mle_jax.models.rows import Rows
from mle_jax.results import InputError


class Marked(NamedTuple):
    """What `C(...)` returns. formulaic's own would encode a level it has not met as the first."""

    data: Any
    contrasts: Any = None
    levels: Any = None
    spans_intercept: bool = True


def callers_scope() -> dict[str, Any]:
    """The variables of the nearest caller outside this package."""
    package, frame = os.path.dirname(__file__) + os.sep, sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        frame = frame.f_back
    return {**frame.f_globals, **frame.f_locals}


@dataclass(frozen=True, eq=False)
class Expression:
    """Python code over some columns.

    Attributes:
        code: As the formula has it.
        columns: The columns that it reads.
        names: The functions and constants that it uses, as they were at the fit.
        state: What transforms such as `center` learn from the first rows that they meet.
    """

    code: str
    columns: tuple[str, ...]
    names: dict[str, Any]
    state: dict[str, Any] = field(default_factory=dict)

    @staticmethod
    def of(factor: Any, frame: Frame, scope: Mapping[str, Any]) -> "Expression":
        """Look each name up in the frame, then the caller's scope, then formulaic's transforms."""
        from formulaic.transforms import TRANSFORMS

        is_bare = factor.eval_method.value == "lookup"
        values, functions = ([factor.expr], []) if is_bare else _names_in(factor.expr)
        columns = [v for v in values if v in frame.names or frame.adopt(v, scope.get(v))]
        if not columns:
            raise InputError(
                f"{factor.expr} uses no column of the frame. {frame.contents()} Put code inside "
                "I(...), and a name with spaces or signs inside backticks."
            )
        # A column or a number called C or scale does not hide the function.
        own = {name: scope[name] for name in functions if callable(scope.get(name))}
        constants = {v: _snapshot(scope[v]) for v in values if v in scope and v not in columns}
        names = {**TRANSFORMS, **constants, **own}
        names = {k: Marked if v is TRANSFORMS["C"] else v for k, v in names.items()}
        return Expression(factor.expr, tuple(columns), names)

    @property
    def is_bare(self) -> bool:
        return self.columns == (self.code,)

    def evaluate(self, rows: Rows) -> Any:
        from formulaic.utils.layered_mapping import LayeredMapping
        from formulaic.utils.stateful_transforms import stateful_eval

        if self.is_bare:
            return rows.columns[self.code]
        data = LayeredMapping({name: rows.columns[name] for name in self.columns}, name="data")
        try:
            with np.errstate(all="ignore"):  # what is not finite is refused later, by row
                scope = LayeredMapping(data, self.names)
                value = stateful_eval(self.code, scope, None, self.state, None)
        except Exception as error:
            kinds = ", ".join(f"{name} is {column.dtype}" for name, column in data.items())
            raise InputError(
                f"Cannot evaluate {self.code}, where {kinds}. {type(error).__name__}: {error}"
            ) from error
        # Transforms other than C, such as `hashed`, may declare categories too.
        facts = getattr(value, "__formulaic_metadata__", None)
        return Marked(value.__wrapped__) if facts and facts.kind.value == "categorical" else value


def _names_in(code: str) -> tuple[list[str], list[str]]:
    """The names that are read as values, and those that are called."""
    from formulaic.utils.code import sanitize_variable_names

    quoted: dict[str, str] = {}
    nodes = list(ast.walk(ast.parse(sanitize_variable_names(code, {}, quoted))))
    values, called = [], []
    for node in nodes:  # a call comes before its parts
        match node:
            case ast.Call(ast.Name("Q"), [ast.Constant(str(name))]):
                values.append(name)
                called.append(node.func)
            case ast.Call(ast.Name()):
                called.append(node.func)
            case ast.Name(name) if node not in called:
                values.append(quoted.get(name, name))
    return list(dict.fromkeys(values)), [ast.unparse(node) for node in called]


def _snapshot(value: Any) -> Any:
    return copy.copy(value) if isinstance(value, list | dict | set | np.ndarray) else value
