"""The Weibull distribution on x > 0, with survival function exp(-(x / scale)^shape).

`shape` and `scale` are positive. In SciPy it is `weibull_min(shape, scale=scale)`. Unlike
there, 0 is outside the support: its density is infinite for shape < 1, so a fit has no maximum.
"""

import jax.numpy as jnp

from mle_jax.dist.calls import Size, draw_quantiles, elementwise
from mle_jax.dist.support import Support, is_positive, log_of_positive, quantile
from mle_jax.results import Array
from mle_jax.special.elementary import log_event_chance, saturating_exp


@elementwise
def logpdf(x: Array, shape: Array, scale: Array) -> Array:
    """The log-density at `x`."""
    log_x, log_hazard, support = _reduce(x, shape, scale)
    return support.logpdf(jnp.log(shape) - log_x + log_hazard - saturating_exp(log_hazard))


@elementwise
def logcdf(x: Array, shape: Array, scale: Array) -> Array:
    """log P(X ≤ x)."""
    _, log_hazard, support = _reduce(x, shape, scale)
    return support.logcdf(log_event_chance(log_hazard))


@elementwise
def logsf(x: Array, shape: Array, scale: Array) -> Array:
    """log P(X > x)."""
    _, log_hazard, support = _reduce(x, shape, scale)
    return support.logsf(-saturating_exp(log_hazard))


@elementwise
def ppf(q: Array, shape: Array, scale: Array) -> Array:
    """The value below which a share `q` of the distribution lies."""
    return quantile(q, _valid(shape, scale), scale * (-jnp.log1p(-q)) ** (1 / shape))


def sample(key: Array, shape: Array, scale: Array, size: Size = None) -> Array:
    """Random draws, in an array of shape `size` or else that of the parameters."""
    return draw_quantiles(ppf, key, size, shape, scale)


def _valid(shape: Array, scale: Array) -> Array:
    return is_positive(shape) & is_positive(scale)


def _reduce(x: Array, shape: Array, scale: Array) -> tuple[Array, Array, Support]:
    """The logs of x and of the cumulative hazard."""
    log_x, support = log_of_positive(x, _valid(shape, scale))
    return log_x, shape * (log_x - jnp.log(scale)), support
