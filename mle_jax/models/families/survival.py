"""Families of times, whose logs are the predictor plus a scaled noise."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln

from mle_jax.lazy import scipy_special
from mle_jax.models.families.base import (
    Family,
    Faults,
    Outcome,
    Tails,
    Tree,
    elementwise,
    fitted_line,
    predictor,
    sampled,
    through,
)
from mle_jax.parameters import positive
from mle_jax.results import Array, Floats, InputError
from mle_jax.special import LOG_SQRT_2PI, log_normal_cdf
from mle_jax.special.elementary import log_event_chance

# A standardized log time that stands for infinity, and has finite derivatives.
_FAR = 1e10


class _Noise(NamedTuple):
    """The distribution of the standardized log time.

    Attributes:
        scale: `params ->` what the noise is multiplied by.
        logpdf: Its log-density, in JAX.
        above: The log of the chance to exceed a value, in JAX.
        between: The log of the chance to lie between two values, in JAX.
        sample: `key ->` a draw, in JAX.
        logcdf: The log of its distribution function, in NumPy.
        logsf: The same as `above`, in NumPy.
        quantile: The inverse of its distribution function, in NumPy.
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


_NOISES = {
    "weibull": _Noise(
        lambda params: 1 / params["shape"],
        lambda z: z - jnp.exp(z),
        lambda z: -jnp.exp(z),
        _extreme_between,
        lambda key: -jax.random.gumbel(key),
        lambda z: np.where(z < -40, z, np.log(-np.expm1(-np.exp(z)))),
        lambda z: -np.exp(z),
        lambda q: np.log(-np.log1p(-q)),
    ),
    "lognormal": _Noise(
        lambda params: params["sigma"],
        lambda z: -(z**2) / 2 - LOG_SQRT_2PI,
        lambda z: log_normal_cdf(-z),
        _normal_between,
        jax.random.normal,
        scipy_special.log_ndtr,
        lambda z: scipy_special.log_ndtr(-z),
        scipy_special.ndtri,
    ),
}


def _log_density(noise: _Noise, params: Tree, row: Tree) -> Array:
    centre, rate = predictor(params, row), 1 / noise.scale(params)

    def standardized(time: Array) -> tuple[Array, Array]:
        """The standardized log time, and the log time itself."""
        log_time = jnp.log(jnp.where(is_inside := (time > 0) & (time < jnp.inf), time, 1))
        return jnp.where(
            is_inside, rate * (log_time - centre), jnp.where(time > 0, _FAR, -_FAR)
        ), log_time

    # A left-censored time comes after its entry too.
    time = jnp.maximum(row["y"], row["entry"]) if "entry" in row else row["y"]
    z, log_time = standardized(time)
    log_density = noise.logpdf(z) + jnp.log(rate) - log_time
    if "upper" in row:
        high = jnp.where(is_exact := time == row["upper"], _FAR, standardized(row["upper"])[0])
        log_density = jnp.where(is_exact, log_density, noise.between(z, high))
    elif "event" in row:
        log_density = jnp.where(row["event"] == 1, log_density, noise.above(z))
    return (
        log_density - noise.above(standardized(row["entry"])[0]) if "entry" in row else log_density
    )


def _draw(noise: _Noise, key: Array, params: Tree, row: Tree) -> Array:
    return jnp.exp(predictor(params, row) + noise.scale(params) * noise.sample(key))


def _upper(data: Tree) -> Floats:
    """The end of each row's interval."""
    return data["upper"] if "upper" in data else np.where(data.get("event", 1), data["y"], np.inf)


def _start(data: Tree) -> tuple[Floats, float]:
    """The coefficients and the scale, from the middle of each interval."""

    def times(data: Tree) -> Floats:
        return np.where(np.isinf(upper := _upper(data)), data["y"], (data["y"] + upper) / 2)

    if not (every := times(data)).any():
        raise InputError("Every time is 0, so there is nothing to fit.")
    least, data = every.min(where=every > 0, initial=np.inf), sampled(data)
    return fitted_line(data, np.log(np.maximum(times(data), least)))


def _weibull_start(data: Tree) -> Tree:
    coef, spread = _start(data)
    return {"coef": coef, "shape": positive(1 / spread)}


def _lognormal_start(data: Tree) -> Tree:
    coef, spread = _start(data)
    return {"coef": coef, "sigma": positive(spread)}


