"""The regularized incomplete gamma functions P(a, x) and Q(a, x) = 1 - P(a, x).

JAX's versions loop until the slowest row converges, which takes longer as `a` grows, and have no
second derivative in `a`. These sum a fixed number of terms, which give the derivatives as well.

With t = x e^s, the integral of t^(a - 1) e^-t on either side of x is x^a e^-x times that of
exp(a s - x (e^s - 1)) on that side of 0. Gauss-Legendre quadrature takes the side on which this
falls, and its moments in s are the derivatives in `a`. Where `a` and x are both small it falls too
slowly, and the power series of P is used.
"""

import math
from functools import cache, partial, reduce
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from mle_jax.lazy import scipy_special
from mle_jax.results import Array, Floats
from mle_jax.special.gamma import (
    LOG_SQRT_2PI,
    SHIFT,
    digamma,
    gammaln,
    stirling,
    stirling_series_derivative,
)
from mle_jax.special.polynomials import polynomial

# A jet holds a function of `a` and its first two derivatives.
Jet: TypeAlias = tuple[Array, Array, Array]

# This maps the bytes in a float to the number of nodes in the rule, and of terms in the series.
_STEPS = {4: 16, 8: 24}
# The series alternates, so it is used only for an x below this.
_SERIES_RADIUS = 2.5
# (e^s - 1 - s) / s², for |s| up to 1/4.
_EXP_REMAINDER = tuple(1 / math.factorial(n + 2) for n in range(11))
# (atanh(v) - v) / v³ in powers of v², for |v| up to 1/3.
_ATANH_REMAINDER = tuple(1 / (2 * n + 3) for n in range(16))


@cache
def _log_factorial_series() -> tuple[float, ...]:
    """The coefficients of log Γ(1 + a) / a, for a up to 1/4."""
    return (-np.euler_gamma, *((-1) ** k * scipy_special.zeta(k) / k for k in range(2, 27)))


class _Expansion(NamedTuple):
    """P and Q, and the derivatives of P."""

    lower: Array
    upper: Array
    by_a: Array
    by_x: Array
    by_aa: Array
    by_ax: Array
    by_xx: Array


def gammainc(a: Array, x: Array) -> Array:
    """P(a, x), as `jax.lax.igamma` gives it."""
    return _tails(a, x)[0]


def gammaincc(a: Array, x: Array) -> Array:
    """Q(a, x), as `jax.lax.igammac` gives it."""
    return _tails(a, x)[1]


@jax.custom_jvp
def _tails(a: Array, x: Array) -> tuple[Array, Array]:
    return _expand(a, x)[:2]


@jax.custom_jvp
def _tails_and_derivatives(a: Array, x: Array) -> tuple[Array, Array, Array, Array]:
    return _expand(a, x)[:4]


