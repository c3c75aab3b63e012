"""Families of times, whose logs are the predictor plus a scaled noise."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from scipy import special

from mle_jax import dist
from mle_jax.models.family import (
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

# A standardized log time that every row outlives.
_BEFORE_ALL = -1e3


class _Noise(NamedTuple):
    """The distribution of the standardized log time.

    Attributes:
        module: That of the time, in `dist`.
        arguments: `(params, predictor) ->` the parameters that the module takes.
        scale: From the parameters, what the noise is multiplied by.
    """

    module: Any
    arguments: Callable[[Tree, Array], tuple[Array, Array]]
    scale: Callable[[Tree], Array]
    logcdf: Callable[[Floats], Floats]
    logsf: Callable[[Floats], Floats]
    quantile: Callable[[Floats], Floats]


_NOISES = {
    "weibull": _Noise(
        dist.weibull,
        lambda params, centre: (params["shape"], jnp.exp(centre)),
        lambda params: 1 / params["shape"],
        lambda z: np.where(z < -40, z, np.log(-np.expm1(-np.exp(z)))),
        lambda z: -np.exp(z),
        lambda q: np.log(-np.log1p(-q)),
    ),
    "lognormal": _Noise(
        dist.lognormal,
        lambda params, centre: (centre, params["sigma"]),
        lambda params: params["sigma"],
        special.log_ndtr,
        lambda z: special.log_ndtr(-z),
        special.ndtri,
    ),
}


def _log_density(noise: _Noise, one_time: Any, params: Tree, row: Tree) -> Array:
    arguments = noise.arguments(params, predictor(params, row))
    if "upper" in row:
        low = jnp.maximum(row["y"], row.get("entry", 0.0))
        found = dist.interval_censored(noise.module, low, row["upper"], *arguments)
    else:
        found = one_time(params, row)
    return found - noise.module.logsf(row["entry"], *arguments) if "entry" in row else found


def _weibull(params: Tree, row: Tree) -> Array:
    has_begun = row["y"] > 0  # a time censored at 0 is certain, and says nothing
    log_time = jnp.log(jnp.where(has_begun, row["y"], 1))
    log_hazard = jnp.where(has_begun, params["shape"] * (log_time - predictor(params, row)), 0)
    at_event = jnp.log(params["shape"]) - log_time + log_hazard
    return jnp.where(has_begun, row.get("event", 1.0) * at_event - jnp.exp(log_hazard), 0)


def _lognormal(params: Tree, row: Tree) -> Array:
    arguments = row["y"], predictor(params, row), params["sigma"]
    if "event" in row:
        return dist.right_censored(dist.lognormal, *arguments, observed=row["event"])
    return dist.lognormal.logpdf(*arguments)


def _draw(noise: _Noise, key: Array, params: Tree, row: Tree) -> Array:
    return noise.module.sample(key, *noise.arguments(params, predictor(params, row)))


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
    return np.select([np.isinf(_upper(data)), data["y"] == 0], [0.0, 1.0], np.nan)


def _tails(noise: _Noise, params: Tree, data: Tree) -> Tails:
    """Given survival until entry."""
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


def _family(base: str, one_time: Any, start: Any, link: Any) -> Family:
    noise = _NOISES[base]
    return Family(
        base,
        f"{base.capitalize()} regression",
        partial(_log_density, noise, one_time),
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
    z = (row["log_times"] - predictor(params, row)) / noise.scale(params)
    return -jnp.where(row["has_begun"], z, _BEFORE_ALL)


def _quantile_link(noise: _Noise, params: Tree, row: Tree) -> Array:
    return predictor(params, row) + noise.scale(params) * row["noises"]


WEIBULL = _family("weibull", _weibull, _weibull_start, _weibull_link)
LOGNORMAL = _family("lognormal", _lognormal, _lognormal_start, _lognormal_link)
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
