"""Arithmetic, comparisons, casts and the elementary functions."""

from functools import partial
from operator import attrgetter, methodcaller

import numpy as np
from jax import lax

from mle_jax.results import Array
from mle_jax.tracing.nodes import JaxprEqn
from mle_jax.tracing.primitives.equations import (
    Function,
    PrimitiveTable,
    for_kinds,
    operand,
    result,
)


def total_order(x: Array) -> Array:
    """Integers that order as floats do in IEEE's total order: -NaN, -inf, -0, 0, inf, NaN."""
    if x.dtype.kind != "f":
        return x
    bits = x.view(f"i{x.itemsize}")
    return np.where(bits < 0, bits ^ (2 ** (8 * x.itemsize - 1) - 1), bits)


def _same(x: Array) -> Array:
    return x


def _convert(eqn: JaxprEqn) -> Function:
    old, new = operand(eqn).dtype, result(eqn).dtype
    if old == new:
        return _same
    cast: Function = methodcaller("astype", new)
    if old.kind in "fc" and new.kind in "iu":
        cast = partial(_saturated, np.iinfo(new))
    return (lambda x: cast(x.real)) if old.kind == "c" and new.kind != "c" else cast


def _saturated(limits: np.iinfo, x: Array) -> Array:
    """Cast floats to integers as XLA does: out of range to the nearest, and NaN to 0."""
    integers = np.where(x == x, np.maximum(x, float(limits.min)), 0).astype(limits.dtype)
    integers[x >= float(limits.max + 1)] = limits.max
    return integers


def _bitcast(eqn: JaxprEqn) -> Function | None:
    old, new = operand(eqn).dtype, result(eqn).dtype
    return methodcaller("view", new) if old.itemsize == new.itemsize else None


def _reduce_precision(eqn: JaxprEqn) -> Function | None:
    """The identity, if no bits are dropped. `jax.checkpoint` uses that case as a barrier."""
    info, params = np.finfo(result(eqn).dtype), eqn.params
    is_exact = params["exponent_bits"] >= info.nexp and params["mantissa_bits"] >= info.nmant
    return _same if is_exact else None


def _promoting(ufunc: np.ufunc, eqn: JaxprEqn) -> Function:
    """A ufunc that gives the equation's dtype, which its inputs may not have."""
    dtype = result(eqn).dtype
    if operand(eqn, 0).dtype == operand(eqn, 1).dtype == dtype:
        return ufunc
    return partial(ufunc, dtype=dtype, casting="unsafe")


def _integer_pow(eqn: JaxprEqn) -> Function | None:
    y = eqn.params["y"]
    if y < 0:
        is_inexact = result(eqn).dtype.kind in "fc"
        return (lambda x: np.reciprocal(power(x, -y))) if is_inexact else None
    if y == 0:
        return np.ones_like
    return np.square if y == 2 else partial(power, y=y)


