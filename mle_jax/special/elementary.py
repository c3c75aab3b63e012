"""Forms of log1p, expm1 and exp whose first two derivatives are as accurate as their values.

Each has two branches, and gives the unused one a harmless input so that no derivative is NaN.
"""

import math

import jax.numpy as jnp

from mle_jax.results import Array
from mle_jax.special.polynomials import polynomial

# Below this size of argument, the closed forms' derivatives would cancel.
_SERIES_RADIUS = 0.1
# This stands for the logarithm of 0, and keeps derivatives finite.
IMPOSSIBLE = -1e30
_LEAST_COMPLEMENT = 1e-30
# atanh(v) / v in powers of v².
_ATANH = tuple(1 / (2 * n + 1) for n in range(7))
# (e^y - 1) / y in powers of y.
_EXPM1 = tuple(1 / math.factorial(n + 1) for n in range(11))
# log(sinh(h / 2) / (h / 2)) / h² in powers of h².
_LOG_SINH = (1 / 24, -1 / 2880, 1 / 181440, -1 / 9676800)


def scaled_log1p(a: Array, z: Array, one_plus: Array = None) -> Array:
    """log(1 + a z) / a, which is z at a = 0. Give `one_plus` if 1 + a z would cancel."""
    near, small, half = _near_zero(y := a * z)
    series = 2 * z * half * polynomial(_ATANH, (small * half) ** 2)
    closed = jnp.log(1 + y if one_plus is None else one_plus) / jnp.where(near, 1, a)
    return jnp.where(near, series, closed)


def log1p_remainder(a: Array, z: Array, one_plus: Array) -> Array:
    """(a z - log(1 + a z)) / a², which is z² / 2 at a = 0. `one_plus` is 1 + a z."""
    near, small, half = _near_zero(y := a * z)
    series = z**2 * half * (1 - 2 * small * half**2 * polynomial(_ATANH[1:], (small * half) ** 2))
    return jnp.where(near, series, (y - jnp.log(one_plus)) / jnp.where(near, 1, a) ** 2)


def _near_zero(y: Array) -> tuple[Array, Array, Array]:
    """Whether to use the series of log(1 + y) = 2 atanh(y / (2 + y)), its y, and 1 / (2 + y)."""
    near = jnp.abs(y) < _SERIES_RADIUS
    small = jnp.where(near, y, 0)
    return near, small, 1 / (2 + small)


def scaled_expm1(a: Array, z: Array) -> Array:
    """(exp(a z) - 1) / a, the inverse of `scaled_log1p`."""
    y = a * jnp.where(jnp.isinf(z) & (a == 0), 0, z)
    near = jnp.abs(y) < _SERIES_RADIUS
    series = z * polynomial(_EXPM1, jnp.where(near, y, 0))
    return jnp.where(near, series, jnp.expm1(y) / jnp.where(near, 1, a))


def expm1_remainder(a: Array, z: Array) -> Array:
    """(exp(a z) - 1 - a z) / a², which tends to z² / 2 as a tends to 0."""
    near = jnp.abs(y := a * z) < _SERIES_RADIUS
    series = z**2 * polynomial(_EXPM1[1:], jnp.where(near, y, 0))
    return jnp.where(near, series, (jnp.expm1(y) - y) / jnp.where(near, 1, a) ** 2)


def log_complement(log_chance: Array) -> Array:
    """log(1 - exp(x)), which is finite even where the chance rounds to 1 or more."""
    return jnp.log(-jnp.expm1(jnp.minimum(log_chance, -_LEAST_COMPLEMENT)))


def saturating_exp(x: Array) -> Array:
    """exp(x), with zero derivatives where it overflows."""
    overflows = x > math.log(jnp.finfo(x.dtype).max)
    return jnp.where(overflows, jnp.inf, jnp.exp(jnp.where(overflows, 0, x)))


def log_event_chance(x: Array) -> Array:
    """log(1 - exp(-exp(x))): the log of the chance of an event, given a log cumulative hazard."""
    hazard = jnp.exp(jnp.where(x > 7, 7, x))  # exp(-exp(7)) is already 0
    near = hazard < _SERIES_RADIUS
    series = x - hazard / 2 + hazard**2 * polynomial(_LOG_SINH, hazard**2)
    return jnp.where(near, series, jnp.log1p(-jnp.exp(-jnp.where(near, 1, hazard))))
