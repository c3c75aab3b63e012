"""The log-density of a weighted mixture."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from mle_jax.dist.calls import elementwise
from mle_jax.results import Array, InputError

# The weights' sum may be this far from 1, which allows for their rounding in float32.
_SUM_TOLERANCE = 1e-6


def mixture(weights: Sequence[Array] | Array, log_densities: Sequence[Array] | Array) -> Array:
    """The log-density of a mixture, computed without underflow.

    It mixes `logcdf` or `logsf` values in the same way. A weight may be 0, and a log-density
    may be -inf.

    Args:
        weights: A list with an entry for each component, or an array with components along its
            first axis, such as an `mle.simplex` parameter.
        log_densities: Each component's log-density at the data, arranged in the same way.

    Returns:
        log Σ weights[k] exp(log_densities[k]). It is NaN unless the weights are at least 0 and
        sum to 1.

    Examples:
        >>> log = mle.dist.mixture([0.25, 0.75], np.log([0.4, 0.2]))
        >>> print(np.exp(log).round(4))  # 0.25 * 0.4 + 0.75 * 0.2
        0.25
    """
    if len(weights) != len(log_densities):
        raise InputError(
            f"mixture got {len(weights)} weights and {len(log_densities)} log-densities. Give "
            "one of each for every component, in a list or along the first axis."
        )
    return _mix(*weights, *log_densities)


@elementwise
def _mix(*terms: Array) -> Array:
    """Mix the components. The first half of `terms` are weights, and the rest log-densities."""
    weights, logs = jnp.split(jnp.stack(jnp.broadcast_arrays(*terms)), 2)
    are_shares = (weights >= 0).all(0) & (jnp.abs(weights.sum(0) - 1) < _SUM_TOLERANCE)
    peak = jax.lax.stop_gradient(jnp.where(weights > 0, logs, -jnp.inf).max(0))
    finite = jnp.isfinite(peak)
    # Only a component of weight 0 can exceed the peak. The cap keeps 0 * inf out of the sum.
    cap = math.log(jnp.finfo(logs.dtype).max) / 4
    shares = jnp.exp(jnp.minimum(jnp.where(finite, logs - peak, 0), cap))
    value = peak + jnp.where(finite, jnp.log((weights * shares).sum(0)), 0)
    return jnp.where(are_shares & ~jnp.isnan(logs).any(0), value, jnp.nan)
