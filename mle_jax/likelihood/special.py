"""Short forms of the costly operations that most densities use.

JAX's second derivative of `gammaln` goes through the zeta function, and its `betaln` is a thousand
operations. Both are slow to run and slower to compile. The derivatives here are NaN for a negative
argument, which hands the fit to a way that uses JAX's own.
"""

import math
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import JaxprEqn

from mle_jax.likelihood import jaxprs
from mle_jax.results import Array

_SHIFT = 9
# Bernoulli numbers B(2k) / 2k, highest first, for the asymptotic series of digamma.
_SERIES = (1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12)


def is_betaln(eqn: JaxprEqn) -> bool:
    is_named = eqn.primitive.name == "jit" and eqn.params["name"].lstrip("_") == "betaln"
    return is_named and len(eqn.invars) == 2 and jaxprs.is_jaxs_own(eqn.params["jaxpr"])


def with_short_forms(eqn: JaxprEqn, inputs: list[Any]) -> list[Any]:
    """A rule that puts the functions below in place of division, `gammaln` and `betaln`."""
    name = eqn.primitive.name
    if name == "div" and jnp.issubdtype(jnp.result_type(inputs[0]), jnp.floating):
        return [_quotient(*inputs)]
    if name == "lgamma":
        return [_gammaln(*inputs)]
    return [betaln(*inputs)] if is_betaln(eqn) else jaxprs.bind(eqn, inputs)


@jax.custom_jvp
def _quotient(x: Array, y: Array) -> Array:
    return jax.lax.div(x, y)


@partial(_quotient.defjvp, symbolic_zeros=True)
def _quotient_jvp(primals: tuple[Array, Array], tangents: tuple[Any, Any]) -> tuple[Array, Array]:
    """Tangents multiply by one reciprocal, where JAX would divide for each direction."""
    (x, y), (dx, dy) = primals, tangents
    quotient, inverse = _quotient(x, y), _quotient(jnp.ones_like(y), y)
    from_x = [] if isinstance(dx, SymbolicZero) else [dx * inverse]
    from_y = [] if isinstance(dy, SymbolicZero) else [quotient * -(dy * inverse)]
    return quotient, jnp.broadcast_to(reduce(jnp.add, from_x + from_y), quotient.shape)


def _horner(coefficients: Any, x: Array) -> Array:
    total = coefficients[0]
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


@jax.custom_jvp
def digamma(x: Array) -> Array:
    far = x + _SHIFT
    inverse = 1 / far
    series = jnp.log(far) - inverse / 2 - inverse**2 * _horner(_SERIES, inverse**2)
    return jnp.where(x > 0, series - sum(1 / (x + k) for k in range(_SHIFT)), jnp.nan)


@digamma.defjvp
def _digamma_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    inverse = 1 / (x + _SHIFT)
    bernoulli = [2 * (len(_SERIES) - k) * term for k, term in enumerate(_SERIES)]
    series = inverse + inverse**2 / 2 + inverse**3 * _horner(bernoulli, inverse**2)
    return digamma(x), dx * (series + sum((1 / (x + k)) ** 2 for k in range(_SHIFT)))


def _digamma_rise(a: Array, b: Array) -> Array:
    """digamma(a + b) - digamma(a), without the cancellation when a is large."""
    near, far = 1 / a, 1 / (a + b)
    series = jnp.log1p(b * near) + b * near * far * (1 / 2 + (near + far) / 12)
    return jnp.where(a > 1e4, series, digamma(a + b) - digamma(a))


_gammaln = jax.custom_jvp(jax.lax.lgamma)
_gammaln.defjvps(lambda dx, _, x: dx * digamma(x))


@jax.custom_jvp
def betaln(a: Array, b: Array) -> Array:
    """Stirling's series for the two large terms, whose leading parts then cancel exactly."""
    small, large = jnp.minimum(a, b), jnp.maximum(a, b)
    # A small argument is first raised by the recurrence, to where the series holds.
    is_raised = large < _SHIFT
    far = jnp.where(is_raised, large + _SHIFT, large)
    above, below = (math.prod(x + k for k in range(_SHIFT)) for x in (small + large, large))
    leading = small - small * jnp.log(small + far) - (far - 0.5) * jnp.log1p(small / far)
    fall = (
        leading
        + _stirling(far)
        - _stirling(small + far)
        + jnp.where(is_raised, jnp.log(above / below), 0)
    )
    return jnp.where(small >= 0, jax.lax.lgamma(small) + fall, jnp.nan)


betaln.defjvps(
    lambda da, _, a, b: -da * _digamma_rise(a, b), lambda db, _, a, b: -db * _digamma_rise(b, a)
)


def _stirling(x: Array) -> Array:
    """What `gammaln(x)` has beyond `(x - 1/2) log x - x + log(2 pi) / 2`."""
    terms = [term / (2 * (len(_SERIES) - k) - 1) for k, term in enumerate(_SERIES)]
    inverse = 1 / x
    return inverse * _horner(terms, inverse**2)
