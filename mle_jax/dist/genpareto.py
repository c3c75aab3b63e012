"""The generalized Pareto distribution, smooth through the exponential at shape 0.

Its survival function is (1 + shape z)^(-1 / shape) where z ≥ 0 and 1 + shape z > 0, with
z = (x - loc) / scale and `scale` positive. Shape > 0 is heavy-tailed. In SciPy it is
`genpareto(shape, loc, scale)`. `loc` is the threshold: choose it, and do not fit it.
"""

import jax.numpy as jnp

from mle_jax.dist import extremes
from mle_jax.dist.calls import Size, draw_quantiles, elementwise
from mle_jax.dist.support import Support
from mle_jax.results import Array
from mle_jax.special.elementary import log_event_chance


@elementwise
def logpdf(x: Array, loc: Array, scale: Array, shape: Array) -> Array:
    """The log-density at `x`."""
    w, support = _reduce(x, loc, scale, shape)
    return support.logpdf(-jnp.log(scale) - (1 + shape) * w)


@elementwise
def logcdf(x: Array, loc: Array, scale: Array, shape: Array) -> Array:
    """log P(X ≤ x)."""
    w, support = _reduce(x, loc, scale, shape)
    support = support._replace(inside=w > 0, above=support.above & ~support.inside)
    return support.logcdf(log_event_chance(jnp.log(jnp.where(support.inside, w, 1))))


@elementwise
def logsf(x: Array, loc: Array, scale: Array, shape: Array) -> Array:
    """log P(X > x)."""
    w, support = _reduce(x, loc, scale, shape)
    return support.logsf(-w)


@elementwise
def ppf(q: Array, loc: Array, scale: Array, shape: Array) -> Array:
    """The value below which a share `q` of the distribution lies."""
    return extremes.restore(q, -jnp.log1p(-q), loc, scale, shape)


def sample(key: Array, loc: Array, scale: Array, shape: Array, size: Size = None) -> Array:
    """Random draws, in an array of shape `size` or else that of the parameters."""
    return draw_quantiles(ppf, key, size, loc, scale, shape)


def _reduce(x: Array, loc: Array, scale: Array, shape: Array) -> tuple[Array, Support]:
    w, support = extremes.reduce(x, loc, scale, shape)
    return w, support._replace(inside=support.inside & (x >= loc))
