"""What a formula's result becomes outside the support, and for invalid parameters."""

from typing import NamedTuple

import jax.numpy as jnp

from mle_jax.results import Array


class Domain(NamedTuple):
    """Where each point lies in relation to a distribution's support.

    Its methods take what a formula gives inside the support, and fill in the other points. `where`
    hides a value but not its NaN derivative, so the formula must be given a harmless stand-in for
    each point that is not inside.

    Attributes:
        valid: Whether the parameters are allowed and the point is not NaN.
        inside: Whether the formula applies.
        above: Whether a point that is not inside lies past the upper end, and not the lower.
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
    """Whether `x` is above 0 and finite."""
    return (x > 0) & (x < jnp.inf)


def log_of_positive(x: Array, valid: Array) -> tuple[Array, Domain]:
    """Return log(x) and where `x` lies, for a distribution on x > 0."""
    inside = is_positive(x)
    return jnp.log(jnp.where(inside, x, 1)), Domain(valid & ~jnp.isnan(x), inside, x > 0)


def quantile(q: Array, valid: Array, value: Array) -> Array:
    """Return `value`, with NaN where the parameters are not valid or `q` is no probability."""
    return jnp.where(valid & (q >= 0) & (q <= 1), value, jnp.nan)
