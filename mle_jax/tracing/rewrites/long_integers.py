"""Arithmetic on int64 columns that is exact while it fits, and goes on in float64 when it does not.

Nanosecond times must stay integers for their differences to be exact, but their squares overflow.
So each result that could overflow is computed twice, and the float is used where the integer has.
Hashes wrap around on purpose, so remainders and bitwise operations get the integer as written.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mle_jax.results import Array
from mle_jax.tracing import jaxprs
from mle_jax.tracing.jaxprs import EquationRule
from mle_jax.tracing.nodes import JaxprEqn, Literal, Var
from mle_jax.tracing.rewrites.custom_rules import bind_keeping_rules

# An integer fits if its float is below this, which is under 2**63 by more than rounding error.
_LARGEST = 9_200_000_000_000_000_000
# This value marks an integer that has overflowed. If its float is lost, as in a loop's carry, it
# becomes NaN.
_OVERFLOWED = -9_210_000_000_000_000_000
# Adding a constant below this overflows nothing, and leaves `_OVERFLOWED` recognizable.
_SMALL = 2**31
# From here on, a float cannot hold every integer.
_LONG = 2**53

_SUMS = {"add", "sub", "reduce_sum", "cumsum"}
_PRODUCTS = {"mul", "square", "integer_pow", "dot_general", "reduce_prod", "cumprod", "polynomial"}
# These cannot overflow, but may be given what has.
_BOUNDED = {"neg", "abs", "sign", "max", "min", "div", "reduce_max", "reduce_min"}
_RESHAPING = {"broadcast_in_dim", "reshape", "squeeze", "transpose", "rev", "copy"}
_SELECTING = {"select_n", "slice", "concatenate", "stack"}
_COMPARISONS = {"lt", "le", "gt", "ge", "eq", "ne"}
_MODULAR = {"rem", "and", "or", "xor", "not", "bitcast_convert_type", "convert_element_type"}
_MODULAR |= {"shift_left", "shift_right_arithmetic", "shift_right_logical"}


def without_overflow(inputs: Iterable[Var]) -> EquationRule:
    """A rule for a program of these inputs. It changes nothing unless one of them is an int64."""
    return _Widening() if any(map(_is_int64, inputs)) else jaxprs.bind


def noting_long_integers(note: Callable[[Array], None]) -> EquationRule:
    """A rule that tells `note` whether each sum, product or float of integers passes 2**53."""

    def rule(eqn: JaxprEqn, inputs: list[Array]) -> list[Array]:
        name, is_whole = eqn.primitive.name, list(map(_is_int64, eqn.invars))
        if any(is_whole) and (name in _SUMS | _PRODUCTS or _makes_a_float(eqn)):
            floats = [jnp.asarray(x, np.float64) for x in inputs]
            jax.debug.callback(note, (abs(_in_floats(eqn, floats)) > _LONG).any())
        return jaxprs.bind_through(eqn, inputs, rule)

    return rule


def _is_int64(atom: jaxprs.Atom) -> bool:
    return getattr(atom.aval, "dtype", None) == np.int64


def _makes_a_float(eqn: JaxprEqn) -> bool:
    is_cast = eqn.primitive.name == "convert_element_type"
    return is_cast and jnp.issubdtype(eqn.params["new_dtype"], jnp.inexact)


def _multiplies(call: JaxprEqn) -> bool:
    """Whether a call multiplies int64 values, at any depth."""
    inner = jaxprs.equations([call])
    return any(eqn.primitive.name in _PRODUCTS and _is_int64(eqn.outvars[0]) for eqn in inner)


def _shifts_slightly(eqn: JaxprEqn) -> bool:
    """Whether an equation adds or subtracts a literal that is too small to overflow."""
    return eqn.primitive.name in ("add", "sub") and any(
        isinstance(atom, Literal) and abs(int(atom.val)) < _SMALL for atom in eqn.invars
    )


def _in_floats(eqn: JaxprEqn, floats: list[Array]) -> Array:
    """An operation on integers, applied to their floats."""
    keys = ("preferred_element_type", "out_dtype")
    typed = {key: np.dtype(np.float64) for key in keys if eqn.params.get(key) == np.int64}
    return jaxprs.bind(eqn, floats, **typed)[0]


def _has_overflowed(whole: Array) -> Array:
    """Whether each entry is near the mark. The least int64, an empty maximum in JAX, is not."""
    return (whole < -_LARGEST) & (whole > 2 * _OVERFLOWED + _LARGEST)


class _Twins(NamedTuple):
    """Three values of an integer that may have overflowed.

    Attributes:
        whole: The integer, or `_OVERFLOWED`. It is kept so that no other value takes its `id`.
        rounded: Its true value, as a float.
        wrapped: Its value as the function was written, which wraps around.
    """

    whole: Array
    rounded: Array
    wrapped: Array


class _Widening:
    """The rule that computes integers twice, and keeps track of both results."""

    def __init__(self) -> None:
        self._twins: dict[int, _Twins] = {}
        # This maps the `id` of a float cast from an integer to that float and what rounding took
        # from it.
        self._remainders: dict[int, tuple[Array, Array]] = {}

    def __call__(self, eqn: JaxprEqn, inputs: list[Array]) -> list[Array]:
        name, is_whole = eqn.primitive.name, list(map(_is_int64, eqn.invars))
        if not any(is_whole):
            results = jaxprs.bind(eqn, inputs)
            return [self._unrounded(eqn, inputs, *results)] if name in ("add", "sub") else results
        if jaxprs.called_by(eqn) and (not name.startswith("custom_") or _multiplies(eqn)):
            return bind_keeping_rules(eqn, inputs, self)
        may_have_overflowed = any(id(value) in self._twins for value in inputs)
        if name == "select_n":
            is_whole[0] = False  # The first input chooses among the others.
        pairs = list(zip(inputs, is_whole, strict=True))

        def in_floats() -> Array:
            return _in_floats(eqn, [self._float(x) if whole else x for x, whole in pairs])

        def as_written() -> Array:
            return jaxprs.bind(eqn, list(map(self._wrapped, inputs)))[0]

        def inputs_fit() -> Array:
            return ~jnp.array([jnp.any(_has_overflowed(x)) for x, whole in pairs if whole]).any()

        if _makes_a_float(eqn):
            if (rounded := in_floats()).dtype == np.float64:
                is_long = (abs(rounded) > _LONG) & (abs(rounded) < _LARGEST)
                remainder = jnp.where(is_long, inputs[0] - rounded.astype(np.int64), 0)
                self._remainders[id(rounded)] = rounded, remainder.astype(np.float64)
            return [rounded]
        results, gives_int64 = jaxprs.bind(eqn, inputs), any(map(_is_int64, eqn.outvars))
        if not may_have_overflowed and (name not in _SUMS | _PRODUCTS or _shifts_slightly(eqn)):
            return results
        if name == "convert_element_type" and gives_int64:
            return self._paired(results[0], self._float(inputs[0]), as_written())
        if name in _MODULAR:
            return [as_written()]
        if name in _COMPARISONS:
            return [jax.lax.select(inputs_fit(), results[0], in_floats())]
        if (name in _RESHAPING | _SELECTING and gives_int64) or _shifts_slightly(eqn):
            return self._paired(results[0], in_floats(), as_written())
        if name not in _SUMS | _PRODUCTS | _BOUNDED:
            return results
        if not gives_int64:
            return [in_floats()]

        rounded, is_exact = jnp.trunc(in_floats()), inputs_fit()
        fits = (abs(rounded) < _LARGEST) | (is_exact & (name in _BOUNDED))
        whole = jnp.where(is_exact, results[0], rounded.astype(np.int64))
        marked, rounded = jnp.where(fits, whole, _OVERFLOWED), jnp.where(fits, whole, rounded)
        # A quotient that fits again is the true one, also for a remainder that follows.
        wrapped = jnp.where(fits, whole, as_written()) if name == "div" else as_written()
        return self._paired(marked, rounded, wrapped)

    def _unrounded(self, eqn: JaxprEqn, inputs: list[Array], result: Array) -> Array:
        """A sum of floats with the last digits of its integers restored, as `t - 1.7e18` needs."""
        signs = (1, 1 if eqn.primitive.name == "add" else -1)
        for sign, value in zip(signs, inputs, strict=True):
            if id(value) in self._remainders:
                result = result + sign * self._remainders[id(value)][1]
        return result

    def _paired(self, whole: Array, rounded: Array, wrapped: Array) -> list[Array]:
        self._twins[id(whole)] = _Twins(whole, rounded, wrapped)
        return [whole]

    def _wrapped(self, value: Array) -> Array:
        return self._twins[id(value)].wrapped if id(value) in self._twins else value

    def _float(self, whole: Array) -> Array:
        if id(whole) in self._twins:
            return self._twins[id(whole)].rounded
        return jnp.where(_has_overflowed(whole), jnp.nan, jnp.asarray(whole, np.float64))
