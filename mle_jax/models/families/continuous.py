"""Families of measurements."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats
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
    least_squares,
    log_chance,
    log_normal_cdf,
    predictor,
    sampled,
    through,
)
from mle_jax.parameters import positive
from mle_jax.results import Array, Floats


def _normal(params: Tree, row: Tree) -> Array:
    return stats.norm.logpdf(row["y"], predictor(params, row), params["sigma"])


def _draw_normal(key: Array, params: Tree, row: Tree) -> Array:
    return predictor(params, row) + params["sigma"] * jax.random.normal(key)


def _normal_start(data: Tree) -> Tree:
    data = sampled(data)
    coef, spread = fitted_line(data, data["y"])
    return {"coef": coef, "sigma": positive(spread)}


def _gamma(params: Tree, row: Tree) -> Array:
    shape, log_y = params["shape"], jnp.log(row["y"])
    excess = log_y - predictor(params, row)
    normalizer = shape * (jnp.log(shape) - 1) - gammaln(shape)
    return shape * (excess - jnp.expm1(excess)) + normalizer - log_y


def _draw_gamma(key: Array, params: Tree, row: Tree) -> Array:
    return (
        jnp.exp(predictor(params, row)) * jax.random.gamma(key, params["shape"]) / params["shape"]
    )


def _gamma_start(data: Tree) -> Tree:
    data = sampled(data)
    coef, spread = fitted_line(data, np.log(data["y"]))
    shape = 1 / spread**2 + 1 / spread  # log y has variance near 1 / shape, or its square
    lift = least_squares(data["x"], np.log(shape) - scipy_special.digamma(shape))
    return {"coef": coef + lift, "shape": positive(shape)}


def _not_positive(data: Tree) -> Faults:
    yield data["y"] <= 0, "A gamma response must be above 0."


def _tobit(params: Tree, row: Tree) -> Array:
    z = (row["y"] - predictor(params, row)) / params["sigma"]
    is_low, is_high = row["y"] <= row["left"], row["y"] >= row["right"]
    seen = stats.norm.logpdf(z) - jnp.log(params["sigma"])
    return jnp.where(is_low | is_high, log_normal_cdf(jnp.where(is_low, z, -z)), seen)


def _draw_tobit(key: Array, params: Tree, row: Tree) -> Array:
    return jnp.clip(_draw_normal(key, params, row), row["left"], row["right"])


def _spread_tobit(params: Tree, row: Tree) -> Array:
    """The density with the mass at each limit spread beyond it, which leaves the score alone."""
    seen = row | {"y": jnp.clip(row["y"], row["left"], row["right"])}
    fixed = jax.lax.stop_gradient(params)
    beyond = _normal(fixed, row) - _tobit(fixed, seen)
    return _tobit(params, seen) + beyond


def _tobit_link(params: Tree, row: Tree) -> Array:
    """The uncensored mean, with a change of `sigma` counted as the shift that has its effect."""
    centre, sigma = predictor(params, row), params["sigma"]
    low, high = jax.lax.stop_gradient([(row[end] - centre) / sigma for end in ("left", "right")])
    # That shift is the mean of a standard normal between the limits, best found in the lower tail.
    sign = jnp.where(low > 0, -1, 1)
    far, near = jnp.sort(sign * jnp.stack([low, high]))
    log_near = log_normal_cdf(near)
    densities = jnp.exp(stats.norm.logpdf(jnp.stack([far, near])) - log_near)
    shift = sign * (densities[0] - densities[1]) / -jnp.expm1(log_normal_cdf(far) - log_near)
    return centre + shift * (sigma - jax.lax.stop_gradient(sigma))


def _tobit_mean(
    centre: Array, params: Tree, data: Tree, xp: Any = np, cdf: Any = scipy_special.ndtr
) -> Array:
    """The mean of the censored response, in NumPy or else with JAX's `xp` and `cdf`."""
    sigma, left, right = params["sigma"], data["left"], data["right"]

    def overshoot(gap: Array, is_inside: Array) -> Array:
        """The mean of max(0, sigma Z - |gap|) for a standard normal Z."""
        z = xp.minimum(xp.where(is_inside, gap, -gap), 40 * sigma) / sigma
        return sigma * (xp.exp(-(z**2) / 2) / np.sqrt(2 * np.pi) - z * cdf(-z))

    is_above, is_below = centre > left, centre < right
    clipped = xp.where(is_above, xp.where(is_below, centre, right), left)
    return clipped + overshoot(centre - left, is_above) - overshoot(right - centre, is_below)


def _at_limits(data: Tree) -> Floats:
    """The `Family.ends`: 0 at the left limit, 1 at the right, and NaN between."""
    return np.select([data["y"] <= data["left"], data["y"] >= data["right"]], [0.0, 1.0], np.nan)


def _beyond_limits(data: Tree) -> Faults:
    yield (
        (data["y"] < data["left"]) | (data["y"] > data["right"]),
        "A censored value must equal its limit, and this lies beyond it. Set left= and right=, "
        "where None means no limit, or clip the response.",
    )


def _normal_tails(params: Tree, data: Tree) -> Tails:
    z = (data["y"] - predictor(params, data)) / params["sigma"]
    return scipy_special.log_ndtr(z), -np.inf, scipy_special.log_ndtr(-z)


def _gamma_tails(params: Tree, data: Tree) -> Tails:
    shape, ratio = params["shape"], params["shape"] * data["y"] / np.exp(predictor(params, data))
    return (
        log_chance(scipy_special.gammainc(shape, ratio)),
        -np.inf,
        log_chance(scipy_special.gammaincc(shape, ratio)),
    )


def _tobit_tails(params: Tree, data: Tree) -> Tails:
    below, _, above = _normal_tails(params, data)
    is_low, is_high = data["y"] <= data["left"], data["y"] >= data["right"]
    at = np.select([is_low, is_high], [below, above], -np.inf)
    return np.where(is_low, -np.inf, below), at, np.where(is_high, -np.inf, above)


LINEAR = Family(
    "linear",
    "Linear regression",
    _normal,
    _normal_start,
    predictor,
    elementwise(np.asarray),
    predictor,
    _normal_tails,
    mean_link="identity",
    absorbs_consistently=True,
    outcome=Outcome(lambda params: (-np.inf, np.inf), _draw_normal),
    unit=lambda params: np.inf,
)
GAMMA = Family(
    "gamma",
    "Gamma regression",
    _gamma,
    _gamma_start,
    predictor,
    elementwise(np.exp),
    through(jnp.exp, predictor),
    _gamma_tails,
    _not_positive,
    mean_link="log",
    outcome=Outcome(lambda params: (0, np.inf), _draw_gamma),
)
TOBIT = Family(
    "tobit",
    "Tobit regression",
    _tobit,
    _normal_start,
    _tobit_link,
    _tobit_mean,
    lambda params, row: _tobit_mean(predictor(params, row), params, row, jnp, stats.norm.cdf),
    _tobit_tails,
    _beyond_limits,
    ends=_at_limits,
    outcome=Outcome(lambda params: (-np.inf, np.inf), _draw_tobit, _spread_tobit),
    mean_link="identity",
    unit=lambda params: params["sigma"],
)