def _weibull_link(params: Tree, row: Tree) -> Array:
    return predictor(params, row) + gammaln(1 + 1 / params["shape"])


def _lognormal_link(params: Tree, row: Tree) -> Array:
    return predictor(params, row) + params["sigma"] ** 2 / 2


def _not_times(data: Tree) -> Faults:
    time, upper, entry = data["y"], _upper(data), data.get("entry", 0.0)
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


def _censored_ends(data: Tree) -> Floats:
    """The `Family.ends`: 0 if right-censored, 1 if left-censored, and NaN otherwise."""
    return np.select([np.isinf(_upper(data)), data["y"] == 0], [0.0, 1.0], np.nan)


def _tails(noise: _Noise, params: Tree, data: Tree) -> Tails:
    """The `Tails` of each time or interval, given survival until its entry."""
    centre, entry = predictor(params, data), data.get("entry", 0.0)
    times = entry, np.maximum(data["y"], entry), _upper(data)
    zs = [(np.log(each) - centre) / noise.scale(params) for each in times]
    below, above = list(map(noise.logcdf, zs)), list(map(noise.logsf, zs))

    def between(low: int, high: int) -> Floats:
        is_late = above[low] < below[high]
        whole = np.where(is_late, above[low], below[high])
        excess = np.where(is_late, above[high], below[low])
        return np.where(excess < whole, whole + np.log(-np.expm1(excess - whole)), -np.inf)

    return between(0, 1) - above[0], between(1, 2) - above[0], above[2] - above[0]


def _family(
    base: str, start: Callable[[Tree], Tree], link: Callable[[Tree, Tree], Array]
) -> Family:
    noise = _NOISES[base]
    return Family(
        base,
        f"{base.capitalize()} regression",
        partial(_log_density, noise),
        start,
        link,
        elementwise(np.exp),
        through(jnp.exp, link),
        partial(_tails, noise),
        _not_times,
        mean_link="log",
        ends=_censored_ends,
        outcome=Outcome(lambda params: (0, np.inf), partial(_draw, noise)),
    )


def _survival_link(noise: _Noise, params: Tree, row: Tree) -> Array:
    """Minus the standardized log of each time, which rises with the chance of survival."""
    z = (row["log_times"] - predictor(params, row)) / noise.scale(params)
    return -jnp.where(row["has_begun"], z, -_FAR)


def _quantile_link(noise: _Noise, params: Tree, row: Tree) -> Array:
    return predictor(params, row) + noise.scale(params) * row["noises"]


WEIBULL = _family("weibull", _weibull_start, _weibull_link)
LOGNORMAL = _family("lognormal", _lognormal_start, _lognormal_link)
_LINKS = {
    base: (partial(_survival_link, noise), partial(_quantile_link, noise))
    for base, noise in _NOISES.items()
}


def predicting(family: Family, times: Any, quantiles: Any) -> tuple[Family, Tree, Any]:
    """A family that predicts survival or quantiles, what each row needs for it, and labels."""
    import pandas as pd

    if family.base not in _NOISES or (times is not None and quantiles is not None):
        raise InputError("Only weibull and lognormal predict at times or quantiles, one at a time.")
    noise, (of_times, of_quantiles) = _NOISES[family.base], _LINKS[family.base]
    if times is None:
        shares = _listed("quantiles", quantiles, lambda q: (q > 0) & (q < 1), "between 0 and 1")
        row = {"noises": noise.quantile(shares)}
        return family._replace(link=of_quantiles), row, pd.Index(shares, name="quantile")
    times = _listed("times", times, lambda t: (t >= 0) & (t < np.inf), "finite and not negative")
    curves = family._replace(
        link=of_times,
        inverse=elementwise(lambda link: np.exp(noise.logsf(-link))),
        mean_link=None,
        unit=noise.scale,
    )
    row = {"log_times": np.log(np.where(times > 0, times, 1)), "has_begun": 1.0 * (times > 0)}
    return curves, row, pd.Index(times, name="time")


def _listed(keyword: str, given: Any, is_valid: Callable[[Floats], Any], rule: str) -> Floats:
    values = np.atleast_1d(given)
    if not (
        values.dtype.kind in "fiu"
        and values.shape == (values.size or 1,)
        and is_valid(values).all()
    ):
        raise InputError(f"{keyword} must be a list of numbers, each {rule}; got {given!r:.60}.")
    return values.astype(float)
