"""The change of variable that takes the shape out of both extreme-value distributions."""

import jax.numpy as jnp

from mle_jax.dist.domain import Domain, is_positive, quantile
from mle_jax.results import Array
from mle_jax.special.elementary import scaled_expm1, scaled_log1p


def reduce(x: Array, loc: Array, scale: Array, shape: Array) -> tuple[Array, Domain]:
    """Return w = log(1 + shape z) / shape, where z = (x - loc) / scale, and where `x` lies.

    w is a standard Gumbel variable for the GEV, and a standard exponential one for the
    generalized Pareto.
    """
    inside = jnp.isfinite(x) & (shape * ((x - loc) / scale) > -1)
    z = jnp.where(inside, x - loc, 0) / scale
    domain = Domain(_valid(loc, scale, shape) & ~jnp.isnan(x), inside, x > loc)
    return scaled_log1p(shape, z), domain


def restore(q: Array, w: Array, loc: Array, scale: Array, shape: Array) -> Array:
    """Undo `reduce`: return the quantile `q` of x, given the same quantile `w` of w."""
    return quantile(q, _valid(loc, scale, shape), loc + scale * scaled_expm1(shape, w))


def _valid(loc: Array, scale: Array, shape: Array) -> Array:
    return jnp.isfinite(loc) & is_positive(scale) & jnp.isfinite(shape)
