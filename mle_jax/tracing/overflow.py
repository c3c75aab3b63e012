"""Arithmetic on int64 columns that is exact while it fits, and goes on in float64 when it does not.

Nanosecond times must stay integers for their differences to be exact, but their squares overflow.
So each result that could overflow is computed twice, and the float is used where the integer has.
"""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn, Literal, Var

from mle_jax.results import Array
from mle_jax.tracing import jaxprs
from mle_jax.tracing.jaxprs import Rule

# Just under 2**63, by more than the float's rounding error.
_LARGEST = 9_200_000_000_000_000_000
# Stands for an integer that has overflowed. Where its float is lost, as in a loop's carry, it
# becomes NaN.
_OVERFLOWED = -9_210_000_000_000_000_000
# Adding a constant below this overflows nothing, and leaves `_OVERFLOWED` recognizable.
_SMALL = 2**31

_SUMS = {"add", "sub", "reduce_sum", "cumsum"}
_PRODUCTS = {"mul", "square", "integer_pow", "dot_general", "reduce_prod", "cumprod", "polynomial"}
# These cannot overflow, but may be given what has.
_BOUNDED = {"neg", "abs", "sign", "max", "min", "div", "rem", "reduce_max", "reduce_min"}
_RESHAPING = {"broadcast_in_dim", "reshape", "squeeze", "transpose", "rev", "copy"}
_SELECTING = {"select_n", "slice", "concatenate", "stack"}
_COMPARISONS = {"lt", "le", "gt", "ge", "eq", "ne"}


def without_overflow(inputs: Iterable[Var], rule: Rule = jaxprs.bind) -> Rule:
    """A rule for a program of these inputs. It leaves whatever holds no int64 to `rule`."""
    return _Widening(rule) if any(map(_is_int64, inputs)) else rule


def _is_int64(atom: Any) -> bool:
    return getattr(atom.aval, "dtype", None) == np.int64


def _multiplies(call: JaxprEqn) -> bool:
    inner = jaxprs.equations([call])
    return any(eqn.primitive.name in _PRODUCTS and _is_int64(eqn.outvars[0]) for eqn in inner)


def _shifts_slightly(eqn: JaxprEqn) -> bool:
    return eqn.primitive.name in ("add", "sub") and any(
        isinstance(atom, Literal) and abs(int(atom.val)) < _SMALL for atom in eqn.invars
    )


class _Widening:
    def __init__(self, rule: Rule) -> None:
        self._rule = rule
        # By the identity of an integer: the integer itself, to keep it alive, and its float.
        self._floats: dict[int, tuple[Array, Array]] = {}
        # Likewise for a float that was an integer: the float, and what rounding took from it.
        self._remainders: dict[int, tuple[Array, Array]] = {}

    def __call__(self, eqn: JaxprEqn, inputs: list[Any]) -> list[Any]:
        name, is_whole = eqn.primitive.name, list(map(_is_int64, eqn.invars))
        if not any(is_whole):
            results = self._rule(eqn, inputs)
            return [self._unrounded(eqn, inputs, *results)] if name in ("add", "sub") else results
        # Opening a call drops its custom derivative, so do that only where it could overflow.
        if jaxprs.called_by(eqn) and (not name.startswith("custom_") or _multiplies(eqn)):
            return jaxprs.bind_through(eqn, inputs, self)
        may_have_overflowed = any(id(value) in self._floats for value in inputs)
        integers = [value for value, whole in zip(inputs, is_whole, strict=True) if whole]

        def in_floats(**changed: Any) -> Array:
            pairs = zip(inputs, is_whole, strict=True)
            return jaxprs.bind(eqn, [self._float(x) if w else x for x, w in pairs], **changed)[0]

        def inputs_fit() -> Array:
            return jnp.array([jnp.all(value > -_LARGEST) for value in integers]).all()

        if name == "convert_element_type" and jnp.issubdtype(eqn.params["new_dtype"], jnp.inexact):
            if (rounded := in_floats()).dtype == np.float64:
                is_long = (abs(rounded) > 2**53) & (abs(rounded) < _LARGEST)
                remainder = jnp.where(is_long, inputs[0] - rounded.astype(np.int64), 0)
                self._remainders[id(rounded)] = rounded, remainder.astype(np.float64)
            return [rounded]
        results = self._rule(eqn, inputs)
        if name == "convert_element_type" and _is_int64(eqn.outvars[0]) and may_have_overflowed:
            return self._paired(results[0], self._float(inputs[0]))
        if name in _COMPARISONS and may_have_overflowed:
            return [jax.lax.select(inputs_fit(), results[0], in_floats())]
        if name in _RESHAPING | _SELECTING or _shifts_slightly(eqn):
            return self._paired(results[0], in_floats()) if may_have_overflowed else results
        if name not in _SUMS | _PRODUCTS and not (name in _BOUNDED and may_have_overflowed):
            return results
        if not _is_int64(eqn.outvars[0]):
            return [in_floats()]

        typed = [key for key in ("preferred_element_type", "out_dtype") if eqn.params.get(key)]
        rounded = jnp.trunc(in_floats(**dict.fromkeys(typed, np.dtype(np.float64))))
        fits = abs(rounded) < _LARGEST
        whole = jnp.where(inputs_fit(), results[0], rounded.astype(np.int64))
        return self._paired(jnp.where(fits, whole, _OVERFLOWED), jnp.where(fits, whole, rounded))

    def _unrounded(self, eqn: JaxprEqn, inputs: list[Any], result: Array) -> Array:
        """A sum of floats with the last digits of its integers restored, as `t - 1.7e18` needs."""
        signs = (1, 1 if eqn.primitive.name == "add" else -1)
        for sign, value in zip(signs, inputs, strict=True):
            if id(value) in self._remainders:
                result = result + sign * self._remainders[id(value)][1]
        return result

    def _paired(self, whole: Array, rounded: Array) -> list[Any]:
        self._floats[id(whole)] = whole, rounded
        return [whole]

    def _float(self, whole: Array) -> Array:
        if id(whole) in self._floats:
            return self._floats[id(whole)][1]
        return jnp.where(whole > -_LARGEST, jnp.asarray(whole, np.float64), jnp.nan)
