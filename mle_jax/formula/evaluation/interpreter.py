"""Evaluating the code of a loaded formula by walking its syntax tree.

Python never runs that code. A function is called only by a name from `permitted` or from the
user's `functions=`, and listed ones are given only data. This module imports formulaic, so import
it lazily.
"""

import ast
import builtins
import contextlib
import datetime
import functools
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from formulaic.utils.layered_mapping import LayeredMapping

from mle_jax.formula.evaluation import permitted, transform_states
from mle_jax.formula.evaluation.arithmetic import compute
from mle_jax.formula.evaluation.budget import Budget, check_digits, distinct, size_of
from mle_jax.formula.evaluation.marked import Marked
from mle_jax.formula.evaluation.permitted import NotListed
from mle_jax.formula.evaluation.transforms import FUNCTIONS
from mle_jax.formula.limits import check_size
from mle_jax.formula.parsing.code import COMPUTE, ParsedCode, state_key

# Arithmetic is not here, since `ParsedCode` has made it calls of `COMPUTE`.
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.Invert: operator.invert,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}
_NAMES = {
    "np": np,
    **{name: getattr(builtins, name) for name in permitted.BUILTINS},
    **{
        name: functools.reduce(getattr, name.split(".")[1:], FUNCTIONS[name.split(".")[0]])
        for name in permitted.TRANSFORMS
    },
}
# The name and parameters of each listed function, by its identity, which an alias shares.
_LISTED = {
    **{id(_NAMES[k]): (k, v) for k, v in (permitted.BUILTINS | permitted.TRANSFORMS).items()},
    **{id(getattr(np, k)): (k, v) for k, v in permitted.NUMPY_FUNCTIONS.items()},
}
_DATA = (
    pd.Series,
    pd.DataFrame,
    pd.api.extensions.ExtensionArray,
    np.ndarray,
    np.generic,
    datetime.date,
    datetime.time,
    datetime.timedelta,
    pd.Period,
    str,
)
_NOTHING = object()  # This is the value of a name that is not known.
_LOOKUPS = ("isin", "digitize", "interp", "startswith", "endswith")
_DTYPE = re.compile(
    r"(u?int|U?Int|[fF]loat)(8|16|32|64)?|[iuf][1248]|double|bool(ean)?|str(ing)?|category|object|O"
    r"|<?[US][0-9]{0,2}"
    r"|(datetime64|timedelta64|<?[Mm]8)(\[([YMWDhms]|[mun]s)(, ?UTC)?\])?"
)


