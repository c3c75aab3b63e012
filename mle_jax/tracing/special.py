"""Short forms of the costly operations that most densities use.

JAX's second derivative of `gammaln` goes through the zeta function, and its `betaln` is a thousand
operations. Both are slow to run and slower to compile. The short forms' derivatives are NaN for a
negative argument, which makes the fit fall back on a derivative mode that uses JAX's own.
"""

import math
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import JaxprEqn

from mle_jax.results import Array
from mle_jax.tracing import jaxprs
from mle_jax.tracing.gamma import LOG_SQRT_2PI, betaln, gammaln
from mle_jax.tracing.incomplete import gammainc, gammaincc
from mle_jax.tracing.polynomials import polynomial

_MILLS = (1, -1, 3, -15, 105, -945, 10395, -135135, 2027025, -34459425)
_INCOMPLETE = {"igamma": gammainc, "igammac": gammaincc}


def is_betaln(eqn: JaxprEqn) -> bool:
    is_named = eqn.primitive.name == "jit" and eqn.params["name"].lstrip("_") == "betaln"
    return is_named and len(eqn.invars) == 2 and jaxprs.is_jaxs_own(eqn.params["jaxpr"])


def with_short_forms(eqn: JaxprEqn, inputs: list[Any]) -> list[Any]:
    """A rule that puts short forms in place of division and of the special functions."""
    name = eqn.primitive.name
    if name == "div" and jnp.issubdtype(jnp.result_type(inputs[0]), jnp.floating):
        return [_quotient(*inputs)]
    if name == "lgamma":
        return [gammaln(*inputs)]
    if name in _INCOMPLETE and jnp.result_type(*inputs).itemsize >= 4:
        return [_INCOMPLETE[name](*inputs)]
    if jaxprs.library_function(eqn) == "log_ndtr":
        return [log_normal_cdf(*inputs)]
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


def log_normal_cdf(z: Array) -> Array:
    """Like `log_ndtr`, whose second derivative has the wrong sign far out on jax 0.10."""
    # The second derivative squares the tail, so leave erfc well before that underflows.
    edge = math.sqrt(-math.log(jnp.finfo(z.dtype).tiny) / 2)
    far, upper = z < -edge, z > 0
    depth = jnp.where(far, -z, edge)
    series = jnp.log(polynomial(_MILLS, depth**-2)) - jnp.log(depth) - depth**2 / 2 - LOG_SQRT_2PI
    tail = jax.lax.erfc(jnp.where(upper, z, jnp.where(far, 0, -z)) / math.sqrt(2)) / 2
    closed = jnp.where(upper, jnp.log1p(-tail), jnp.log(jnp.where(upper, 1, tail)))
    return jnp.where(far, series, closed)
