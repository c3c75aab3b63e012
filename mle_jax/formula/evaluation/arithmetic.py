"""Arithmetic in which booleans count and integers never wrap around.

`compute` holds the rules. A formula's operators are rewritten to call it, and `ExactSeries` calls
it from NumPy's functions and from the user's own. This module imports pandas, so import it lazily.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from mle_jax.data import LARGEST_EXACT, integer_type

# Python's operators, by the name of the ufunc that each stands for.
_BINARY = {
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "truediv",
    "floor_divide": "floordiv",
    "remainder": "mod",
    "power": "pow",
}
_UNARY = {"negative": "neg", "positive": "pos", "absolute": "abs"}
_COMPARISONS = {
    "equal": "eq",
    "not_equal": "ne",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
}
_OPERATORS = _BINARY | _UNARY | _COMPARISONS

_EXTREMES = {"maximum", "minimum", "fmax", "fmin"}
_KEEP_BOOLEANS = {"multiply", "absolute", *_EXTREMES, *_COMPARISONS}
# On integers these are right modulo 2**64, so a result that is known to fit is exact.
_MODULAR = {"add", "subtract", "multiply", "power", "square", "negative", "positive", "absolute"}
# These give no result larger than their operands, so they cannot overflow.
_BOUNDED = {"floor_divide", "remainder", "fmod", "floor", "ceil", *_EXTREMES, *_COMPARISONS}

_MARGIN = 2**24  # A float result this far inside a type's range fits it, despite its rounding.


class ExactSeries(pd.Series):
    """A series whose operators and ufuncs go through `compute`."""

    @property
    def _constructor(self) -> type["ExactSeries"]:
        return ExactSeries

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "__call__" and not options and f"{'d' * ufunc.nin}->d" in ufunc.types:
            return compute(ufunc.__name__, *inputs, function=ufunc)
        return super().__array_ufunc__(ufunc, method, *inputs, **options)


def compute(name: str, *operands: Any, function: Callable[..., Any] | None = None) -> Any:
    """Apply the ufunc or operator `name`. Integers stay exact if they fit in 64 bits."""
    function = function or getattr(operator, _OPERATORS[name])
    result = _compute(name, function, [_unwrapped(operand) for operand in operands])
    return ExactSeries(result, copy=False) if isinstance(result, pd.Series) else result


def as_integers(value: Any) -> Any:
    """Convert numbers to int64, or to uint64 if they need it. Give None if neither is exact."""
    array = np.asarray(value)
    if array.dtype.kind == "O" or (array.dtype.kind == "f" and (array != np.rint(array)).any()):
        return None
    if (dtype := integer_type(*_range(array))) is None:
        return None
    return value.astype(dtype) if array.ndim else dtype(value)


def is_long(value: Any) -> bool:
    """Whether a value holds integers that float64 may round."""
    return _kind(value) in ("i", "u") and max(map(abs, _range(value))) > LARGEST_EXACT


def _compute(name: str, function: Callable[..., Any], operands: list[Any]) -> Any:
    """Compute in floats, and again in integers where the operands are whole and that is exact."""
    kinds = {_kind(operand) for operand in operands}
    array_kinds = {_kind(x) for x in operands if isinstance(x, np.ndarray | pd.Series)}
    if None in kinds or not array_kinds or (kinds == {"b"} and name in _KEEP_BOOLEANS):
        return function(*operands)
    # A count of booleans is a float, so that `~(a + b)` is an error and not a bitwise result.
    are_whole = kinds != {"b"} and ("f" not in kinds or any(map(is_long, operands)))
    rounded = function(*map(_as_floats, operands))
    if not are_whole or name not in _MODULAR | _BOUNDED:
        return rounded
    integers = [as_integers(operand) for operand in operands]
    if any(each is None for each in integers):
        return rounded
    if name == "power" and _range(integers[1])[0] < 0:
        return rounded
    if any(each.dtype == np.uint64 for each in integers):
        if name in _BOUNDED and any(_range(each)[0] < 0 for each in integers):
            return rounded
        integers = [each.astype(np.uint64) for each in integers]
    if name in _BOUNDED:
        return function(*integers) if np.isfinite(rounded).all() else rounded
    return _without_overflow(function(*integers), rounded)


def _without_overflow(modular: Any, rounded: Any) -> Any:
    """Take the exact result where the rounded one shows that it fits, or else the rounded."""
    fits = abs(rounded) < 2.0**63 - _MARGIN
    if fits.all():
        return modular.astype(np.int64)
    if ((rounded > _MARGIN) & (rounded < 2.0**64 - _MARGIN)).all():
        return modular.astype(np.uint64)
    rounded[fits] = modular[fits].astype(np.int64).astype(np.float64)
    return rounded


def _unwrapped(value: Any) -> Any:
    """Turn NumPy's whole scalars into Python's, and an `ExactSeries` into a plain one."""
    if isinstance(value, np.bool_ | np.integer) and not isinstance(value, np.timedelta64):
        return value.item()
    return pd.Series(value, copy=False) if isinstance(value, ExactSeries) else value


def _kind(value: Any) -> str | None:
    """Give NumPy's letter for real numbers or booleans, or None for anything else."""
    if isinstance(value, int | float):
        return "b" if isinstance(value, bool) else "i" if isinstance(value, int) else "f"
    is_numpy = isinstance(value, np.ndarray | np.generic | pd.Series)
    if is_numpy and isinstance(value.dtype, np.dtype) and value.dtype.kind in "biuf":
        return value.dtype.kind
    return None


def _as_floats(value: Any) -> Any:
    if isinstance(value, int):
        # A small Python integer is exact, and NumPy's fast powers need one.
        return float(value) if is_long(value) else int(value)
    return value if _kind(value) == "f" else value.astype(np.float64)


def _range(value: Any) -> tuple[float, float]:
    """Give the range of 0 and the values in Python numbers, which compare exactly."""
    if isinstance(value, int):
        return min(value, 0), max(value, 0)
    array = np.asarray(value)
    return array.min(initial=0).item(), array.max(initial=0).item()


def _add_operator(name: str, short: str) -> None:
    """Make one operator of `ExactSeries`, and its named method, go through `compute`."""

    def forward(self: ExactSeries, *other: Any) -> Any:
        return compute(name, self, *other)

    def reflected(self: ExactSeries, other: Any) -> Any:
        return compute(name, other, self)

    def method(self: ExactSeries, other: Any, *rest: Any, **options: Any) -> Any:
        """Serve a named method, such as `a.add(b)`."""

        def function(left: Any, right: Any) -> Any:
            return getattr(left, short)(right, *rest, **options)

        return compute(name, self, other, function=function)

    setattr(ExactSeries, f"__{short}__", forward)
    if name in _BINARY:
        setattr(ExactSeries, f"__r{short}__", reflected)
        setattr(ExactSeries, short, method)


for _name, _short in _OPERATORS.items():
    _add_operator(_name, _short)
