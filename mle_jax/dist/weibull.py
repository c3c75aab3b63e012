"""The Weibull distribution on x > 0, with survival function exp(-(x / scale)^shape).

`shape` and `scale` are positive. In SciPy it is `weibull_min(shape, scale=scale)`. Unlike
there, 0 is outside the support: its density is infinite for shape < 1, so a fit has no maximum.
"""

import jax.numpy as jnp

from mle_jax.dist.calls import DrawSize, draw_quantiles, elementwise
from mle_jax.dist.domain import Domain, is_positive, log_of_positive, quantile
from mle_jax.results import Array
from mle_jax.special.elementary import log_event_chance, saturating_exp

__all__ = ["logcdf", "logpdf", "logsf", "ppf", "sample"]


@elementwise
def logpdf(x: Array, shape: Array, scale: Array) -> Array:
    """The log-density.

    Args:
        x: The values.
        shape: The shape, above 0. At 1 the distribution is exponential.
        scale: The scale, above 0.

    Returns:
        The log-density at `x`: -inf outside the support, and NaN where a parameter is invalid.

    Examples:
        >>> log = mle.dist.weibull.logpdf(3, shape=2, scale=3)
        >>> print(np.exp(log).round(4))  # 2 / 3 * exp(-1)
        0.2453
    """
    log_x, log_hazard, domain = _reduce(x, shape, scale)
    return domain.logpdf(jnp.log(shape) - log_x + log_hazard - saturating_exp(log_hazard))


@elementwise
def logcdf(x: Array, shape: Array, scale: Array) -> Array:
    """The logarithm of the distribution function.

    Args:
        x: The values.
        shape: The shape, above 0. At 1 the distribution is exponential.
        scale: The scale, above 0.

    Returns:
        log P(X ≤ x). It is NaN where a parameter is invalid.

    Examples:
        >>> log = mle.dist.weibull.logcdf(3, shape=2, scale=3)
        >>> print(np.exp(log).round(4))  # 1 - exp(-1)
        0.6321
    """
    _, log_hazard, domain = _reduce(x, shape, scale)
    return domain.logcdf(log_event_chance(log_hazard))


@elementwise
def logsf(x: Array, shape: Array, scale: Array) -> Array:
    """The logarithm of the survival function.

    Args:
        x: The values.
        shape: The shape, above 0. At 1 the distribution is exponential.
        scale: The scale, above 0.

    Returns:
        log P(X > x). It is NaN where a parameter is invalid.

    Examples:
        >>> log = mle.dist.weibull.logsf(6, shape=2, scale=3)
        >>> print(log.round(4))  # -(6 / 3)²
        -4.0
    """
    _, log_hazard, domain = _reduce(x, shape, scale)
    return domain.logsf(-saturating_exp(log_hazard))


@elementwise
def ppf(q: Array, shape: Array, scale: Array) -> Array:
    """The quantile function.

    Args:
        q: Probabilities, from 0 to 1.
        shape: The shape, above 0. At 1 the distribution is exponential.
        scale: The scale, above 0.

    Returns:
        The x at which P(X ≤ x) = q. It is NaN where `q` or a parameter is invalid.

    Examples:
        >>> x = mle.dist.weibull.ppf(0.5, shape=2, scale=3)
        >>> print(x.round(4))  # 3 * sqrt(log(2))
        2.4977
    """
    return quantile(q, _valid(shape, scale), scale * (-jnp.log1p(-q)) ** (1 / shape))


def sample(key: Array, shape: Array, scale: Array, size: DrawSize = None) -> Array:
    """Draw random values.

    Args:
        key: A key from `jax.random`.
        shape: The shape, above 0. At 1 the distribution is exponential.
        scale: The scale, above 0.
        size: The shape of the result. The default is that of the parameters, broadcast together.

    Returns:
        The draws. They are NaN where a parameter is invalid.

    Examples:
        >>> key = jax.random.key(0)
        >>> draws = mle.dist.weibull.sample(key, shape=2, scale=3, size=10**5)
        >>> print(np.median(draws).round(1))  # 3 * sqrt(log(2))
        2.5
    """
    return draw_quantiles(ppf, key, size, shape, scale)


def _valid(shape: Array, scale: Array) -> Array:
    return is_positive(shape) & is_positive(scale)


def _reduce(x: Array, shape: Array, scale: Array) -> tuple[Array, Array, Domain]:
    """Return log x, the log of the cumulative hazard, and where `x` lies."""
    log_x, domain = log_of_positive(x, _valid(shape, scale))
    return log_x, shape * (log_x - jnp.log(scale)), domain
