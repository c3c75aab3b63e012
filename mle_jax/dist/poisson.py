"""Poisson draws at any rate. `jax.random.poisson` has the wrong variance above about 1e5.

For the log-density, use `jax.scipy.stats.poisson.logpmf`.
"""

import jax
import jax.numpy as jnp

from mle_jax.dist.calls import DrawSize, draw
from mle_jax.results import Array

__all__ = ["sample"]

# From this rate on, the expansion in `counts` is off by less than 1e-7 of a count.
_LARGE = 1000.0


def sample(key: Array, rate: Array, size: DrawSize = None) -> Array:
    """Draw Poisson counts.

    Args:
        key: A key from `jax.random`.
        rate: The mean, at least 0.
        size: The shape of the result. The default is that of `rate`.

    Returns:
        The counts, as floats. They are NaN where the rate is negative or not finite.

    Examples:
        >>> counts = mle.dist.poisson.sample(jax.random.key(0), 1e9, size=10_000)
        >>> print((counts.var() / counts.mean()).round(1))
        1.0
    """
    return draw(counts, key, size, rate)


@jax.jit
def counts(key: Array, rate: Array) -> Array:
    """Draw a count for each rate. Large rates use the quantile's expansion in Giles (2016)."""
    is_large = rate >= _LARGE
    small = jax.random.poisson(key, jnp.where(is_large, 0.0, rate)).astype(rate.dtype)
    w, root = jax.random.normal(key, rate.shape, rate.dtype), jnp.sqrt(rate)
    terms = 1 / 3 + w**2 / 6 - (w / 36 + w**3 / 72) / root
    terms += (-8 / 405 + 7 * w**2 / 810 + w**4 / 270) / rate
    drawn = jnp.where(is_large, jnp.floor(rate + root * w + terms), small)
    return jnp.where((rate >= 0) & (rate < jnp.inf), drawn, jnp.nan)