class Interpreter:
    """One evaluation of one expression.

    Args:
        source: Its parsed code.
        columns: The columns that it reads.
        values: Its constants, NumPy's functions under their aliases, and the user's functions.
        state: What its transforms learned in the fit.
    """

    def __init__(
        self,
        source: ParsedCode,
        columns: Mapping[str, Any],
        values: Mapping[str, Any],
        state: dict[str, Any],
    ) -> None:
        self._columns, self._state = columns, state
        self._names = {**_NAMES, **values, **source.stand_ins({**values, **columns}), **columns}
        self._rows = max(map(len, columns.values()), default=0)
        self._budget = Budget(self._rows, [*values.values(), *dict(source.texts).values()])

    def result(self, node: ast.expr) -> Any:
        """Evaluate a whole expression, which must give a column, a basis or marked categories."""
        value = data = self.value(node)
        if isinstance(value, Marked):
            value, data = value._replace(spans_intercept=bool(value.spans_intercept)), value.data
        columns = data.items() if isinstance(data, dict) else [("", data)]
        for key, column in columns:
            if str(key).startswith("__"):
                continue  # formulaic keeps facts about a basis under such keys.
            self._budget.charge(size_of(column).cells)
            if np.shape(column)[:1] != (self._rows,):
                raise ValueError("It must give one value for each row.")
            if np.ndim(column) == 1 and size_of(column).has_objects:
                hash(tuple(column))  # This raises for a list or a dict, which cannot be a level.
        return value

    def value(self, node: ast.expr) -> Any:
        """Evaluate a node, or raise `NotListed`."""
        match node:
            case ast.Constant(None | int() | float() as number):
                return number
            case ast.Name() | ast.Attribute() if (named := self._named(node)) is not _NOTHING:
                return named
            case ast.Attribute(owner, name) if name in permitted.ATTRIBUTES:
                return _checked_data(getattr(self._owner(owner, node)[1], name), node)
            case ast.List(items):
                return self._budget.collection(map(self.value, items))
            case ast.Tuple(items):
                return tuple(self._budget.collection(map(self.value, items)))
            case ast.Dict(keys, items) if all(keys):
                parts = self._budget.collection(map(self.value, filter(None, [*keys, *items])))
                return dict(zip(parts[: len(keys)], parts[len(keys) :], strict=True))
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                return self._operate(sign, node, self.value(operand))
            case ast.BinOp(left, symbol, right) if type(symbol) in _OPERATORS:
                return self._operate(symbol, node, self.value(left), self.value(right))
            case ast.Compare(left, tests, rights):
                holds, last = True, self.value(left)
                for test, right in zip(tests, rights, strict=True):
                    holds = holds and self._operate(test, node, last, last := self.value(right))
                return holds
            case ast.Call(ast.Name(called), [ast.Constant(str(name)), *items]) if called == COMPUTE:
                operands = [_checked_data(each, node) for each in map(self.value, items)]
                return self._compute(name, operands)
            case ast.Call(called) if callable(function := self._named(called)):
                return self._call_function(function, node)
            case ast.Call(ast.Attribute(owner, name)) if name in permitted.METHODS:
                data, holder = self._owner(owner, node.func)
                return self._call(name, permitted.METHODS[name], getattr(holder, name), node, data)
            case ast.Call(called):
                raise NotListed(ast.unparse(called))
        raise NotListed(ast.unparse(node))

    def listed_call(self, node: ast.Call) -> tuple[str, dict[str, ast.expr]] | None:
        """Give the name and the arguments by parameter, if the function and those are listed."""
        if id(function := self._named(node.func)) in _LISTED:
            name, parameters = _LISTED[id(function)]
            with contextlib.suppress(NotListed):
                return name, _bound(parameters, node)
        return None

    def calls_users_function(self, node: ast.AST) -> bool:
        function = self._named(node.func) if isinstance(node, ast.Call) else None
        return callable(function) and id(function) not in _LISTED

    def _named(self, node: ast.expr) -> Any:
        """Look a name up. A dotted name is one key, and no attribute of anything is read."""
        parts: list[str] = []
        while isinstance(node, ast.Attribute):
            parts, node = [node.attr, *parts], node.value
        if not isinstance(node, ast.Name):
            return _NOTHING
        name = ".".join([node.id, *parts])
        is_in_numpy = self._names.get(node.id) is np and ".".join(parts) in permitted.IN_NUMPY
        value = self._names.get(name, getattr(np, parts[0]) if is_in_numpy else _NOTHING)
        return _NOTHING if value is np else value

    def _owner(self, node: ast.expr, whole: ast.expr) -> tuple[Any, Any]:
        """Give the data before a dot, and what has the attribute: that, or its `dt` or `str`."""
        if isinstance(node, ast.Attribute) and node.attr in permitted.ACCESSORS:
            if isinstance(data := self.value(node.value), pd.Series):
                return data, getattr(data, node.attr)
        elif isinstance(data := self.value(node), _DATA):
            return data, data
        raise NotListed(ast.unparse(whole))

    def _compute(self, name: str, operands: list[Any]) -> Any:
        """Do arithmetic, after charging the budget for it."""
        # pandas reads a text divisor as a dtype, which can name a time zone's file.
        if name not in ("add", "multiply") and any(isinstance(each, str) for each in operands):
            raise TypeError("Text can only be joined and repeated.")
        self._budget.elementwise(name, operands)
        return compute(name, *operands)

    def _operate(self, symbol: ast.AST, node: ast.expr, *operands: Any) -> Any:
        """Apply a comparison or a bitwise operator, after charging the budget for it."""
        _checked_data(operands, node)
        if isinstance(symbol, ast.In | ast.NotIn):
            self._budget.lookup(operands[0], operands[1:])
        else:
            self._budget.elementwise("", operands)
        return _OPERATORS[type(symbol)](*operands)

    def _call_function(self, function: Any, node: ast.Call) -> Any:
        """Call a listed function, or one that the user passed to `mle.load`."""
        if id(function) in _LISTED:
            return self._call(*_LISTED[id(function)], function, node)
        # Only `functions=` can have given it, since a file holds nothing that can be called.
        if any(each.arg is None or each.arg.startswith("_") for each in node.keywords):
            raise NotListed(ast.unparse(node))
        arguments = self._budget.collection(map(self.value, node.args))
        options = {str(each.arg): self.value(each.value) for each in node.keywords}
        if getattr(function, "__is_stateful_transform__", False):
            context = LayeredMapping(LayeredMapping(self._columns, name="data"), self._names)
            options |= {"_state": self._state[state_key(node)], "_context": context}
        return function(*arguments, **options)

    def _call(self, name: str, parameters: str, function: Any, node: ast.Call, *owner: Any) -> Any:
        """Call a listed function, or a method of the `owner`."""
        given = {key: self.value(each) for key, each in _bound(parameters, node).items()}
        for key, value in given.items():
            if key == "dtype":
                _check_dtype(value)
            elif (name, key) != ("C", "contrasts") or not callable(value):
                _checked_data(value, node)
            if key in ("decimals", "ndigits") and isinstance(value, int | np.integer):
                check_digits(abs(int(value)))
            if key == "contrasts":
                check_size({name: max(size_of(value).shape, default=1) - 1}, 1)
        values, count = [*given.values()], len(node.args)
        options = dict([*given.items()][count:])
        if name == "Q":
            return self._columns[given["data"]]
        if name in transform_states.DEFAULTS:
            options["_state"] = self._learned(name, given, node)
        elif name in _LOOKUPS:
            # Keywords may come in any order, and the data is the first parameter.
            data, *tables = [*owner, *(given[k] for k in parameters.split() if k in given)]
            self._budget.lookup(data, tables)
        elif name not in ("I", "C"):
            operands = [value for key, value in given.items() if key != "dtype"]
            self._budget.elementwise(name, [*owner, *operands])
        return function(*values[:count], **options)

    def _learned(self, name: str, given: dict[str, Any], node: ast.Call) -> Any:
        """Give the stored state of a transform, which must leave it nothing to learn."""
        state = self._state.get(state_key(node), {})
        arguments = transform_states.DEFAULTS[name] | given
        known = {key: arguments[key] for key in transform_states.STRUCTURAL if key in arguments}
        keys, passes = transform_states.checked(name, state, known)
        data = given["data"]
        _check_has_state(data, state)
        if keys is None:
            self._budget.elementwise(name, [data, state.get("center"), state.get("scale")])
        if keys is not None or isinstance(data, dict):
            self._budget.basis(data, len(keys or [0]), passes)
        if name == "poly" and size_of(data).has_objects:
            raise TypeError("In a loaded formula, poly takes only numbers.")
        return state


