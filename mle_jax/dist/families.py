"""Densities and probabilities from any family, without the NaN derivatives of unused values.

A family is anything with the functions `logpdf` or `logpmf`, `logcdf` and `logsf`, each called
as `f(x, *parameters)`: a module of `mle.dist` or `jax.scipy.stats`, or a namespace of your own.
"""

from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp

from mle_jax.dist.calls import ArrayFunction, is_guarded
from mle_jax.results import Array, InputError

FamilyLike: TypeAlias = Any


def density_name(family: FamilyLike) -> str:
    """The name of a family's log-density: `logpmf` for counts, and otherwise `logpdf`."""
    return "logpmf" if hasattr(family, "logpmf") else "logpdf"


@dataclass(frozen=True)
class Member:
    """A family with values for its parameters."""

    family: FamilyLike
    args: tuple[Array, ...]
    kwargs: dict[str, Array]

    def density(self, x: Array, used: Array) -> Array:
        """The log-density, with derivatives only where it is `used`."""
        return self._call(density_name(self.family), x, used)

    def below(self, x: Array, used: Array = True) -> Array:
        """log P(X ≤ x)."""
        return self._tail("logcdf", x, used, certain=x > 0)

    def above(self, x: Array, used: Array = True) -> Array:
        """log P(X > x)."""
        return self._tail("logsf", x, used, certain=x < 0)

    def between(self, low: Array | None, high: Array | None) -> Array:
        """log P(low < X ≤ high). An end that is None is open, and costs nothing."""
        if high is None:
            return self.above(low)
        if low is None:
            return self.below(high)
        above_low, below_high = self.above(low), self.below(high)
        # Subtract in the tail that the interval is in: the other one rounds to 1 - 1.
        upper = above_low < below_high
        whole = jnp.where(upper, above_low, below_high)
        excess = jnp.where(upper, self.above(high, upper), self.below(low, ~upper))
        empty = excess >= whole
        share = jnp.log(-jnp.expm1(jnp.where(empty, -1, excess - whole)))
        return jnp.where(low <= high, jnp.where(empty, -jnp.inf, whole + share), jnp.nan)

    def _tail(self, name: str, x: Array, used: Array, certain: Array) -> Array:
        """The log of one tail. At an infinite `x` it is 0 where `certain`, and otherwise -inf."""
        infinite = jnp.isinf(x)
        x = jnp.where(infinite, 1, x)
        value = self._call(name, x, used & ~infinite)
        value = jnp.where(infinite & ~jnp.isnan(value), jnp.where(certain, 0, -jnp.inf), value)
        if is_guarded(self._function(name)):
            return value
        # A probability of 0 or 1 is flat, but jax.scipy.stats gives it NaN derivatives.
        value = jax.lax.stop_gradient(value)
        varies = used & (value < 0) & (value > -jnp.inf)
        return jnp.where(varies, self._call(name, x, varies), value)

    def _call(self, name: str, x: Array, used: Array) -> Array:
        """Call one of the family's functions, with no NaN derivative where it is not `used`."""

        def gated(a: Array) -> Array:
            return _gated(*jnp.broadcast_arrays(a, used))

        # Gates are slow: they copy each parameter to every row, along with all work on it.
        if is_guarded(function := self._function(name)):
            return function(x, *self.args, **self.kwargs)
        args, kwargs = jax.tree.map(gated, ((x, *self.args), self.kwargs))
        return function(*args, **kwargs)

    def _function(self, name: str) -> ArrayFunction:
        if not hasattr(self.family, name):
            label = getattr(self.family, "__name__", type(self.family).__name__)
            raise InputError(
                f"{label} has no {name}. Pass a family that has, such as mle.dist.weibull or "
                f"jax.scipy.stats.norm, or write one: types.SimpleNamespace({name}=..., ...)."
            )
        return getattr(self.family, name)


@jax.custom_jvp
def _gated(a: Array, used: Array) -> Array:
    """Return `a`, with derivatives only where it is `used`.

    Reverse mode turns an unused value's infinite slope into 0 * inf, and this drops it. A `where`
    around `stop_gradient` would too, but would hide that two calls of a family are equal.
    """
    return a


_gated.defjvps(lambda da, _, a, used: jnp.where(used, da, 0), None)
