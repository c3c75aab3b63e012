"""The lognormal distribution on x > 0: log x is normal with mean `mu` and deviation `sigma`.

`sigma` is positive. In SciPy it is `lognorm(sigma, scale=exp(mu))`.
"""

import jax.numpy as jnp
from jax.scipy.special import ndtri

from mle_jax.dist.calls import DrawSize, draw_quantiles, elementwise
from mle_jax.dist.domain import Domain, is_positive, log_of_positive, quantile
from mle_jax.results import Array
from mle_jax.special import LOG_SQRT_2PI, log_normal_cdf

__all__ = ["logcdf", "logpdf", "logsf", "ppf", "sample"]


@elementwise
def logpdf(x: Array, mu: Array, sigma: Array) -> Array:
    """The log-density.

    Args:
        x: The values.
        mu: The mean of log X.
        sigma: The standard deviation of log X, above 0.

    Returns:
        The log-density at `x`: -inf outside the support, and NaN where a parameter is invalid.

    Examples:
        >>> log = mle.dist.lognormal.logpdf(1, mu=0, sigma=1)
        >>> print(np.exp(log).round(4))  # 1 / sqrt(2 pi)
        0.3989
    """
    log_x, z, domain = _reduce(x, mu, sigma)
    return domain.logpdf(-(z**2) / 2 - log_x - jnp.log(sigma) - LOG_SQRT_2PI)


@elementwise
def logcdf(x: Array, mu: Array, sigma: Array) -> Array:
    """The logarithm of the distribution function.

    Args:
        x: The values.
        mu: The mean of log X.
        sigma: The standard deviation of log X, above 0.

    Returns:
        log P(X ≤ x). It is NaN where a parameter is invalid.

    Examples:
        >>> log = mle.dist.lognormal.logcdf(1, mu=0, sigma=1)
        >>> print(np.exp(log).round(4))  # 1 is the median
        0.5
    """
    _, z, domain = _reduce(x, mu, sigma)
    return domain.logcdf(log_normal_cdf(z))


@elementwise
def logsf(x: Array, mu: Array, sigma: Array) -> Array:
    """The logarithm of the survival function.

    Args:
        x: The values.
        mu: The mean of log X.
        sigma: The standard deviation of log X, above 0.

    Returns:
        log P(X > x). It is NaN where a parameter is invalid.

    Examples:
        >>> log = mle.dist.lognormal.logsf(np.exp(1.96), mu=0, sigma=1)
        >>> print(np.exp(log).round(4))
        0.025
    """
    _, z, domain = _reduce(x, mu, sigma)
    return domain.logsf(log_normal_cdf(-z))


@elementwise
def ppf(q: Array, mu: Array, sigma: Array) -> Array:
    """The quantile function.

    Args:
        q: Probabilities, from 0 to 1.
        mu: The mean of log X.
        sigma: The standard deviation of log X, above 0.

    Returns:
        The x at which P(X ≤ x) = q. It is NaN where `q` or a parameter is invalid.

    Examples:
        >>> x = mle.dist.lognormal.ppf(0.975, mu=0, sigma=1)
        >>> print(x.round(4))  # exp(1.96)
        7.0991
    """
    return quantile(q, _valid(mu, sigma), jnp.exp(mu + sigma * ndtri(q)))


def sample(key: Array, mu: Array, sigma: Array, size: DrawSize = None) -> Array:
    """Draw random values.

    Args:
        key: A key from `jax.random`.
        mu: The mean of log X.
        sigma: The standard deviation of log X, above 0.
        size: The shape of the result. The default is that of the parameters, broadcast together.

    Returns:
        The draws. They are NaN where a parameter is invalid.

    Examples:
        >>> key = jax.random.key(0)
        >>> draws = mle.dist.lognormal.sample(key, mu=0, sigma=1, size=10**5)
        >>> print(np.median(draws).round(1))  # exp(mu)
        1.0
    """
    return draw_quantiles(ppf, key, size, mu, sigma)


def _valid(mu: Array, sigma: Array) -> Array:
    return jnp.isfinite(mu) & is_positive(sigma)


def _reduce(x: Array, mu: Array, sigma: Array) -> tuple[Array, Array, Domain]:
    """Return log x, its standard score, and where `x` lies."""
    log_x, domain = log_of_positive(x, _valid(mu, sigma))
    return log_x, (log_x - mu) / sigma, domain