def _bound(parameters: str, call: ast.Call) -> dict[str, ast.expr]:
    """Give the arguments by the names of their parameters, in the order of the call."""
    positional, _, keywords = (each.split() for each in parameters.partition("*"))
    arguments = dict(zip(positional, call.args, strict=False))
    for each in call.keywords:
        if each.arg is None or each.arg in arguments or each.arg not in [*positional, *keywords]:
            raise NotListed(ast.unparse(each))
        arguments[each.arg] = each.value
    if len(call.args) > len(positional):
        raise NotListed(ast.unparse(call))
    return arguments


def _checked_data(value: Any, node: ast.expr) -> Any:
    """Refuse a function at any depth, since a library that is given one may call it."""
    if callable(value):
        raise NotListed(f"a function as a value in {ast.unparse(node)}")
    if isinstance(value, list | tuple | dict) and not isinstance(value, Marked):
        for each in distinct([*value, *value.values()] if isinstance(value, dict) else value):
            _checked_data(each, node)
    return value


def _check_dtype(dtype: Any) -> None:
    """Refuse an unlisted dtype, which could set each entry's bytes or name a file or library."""
    is_named = isinstance(dtype, str) and _DTYPE.fullmatch(dtype)
    # A file cannot hold a dtype object or a NumPy type, so those are the user's own.
    is_given = isinstance(dtype, np.dtype | pd.api.extensions.ExtensionDtype)
    is_type = any(dtype is each for each in (None, int, float, bool, str))
    is_numpy = isinstance(dtype, type) and issubclass(dtype, np.generic)
    if not (is_named or is_type or is_given or is_numpy):
        raise NotListed(f"the dtype {dtype!r:.60}")


def _check_has_state(data: Any, state: dict[Any, Any]) -> None:
    """Check that a dict of columns has a state for each, and that other data has just one."""
    is_by_name = all(isinstance(each, dict) for each in state.values())
    if isinstance(data, dict) != is_by_name:
        raise ValueError("The stored state of a transform is that of other columns.")
    for key, column in data.items() if is_by_name else ():
        if not str(key).startswith("__"):
            _check_has_state(column, state[key])
