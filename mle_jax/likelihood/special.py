"""Short derivatives for the special functions that most densities use.

JAX's second derivative of `gammaln` goes through the zeta function, and it differentiates `betaln`
through a thousand operations. Both are slow to run and slower to compile. Values stay JAX's own.
These rules give NaN for a negative argument, which hands the fit to a way that does not use them.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import JaxprEqn

from mle_jax.likelihood import jaxprs
from mle_jax.results import Array

_SHIFT = 9
# Bernoulli numbers B(2k) / 2k, highest first, for the asymptotic series of digamma.
_SERIES = (1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12)


def is_betaln(eqn: JaxprEqn) -> bool:
    is_named = eqn.primitive.name == "jit" and eqn.params["name"].lstrip("_") == "betaln"
    return is_named and len(eqn.invars) == 2 and jaxprs.is_jaxs_own(eqn.params["jaxpr"])


def with_short_derivatives(eqn: JaxprEqn, inputs: list[Any]) -> list[Any]:
    """A rule that gives `gammaln` and `betaln` the derivatives below."""
    if eqn.primitive.name != "lgamma" and not is_betaln(eqn):
        return jaxprs.bind(eqn, inputs)
    function = jax.custom_jvp(lambda *arguments: jaxprs.bind(eqn, list(arguments))[0])
    if len(inputs) == 1:
        function.defjvps(lambda dx, _, x: dx * digamma(x))
    else:
        function.defjvps(
            lambda da, _, a, b: -da * _digamma_rise(a, b),
            lambda db, _, a, b: -db * _digamma_rise(b, a),
        )
    return [function(*inputs)]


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
