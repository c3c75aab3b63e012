"""Families of measurements."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats
from jax.scipy.special import gammaln

from mle_jax.lazy import scipy_special
from mle_jax.models.families.base import (
    LINE,
    POSITIVE,
    SHARE,
    Family,
    Faults,
    Quantity,
    Tails,
    log_chance,
    through,
)
from mle_jax.models.families.lines import fitted_line, least_squares, sampled
from mle_jax.models.families.linking import Linking, Tree
from mle_jax.models.families.links import IDENTITY, LOG, PROBIT, log_normal_cdf
from mle_jax.parameters import positive
from mle_jax.results import Array, Floats
from mle_jax.special.incomplete_gamma import gammainc, gammaincc


def _standardized(at: Tree) -> Array:
    return (at["y"] - at["predictor"]) / at["sigma"]


def _normal(at: Tree) -> Array:
    return stats.norm.logpdf(at["y"], at["predictor"], at["sigma"])


def _normal_log_tails(at: Tree) -> tuple[Array, Array]:
    return log_normal_cdf(_standardized(at)), log_normal_cdf(-_standardized(at))


def _normal_tails(at: Tree) -> Tails:
    z = _standardized(at)
    return scipy_special.log_ndtr(z), -np.inf, scipy_special.log_ndtr(-z)


def _normal_quantile(at: Tree) -> Array:
    return at["predictor"] + at["sigma"] * PROBIT.forward(at[SHARE])


def _draw_normal(key: Array, at: Tree) -> Array:
    return at["predictor"] + at["sigma"] * jax.random.normal(key)


def _normal_start(data: Tree) -> Tree:
    data = sampled(data)
    coef, spread = fitted_line(data, data["y"])
    return {"coef": coef, "sigma": positive(spread)}


def _gamma(at: Tree) -> Array:
    shape, log_y = at["shape"], jnp.log(at["y"])
    excess = log_y - at["predictor"]
    normalizer = shape * (jnp.log(shape) - 1) - gammaln(shape)
    return shape * (excess - jnp.expm1(excess)) + normalizer - log_y


def _gamma_tails(at: Tree) -> Tails:
    shape, ratio = at["shape"], at["shape"] * at["y"] / np.exp(at["predictor"])
    below, above = scipy_special.gammainc(shape, ratio), scipy_special.gammaincc(shape, ratio)
    return log_chance(below), -np.inf, log_chance(above)


def _gamma_log_tails(at: Tree) -> tuple[Array, Array]:
    shape, ratio = at["shape"], at["shape"] * at["y"] / jnp.exp(at["predictor"])
    below, above = gammainc(shape, ratio), gammaincc(shape, ratio)
    return jnp.log(below.clip(1e-300)), jnp.log(above.clip(1e-300))


def _draw_gamma(key: Array, at: Tree) -> Array:
    return jnp.exp(at["predictor"]) * jax.random.gamma(key, at["shape"]) / at["shape"]


def _gamma_start(data: Tree) -> Tree:
    data = sampled(data)
    coef, spread = fitted_line(data, np.log(data["y"]))
    shape = 1 / spread**2 + 1 / spread  # log y has variance near 1 / shape, or its square
    lift = least_squares(data["x"], np.log(shape) - scipy_special.digamma(shape))
    return {"coef": coef + lift, "shape": positive(shape)}


def _not_positive(data: Tree) -> Faults:
    yield data["y"] <= 0, "A gamma response must be above 0."


def _tobit(at: Tree) -> Array:
    z, is_low, is_high = _standardized(at), at["y"] <= at["left"], at["y"] >= at["right"]
    seen = stats.norm.logpdf(z) - jnp.log(at["sigma"])
    return jnp.where(is_low | is_high, log_normal_cdf(jnp.where(is_low, z, -z)), seen)


def _spread_tobit(at: Tree) -> Array:
    """The density with the mass at each limit spread beyond it, which leaves the score alone."""
    seen, fixed = {"y": jnp.clip(at["y"], at["left"], at["right"])}, jax.lax.stop_gradient(at)
    return _tobit(at | seen) + (_normal(fixed) - _tobit(fixed | seen))


def _tobit_link(at: Tree) -> Array:
    """The uncensored mean, with a change of `sigma` counted as the shift that has its effect."""
    centre, sigma = at["predictor"], at["sigma"]
    low, high = jax.lax.stop_gradient([(at[end] - centre) / sigma for end in ("left", "right")])
    # That shift is the mean of a standard normal between the limits, best found in the lower tail.
    sign = jnp.where(low > 0, -1, 1)
    far, near = jnp.sort(sign * jnp.stack([low, high]))
    log_near = log_normal_cdf(near)
    densities = jnp.exp(stats.norm.logpdf(jnp.stack([far, near])) - log_near)
    shift = sign * (densities[0] - densities[1]) / -jnp.expm1(log_normal_cdf(far) - log_near)
    return centre + shift * (sigma - jax.lax.stop_gradient(sigma))


def _tobit_mean(centre: Array, at: Tree, xp: Any = np) -> Array:
    """The mean of the censored response, in NumPy or else with JAX's `xp`."""
    sigma, left, right = at["sigma"], at["left"], at["right"]

    def overshoot(gap: Array, is_inside: Array) -> Array:
        """The mean of max(0, sigma Z - |gap|) for a standard normal Z."""
        z = xp.minimum(xp.where(is_inside, gap, -gap), 40 * sigma) / sigma
        return sigma * (xp.exp(-(z**2) / 2) / np.sqrt(2 * np.pi) - z * PROBIT.inverse(-z))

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


def _tobit_tails(at: Tree) -> Tails:
    below, _, above = _normal_tails(at)
    is_low, is_high = at["y"] <= at["left"], at["y"] >= at["right"]
    on_limit = np.select([is_low, is_high], [below, above], -np.inf)
    return np.where(is_low, -np.inf, below), on_limit, np.where(is_high, -np.inf, above)


LINEAR = Family(
    "linear",
    "Linear regression",
    _normal,
    Linking.of(mean=IDENTITY, sigma=LOG),
    LINE,
    _normal_start,
    mean=through(IDENTITY)._replace(unit=lambda at: np.inf),
    quantile=through(IDENTITY, _normal_quantile),
    log_tails=_normal_log_tails,
    tails=_normal_tails,
    sample=_draw_normal,
    mean_link="identity",
    canonical="normal",
    is_unimodal=True,
    absorbs_consistently=True,
)
GAMMA = Family(
    "gamma",
    "Gamma regression",
    _gamma,
    Linking.of(mean=LOG, shape=LOG),
    POSITIVE,
    _gamma_start,
    mean=through(LOG),
    log_tails=_gamma_log_tails,
    tails=_gamma_tails,
    sample=_draw_gamma,
    faults=_not_positive,
    mean_link="log",
    is_unimodal=True,
)
TOBIT = Family(
    "tobit",
    "Tobit regression",
    _tobit,
    LINEAR.linking,
    None,
    _normal_start,
    mean=Quantity(
        _tobit_link,
        _tobit_mean,
        lambda at: _tobit_mean(at["predictor"], at, jnp),
        LINE[:2],
        unit=lambda at: at["sigma"],
    ),
    tails=_tobit_tails,
    sample=lambda key, at: jnp.clip(_draw_normal(key, at), at["left"], at["right"]),
    integrand=(_spread_tobit, LINE),
    faults=_beyond_limits,
    keywords=("left", "right"),
    required=("left", "right"),
    ends=_at_limits,
    mean_link="identity",
    is_unimodal=True,
)
