"""The generalized Pareto distribution, smooth through the exponential at shape 0.

Its survival function is (1 + shape z)^(-1 / shape) where z ≥ 0 and 1 + shape z > 0, with
z = (x - loc) / scale and `scale` positive. Shape > 0 is heavy-tailed. In SciPy it is
`genpareto(shape, loc, scale)`. `loc` is the threshold: choose it, and do not fit it.
"""

import jax.numpy as jnp

from mle_jax.dist import extremes
from mle_jax.dist.calls import DrawSize, draw_quantiles, elementwise
from mle_jax.dist.domain import Domain
from mle_jax.results import Array
from mle_jax.special.elementary import log_event_chance

__all__ = ["logcdf", "logpdf", "logsf", "ppf", "sample"]


@elementwise
def logpdf(x: Array, loc: Array, scale: Array, shape: Array) -> Array:
    """The log-density.

    Args:
        x: The values.
        loc: The threshold, where the support starts.
        scale: The scale, above 0.
        shape: The shape. Above 0 the upper tail is heavy, and below 0 it ends.

    Returns:
        The log-density at `x`: -inf outside the support, and NaN where a parameter is invalid.

    Examples:
        >>> log = mle.dist.genpareto.logpdf(1, loc=0, scale=1, shape=1)
        >>> print(np.exp(log).round(4))  # 1 / (1 + x)²
        0.25
    """
    w, domain = _reduce(x, loc, scale, shape)
    return domain.logpdf(-jnp.log(scale) - (1 + shape) * w)


@elementwise
def logcdf(x: Array, loc: Array, scale: Array, shape: Array) -> Array:
    """The logarithm of the distribution function.

    Args:
        x: The values.
        loc: The threshold, where the support starts.
        scale: The scale, above 0.
        shape: The shape. Above 0 the upper tail is heavy, and below 0 it ends.

    Returns:
        log P(X ≤ x). It is NaN where a parameter is invalid.

    Examples:
        >>> log = mle.dist.genpareto.logcdf(3, loc=0, scale=1, shape=1)
        >>> print(np.exp(log).round(4))  # x / (1 + x)
        0.75
    """
    w, domain = _reduce(x, loc, scale, shape)
    domain = domain._replace(inside=w > 0, above=domain.above & ~domain.inside)
    return domain.logcdf(log_event_chance(jnp.log(jnp.where(domain.inside, w, 1))))


@elementwise
def logsf(x: Array, loc: Array, scale: Array, shape: Array) -> Array:
    """The logarithm of the survival function.

    Args:
        x: The values.
        loc: The threshold, where the support starts.
        scale: The scale, above 0.
        shape: The shape. Above 0 the upper tail is heavy, and below 0 it ends.

    Returns:
        log P(X > x). It is NaN where a parameter is invalid.

    Examples:
        >>> log = mle.dist.genpareto.logsf(3, loc=0, scale=1, shape=1)
        >>> print(np.exp(log).round(4))  # 1 / (1 + x)
        0.25
    """
    w, domain = _reduce(x, loc, scale, shape)
    return domain.logsf(-w)


@elementwise
def ppf(q: Array, loc: Array, scale: Array, shape: Array) -> Array:
    """The quantile function.

    Args:
        q: Probabilities, from 0 to 1.
        loc: The threshold, where the support starts.
        scale: The scale, above 0.
        shape: The shape. Above 0 the upper tail is heavy, and below 0 it ends.

    Returns:
        The x at which P(X ≤ x) = q. It is NaN where `q` or a parameter is invalid.

    Examples:
        >>> x = mle.dist.genpareto.ppf(0.9, loc=0, scale=1, shape=1)
        >>> print(x.round(4))  # q / (1 - q)
        9.0
    """
    return extremes.restore(q, -jnp.log1p(-q), loc, scale, shape)


def sample(key: Array, loc: Array, scale: Array, shape: Array, size: DrawSize = None) -> Array:
    """Draw random values.

    Args:
        key: A key from `jax.random`.
        loc: The threshold, where the support starts.
        scale: The scale, above 0.
        shape: The shape. Above 0 the upper tail is heavy, and below 0 it ends.
        size: The shape of the result. The default is that of the parameters, broadcast together.

    Returns:
        The draws. They are NaN where a parameter is invalid.

    Examples:
        >>> key = jax.random.key(0)
        >>> draws = mle.dist.genpareto.sample(key, loc=0, scale=1, shape=1, size=10**5)
        >>> print(np.median(draws).round(1))
        1.0
    """
    return draw_quantiles(ppf, key, size, loc, scale, shape)


def _reduce(x: Array, loc: Array, scale: Array, shape: Array) -> tuple[Array, Domain]:
    """Return the cumulative hazard w, and where `x` lies. The support starts at `loc`."""
    w, domain = extremes.reduce(x, loc, scale, shape)
    return w, domain._replace(inside=domain.inside & (x >= loc))
