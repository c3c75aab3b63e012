"""A family restricted to a range, for data in which values outside it are never seen."""

from types import SimpleNamespace

import jax.numpy as jnp

from mle_jax.dist.calls import ArrayFunction, evaluate, guarded
from mle_jax.dist.families import FamilyLike, Member, density_name
from mle_jax.results import Array, InputError


def truncated(
    family: FamilyLike, low: Array | None = None, high: Array | None = None
) -> FamilyLike:
    """Restrict a family to low < X ≤ high.

    A count never equals `low`, so `low=0` removes the zeros. A continuous value may equal it.

    Args:
        family: Anything with `logpdf` or `logpmf`, `logcdf` and `logsf`.
        low: The lower limit, which may differ by row and be -inf.
        high: The upper limit, which may differ by row and be inf.

    Returns:
        A family with the same functions and parameters, which can be censored in turn. Its
        results are NaN if the range has no probability.

    Examples:
        An exponential lifetime that has lasted 5 is as likely to last 2 more as a new one.

        >>> survivors = mle.dist.truncated(mle.dist.weibull, low=5)
        >>> print(survivors.logsf(7, shape=1, scale=1).round(4))
        -2.0
    """
    if low is None and high is None:
        raise InputError("truncated needs a limit: give low, high or both.")
    limits = (-jnp.inf if low is None else low, jnp.inf if high is None else high)

    def conditional(name: str) -> ArrayFunction:
        def formula(start: Array, end: Array, x: Array, /, *args: Array, **kwargs: Array) -> Array:
            member = Member(family, args, kwargs)
            lower, upper = None if low is None else start, None if high is None else end
            mass = member.between(lower, upper)
            if name == "logcdf":
                value = member.between(lower, _clip(x, start, end))
            elif name == "logsf":
                value = member.between(_clip(x, start, end), upper)
            else:
                outside = (x <= start if name == "logpmf" else x < start) | (x > end)
                value = jnp.where(outside, -jnp.inf, member.density(x, ~outside))
            value = jnp.where(value == -jnp.inf, -jnp.inf, value - mass)
            return jnp.where(mass > -jnp.inf, value, jnp.nan)

        return guarded(lambda x, *args, **kwargs: evaluate(formula, *limits, x, *args, **kwargs))

    names = density_name(family), "logcdf", "logsf"
    return SimpleNamespace(**{name: conditional(name) for name in names})


def _clip(x: Array, low: Array, high: Array) -> Array:
    """Clip `x`. Unlike `jnp.clip`, this does not halve the derivative at a tie."""
    return jnp.where(x <= low, low, jnp.where(x >= high, high, x))
