"""The log-likelihood of a value that may be known only to lie above, below or between limits."""

from functools import partial

import jax.numpy as jnp

from mle_jax.dist.calls import ArrayFunction, evaluate
from mle_jax.dist.families import FamilyLike, Member
from mle_jax.results import Array


def right_censored(
    family: FamilyLike, x: Array, /, *parameters: Array, observed: Array, **named: Array
) -> Array:
    """The log-likelihood of a value that is either observed or known only to exceed `x`.

    Args:
        family: Anything with `logsf`, and `logpdf` or `logpmf`.
        x: The value, or the limit that it exceeds. For counts, "10 or more" has x = 9.
        *parameters: The family's parameters, by position.
        observed: True or 1 for an event, and False or 0 for a censored value.
        **named: The family's parameters, by name.

    Returns:
        The log-density at `x` where it was observed, and log P(X > x) where it was not. It is NaN
        where `observed` is neither 0 nor 1.

    Examples:
        An exponential lifetime with mean 2 ends at 3, and another outlasts 3.

        >>> logs = mle.dist.right_censored(mle.dist.weibull, 3, 1, 2, observed=[True, False])
        >>> print(logs.round(4))  # -3 / 2 - log(2), and -3 / 2
        [-2.1931 -1.5   ]
    """
    return evaluate(partial(_one_sided, Member.above, family), x, observed, *parameters, **named)


def left_censored(
    family: FamilyLike, x: Array, /, *parameters: Array, observed: Array, **named: Array
) -> Array:
    """The log-likelihood of a value that is either observed or known only not to exceed `x`.

    Args:
        family: Anything with `logcdf`, and `logpdf` or `logpmf`.
        x: The value, or the limit that it does not exceed.
        *parameters: The family's parameters, by position.
        observed: True or 1 for a value, and False or 0 for a limit.
        **named: The family's parameters, by name.

    Returns:
        The log-density at `x` where it was observed, and log P(X ≤ x) where it was not. It is NaN
        where `observed` is neither 0 nor 1.

    Examples:
        Half of a lognormal distribution lies below a detection limit at its median.

        >>> log = mle.dist.left_censored(mle.dist.lognormal, 1, mu=0, sigma=1, observed=False)
        >>> print(np.exp(log).round(4))
        0.5
    """
    return evaluate(partial(_one_sided, Member.below, family), x, observed, *parameters, **named)


def interval_censored(
    family: FamilyLike, low: Array, high: Array, /, *parameters: Array, **named: Array
) -> Array:
    """The log-likelihood of a value that is known only to lie between two limits.

    Args:
        family: Anything with `logcdf`, `logsf`, and `logpdf` or `logpmf`.
        low: The lower limit, which may be -inf. For counts, "3 to 5" has low = 2.
        high: The upper limit, which may be inf.
        *parameters: The family's parameters, by position.
        **named: The family's parameters, by name.

    Returns:
        log P(low < X ≤ high). It is the log-density where `low == high`, and NaN where
        `low > high`.

    Examples:
        >>> log = mle.dist.interval_censored(mle.dist.weibull, 1, 2, shape=1, scale=1)
        >>> print(np.exp(log).round(4))  # exp(-1) - exp(-2)
        0.2325
    """

    def formula(low: Array, high: Array, /, *args: Array, **kwargs: Array) -> Array:
        member, exact = Member(family, args, kwargs), low == high
        # Any finite point will do where the density is unused.
        point = jnp.where(exact | jnp.isfinite(high), high, 1)
        return jnp.where(exact, member.density(point, exact), member.between(low, high))

    return evaluate(formula, low, high, *parameters, **named)


def _one_sided(
    tail: ArrayFunction, family: FamilyLike, x: Array, flag: Array, /, *args: Array, **kwargs: Array
) -> Array:
    """The log-density where `flag` is 1, the log of the tail where it is 0, and NaN elsewhere."""
    member, exact, censored = Member(family, args, kwargs), flag == 1, flag == 0
    beyond = jnp.where(censored, tail(member, x, censored), jnp.nan)
    return jnp.where(exact, member.density(x, exact), beyond)
