"""The negative binomial distribution of counts, with variance mean + dispersion * mean².

`mean` and `dispersion` are at least 0. At dispersion 0 it is the Poisson distribution, with the
right derivatives. `dispersion` is statsmodels' `alpha`, and 1 / `theta` or 1 / `size` in R.
"""

import jax
import jax.numpy as jnp

from mle_jax.dist import poisson
from mle_jax.dist.calls import DrawSize, draw, elementwise
from mle_jax.dist.domain import Domain
from mle_jax.results import Array
from mle_jax.special import LOG_SQRT_2PI, stirling_error, stirling_error_derivative
from mle_jax.special.beta_integral import half_line_rule, log_integral
from mle_jax.special.elementary import log1p_remainder, scaled_log1p

__all__ = ["logcdf", "logpmf", "logsf", "sample"]


@elementwise
def logpmf(x: Array, mean: Array, dispersion: Array) -> Array:
    """The log-probability of a count.

    Args:
        x: The counts.
        mean: The mean, at least 0.
        dispersion: At least 0. The variance is mean + dispersion * mean².

    Returns:
        log P(X = x): -inf unless `x` is a count, and NaN where a parameter is invalid.

    Examples:
        >>> log = mle.dist.negative_binomial.logpmf(2, mean=1, dispersion=1)
        >>> print(np.exp(log).round(4))  # 1 / 2³
        0.125
    """
    inside = (x == 0) | ((x > 0) & (x < jnp.inf) & (x == jnp.floor(x)) & (mean > 0))
    domain = Domain(_valid(mean, dispersion) & ~jnp.isnan(x), inside, x > 0)
    return domain.logpdf(_log_mass(jnp.where(inside, x, 0), mean, dispersion))


@elementwise
def logcdf(x: Array, mean: Array, dispersion: Array) -> Array:
    """The logarithm of the distribution function.

    Args:
        x: The values.
        mean: The mean, at least 0.
        dispersion: At least 0. The variance is mean + dispersion * mean².

    Returns:
        log P(X ≤ x). It is NaN where a parameter is invalid.

    Examples:
        >>> log = mle.dist.negative_binomial.logcdf(1, mean=1, dispersion=1)
        >>> print(np.exp(log).round(4))  # 1 / 2 + 1 / 4
        0.75
    """
    lower, _, domain = _log_tails(x, mean, dispersion)
    return domain.logcdf(lower)


@elementwise
def logsf(x: Array, mean: Array, dispersion: Array) -> Array:
    """The logarithm of the survival function.

    Args:
        x: The values.
        mean: The mean, at least 0.
        dispersion: At least 0. The variance is mean + dispersion * mean².

    Returns:
        log P(X > x), which leaves out `x` itself. It is NaN where a parameter is invalid.

    Examples:
        >>> log = mle.dist.negative_binomial.logsf(1, mean=1, dispersion=1)
        >>> print(np.exp(log).round(4))  # 1 - 1 / 2 - 1 / 4
        0.25
    """
    _, upper, domain = _log_tails(x, mean, dispersion)
    return domain.logsf(upper)


def sample(key: Array, mean: Array, dispersion: Array, size: DrawSize = None) -> Array:
    """Draw random counts.

    Args:
        key: A key from `jax.random`.
        mean: The mean, at least 0.
        dispersion: At least 0. The variance is mean + dispersion * mean².
        size: The shape of the result. The default is that of the parameters, broadcast together.

    Returns:
        The counts, as floats. They are NaN where a parameter is invalid.

    Examples:
        >>> key = jax.random.key(0)
        >>> draws = mle.dist.negative_binomial.sample(key, mean=1, dispersion=1, size=10**5)
        >>> print(draws.mean().round(1), draws.var().round())
        1.0 2.0
    """
    return draw(_gamma_poisson, key, size, mean, dispersion)


def _valid(mean: Array, dispersion: Array) -> Array:
    return (mean >= 0) & (dispersion >= 0) & jnp.isfinite(mean) & jnp.isfinite(dispersion)


