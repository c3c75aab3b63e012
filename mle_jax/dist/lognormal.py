"""The lognormal distribution on x > 0: log x is normal with mean `mu` and deviation `sigma`.

`sigma` is positive. In SciPy it is `lognorm(sigma, scale=exp(mu))`.
"""

import jax.numpy as jnp
from jax.scipy.special import ndtri

from mle_jax.dist.calls import Size, draw_quantiles, elementwise
from mle_jax.dist.support import Support, is_positive, log_of_positive, quantile
from mle_jax.results import Array
from mle_jax.special import LOG_SQRT_2PI
from mle_jax.tracing import log_normal_cdf


@elementwise
def logpdf(x: Array, mu: Array, sigma: Array) -> Array:
    """The log-density at `x`."""
    log_x, z, support = _reduce(x, mu, sigma)
    return support.logpdf(-(z**2) / 2 - log_x - jnp.log(sigma) - LOG_SQRT_2PI)


@elementwise
def logcdf(x: Array, mu: Array, sigma: Array) -> Array:
    """log P(X ≤ x)."""
    _, z, support = _reduce(x, mu, sigma)
    return support.logcdf(log_normal_cdf(z))


@elementwise
def logsf(x: Array, mu: Array, sigma: Array) -> Array:
    """log P(X > x)."""
    _, z, support = _reduce(x, mu, sigma)
    return support.logsf(log_normal_cdf(-z))


@elementwise
def ppf(q: Array, mu: Array, sigma: Array) -> Array:
    """The value below which a share `q` of the distribution lies."""
    return quantile(q, _valid(mu, sigma), jnp.exp(mu + sigma * ndtri(q)))


def sample(key: Array, mu: Array, sigma: Array, size: Size = None) -> Array:
    """Random draws, in an array of shape `size` or else that of the parameters."""
    return draw_quantiles(ppf, key, size, mu, sigma)


def _valid(mu: Array, sigma: Array) -> Array:
    return jnp.isfinite(mu) & is_positive(sigma)


def _reduce(x: Array, mu: Array, sigma: Array) -> tuple[Array, Array, Support]:
    """log x, and its standard score."""
    log_x, support = log_of_positive(x, _valid(mu, sigma))
    return log_x, (log_x - mu) / sigma, support
