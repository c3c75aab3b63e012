"""A family restricted to a range, for data in which values outside it are never seen."""

from collections.abc import Callable
from types import SimpleNamespace

import jax.numpy as jnp

from mle_jax.dist.calls import Formula, evaluate, guarded
from mle_jax.dist.families import Family, Member, density_name
from mle_jax.results import Array, InputError


def truncated(family: Family, low: Array | None = None, high: Array | None = None) -> Family:
    """The family given that low < X ≤ high.

    A count never equals `low`, so `low=0` removes the zeros. A continuous value may equal it.

    Args:
        family: Anything with `logpdf` or `logpmf`, `logcdf` and `logsf`.
        low: The lower limit, which may differ by row and be -inf.
        high: The upper limit, which may differ by row and be inf.

    Returns:
        A family with the same functions and parameters, which can be censored in turn. Its
        results are NaN if the range has no probability.
    """
    if low is None and high is None:
        raise InputError("truncated needs a limit: give low, high or both.")
    name = density_name(family)
    limits = (-jnp.inf if low is None else low, jnp.inf if high is None else high)

    def between(member: Member, start: Array, end: Array, opens: tuple[bool, bool]) -> Array:
        return member.between(None if opens[0] else start, None if opens[1] else end)

    def density(member: Member, x: Array, start: Array, end: Array) -> Array:
        outside = (x <= start if name == "logpmf" else x < start) | (x > end)
        return jnp.where(outside, -jnp.inf, member.density(x, ~outside))

    def below(member: Member, x: Array, start: Array, end: Array) -> Array:
        return between(member, start, _clip(x, start, end), (low is None, False))

    def above(member: Member, x: Array, start: Array, end: Array) -> Array:
        return between(member, _clip(x, start, end), end, (False, high is None))

    def conditional(part: Callable[[Member, Array, Array, Array], Array]) -> Formula:
        def formula(start: Array, end: Array, x: Array, /, *args: Array, **kwargs: Array) -> Array:
            member = Member(family, args, kwargs)
            mass = between(member, start, end, (low is None, high is None))
            value = part(member, x, start, end)
            value = jnp.where(value == -jnp.inf, -jnp.inf, value - mass)
            return jnp.where(mass > -jnp.inf, value, jnp.nan)

        return guarded(lambda x, *args, **kwargs: evaluate(formula, *limits, x, *args, **kwargs))

    parts = {name: density, "logcdf": below, "logsf": above}
    return SimpleNamespace(**{key: conditional(part) for key, part in parts.items()})


def _clip(x: Array, low: Array, high: Array) -> Array:
    """Unlike `jnp.clip`, this does not halve the derivative at a tie."""
    return jnp.where(x <= low, low, jnp.where(x >= high, high, x))