@jax.custom_jvp
def _log_mass(count: Array, mean: Array, dispersion: Array) -> Array:
    """log P(X = count) in saddle-point form: a deviance, and Stirling's formula with its errors.

    The textbook form subtracts log-gammas that grow with the count and with 1 / dispersion.
    """
    some = count > 0
    k = jnp.where(some, count, 1)
    widening, shrink = 1 + dispersion * count, 1 / (1 + dispersion * mean)
    gap, ratio = (count - mean) * shrink, widening * shrink
    count_terms = (
        scaled_log1p(-1 / k, gap, jnp.where(some, mean * ratio / k, 1))
        + jnp.log(k * widening) / 2
        + LOG_SQRT_2PI
        + stirling_error(1 / k)
        + stirling_error(dispersion)
        - stirling_error(dispersion / widening)
    )
    return scaled_log1p(dispersion, gap, ratio) - jnp.where(some, count_terms, 0)


@_log_mass.defjvp
def _log_mass_jvp(primals: tuple, tangents: tuple) -> tuple:
    """Give the score in closed form, which makes a Hessian's program much shorter."""
    count, mean, dispersion = primals
    widening, shrink = 1 + dispersion * count, 1 / (1 + dispersion * mean)
    by_mean = (count / jnp.where(count > 0, mean, 1) - 1) * shrink
    by_dispersion = (
        log1p_remainder(dispersion, (count - mean) * shrink, widening * shrink)
        + (stirling_error_derivative(dispersion / widening) / widening - count / 2) / widening
        - stirling_error_derivative(dispersion)
    )
    return _log_mass(*primals), by_mean * tangents[1] + by_dispersion * tangents[2]


def _log_tails(x: Array, mean: Array, dispersion: Array) -> tuple[Array, Array, Domain]:
    """Return log P(X ≤ x), log P(X > x), and where `x` lies.

    With n = floor(x) + 1, the slope of P(X ≥ n) in log(mean) is n P(X = n). So one tail is its
    integral over all smaller means, and the other over all larger ones. A fixed quadrature rule
    has derivatives in every parameter, and a cost that does not grow with the count.
    """
    inside = (x >= 0) & (x < jnp.inf) & (mean > 0)
    domain = Domain(_valid(mean, dispersion) & ~jnp.isnan(x), inside, x >= 0)
    n, mean = jnp.floor(jnp.where(inside, x, 0)) + 1, jnp.where(inside, mean, 1)
    # Integrate the way that the integrand falls, and take the other tail as the complement.
    lower = mean * (1 + dispersion) > n + 1
    tail = _log_mass(n, mean, dispersion) + jnp.log(n) + _log_area(n, mean, dispersion, lower)
    rest = jnp.log1p(-jnp.exp(tail))
    return jnp.where(lower, tail, rest), jnp.where(lower, rest, tail), domain


def _log_area(n: Array, mean: Array, dispersion: Array, rising: Array) -> Array:
    """log ∫ P(X = n | mean e^s) / P(X = n | mean) ds, over s > 0 if `rising`, else s < 0."""
    odds = dispersion * mean
    shrink = 1 / (1 + odds)
    rate = mean * (1 + dispersion * n) * shrink
    width = 1 / (1 + jnp.abs(n - mean) * shrink + jnp.sqrt(rate * shrink))
    reach = 45 * (width + jnp.where(rising, dispersion, 1 / n))  # far out it falls exponentially

    # The integrand is a beta density, the same with its two shapes swapped and s reversed.
    # Take the form in which the share is below a half, since the other one cancels.
    swap = odds > 1
    size = 1 / jnp.where(swap, dispersion, 1)
    power = jnp.where(swap, size, n)
    share = jnp.where(swap, 1, odds) * shrink
    rate = jnp.where(swap, (n + size) * shrink, rate)
    return log_integral((power, rate, share), half_line_rule(width, reach, rising == swap))


@jax.jit
def _gamma_poisson(key: Array, mean: Array, dispersion: Array) -> Array:
    """Draw Poisson counts whose rates are gamma variables."""
    gamma_key, poisson_key = jax.random.split(key)
    valid = _valid(mean, dispersion)
    mixed = valid & (dispersion > jnp.finfo(mean.dtype).eps ** 2)
    size = 1 / jnp.where(mixed, dispersion, 1)
    factor = jnp.where(mixed, jax.random.gamma(gamma_key, size, dtype=mean.dtype) / size, 1)
    counts = poisson.counts(poisson_key, jnp.where(valid, mean * factor, 0))
    return jnp.where(valid, counts, jnp.nan)
