"""The generalized extreme value distribution, smooth through the Gumbel at shape 0.

Its distribution function is exp(-(1 + shape z)^(-1 / shape)) where 1 + shape z > 0, with
z = (x - loc) / scale and `scale` positive. Shape > 0 is heavy-tailed. SciPy has the opposite
sign: `genextreme(-shape, loc, scale)`.
"""

import jax.numpy as jnp

from mle_jax.dist import extremes
from mle_jax.dist.calls import DrawSize, draw_quantiles, elementwise
from mle_jax.results import Array
from mle_jax.special.elementary import log_event_chance, saturating_exp

__all__ = ["logcdf", "logpdf", "logsf", "ppf", "sample"]


@elementwise
def logpdf(x: Array, loc: Array, scale: Array, shape: Array) -> Array:
    """The log-density.

    Args:
        x: The values.
        loc: The location.
        scale: The scale, above 0.
        shape: The shape. Above 0 the upper tail is heavy, and below 0 it ends.

    Returns:
        The log-density at `x`: -inf outside the support, and NaN where a parameter is invalid.

    Examples:
        >>> log = mle.dist.gev.logpdf(0, loc=0, scale=1, shape=0)
        >>> print(log.round(4))  # -x - exp(-x)
        -1.0
    """
    w, domain = extremes.reduce(x, loc, scale, shape)
    return domain.logpdf(-jnp.log(scale) - (1 + shape) * w - saturating_exp(-w))


@elementwise
def logcdf(x: Array, loc: Array, scale: Array, shape: Array) -> Array:
    """The logarithm of the distribution function.

    Args:
        x: The values.
        loc: The location.
        scale: The scale, above 0.
        shape: The shape. Above 0 the upper tail is heavy, and below 0 it ends.

    Returns:
        log P(X ≤ x). It is NaN where a parameter is invalid.

    Examples:
        >>> log = mle.dist.gev.logcdf(1, loc=0, scale=1, shape=0)
        >>> print(log.round(4))  # -exp(-x)
        -0.3679
    """
    w, domain = extremes.reduce(x, loc, scale, shape)
    return domain.logcdf(-saturating_exp(-w))


@elementwise
def logsf(x: Array, loc: Array, scale: Array, shape: Array) -> Array:
    """The logarithm of the survival function.

    Args:
        x: The values.
        loc: The location.
        scale: The scale, above 0.
        shape: The shape. Above 0 the upper tail is heavy, and below 0 it ends.

    Returns:
        log P(X > x). It is NaN where a parameter is invalid.

    Examples:
        >>> log = mle.dist.gev.logsf(0, loc=0, scale=1, shape=0)
        >>> print(np.exp(log).round(4))  # 1 - exp(-1)
        0.6321
    """
    w, domain = extremes.reduce(x, loc, scale, shape)
    return domain.logsf(log_event_chance(-w))


@elementwise
def ppf(q: Array, loc: Array, scale: Array, shape: Array) -> Array:
    """The quantile function.

    Args:
        q: Probabilities, from 0 to 1. The T-block return level has q = 1 - 1 / T.
        loc: The location.
        scale: The scale, above 0.
        shape: The shape. Above 0 the upper tail is heavy, and below 0 it ends.

    Returns:
        The x at which P(X ≤ x) = q. It is NaN where `q` or a parameter is invalid.

    Examples:
        >>> x = mle.dist.gev.ppf(0.99, loc=0, scale=1, shape=0)
        >>> print(x.round(4))  # -log(-log(0.99))
        4.6001
    """
    return extremes.restore(q, -jnp.log(-jnp.log(q)), loc, scale, shape)


def sample(key: Array, loc: Array, scale: Array, shape: Array, size: DrawSize = None) -> Array:
    """Draw random values.

    Args:
        key: A key from `jax.random`.
        loc: The location.
        scale: The scale, above 0.
        shape: The shape. Above 0 the upper tail is heavy, and below 0 it ends.
        size: The shape of the result. The default is that of the parameters, broadcast together.

    Returns:
        The draws. They are NaN where a parameter is invalid.

    Examples:
        >>> key = jax.random.key(0)
        >>> draws = mle.dist.gev.sample(key, loc=0, scale=1, shape=0, size=10**5)
        >>> print(draws.mean().round(1))  # Euler's constant
        0.6
    """
    return draw_quantiles(ppf, key, size, loc, scale, shape)
