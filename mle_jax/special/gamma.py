"""The log-gamma function and its relatives, all from Stirling's series.

The series holds from 8 up. A smaller argument is raised by Γ(x + 8) = x (x + 1) ... (x + 7) Γ(x).
Derivatives are NaN for a negative argument.
"""

import math

import jax
import jax.numpy as jnp

from mle_jax.results import Array
from mle_jax.special.polynomials import derivative, polynomial

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)

SHIFT = 8
# x (x + 1) ... (x + 7), in powers of x (x + 7).
_RISING = (0, 720, 252, 28, 1)
# B(2), B(4), ..., which are the terms of trigamma's series. The other two are its integrals.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_DIGAMMA = tuple(b / (2 * k) for k, b in enumerate(_BERNOULLI, 1))
_STIRLING = tuple(b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1))
# sin(pi x) / (pi x) in powers of x², for |x| up to 1/2.
_SINC = tuple((-(math.pi**2)) ** k / math.factorial(2 * k + 1) for k in range(11))


@jax.custom_jvp
@jax.jit
def gammaln(x: Array) -> Array:
    """log |Γ(x)|. A negative argument is reflected: Γ(x) Γ(-x) = -pi / (x sin(pi x))."""
    size, fraction = abs(x), abs(x - jnp.round(x, 0))
    near, far = size < SHIFT, _raised(size)
    series = _series(far)
    over_size = jnp.where(near, (size + 7) * polynomial(_RISING[1:], size * (size + 7)), 1 / size)
    reflected = over_size / (fraction * polynomial(_SINC, fraction**2))
    magnitude = series - jnp.log(jnp.where(x < 0, reflected, jnp.where(near, size * over_size, 1)))
    return jnp.where(x < 0, -magnitude, magnitude)


def log_factorial(count: Array) -> Array:
    """log(count!), for data. It lacks `gammaln`'s reflection, and so takes half the time."""
    x = count + 1
    return _series(_raised(x)) - jnp.log(jnp.where(x < SHIFT, _rising(x), 1))


@jax.custom_jvp
@jax.jit
def digamma(x: Array) -> Array:
    """The derivative of log Γ(x), for a positive x."""
    far = _raised(x)
    inverse = 1 / far
    series = jnp.log(far) - inverse / 2 - inverse**2 * stirling_series_derivative(inverse)
    return jnp.where(x > 0, series - jnp.where(x < SHIFT, _harmonic(x), 0), jnp.nan)


@jax.jit
def _trigamma(x: Array) -> Array:
    inverse, near = 1 / _raised(x), x < SHIFT
    series = inverse + inverse**2 / 2 + inverse**3 * polynomial(_BERNOULLI, inverse**2)
    x = jnp.where(near, x, 1)  # or the unused branch would overflow
    second = (2 * x + 7) ** 2 * _rising(x, 2) + 2 * _rising(x, 1)
    return series + jnp.where(near, _harmonic(x) ** 2 - second / _rising(x), 0)


gammaln.defjvps(lambda dx, _, x: dx * digamma(x))
digamma.defjvps(lambda dx, _, x: dx * _trigamma(x))


@jax.custom_jvp
@jax.jit
def betaln(a: Array, b: Array) -> Array:
    """log B(a, b), by Stirling's series for the two large terms, whose leading parts cancel."""
    small, large = jnp.minimum(a, b), jnp.maximum(a, b)
    far = _raised(large)
    leading = small - small * jnp.log(small + far) - (far - 0.5) * jnp.log1p(small / far)
    raising = jnp.where(large < SHIFT, _rising(small + large) / _rising(large), 1)
    fall = leading + stirling(1 / far) - stirling(1 / (small + far)) + jnp.log(raising)
    return jnp.where(small >= 0, gammaln(small) + fall, jnp.nan)


def _digamma_rise(a: Array, b: Array) -> Array:
    """digamma(a + b) - digamma(a), without the cancellation when a is large."""
    near, far = 1 / a, 1 / (a + b)
    series = jnp.log1p(b * near) + b * near * far * (1 / 2 + (near + far) / 12)
    return jnp.where(a > 1e4, series, digamma(a + b) - digamma(a))


betaln.defjvps(
    lambda da, _, a, b: -da * _digamma_rise(a, b), lambda db, _, a, b: -db * _digamma_rise(b, a)
)


def stirling_error(inverse: Array) -> Array:
    """log Γ(z) less Stirling's formula, given 1 / z so that z may be infinite."""
    near, z, step, y = _raised_inverse(inverse)
    correction = (0.5 - z) * jnp.log(z * step) - jnp.log(_rising(z) * step**SHIFT) - SHIFT
    return stirling(y) + jnp.where(near, correction, 0)


def stirling_error_derivative(inverse: Array) -> Array:
    """The derivative of `stirling_error` in 1 / z. From `digamma`, it would cancel at large z."""
    near, z, step, y = _raised_inverse(inverse)
    series = stirling_series_derivative(y)
    raised = z**2 * (step**2 * series + jnp.log(z * step) + _harmonic(z)) - SHIFT / 2 * z * step
    return jnp.where(near, raised, series)


def stirling(inverse: Array) -> Array:
    """`stirling_error` where the series holds."""
    return inverse * polynomial(_STIRLING, inverse**2)


def stirling_series_derivative(inverse: Array) -> Array:
    """`stirling_error_derivative` where the series holds."""
    return polynomial(_DIGAMMA, inverse**2)


def _series(x: Array) -> Array:
    """log Γ(x) where the series holds."""
    return (x - 0.5) * (jnp.log(x) - 1) + (LOG_SQRT_2PI - 0.5) + stirling(1 / x)


def _raised(x: Array) -> Array:
    """The argument for the series: x, or x + 8 if x is too small."""
    return jnp.where(x < SHIFT, x + SHIFT, x)


def _raised_inverse(inverse: Array) -> tuple[Array, Array, Array, Array]:
    """Whether z is too small for the series, z, 1 / (z + 8), and the series' argument."""
    near = inverse > 1 / SHIFT
    z = 1 / jnp.where(near, inverse, 1)
    step = 1 / (z + SHIFT)
    return near, z, step, jnp.where(near, step, inverse)


def _rising(x: Array, order: int = 0) -> Array:
    """x (x + 1) ... (x + 7), or a derivative of it with respect to x (x + 7)."""
    return polynomial(derivative(_RISING, order), x * (x + 7))


def _harmonic(x: Array) -> Array:
    """1 / x + ... + 1 / (x + 7), with one division."""
    return (2 * x + 7) * _rising(x, 1) / _rising(x)
