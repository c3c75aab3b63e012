"""Poisson draws at any rate. `jax.random.poisson` has the wrong variance above about 1e5.

For the log-density, use `jax.scipy.stats.poisson.logpmf`.
"""

import jax
import jax.numpy as jnp

from mle_jax.dist.calls import Size, draw
from mle_jax.results import Array

# From this rate on, the expansion is off by less than 1e-7 of a count.
_LARGE = 1000.0


def sample(key: Array, rate: Array, size: Size = None) -> Array:
    """Random counts as floats, in an array of shape `size` or else that of the rate."""
    return draw(counts, key, size, rate)


@jax.jit
def counts(key: Array, rate: Array) -> Array:
    """At large rates, by the expansion of the quantile in Giles (2016)."""
    is_large = rate >= _LARGE
    small = jax.random.poisson(key, jnp.where(is_large, 0.0, rate)).astype(rate.dtype)
    w, root = jax.random.normal(key, rate.shape, rate.dtype), jnp.sqrt(rate)
    terms = 1 / 3 + w**2 / 6 - (w / 36 + w**3 / 72) / root
    terms += (-8 / 405 + 7 * w**2 / 810 + w**4 / 270) / rate
    found = jnp.where(is_large, jnp.floor(rate + root * w + terms), small)
    return jnp.where((rate >= 0) & (rate < jnp.inf), found, jnp.nan)
