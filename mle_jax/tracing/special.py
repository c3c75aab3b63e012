"""Short forms of the costly operations that most densities use.

JAX's second derivative of `gammaln` goes through the zeta function, and its `betaln` is a thousand
operations. Both are slow to run and slower to compile. The derivatives here are NaN for a negative
argument, which makes the fit fall back on a derivative mode that uses JAX's own.
"""

import math
from collections.abc import Iterable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import JaxprEqn

from mle_jax.results import Array
from mle_jax.tracing import jaxprs

# Stirling's series holds from here up. A smaller argument is raised by the recurrence.
_SHIFT = 9
# x (x + 1) ... (x + 8), highest power first.
_RISING = np.poly(-np.arange(_SHIFT))
# Bernoulli numbers B(2k) / 2k, highest first, for the asymptotic series of digamma.
_SERIES = (1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12)
# sin(pi x) / (pi x) in powers of x^2, for |x| up to 1/2.
_SINC = [(-(math.pi**2)) ** k / math.factorial(2 * k + 1) for k in range(10, -1, -1)]


def is_betaln(eqn: JaxprEqn) -> bool:
    is_named = eqn.primitive.name == "jit" and eqn.params["name"].lstrip("_") == "betaln"
    return is_named and len(eqn.invars) == 2 and jaxprs.is_jaxs_own(eqn.params["jaxpr"])


def with_short_forms(eqn: JaxprEqn, inputs: list[Any]) -> list[Any]:
    """A rule that puts the functions below in place of division, `gammaln` and `betaln`."""
    name = eqn.primitive.name
    if name == "div" and jnp.issubdtype(jnp.result_type(inputs[0]), jnp.floating):
        return [_quotient(*inputs)]
    if name == "lgamma":
        return [gammaln(*inputs)]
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


def _horner(coefficients: Iterable[float], x: Array) -> Array:
    return reduce(lambda total, coefficient: total * x + coefficient, map(float, coefficients))


def _raised(x: Array) -> Array:
    return jnp.where(x < _SHIFT, x + _SHIFT, x)


def _rising(x: Array, derivative: int = 0) -> Array:
    """gamma(_raised(x)) / gamma(x), or one of its derivatives."""
    factor = _horner(np.polyder(_RISING, derivative), x)
    return jnp.where(x < _SHIFT, factor, float(not derivative))


def _stirling(x: Array) -> Array:
    """What `gammaln(x)` has beyond `(x - 1/2) log x - x + log(2 pi) / 2`."""
    terms = [term / (2 * (len(_SERIES) - k) - 1) for k, term in enumerate(_SERIES)]
    inverse = 1 / x
    return inverse * _horner(terms, inverse**2)


@jax.custom_jvp
@jax.jit
def gammaln(x: Array) -> Array:
    """A negative argument is reflected: gamma(x) gamma(-x) = -pi / (x sin(pi x))."""
    size, fraction = abs(x), abs(x - jnp.round(x, 0))
    far = _raised(size)
    series = (far - 0.5) * (jnp.log(far) - 1) + (math.log(2 * math.pi) - 1) / 2 + _stirling(far)
    over_size = jnp.where(size < _SHIFT, _horner(_RISING[:-1], size), 1 / size)
    reflected = over_size / (fraction * _horner(_SINC, fraction**2))
    magnitude = series - jnp.log(jnp.where(x < 0, reflected, _rising(size)))
    return jnp.where(x < 0, -magnitude, magnitude)


@jax.custom_jvp
@jax.jit
def digamma(x: Array) -> Array:
    inverse = 1 / _raised(x)
    series = jnp.log(_raised(x)) - inverse / 2 - inverse**2 * _horner(_SERIES, inverse**2)
    return jnp.where(x > 0, series - _rising(x, 1) / _rising(x), jnp.nan)


@jax.jit
def _trigamma(x: Array) -> Array:
    inverse = 1 / _raised(x)
    bernoulli = [2 * (len(_SERIES) - k) * term for k, term in enumerate(_SERIES)]
    series = inverse + inverse**2 / 2 + inverse**3 * _horner(bernoulli, inverse**2)
    return series + (_rising(x, 1) / _rising(x)) ** 2 - _rising(x, 2) / _rising(x)


gammaln.defjvps(lambda dx, _, x: dx * digamma(x))
digamma.defjvps(lambda dx, _, x: dx * _trigamma(x))


@jax.custom_jvp
@jax.jit
def betaln(a: Array, b: Array) -> Array:
    """Stirling's series for the two large terms, whose leading parts then cancel exactly."""
    small, large = jnp.minimum(a, b), jnp.maximum(a, b)
    far = _raised(large)
    leading = small - small * jnp.log(small + far) - (far - 0.5) * jnp.log1p(small / far)
    raising = jnp.where(large < _SHIFT, _horner(_RISING, small + large) / _rising(large), 1)
    fall = leading + _stirling(far) - _stirling(small + far) + jnp.log(raising)
    return jnp.where(small >= 0, gammaln(small) + fall, jnp.nan)


def _digamma_rise(a: Array, b: Array) -> Array:
    """digamma(a + b) - digamma(a), without the cancellation when a is large."""
    near, far = 1 / a, 1 / (a + b)
    series = jnp.log1p(b * near) + b * near * far * (1 / 2 + (near + far) / 12)
    return jnp.where(a > 1e4, series, digamma(a + b) - digamma(a))


betaln.defjvps(
    lambda da, _, a, b: -da * _digamma_rise(a, b), lambda db, _, a, b: -db * _digamma_rise(b, a)
)
