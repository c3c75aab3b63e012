"""The log of the normal distribution function, with derivatives that are accurate in both tails."""

import math

import jax
import jax.numpy as jnp

from mle_jax.results import Array
from mle_jax.special.gamma import LOG_SQRT_2PI
from mle_jax.special.polynomials import polynomial

# This is the asymptotic series of x Φ(-x) / φ(x), in powers of 1 / x².
_MILLS = (1, -1, 3, -15, 105, -945, 10395, -135135, 2027025, -34459425)


@jax.custom_jvp
def log_normal_cdf(z: Array) -> Array:
    """log Φ(z). JAX's `log_ndtr` has a second derivative of the wrong sign far out, in 0.10."""
    is_far, depth, tail = _normal_tail(z)
    share = jnp.where(is_far, polynomial(_MILLS, depth**-2) / depth, jnp.where(z > 0, 1, tail))
    rest = jnp.where(is_far, -(depth**2) / 2 - LOG_SQRT_2PI, 0)
    return jnp.log(share) + rest + jnp.log1p(jnp.where(z > 0, -tail, 0))


@jax.custom_jvp
def _inverse_mills(z: Array) -> Array:
    """The normal density over the normal distribution function."""
    is_far, depth, tail = _normal_tail(z)
    near = jnp.exp(-(z**2) / 2 - LOG_SQRT_2PI), jnp.where(z > 0, 1 - tail, tail)
    far = depth, polynomial(_MILLS, depth**-2)
    return jnp.where(is_far, far[0], near[0]) / jnp.where(is_far, far[1], near[1])


def _inverse_mills_jvp(dz: Array, ratio: Array, z: Array) -> Array:
    # Far out, z + ratio would cancel.
    is_far, depth, _ = _normal_tail(z)
    excess = -ratio * depth**-2 * polynomial(_MILLS[1:], depth**-2)
    return -dz * (ratio * jnp.where(is_far, excess, jnp.where(ratio > 0, z, 0) + ratio))


def _normal_tail(z: Array) -> tuple[Array, Array, Array]:
    """Whether z is low enough for the series, -z if it is, and else the smaller tail's mass."""
    edge = math.sqrt(-math.log(jnp.finfo(z.dtype).tiny) / 2)
    is_far = z < -edge
    tail = jax.lax.erfc(jnp.where(is_far, 0, abs(z)) / math.sqrt(2)) / 2
    return is_far, jnp.where(is_far, -z, edge), tail


log_normal_cdf.defjvps(lambda dz, _, z: dz * _inverse_mills(z))
_inverse_mills.defjvps(_inverse_mills_jvp)
