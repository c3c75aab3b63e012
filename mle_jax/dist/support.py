"""What a formula's result becomes outside the support, and for invalid parameters."""

from typing import NamedTuple

import jax.numpy as jnp

from mle_jax.results import Array


class Support(NamedTuple):
    """Where each point lies.

    `where` hides a value but not its NaN derivative, so a formula must be given a harmless
    stand-in for each point that is not inside.

    Attributes:
        valid: The parameters are allowed and the point is not NaN.
        inside: The formula applies.
        above: A point that is not inside lies past the upper end, not the lower.
    """

    valid: Array
    inside: Array
    above: Array

    def logpdf(self, value: Array) -> Array:
        return self._choose(value, -jnp.inf)

    def logcdf(self, value: Array) -> Array:
        return self._choose(value, jnp.where(self.above, 0, -jnp.inf))

    def logsf(self, value: Array) -> Array:
        return self._choose(value, jnp.where(self.above, -jnp.inf, 0))

    def _choose(self, value: Array, outside: Array) -> Array:
        return jnp.where(self.valid & self.inside, value, jnp.where(self.valid, outside, jnp.nan))


def is_positive(x: Array) -> Array:
    return (x > 0) & (x < jnp.inf)


def log_of_positive(x: Array, valid: Array) -> tuple[Array, Support]:
    """log(x), for a distribution on x > 0."""
    inside = is_positive(x)
    return jnp.log(jnp.where(inside, x, 1)), Support(valid & ~jnp.isnan(x), inside, x > 0)


def quantile(q: Array, valid: Array, value: Array) -> Array:
    return jnp.where(valid & (q >= 0) & (q <= 1), value, jnp.nan)
