"""Links between a parameter and its linear predictor, in NumPy and JAX alike."""

from collections.abc import Callable
from functools import cache
from numbers import Real
from typing import Any, NamedTuple

import jax
import numpy as np

from mle_jax import special
from mle_jax.dist import calls
from mle_jax.lazy import scipy_special
from mle_jax.results import Array, InputError, listing
from mle_jax.special.elementary import log_event_chance

Function = Callable[[Array], Array]
# These versions are compiled, and work in float64 when they are given NumPy arrays.
log_normal_cdf = calls.elementwise(special.log_normal_cdf)
_log_event_chance = calls.elementwise(log_event_chance)


class Link(NamedTuple):
    """A map from a parameter to the whole line.

    Attributes:
        name: Its name, or the range of a scaled logit.
        low: The least value of `inverse`.
        high: Its greatest value.
        logs: The logs of `inverse` and of 1 minus that, if they can keep more digits than it does.
        is_partial: Whether `inverse` takes only positive numbers.
    """

    name: str | tuple[float, float]
    forward: Function
    inverse: Function
    low: float = -np.inf
    high: float = np.inf
    logs: tuple[Function, Function] | None = None
    is_partial: bool = False

    def log_inverse(self, predictor: Array) -> Array:
        return self.logs[0](predictor) if self.logs else _log(self.inverse(predictor))

    def log_complement(self, predictor: Array) -> Array:
        return self.logs[1](predictor) if self.logs else _log1p(-self.inverse(predictor))

    def of(self, other: "Link", predictor: Array) -> Array:
        """The predictor under this link that gives the same value as one under `other`."""
        if other == self:
            return predictor
        if self == LOGIT:
            return other.log_inverse(predictor) - other.log_complement(predictor)
        return (
            other.log_inverse(predictor) if self == LOG else self.forward(other.inverse(predictor))
        )


def _either(in_numpy: Function, in_jax: Function) -> Function:
    return lambda x: in_jax(x) if isinstance(x, jax.Array) else in_numpy(x)


def _named(name: str) -> Function:
    return _either(getattr(np, name), getattr(jax.numpy, name))


def _special(name: str) -> Function:
    return _either(lambda x: getattr(scipy_special, name)(x), getattr(jax.scipy.special, name))


def same(x: Array) -> Array:
    return x


_exp, _expm1, _log, _log1p = map(_named, ("exp", "expm1", "log", "log1p"))
# In NumPy these two forms are three times as fast as SciPy's, which are not vectorized.
_expit = _either(lambda x: 1 / (1 + np.exp(-x)), jax.nn.sigmoid)
_log_expit = _either(lambda x: np.minimum(x, 0) - np.log1p(np.exp(-abs(x))), jax.nn.log_sigmoid)

IDENTITY = Link("identity", same, same)
LOG = Link("log", _log, _exp, 0.0, logs=(same, lambda x: _log(-_expm1(x))))
LOGIT = Link("logit", _special("logit"), _expit, 0.0, 1.0, (_log_expit, lambda x: _log_expit(-x)))
_normal_logs = log_normal_cdf, lambda x: log_normal_cdf(-x)
PROBIT = Link("probit", _special("ndtri"), _special("ndtr"), 0.0, 1.0, _normal_logs)
CLOGLOG = Link(
    "cloglog",
    lambda p: _log(-_log1p(-p)),
    lambda x: -_expm1(-_exp(x)),
    0.0,
    1.0,
    (_log_event_chance, lambda x: -_exp(x)),
)
LOGLOG = Link(
    "loglog",
    lambda p: -_log(-_log(p)),
    lambda x: _exp(-_exp(-x)),
    0.0,
    1.0,
    (lambda x: -_exp(-x), lambda x: _log_event_chance(-x)),
)
_OTHERS = (
    Link(
        "cauchit",
        lambda p: _named("tan")(np.pi * (p - 0.5)),
        lambda x: 0.5 + _named("arctan")(x) / np.pi,
        0.0,
        1.0,
    ),
    Link("softplus", lambda y: y + _log(-_expm1(-y)), lambda x: -_log_expit(-x), 0.0),
    # These two give a parameter only for a positive predictor, and NaN for any other.
    Link("inverse", lambda y: 1 / y, lambda x: _exp(-_log(x)), 0.0, is_partial=True),
    Link("sqrt", _named("sqrt"), lambda x: _exp(2 * _log(x)), 0.0, is_partial=True),
)
_BY_NAME = {each.name: each for each in (IDENTITY, LOG, LOGIT, PROBIT, CLOGLOG, LOGLOG, *_OTHERS)}


def link_of(given: Any, parameter: str) -> Link:
    """Read the link that a user gave for a parameter."""
    if isinstance(given, str) and given in _BY_NAME:
        return _BY_NAME[given]
    is_pair = isinstance(given, tuple | list) and len(given) == 2
    if is_pair and all(isinstance(end, Real) for end in given) and 0 < given[1] - given[0] < np.inf:
        return between(float(given[0]), float(given[1]))
    raise InputError(
        f"The link of {parameter} must be one of {listing(map(repr, _BY_NAME), most=12)}, or a "
        f"finite range such as (1, 2); got {given!r:.60}."
    )


def link_within(low: float, high: float) -> Link:
    """A link on whose scale an interval of a mean or a quantile stays within these ends."""
    return between(low, high) if high - low < np.inf else LOG if low >= 0 else IDENTITY


@cache
def between(low: float, high: float) -> Link:
    """The logit of a parameter's share of the way from `low` to `high`."""
    return Link(
        (low, high),
        lambda value: LOGIT.forward((value - low) / (high - low)),
        lambda predictor: low + (high - low) * LOGIT.inverse(predictor),
        low,
        high,
    )
