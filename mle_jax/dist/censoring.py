"""The log-likelihood of a value that may be known only to lie above, below or between limits."""

from collections.abc import Callable

import jax.numpy as jnp

from mle_jax.dist.calls import evaluate
from mle_jax.dist.families import Family, Member
from mle_jax.results import Array


def right_censored(
    family: Family, x: Array, /, *parameters: Array, observed: Array, **named: Array
) -> Array:
    """The log-density at `x` where it was observed, and log P(X > x) where it was not.

    For counts, "10 or more" is x = 9.

    Args:
        family: Anything with `logsf`, and `logpdf` or `logpmf`.
        x: The value, or the limit that it exceeds.
        *parameters: The family's parameters.
        observed: True or 1 for an event, False or 0 for a censored value. Else the result is NaN.
        **named: The family's parameters, by name.
    """
    return _one_sided(Member.above, family, x, observed, parameters, named)


def left_censored(
    family: Family, x: Array, /, *parameters: Array, observed: Array, **named: Array
) -> Array:
    """The log-density at `x` where it was observed, and log P(X ≤ x) where it was not.

    Args:
        family: Anything with `logcdf`, and `logpdf` or `logpmf`.
        x: The value, or the limit that it does not exceed.
        *parameters: The family's parameters.
        observed: True or 1 for a value, False or 0 for a limit. Else the result is NaN.
        **named: The family's parameters, by name.
    """
    return _one_sided(Member.below, family, x, observed, parameters, named)


def interval_censored(
    family: Family, low: Array, high: Array, /, *parameters: Array, **named: Array
) -> Array:
    """log P(low < X ≤ high), or the log-density where `low == high`.

    Args:
        family: Anything with `logcdf`, `logsf`, and `logpdf` or `logpmf`.
        low: The lower end, which may be -inf. For counts, "3 to 5" has low = 2.
        high: The upper end, which may be inf. If it is below `low` the result is NaN.
        *parameters: The family's parameters.
        **named: The family's parameters, by name.
    """

    def formula(low: Array, high: Array, /, *args: Array, **kwargs: Array) -> Array:
        member, exact = Member(family, args, kwargs), low == high
        # Any finite point will do where the density is unused.
        point = jnp.where(exact | jnp.isfinite(high), high, 1)
        return jnp.where(exact, member.density(point, exact), member.between(low, high))

    return evaluate(formula, low, high, *parameters, **named)


def _one_sided(
    tail: Callable[[Member, Array, Array], Array],
    family: Family,
    x: Array,
    observed: Array,
    parameters: tuple[Array, ...],
    named: dict[str, Array],
) -> Array:
    def formula(x: Array, observed: Array, /, *args: Array, **kwargs: Array) -> Array:
        member, exact, censored = Member(family, args, kwargs), observed == 1, observed == 0
        beyond = jnp.where(censored, tail(member, x, censored), jnp.nan)
        return jnp.where(exact, member.density(x, exact), beyond)

    return evaluate(formula, x, observed, *parameters, **named)
