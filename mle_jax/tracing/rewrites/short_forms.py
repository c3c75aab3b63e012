"""Short forms of the costly operations that most densities use.

JAX's second derivative of `gammaln` goes through the zeta function, and its `betaln` is a thousand
operations. Both are slow to run and slower to compile. The short forms' derivatives are NaN for a
negative argument, which makes the fit fall back on a derivative mode that uses JAX's own.
"""

from functools import partial, reduce

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from mle_jax.results import Array
from mle_jax.special.gamma import betaln, gammaln
from mle_jax.special.incomplete_gamma import gammainc, gammaincc
from mle_jax.special.normal_tails import log_normal_cdf
from mle_jax.special.polynomials import polynomial
from mle_jax.tracing import jaxprs
from mle_jax.tracing.nodes import JaxprEqn

# This is the series of 2 artanh(x) / x in powers of x². It is exact to rounding for x up to 1/3.
_ARTANH = tuple(2 / (2 * k + 1) for k in range(16))
_INCOMPLETE = {"igamma": gammainc, "igammac": gammaincc}


def is_betaln(eqn: JaxprEqn) -> bool:
    """Whether an equation calls JAX's `betaln`."""
    is_named = eqn.primitive.name == "jit" and eqn.params["name"].lstrip("_") == "betaln"
    return is_named and len(eqn.invars) == 2 and jaxprs.is_jaxs_own(eqn.params["jaxpr"])


def with_short_forms(eqn: JaxprEqn, inputs: list[Array]) -> list[Array]:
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
    if jaxprs.library_function(eqn) == "logaddexp" and jnp.isrealobj(inputs[0]):
        return [_logaddexp(*inputs)]
    return [betaln(*inputs)] if is_betaln(eqn) else jaxprs.bind(eqn, inputs)


@jax.custom_jvp
def _quotient(x: Array, y: Array) -> Array:
    return jax.lax.div(x, y)


@partial(_quotient.defjvp, symbolic_zeros=True)
def _quotient_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """Tangents multiply by one reciprocal, where JAX would divide for each direction."""
    (x, y), (dx, dy) = primals, tangents
    quotient, inverse = _quotient(x, y), _quotient(jnp.ones_like(y), y)
    from_x = [] if isinstance(dx, SymbolicZero) else [dx * inverse]
    from_y = [] if isinstance(dy, SymbolicZero) else [quotient * -(dy * inverse)]
    return quotient, jnp.broadcast_to(reduce(jnp.add, from_x + from_y), quotient.shape)


@jax.custom_jvp
def _logaddexp(a: Array, b: Array) -> Array:
    """log(e^a + e^b). Its derivatives share its one exponential, where JAX's take two more."""
    # The series of artanh stands in for log1p, since XLA's is not vectorized on a CPU.
    ratio = (odds := jnp.exp(-abs(_gap(a, b)))) / (2 + odds)
    return jax.lax.max(a, b) + ratio * polynomial(_ARTANH, ratio**2)


def _gap(a: Array, b: Array) -> Array:
    """The difference a - b, which is taken to be 0 for equal infinities."""
    is_void = jnp.isnan(a - b)
    return jnp.where(is_void, 0, a) - jnp.where(is_void, 0, b)


@jax.custom_jvp
def _expit(x: Array) -> Array:
    odds = jnp.exp(-abs(x))
    return jnp.where(x > 0, 1, odds) / (1 + odds)


_logaddexp.defjvps(
    lambda da, _, a, b: da * _expit(_gap(a, b)), lambda db, _, a, b: db * _expit(-_gap(a, b))
)
_expit.defjvps(lambda dx, share, x: dx * (share * _expit(-x)))
