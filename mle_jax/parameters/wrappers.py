"""How a user attaches a constraint to a start."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from mle_jax.parameters.constraints import (
    Box,
    Constraint,
    Fixed,
    Joint,
    Ordered,
    PositiveDefinite,
    Simplex,
)
from mle_jax.results import Floats, InputError, refuse_traced


@dataclass(frozen=True, eq=False)
class Constrained:
    """A leaf of `init`: a start, and the set that the estimate stays in."""

    value: Floats
    constraint: Constraint

    def spans(self, low: float, high: float) -> bool:
        """Whether each entry is free to take any value between these two, and no other."""
        floor, ceiling = self.constraint.limits(self.value.shape)
        is_joint = isinstance(self.constraint, Joint)
        return not is_joint and bool(np.all(floor == low) and np.all(ceiling == high))


@dataclass(frozen=True, eq=False)
class Latent:
    """A leaf of `init` that is integrated out, with the start of the search for its modes."""

    value: Floats


def as_floats(value: object, what: str) -> Floats:
    """A float64 copy of a number or an array."""
    refuse_traced(what, value)
    try:
        return np.asarray(value).astype(np.float64, casting="same_kind")
    except (TypeError, ValueError) as error:
        remedy = " Make its real and imaginary parts two parameters." * ("complex" in str(error))
        raise InputError(
            f"{what} must be a number or an array of numbers; got {value!r:.60}.{remedy}"
        ) from None


def bounded(x: ArrayLike, low: ArrayLike, high: ArrayLike) -> Constrained:
    """A parameter that starts at `x` and stays strictly between `low` and `high`.

    Args:
        x: The start: a number or an array, strictly inside the limits.
        low: The lower limit, which broadcasts against `x` and may be `-np.inf`.
        high: The upper limit, which broadcasts against `x` and may be `np.inf`.

    Returns:
        A leaf for `init`. The log-density gets a plain array in its place.

    Examples:
        The chance of a success is estimated by the share of successes.

        >>> def log_density(params, y):
        ...     return stats.bernoulli.logpmf(y, params["p"])
        >>> fit = mle.fit(log_density, np.array([1, 0, 0, 1, 1]), {"p": mle.bounded(0.5, 0, 1)})
        >>> print(fit.params["p"].round(3))
        0.6
    """
    value = as_floats(x, "A start")
    try:
        ends = [as_floats(end, "A limit") for end in (low, high)]
        ends = [np.broadcast_to(end, value.shape) if end.ndim else end for end in ends]
    except ValueError as error:
        raise InputError(f"The limits of bounded() do not suit its start: {error}") from None
    if not (ends[0] < ends[1]).all():
        raise InputError(f"bounded(x, low, high) needs low < high; got {ends[0]} and {ends[1]}.")
    return Constrained(value, Box(*ends))


def positive(x: ArrayLike) -> Constrained:
    """A parameter that starts at `x` and stays above 0, such as a scale or a rate.

    Args:
        x: The start: a positive number, or an array of them.

    Returns:
        A leaf for `init`. The log-density gets a plain array in its place.

    Examples:
        The rate of an exponential distribution is estimated by one over the mean.

        >>> def log_density(params, x):
        ...     return jnp.log(params["rate"]) - params["rate"] * x
        >>> fit = mle.fit(log_density, np.array([1.0, 2.0, 3.0]), {"rate": mle.positive(1.0)})
        >>> print(fit.params["rate"].round(3))
        0.5
    """
    return bounded(x, 0.0, np.inf)


def simplex(x: ArrayLike) -> Constrained:
    """A vector of probabilities, which stay positive and sum to 1.

    Args:
        x: The start: positive entries that sum to 1 along the last axis. Each row of a matrix is
            a simplex of its own.

    Returns:
        A leaf for `init`. The log-density gets a plain array in its place.

    Examples:
        The probability of each category is estimated by its share of the data.

        >>> def log_density(params, category):
        ...     return jnp.log(params["p"][category])
        >>> init = {"p": mle.simplex(np.ones(3) / 3)}
        >>> fit = mle.fit(log_density, np.array([0, 0, 1, 2]), init)
        >>> print(fit.params["p"].round(3))
        [0.5  0.25 0.25]
    """
    return Constrained(as_floats(x, "A start"), Simplex())


def ordered(x: ArrayLike) -> Constrained:
    """A vector whose entries stay in increasing order, such as cut points.

    Args:
        x: The start: entries that strictly increase along the last axis.

    Returns:
        A leaf for `init`. The log-density gets a plain array in its place.

    Examples:
        Logistic cut points are estimated by the logits of the cumulative shares, here ∓log(3).

        >>> def log_density(params, grade):
        ...     below = jax.nn.sigmoid(params["cuts"])
        ...     return jnp.log(jnp.diff(below, prepend=0.0, append=1.0)[grade])
        >>> fit = mle.fit(log_density, np.array([0, 1, 1, 2]), {"cuts": mle.ordered([-0.5, 0.5])})
        >>> print(fit.params["cuts"].round(3))
        [-1.099  1.099]
    """
    return Constrained(as_floats(x, "A start"), Ordered())


def positive_definite(x: ArrayLike) -> Constrained:
    """A matrix that stays symmetric and positive definite, such as a covariance.

    Args:
        x: The start: a symmetric positive definite matrix, or a stack of them.

    Returns:
        A leaf for `init`. The log-density gets a plain array in its place.

    Examples:
        The covariance of a normal vector with mean 0 is estimated by `x.T @ x / len(x)`.

        >>> def log_density(params, x):
        ...     return stats.multivariate_normal.logpdf(x, jnp.zeros(2), params["cov"])
        >>> x = np.array([[1.0, 1.0], [1.0, -1.0], [2.0, 2.0], [0.0, 0.0]])
        >>> fit = mle.fit(log_density, x, {"cov": mle.positive_definite(np.eye(2))})
        >>> print(fit.params["cov"].round(3))
        [[1.5 1. ]
         [1.  1.5]]
    """
    return Constrained(as_floats(x, "A start"), PositiveDefinite())


def fixed(x: ArrayLike) -> Constrained:
    """A parameter held at `x`. Its standard error is 0, and AIC and BIC do not count it.

    Args:
        x: The value: a number or an array.

    Returns:
        A leaf for `init`. The log-density gets a plain array in its place.

    Examples:
        The mean of four values with a known standard deviation of 2 has a standard error of 1.

        >>> def log_density(params, x):
        ...     return stats.norm.logpdf(x, params["mean"], params["sd"])
        >>> init = {"mean": 0.0, "sd": mle.fixed(2.0)}
        >>> fit = mle.fit(log_density, np.array([1.0, 3.0, 5.0, 7.0]), init)
        >>> print(fit.values.round(3), fit.errors.round(3))
        [4. 2.] [1. 0.]
    """
    value = as_floats(x, "A fixed value")
    return Constrained(value, Fixed(value))


def latent(x: ArrayLike) -> Latent:
    """A leaf that is integrated out by Laplace's method, such as the states of a time series.

    Its prior is part of your density: in each row, as another term of `fit_joint`, or as the
    `penalty`. Without one it is flat, which gives REML. The fit's `names`, `values` and `errors`
    leave it out, and `Fit.effects` gives its modes.

    Args:
        x: An array of the leaf's shape, from which the search for the modes starts. Its entries
            take no constraint, so transform them in the function.

    Returns:
        A leaf for `init`, in `fit` or `fit_joint`. The log-density gets a plain array in its place.

    Examples:
        Integrating out a normal mean gives the unbiased variance, 20 / 3.

        >>> def normal(params, x):
        ...     return stats.norm.logpdf(x, params["mean"], jnp.sqrt(params["variance"]))
        >>> init = {"mean": mle.latent(0.0), "variance": mle.positive(1.0)}
        >>> fit = mle.fit(normal, np.array([1.0, 3.0, 5.0, 7.0]), init)
        >>> print(fit.names, fit.values.round(3))
        ('variance',) [6.667]
    """
    if isinstance(x, Constrained):
        raise InputError(
            "A latent leaf takes no constraint. Integrate over its logarithm or logit, give that "
            "a prior, and transform it in the function."
        )
    return Latent(as_floats(x, "The start of a latent leaf"))
