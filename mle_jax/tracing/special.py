"""Short forms of the costly operations that most densities use.

JAX's second derivative of `gammaln` goes through the zeta function, and its `betaln` is a thousand
operations. Both are slow to run and slower to compile. The short forms' derivatives are NaN for a
negative argument, which makes the fit fall back on a derivative mode that uses JAX's own.
"""

from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import JaxprEqn

from mle_jax.results import Array
from mle_jax.tracing import jaxprs
from mle_jax.tracing.gamma import betaln, gammaln


def is_betaln(eqn: JaxprEqn) -> bool:
    is_named = eqn.primitive.name == "jit" and eqn.params["name"].lstrip("_") == "betaln"
    return is_named and len(eqn.invars) == 2 and jaxprs.is_jaxs_own(eqn.params["jaxpr"])


def with_short_forms(eqn: JaxprEqn, inputs: list[Any]) -> list[Any]:
    """A rule that puts short forms in place of division, `gammaln` and `betaln`."""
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
