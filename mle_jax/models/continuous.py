"""Models of measurements and durations."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats
from jax.scipy.special import gammaln
from scipy import special

from mle_jax import dist
from mle_jax.models.family import (
    Family,
    Faults,
    Outcome,
    Tree,
    elementwise,
    least_squares,
    log_normal_cdf,
    offset,
    predictor,
    sampled,
)
from mle_jax.models.fitted import ModelFit
from mle_jax.models.regression import regress
from mle_jax.models.residual_df import with_residual_df
from mle_jax.parameters import positive
from mle_jax.results import Array, Floats, InputError


def linear(formula: str, frame: Any, **options: Any) -> ModelFit:
    """Normal regression, whose `coef` is that of least squares.

    Errors, intervals and tests are those of least squares too, from n - p and Student's t.
    `sigma` is the maximum-likelihood estimate, which divides the sum of squares by n.
    """
    family = Family(
        "linear",
        "Linear regression",
        _normal,
        _normal_start,
        predictor,
        elementwise(np.asarray),
        mean_link="identity",
        absorbs_consistently=True,
        outcome=Outcome(lambda params: (-np.inf, np.inf), _draw_normal),
    )
    return with_residual_df(regress(family, formula, frame, options))


def gamma(formula: str, frame: Any, **options: Any) -> ModelFit:
    """Gamma regression with mean exp(x @ coef). `shape` is 1 / dispersion."""
    family = Family(
        "gamma",
        "Gamma regression",
        _gamma,
        _gamma_start,
        predictor,
        elementwise(np.exp),
        _not_positive,
        mean_link="log",
        outcome=Outcome(lambda params: (0, np.inf), _draw_gamma),
    )
    return regress(family, formula, frame, options)


def tobit(
    formula: str, frame: Any, *, left: Any = 0.0, right: Any = None, **options: Any
) -> ModelFit:
    """Normal regression of a response that is recorded as a limit whenever it lies beyond it.

    `coef` and `sigma` describe the uncensored response. `predict` gives the mean of the recorded.

    Args:
        formula: As for every model.
        frame: Likewise.
        left: The lower limit: a number, a column name, an array, or None if there is none.
        right: The upper limit.
        **options: The keywords of every model.
    """
    family = Family(
        "tobit",
        "Tobit regression",
        _tobit,
        _normal_start,
        _tobit_link,
        _tobit_mean,
        _beyond_limits,
        ends=_at_limits,
        outcome=Outcome(lambda params: (-np.inf, np.inf), _draw_tobit, _spread_tobit),
        mean_link="identity",
    )
    left, right = -np.inf if left is None else left, np.inf if right is None else right
    return regress(family, formula, frame, options, left=left, right=right)


def weibull(formula: str, frame: Any, *, event: Any = None, **options: Any) -> ModelFit:
    """Weibull regression of times, with scale exp(x @ coef) and one `shape`.

    This is the accelerated failure time form: a positive coefficient means a longer time, and the
    hazard ratio is exp(-shape * coef).

    Args:
        formula: As for every model.
        frame: Likewise.
        event: A column name or an array: 1 or True where the event was seen, and 0 or False where
            the time is censored. By default every event was seen.
        **options: The keywords of every model.
    """
    family = Family(
        "weibull",
        "Weibull regression",
        _weibull,
        _weibull_start,
        _weibull_link,
        elementwise(np.exp),
        _no_time,
        mean_link="log",
        ends=lambda data: np.where(data.get("event", np.ones_like(data["y"])), np.nan, 0.0),
        outcome=Outcome(lambda params: (0, np.inf), _draw_weibull),
    )
    return regress(family, formula, frame, options, event=event)


def _line(data: Tree, target: Floats) -> tuple[Floats, float]:
    """Least-squares coefficients, and the size of the residuals."""
    target = target - offset(data)
    coef = least_squares(data["x"], target)
    return coef, float(np.sqrt(np.mean((target - data["x"] @ coef) ** 2))) or 1.0


def _normal(params: Tree, row: Tree) -> Array:
    return stats.norm.logpdf(row["y"], predictor(params, row), params["sigma"])


def _draw_normal(key: Array, params: Tree, row: Tree) -> Array:
    return predictor(params, row) + params["sigma"] * jax.random.normal(key)


def _normal_start(data: Tree) -> Tree:
    data = sampled(data)
    coef, spread = _line(data, data["y"])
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
    coef, spread = _line(data, np.log(data["y"]))
    shape = 1 / spread**2 + 1 / spread  # log y has variance near 1 / shape, or its square
    lift = least_squares(data["x"], np.log(shape) - special.digamma(shape))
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
    """With the mass at each limit spread out beyond it, in a way that adds nothing to the score."""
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


def _tobit_mean(centre: Floats, params: Tree, data: Tree) -> Floats:
    sigma, left, right = params["sigma"], data["left"], data["right"]

    def overshoot(gap: Floats) -> Floats:
        """The mean of max(0, sigma Z - |gap|) for a standard normal Z."""
        z = np.minimum(abs(gap) / sigma, 40)
        return sigma * (np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi) - z * special.ndtr(-z))

    return centre.clip(left, right) + overshoot(centre - left) - overshoot(centre - right)


def _at_limits(data: Tree) -> Floats:
    return np.select([data["y"] <= data["left"], data["y"] >= data["right"]], [0.0, 1.0], np.nan)


def _beyond_limits(data: Tree) -> Faults:
    yield (
        (data["y"] < data["left"]) | (data["y"] > data["right"]),
        "A censored value must equal its limit, and this lies beyond it. Set left= and right=, "
        "where None means no limit, or clip the response.",
    )


def _weibull(params: Tree, row: Tree) -> Array:
    has_begun = row["y"] > 0  # a time censored at 0 is certain, and says nothing
    log_time = jnp.log(jnp.where(has_begun, row["y"], 1))
    log_hazard = jnp.where(has_begun, params["shape"] * (log_time - predictor(params, row)), 0)
    at_event = jnp.log(params["shape"]) - log_time + log_hazard
    return jnp.where(has_begun, row.get("event", 1.0) * at_event - jnp.exp(log_hazard), 0)


def _draw_weibull(key: Array, params: Tree, row: Tree) -> Array:
    return dist.weibull.sample(key, params["shape"], jnp.exp(predictor(params, row)))


def _weibull_start(data: Tree) -> Tree:
    times = data["y"]
    if not times.any():
        raise InputError("Every time is 0, so there is nothing to fit.")
    least, data = times.min(where=times > 0, initial=np.inf), sampled(data)
    coef, spread = _line(data, np.log(np.maximum(data["y"], least)))
    return {"coef": coef, "shape": positive(1 / spread)}


def _weibull_link(params: Tree, row: Tree) -> Array:
    return predictor(params, row) + gammaln(1 + 1 / params["shape"])


def _no_time(data: Tree) -> Faults:
    yield data["y"] < 0, "A time cannot be negative."
    yield (
        (data["y"] == 0) & (data.get("event", 1) == 1),
        "A Weibull model has no event at time 0. If times were rounded down, use the middle of "
        "the first interval.",
    )