@partial(_tails.defjvp, symbolic_zeros=True)
def _tails_jvp(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    lower, upper, *derivatives = _tails_and_derivatives(*primals)
    rise = _along(tangents, *derivatives)
    return (lower, upper), (rise, -rise)


@partial(_tails_and_derivatives.defjvp, symbolic_zeros=True)
def _derivatives_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    at = _expand(*primals)
    rise = _along(tangents, at.by_a, at.by_x)
    seconds = _along(tangents, at.by_aa, at.by_ax), _along(tangents, at.by_ax, at.by_xx)
    return at[:4], (rise, -rise, *seconds)


def _along(tangents: tuple[Array, Array], *derivatives: Array) -> Array:
    """The change along tangents of `a` and x, given the derivative in each."""
    pairs = zip(tangents, derivatives, strict=True)
    terms = [d * derivative for d, derivative in pairs if not isinstance(d, SymbolicZero)]
    return reduce(jnp.add, terms)


@jax.jit
def _expand(a: Array, x: Array) -> _Expansion:
    """The expansion at any point: its limit on an edge of the domain, and NaN outside."""
    valid = (a >= 0) & (x >= 0) & ((a > 0) | (x > 0))
    at_zero = (x == 0) | ((a == jnp.inf) & (x < jnp.inf))
    inside = valid & ~at_zero & (x < jnp.inf)
    # At 0 the density is like x^(a - 1) e^-x.
    zero_by_x = jnp.where(a > 1, 0, jnp.where(a == 1, 1, jnp.inf))
    steep = jnp.where(a == 1, -1, jnp.where(a == 2, 1, (a - 1) * jnp.inf))
    at_ends = _Expansion(
        lower=~at_zero,
        upper=at_zero,
        by_a=0,
        by_x=jnp.where(at_zero, zero_by_x, 0),
        by_aa=0,
        by_ax=jnp.where(at_zero & (a <= 1), -jnp.inf, 0),
        by_xx=jnp.where(at_zero & (a <= 2), steep, 0),
    )
    pairs = zip(_expand_inside(a, jnp.where(inside, x, 1)), at_ends, strict=True)
    return _Expansion(*(jnp.where(inside, v, jnp.where(valid, end, jnp.nan)) for v, end in pairs))


def _expand_inside(a: Array, x: Array) -> _Expansion:
    """The expansion for a positive and finite x."""
    by_series = (a < SHIFT) & (x < jnp.clip(a, 1, _SERIES_RADIUS))
    is_lower = by_series | (x < a)
    log_x = jnp.log(x)
    log_power, log_mass, derivative, curvature = _log_poisson(a, x, log_x)
    s0, s1, s2 = _moments(a, x, log_x, by_series, is_lower)

    # The tail is a * factor * s0, and the series has the factor itself as one more term.
    # Keeping `a` apart avoids the poles of Γ(a) and its derivatives, which would cancel.
    factor = jnp.exp(jnp.where(by_series, log_power, log_mass))
    first, curve = jnp.where(by_series, 1, 0), derivative**2 + curvature
    d1, d2 = derivative * s0 + s1, curve * s0 + 2 * derivative * s1 + s2
    tail = factor * (first + a * s0)
    rest = jnp.where(by_series, -jnp.expm1(log_power) - factor * a * s0, 1 - tail)
    signed = jnp.where(is_lower, factor, -factor)
    density_over_a = jnp.exp(log_mass - log_x)
    return _Expansion(
        lower=jnp.where(is_lower, tail, rest),
        upper=jnp.where(is_lower, rest, tail),
        by_a=signed * (first * derivative + s0 + a * d1),
        by_x=density_over_a * a,
        by_aa=signed * (first * curve + 2 * d1 + a * d2),
        by_ax=density_over_a * (1 + a * derivative),
        by_xx=density_over_a * a * (a - 1 - x) / x,
    )


def _log_poisson(a: Array, x: Array, log_x: Array) -> tuple[Array, Array, Array, Array]:
    """log(x^a / Γ(a + 1)), the Poisson log-mass, and its first two derivatives in `a`.

    The first result is given only for a small `a`. The log-mass is that less x, for any `a`.
    """
    small = a < SHIFT
    # Q is of the size of `a`, so this must keep its digits as `a` goes to 0.
    near_zero = a * polynomial(_log_factorial_series(), jnp.minimum(a, 0.25))
    log_power = a * log_x - jnp.where(a < 0.25, near_zero, gammaln(a + 1))
    psi, trigamma = jax.jvp(digamma, (a + 1,), (jnp.ones_like(a),))

    # A large `a` takes the saddle-point form, in which the large terms have cancelled.
    large = jnp.where(small, SHIFT, a)
    inverse, v = 1 / large, (x - large) / 2 / (x / 2 + large / 2)
    close = abs(v) < 1 / 3
    odd = 2 * v**3 * polynomial(_ATANH_REMAINDER, v**2)
    ratio = jnp.maximum(x * inverse, jnp.finfo(x.dtype).tiny)
    log_ratio = jnp.where(close, 2 * v + odd, jnp.log(ratio))
    deviance = jnp.where(close, (x - large) * v - large * odd, x - large - large * log_ratio)
    log_mass = -deviance - (jnp.log(large) / 2 + LOG_SQRT_2PI + stirling(inverse))
    derivative = log_ratio - inverse / 2 + inverse**2 * stirling_series_derivative(inverse)
    return (
        jnp.where(small, log_power, 0),
        jnp.where(small, log_power - x, log_mass),
        jnp.where(small, log_x - psi, derivative),
        -trigamma,
    )


def _moments(a: Array, x: Array, log_x: Array, by_series: Array, is_lower: Array) -> Jet:
    """The sum of (-x)^n / (n! (a + n)) from n = 1, or else the integral over s.

    It has no loop, because XLA would not merge those of two calls at the same point.
    """
    # The integral does not depend on where it is cut off, so that carries no derivative.
    reach = jax.lax.stop_gradient(_reach(a, x, is_lower))
    end = jnp.where(by_series, 0, jnp.where(is_lower, -reach, reach))
    nodes, weights, n, coefficients = _steps(_STEPS[end.dtype.itemsize]).astype(end.dtype)
    a, x, log_x, series = (each[..., None] for each in (a, x, log_x, by_series))

    s, inverse = end[..., None] * nodes, 1 / (a + n)
    near = x * s * s * polynomial(_EXP_REMAINDER, s)
    remainder = jnp.where(abs(s) < 0.25, near, x * (jnp.exp(s) - 1 - s))
    exponent = jnp.where(series, n * log_x, (a - x) * s - remainder)
    terms = jnp.exp(exponent) * jnp.where(series, coefficients * inverse, weights)
    # A derivative in `a` multiplies each term by s, or by a multiple of 1 / (a + n).
    rates = jnp.where(series, inverse, nodes)
    s0, s1, s2 = map(sum_of_terms, (terms, terms * rates, terms * rates**2))
    width = jnp.where(by_series, 1, reach)
    return (
        width * s0,
        width * jnp.where(by_series, -1, end) * s1,
        width * jnp.where(by_series, 2, end**2) * s2,
    )


def sum_of_terms(terms: Array) -> Array:
    """The sum over a short last axis, as a product, which XLA runs much faster on a CPU."""
    return jnp.dot(terms, jnp.ones(terms.shape[-1], terms.dtype), precision="highest")


def _reach(a: Array, x: Array, is_lower: Array) -> Array:
    """A little more than the |s| at which the integrand has fallen to rounding."""
    fall, gap = -math.log(jnp.finfo(x.dtype).eps), abs(x - a)
    # This bound follows from e^-s - 1 + s ≥ s² / (2 + s).
    half = gap - fall / 2
    below = 2 * fall / (half + jnp.hypot(half, math.sqrt(2 * fall) * jnp.sqrt(a)))
    # This one follows from e^s - 1 - s ≥ s² / 2. One fixed-point step then tightens it.
    above = 2 * fall / (gap + jnp.hypot(gap, math.sqrt(2 * fall) * jnp.sqrt(x)))
    return jnp.where(is_lower, below, jnp.log1p((fall + a * above) / x))


@cache
def _steps(count: int) -> Floats:
    """Four rows: the nodes on (0, 1), their weights, each n from 1, and (-1)^n / n!."""
    t, weights = np.polynomial.legendre.leggauss(count)
    # Moving the nodes towards 0, where the integrand curves, saves a quarter of them.
    nodes = np.expm1((t + 1) / 2)
    n = np.arange(1, count + 1)
    rule = np.stack([nodes, weights / 2 * (nodes + 1)]) / (math.e - 1)
    return np.vstack([rule, n, np.cumprod(-1 / n)])