def power(x: Array, y: int) -> Array:
    """A positive power by repeated squaring, which is several times as fast as `np.power`."""
    if y == 1:
        return x
    even = power(x * x, y // 2)
    return even * x if y % 2 else even


def _quotient(x: Array, y: Array) -> Array:
    """Divide integers as XLA does: round toward 0, and set every bit if the divisor is 0."""
    return np.where(y == 0, ~x.dtype.type(0), (x - np.fmod(x, y)) // y)


def _remainder(x: Array, y: Array) -> Array:
    return np.where(y == 0, x, np.fmod(x, y))


def _shifted_right(kind: str, x: Array, count: Array) -> Array:
    """Shift arithmetically for the kind "i" or logically for "u", as NumPy does by dtype."""
    dtype = f"{kind}{x.itemsize}"
    return np.right_shift(x.view(dtype), count.view(dtype)).view(x.dtype)


def _round(eqn: JaxprEqn) -> Function:
    if eqn.params["rounding_method"] == lax.RoundingMethod.TO_NEAREST_EVEN:
        return np.rint
    return lambda x: np.where(abs(x - np.trunc(x)) == 0.5, x + np.copysign(0.5, x), np.rint(x))


def _select_n(eqn: JaxprEqn) -> Function:
    if operand(eqn).dtype == bool and len(eqn.invars) == 3:
        return lambda which, if_false, if_true: np.where(which, if_true, if_false)

    def select(which: Array, *cases: Array) -> Array:
        selected = cases[0]
        for number, case in enumerate(cases):
            selected = np.where(which >= number, case, selected)
        return selected

    return select


def _complex(real: Array, imag: Array) -> Array:
    # The sum `real + 1j * imag` would make NaN of the real part if the other is infinite.
    z = np.empty(np.broadcast(real, imag).shape, np.promote_types(real.dtype, np.complex64))
    z.real, z.imag = real, imag
    return z


def _polynomial(x: Array, *coefficients: Array) -> Array:
    value = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        value = value * x + coefficient
    return value


def _sinpi(x: Array) -> Array:
    """sin(pi x), which is exactly 0 at integers, with the sign of x."""
    turn = abs(x) - 2 * np.rint(abs(x) / 2)
    sine = np.sin(np.pi * np.minimum(abs(turn), 1 - abs(turn)))
    return np.where(turn < 0, 0 - sine, sine) * np.copysign(1, x)


def _cospi(x: Array) -> Array:
    return np.sin(np.pi * (0.5 - abs(x - 2 * np.rint(x / 2))))


def _by_kind(kinds: str, if_among: Function, otherwise: Function, eqn: JaxprEqn) -> Function:
    """Choose one of two functions, by whether the first input's `dtype.kind` is in `kinds`."""
    return if_among if operand(eqn).dtype.kind in kinds else otherwise


_SAME_NAME = """add abs square sqrt cbrt exp exp2 expm1 log log2 log1p floor ceil nextafter
    sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh"""
_FOR_ALL_DTYPES: dict[str, Function] = {
    **{name: getattr(np, name) for name in _SAME_NAME.split()},
    **{"add_any": np.add, "sub": np.subtract, "neg": np.negative},
    **{"eq": np.equal, "ne": np.not_equal, "is_finite": np.isfinite},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert},
    **{"real": attrgetter("real"), "imag": attrgetter("imag"), "complex": _complex},
    **dict.fromkeys(["copy", "name", "stop_gradient"], _same),
    **dict.fromkeys(["fma", "fmuladd"], lambda a, b, c: a * b + c),
    "shift_left": np.left_shift,
    "shift_right_arithmetic": partial(_shifted_right, "i"),
    "shift_right_logical": partial(_shifted_right, "u"),
    "rsqrt": lambda x: np.reciprocal(np.sqrt(x)),
    "logistic": lambda x: np.reciprocal(1 + np.exp(-x)),
    "one_minus_square": lambda x: (1 + x) * (1 - x),
    "polynomial": _polynomial,
}
_FOR_REAL_DTYPES: dict[str, Function] = {
    **{"max": np.maximum, "min": np.minimum, "atan2": np.arctan2},
    **{"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal},
    "eq_to": lambda x, y: total_order(x) == total_order(y),
    "lt_to": lambda x, y: total_order(x) < total_order(y),
    "le_to": lambda x, y: total_order(x) <= total_order(y),
    **{"sinpi": _sinpi, "cospi": _cospi, "tanpi": lambda x: _sinpi(x) / _cospi(x)},
    "asinpi": lambda x: np.asin(x) / np.pi,
    "acospi": lambda x: np.acos(x) / np.pi,
    "atanpi": lambda x: np.atan(x) / np.pi,
    "atan2pi": lambda y, x: np.atan2(y, x) / np.pi,
    "clamp": lambda low, x, high: np.minimum(np.maximum(x, low), high),
}

TABLE: PrimitiveTable = {
    **{name: for_kinds("biufc", function) for name, function in _FOR_ALL_DTYPES.items()},
    **{name: for_kinds("biuf", function) for name, function in _FOR_REAL_DTYPES.items()},
    "conj": lambda eqn: partial(np.conj, dtype=result(eqn).dtype),
    "mul": partial(_promoting, np.multiply),
    "pow": partial(_promoting, np.power),
    "div": partial(_by_kind, "iu", _quotient, np.divide),
    "rem": partial(_by_kind, "iu", _remainder, np.fmod),
    # XLA keeps the sign of a zero.
    "sign": partial(_by_kind, "f", lambda x: np.copysign(np.sign(x), x), np.sign),
    "integer_pow": _integer_pow,
    "round": _round,
    "select_n": _select_n,
    "convert_element_type": _convert,
    "bitcast_convert_type": _bitcast,
    "reduce_precision": _reduce_precision,
}
