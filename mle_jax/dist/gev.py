"""The generalized extreme value distribution, smooth through the Gumbel at shape 0.

Its distribution function is exp(-(1 + shape z)^(-1 / shape)) where 1 + shape z > 0, with
z = (x - loc) / scale and `scale` positive. Shape > 0 is heavy-tailed. SciPy has the opposite
sign: `genextreme(-shape, loc, scale)`.
"""

import jax.numpy as jnp

from mle_jax.dist import extremes
from mle_jax.dist.calls import Size, draw_quantiles, elementwise
from mle_jax.results import Array
from mle_jax.special.elementary import log_event_chance, saturating_exp


@elementwise
def logpdf(x: Array, loc: Array, scale: Array, shape: Array) -> Array:
    """The log-density at `x`."""
    w, support = extremes.reduce(x, loc, scale, shape)
    return support.logpdf(-jnp.log(scale) - (1 + shape) * w - saturating_exp(-w))


@elementwise
def logcdf(x: Array, loc: Array, scale: Array, shape: Array) -> Array:
    """log P(X ≤ x)."""
    w, support = extremes.reduce(x, loc, scale, shape)
    return support.logcdf(-saturating_exp(-w))


@elementwise
def logsf(x: Array, loc: Array, scale: Array, shape: Array) -> Array:
    """log P(X > x)."""
    w, support = extremes.reduce(x, loc, scale, shape)
    return support.logsf(log_event_chance(-w))


@elementwise
def ppf(q: Array, loc: Array, scale: Array, shape: Array) -> Array:
    """The value below which a share `q` lies. The T-block return level has q = 1 - 1 / T."""
    return extremes.restore(q, -jnp.log(-jnp.log(q)), loc, scale, shape)


def sample(key: Array, loc: Array, scale: Array, shape: Array, size: Size = None) -> Array:
    """Random draws, in an array of shape `size` or else that of the parameters."""
    return draw_quantiles(ppf, key, size, loc, scale, shape)
