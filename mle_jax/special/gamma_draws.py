"""Gamma draws without a loop, which are many times faster than JAX's when each has its own key."""

import jax
import jax.numpy as jnp

from mle_jax.results import Array

# Each candidate is accepted 95% of the time or more, so all are rejected once in 10¹³ draws.
_CANDIDATES = 10


def log_gamma_draw(key: Array, shape: Array) -> Array:
    """The log of one standard gamma draw, by the method of Marsaglia and Tsang (2000)."""
    first, second = jax.random.split(key)
    normals, noise = (
        jax.random.normal(first, [_CANDIDATES]),
        jax.random.exponential(second, [_CANDIDATES + 1]),
    )
    centre = shape + 2 / 3
    logs = 3 * jnp.log1p(normals / jnp.sqrt(9 * centre))
    is_accepted = -noise[1:] < normals**2 / 2 + centre * (logs - jnp.expm1(logs))
    # The method draws for a shape that is larger by 1, which a power of a uniform undoes.
    return jnp.log(centre) + logs[is_accepted.argmax()] - noise[0] / shape
