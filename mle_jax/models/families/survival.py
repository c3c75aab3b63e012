"""Families of times, whose logs are the predictor plus a scaled noise."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import log_sigmoid
from jax.scipy.special import gammaln

from mle_jax.lazy import scipy_special
from mle_jax.models.families.base import (
    CENSORING,
    POSITIVE,
    SHARE,
    TIME,
    Family,
    Faults,
    Quantity,
    Tails,
    through,
    upper_ends,
)
from mle_jax.models.families.lines import fitted_line, sampled
from mle_jax.models.families.linking import Linking, Tree
from mle_jax.models.families.links import CLOGLOG, LOG, LOGIT, PROBIT
from mle_jax.parameters import positive
from mle_jax.results import Array, Floats, InputError
from mle_jax.special import LOG_SQRT_2PI, log_normal_cdf
from mle_jax.special.elementary import log_event_chance

# A standardized log time that stands for infinity, and has finite derivatives.
_FAR = 1e10


class _Noise(NamedTuple):
    """The distribution of the standardized log time.

    Attributes:
        scale: `at ->` what the noise is multiplied by.
        logpdf: Its log-density, in JAX.
        above: The log of the chance to exceed a value, in JAX.
        between: The log of the chance to lie between two values, in JAX.
        sample: `key ->` a draw, in JAX.
        logcdf: The log of its distribution function, in NumPy.
        logsf: The same as `above`, in NumPy.
        quantile: The inverse of its distribution function, in JAX.
    """

    scale: Callable[[Tree], Array]
    logpdf: Callable[[Array], Array]
    above: Callable[[Array], Array]
    between: Callable[[Array, Array], Array]
    sample: Callable[[Array], Array]
    logcdf: Callable[[Floats], Floats]
    logsf: Callable[[Floats], Floats]
    quantile: Callable[[Floats], Floats]


def _extreme_between(low: Array, high: Array) -> Array:
    return log_event_chance(high + jnp.log(-jnp.expm1(low - high))) - jnp.exp(low)


def _normal_between(low: Array, high: Array) -> Array:
    """The log of the normal mass between two values, from the tail that keeps its digits."""
    is_upper = low + high > 0
    whole = log_normal_cdf(jnp.where(is_upper, -low, high))
    return whole + jnp.log(-jnp.expm1(log_normal_cdf(jnp.where(is_upper, -high, low)) - whole))


_EXTREME = _Noise(
    lambda at: 1 / at["shape"],
    lambda z: z - jnp.exp(z),
    lambda z: -jnp.exp(z),
    _extreme_between,
    lambda key: -jax.random.gumbel(key),
    lambda z: np.where(z < -40, z, np.log(-np.expm1(-np.exp(z)))),
    lambda z: -np.exp(z),
    CLOGLOG.forward,
)
_NORMAL = _Noise(
    lambda at: at["sigma"],
    lambda z: -(z**2) / 2 - LOG_SQRT_2PI,
    lambda z: log_normal_cdf(-z),
    _normal_between,
    jax.random.normal,
    lambda z: scipy_special.log_ndtr(z),
    lambda z: scipy_special.log_ndtr(-z),
    PROBIT.forward,
)
_LOGISTIC = _Noise(
    lambda at: 1 / at["shape"],
    lambda z: log_sigmoid(z) + log_sigmoid(-z),
    lambda z: log_sigmoid(-z),
    lambda low, high: log_sigmoid(high) + log_sigmoid(-low) + jnp.log(-jnp.expm1(low - high)),
    jax.random.logistic,
    LOGIT.log_inverse,
    LOGIT.log_complement,
    LOGIT.forward,
)


def _log_density(noise: _Noise, at: Tree) -> Array:
    centre, rate = at["predictor"], 1 / noise.scale(at)

    def standardized(time: Array) -> tuple[Array, Array]:
        """The standardized log time, and the log time itself."""
        log_time = jnp.log(jnp.where(is_inside := (time > 0) & (time < jnp.inf), time, 1))
        return jnp.where(
            is_inside, rate * (log_time - centre), jnp.where(time > 0, _FAR, -_FAR)
        ), log_time

    # A left-censored time comes after its entry too.
    time = jnp.maximum(at["y"], at["entry"]) if "entry" in at else at["y"]
    z, log_time = standardized(time)
    log_density = noise.logpdf(z) + jnp.log(rate) - log_time
    if "upper" in at:
        high = jnp.where(is_exact := time == at["upper"], _FAR, standardized(at["upper"])[0])
        log_density = jnp.where(is_exact, log_density, noise.between(z, high))
    elif "event" in at:
        log_density = jnp.where(at["event"] == 1, log_density, noise.above(z))
    return log_density - noise.above(standardized(at["entry"])[0]) if "entry" in at else log_density


def _draw(noise: _Noise, key: Array, at: Tree) -> Array:
    return jnp.exp(at["predictor"] + noise.scale(at) * noise.sample(key))


def log_time_start(data: Tree) -> tuple[Floats, float]:
    """The coefficients and the scale of log times, from the middle of each interval."""

    def times(data: Tree) -> Floats:
        return np.where(np.isinf(upper := upper_ends(data)), data["y"], (data["y"] + upper) / 2)

    if not (every := times(data)).any():
        raise InputError("Every time is 0, so there is nothing to fit.")
    least, data = every.min(where=every > 0, initial=np.inf), sampled(data)
    return fitted_line(data, np.log(np.maximum(times(data), least)))


def not_times(data: Tree) -> Faults:
    time, upper, entry = data["y"], upper_ends(data), data.get("entry", 0.0)
    yield time < 0, "A time cannot be negative."
    yield upper < time, "It must not be above upper, the other end of its interval."
    yield (
        upper == 0,
        "This model has no event at time 0. If times were rounded down, use the middle of the "
        "first interval, or pass its end as upper=.",
    )
    yield (
        (entry > time) & ((time > 0) | (entry >= upper)),
        "It must not be before entry, which is on the same clock.",
    )


def censored_ends(data: Tree) -> Floats:
    """The `Family.ends`: 0 if right-censored, 1 if left-censored, and NaN otherwise."""
    return np.select([np.isinf(upper_ends(data)), data["y"] == 0], [0.0, 1.0], np.nan)


def _tails(noise: _Noise, at: Tree) -> Tails:
    """The `Tails` of each time or interval, given survival until its entry."""
    centre, entry = at["predictor"], at.get("entry", 0.0)
    times = entry, np.maximum(at["y"], entry), upper_ends(at)
    zs = [(np.log(each) - centre) / noise.scale(at) for each in times]
    below, above = list(map(noise.logcdf, zs)), list(map(noise.logsf, zs))

    def between(low: int, high: int) -> Floats:
        is_late = above[low] < below[high]
        whole = np.where(is_late, above[low], below[high])
        excess = np.where(is_late, above[high], below[low])
        return np.where(excess < whole, whole + np.log(-np.expm1(excess - whole)), -np.inf)

    return between(0, 1) - above[0], between(1, 2) - above[0], above[2] - above[0]


def _family(
    name: str, noise: _Noise, linking: Linking, log_mean: Callable[[Tree], Array]
) -> Family:
    """The family of a noise, whose second parameter is its scale or the inverse of that."""
    second = linking.names[1]

    def start(data: Tree) -> Tree:
        coef, spread = log_time_start(data)
        return {"coef": coef, second: positive(noise.scale({second: spread}))}

    def remaining(at: Tree) -> Array:
        """Minus the standardized log of a time, which rises with the chance of survival."""
        z = (jnp.log(jnp.where(at[TIME] > 0, at[TIME], 1)) - at["predictor"]) / noise.scale(at)
        return -jnp.where(at[TIME] > 0, z, -_FAR)

    return Family(
        name,
        f"{name.capitalize()} regression",
        partial(_log_density, noise),
        linking,
        POSITIVE,
        start,
        mean=through(LOG, log_mean),
        survival=Quantity(
            remaining,
            lambda linked, at: np.exp(noise.logsf(-linked)),
            lambda at: jnp.exp(noise.above(-remaining(at))),
            (0.0, 1.0),
            noise.scale,
        ),
        quantile=through(
            LOG, lambda at: at["predictor"] + noise.scale(at) * noise.quantile(at[SHARE])
        ),
        tails=partial(_tails, noise),
        sample=partial(_draw, noise),
        faults=not_times,
        keywords=CENSORING,
        ends=censored_ends,
        mean_link="log",
        ratio="time",
        is_unimodal=True,
    )


def _loglogistic_log_mean(at: Tree) -> Array:
    """The log of the mean, which is NaN for a shape of 1 or less."""
    return at["predictor"] - jnp.log(jnp.where(at["shape"] > 1, jnp.sinc(1 / at["shape"]), jnp.nan))


WEIBULL = _family(
    "weibull",
    _EXTREME,
    Linking.of(scale=LOG, shape=LOG),
    lambda at: at["predictor"] + gammaln(1 + 1 / at["shape"]),
)._replace(hazard_factor="shape")
LOGNORMAL = _family(
    "lognormal",
    _NORMAL,
    Linking.of(median=LOG, sigma=LOG),
    lambda at: at["predictor"] + at["sigma"] ** 2 / 2,
)
LOGLOGISTIC = _family(
    "loglogistic", _LOGISTIC, Linking.of(median=LOG, shape=LOG), _loglogistic_log_mean
)
