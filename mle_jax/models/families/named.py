"""The families that `regression` knows by name, and that are little more than a density."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats

from mle_jax import dist
from mle_jax.models.families import choices, counts, survival
from mle_jax.models.families.base import COUNTS, LINE, POSITIVE, SHARE, Faults, through
from mle_jax.models.families.continuous import LINEAR
from mle_jax.models.families.lines import fitted_line, sampled
from mle_jax.models.families.linking import Linking, Tree
from mle_jax.models.families.links import IDENTITY, LOG, LOGIT, between
from mle_jax.models.families.own import from_density
from mle_jax.parameters import bounded, positive
from mle_jax.quadrature.supports import Support
from mle_jax.results import Array
from mle_jax.special import LOG_SQRT_2PI, log_complement, log_normal_cdf, stirling_error
from mle_jax.special.elementary import expm1_remainder, log1p_remainder, scaled_expm1
from mle_jax.special.gamma import betaln, gammaln, log_factorial
from mle_jax.special.gamma_draws import log_gamma_draw
from mle_jax.special.incomplete_gamma import gammainc, gammaincc

# A Tweedie's sum over its number of events takes this many terms around the largest.
_TERMS = 40
# Within this distance of q = 0, a generalized gamma's tails come from a series.
_NEAR_LOGNORMAL = 1e-3


def _beta(y: Array, mean: Array, precision: Array) -> Array:
    a, b = mean * precision, (1 - mean) * precision
    return (a - 1) * jnp.log(y) + (b - 1) * jnp.log1p(-y) - betaln(a, b)


def _draw_beta(key: Array, mean: Array, precision: Array) -> Array:
    shapes = jnp.stack([mean, 1 - mean]) * precision
    first, second = jax.vmap(log_gamma_draw)(jax.random.split(key), shapes)
    # A draw that rounded to an end would lie outside the support.
    return jax.nn.sigmoid(first - second).clip(1e-300, 1 - 2e-16)


def _not_shares(data: Tree) -> Faults:
    yield (
        (data["y"] <= 0) | (data["y"] >= 1),
        "A beta response lies strictly between 0 and 1. For shares that may be 0 or 1, use "
        'logistic with cov_type="robust".',
    )


def _logit_start(data: Tree) -> Tree:
    """Regress the log-odds of the shares, each drawn a little toward a half."""
    data = sampled(data)
    trials = data.get("trials", np.ones(1))
    added = 0.5 if "trials" in data else 0.01
    coef, spread = fitted_line(data, LOGIT.forward((data["y"] + added) / (trials + 2 * added)))
    return {"coef": coef, "precision": positive(1 + 4 / spread**2)}


BETA = from_density(
    "beta",
    "Beta regression",
    Linking.of(mean=LOGIT, precision=LOG),
    Support(0, 1),
    _beta,
    sample=_draw_beta,
)._replace(start=_logit_start, mean=through(LOGIT), faults=_not_shares)


def _log_rising(a: Array, count: Array) -> Array:
    """log Γ(a + count) - log Γ(a), which keeps its digits however large a is."""
    errors = stirling_error(1 / (a + count)) - stirling_error(1 / a)
    return count * (jnp.log(a + count) - 1) + (a - 0.5) * jnp.log1p(count / a) + errors


def _beta_binomial(y: Array, mean: Array, precision: Array, trials: Array) -> Array:
    failures = (trials - y).clip(0)
    logs = _log_rising(mean * precision, y) + _log_rising((1 - mean) * precision, failures)
    logs += choices.log_ways({"y": y, "trials": y + failures}) - _log_rising(precision, trials)
    return jnp.where(y > trials, -jnp.inf, logs)


def _draw_beta_binomial(key: Array, mean: Array, precision: Array, trials: Array) -> Array:
    first, second = jax.random.split(key)
    return jax.random.binomial(second, trials, _draw_beta(first, mean, precision))


BETA_BINOMIAL = from_density(
    "beta_binomial",
    "Beta-binomial regression",
    BETA.linking,
    COUNTS,
    _beta_binomial,
    sample=_draw_beta_binomial,
    columns=("trials",),
)._replace(
    start=_logit_start,
    mean=through(LOGIT),
    faults=choices.not_successes,
    ends=choices.all_or_none,
    base="logistic",
)


def _student(y: Array, mean: Array, sigma: Array, df: Array) -> Array:
    # In Stirling's form, the constant keeps its digits as the distribution nears the normal.
    constant = (
        stirling_error(2 / (df + 1)) - stirling_error(2 / df) + df * jnp.log1p(1 / df) / 2 - 0.5
    )
    return (
        constant
        - LOG_SQRT_2PI
        - jnp.log(sigma)
        - (df + 1) / 2 * jnp.log1p(((y - mean) / sigma) ** 2 / df)
    )


def _draw_student(key: Array, mean: Array, sigma: Array, df: Array) -> Array:
    first, second = jax.random.split(key)
    log_precision = log_gamma_draw(first, df / 2) - jnp.log(df / 2)
    return mean + sigma * jax.random.normal(second) * jnp.exp(-log_precision / 2)


def _student_mean(at: Tree) -> Array:
    return at["predictor"] * jnp.where(at["df"] > 1, 1.0, jnp.nan)


def _student_start(data: Tree) -> Tree:
    assert LINEAR.start is not None
    return LINEAR.start(data) | {"df": positive(5.0)}


STUDENT = from_density(
    "student",
    "Student's t regression",
    Linking.of(mean=IDENTITY, sigma=LOG, df=LOG),
    LINE,
    _student,
    sample=_draw_student,
)._replace(
    start=_student_start,
    mean=through(IDENTITY, _student_mean)._replace(unit=lambda at: np.inf),
    mean_link="identity",
)


def _compound(at: Tree) -> tuple[Array, Array, Array]:
    """A Tweedie's mean number of events, and the shape and the log of the scale of each gamma."""
    dispersion, power = at["dispersion"], at["power"]
    rate = jnp.exp((2 - power) * at["predictor"]) / (dispersion * (2 - power))
    log_scale = jnp.log(dispersion * (power - 1)) + (power - 1) * at["predictor"]
    return rate, (2 - power) / (power - 1), log_scale


def _events(centre: Array, variance: Array, terms: int) -> tuple[Array, Array]:
    """Numbers of events around a centre, and their spacing. A wide peak needs only some of them."""
    centre, variance = jax.lax.stop_gradient((centre, variance))
    spacing = jnp.floor(jnp.sqrt(variance) / 2).clip(1)
    return jnp.round(centre - spacing * terms / 2).clip(1) + spacing * jnp.arange(terms), spacing


def _tweedie(at: Tree) -> Array:
    """The series of Dunn and Smyth (2005), in which the mean cancels from every term."""
    (rate, shape, log_scale), power = _compound(at), at["power"]
    log_y = jnp.log(jnp.where(at["y"] > 0, at["y"], 1))
    log_centre = (2 - power) * log_y - jnp.log(at["dispersion"] * (2 - power))
    events, spacing = _events(jnp.exp(log_centre), jnp.exp(log_centre) * (power - 1), _TERMS)
    slope = (1 + shape) * log_centre + shape * jnp.log(shape)
    series = jax.nn.logsumexp(events * slope - log_factorial(events) - gammaln(events * shape))
    positive_part = series + jnp.log(spacing) - log_y - jnp.exp(log_y - log_scale)
    return jnp.where(at["y"] > 0, positive_part, 0.0) - rate


def _tweedie_log_tails(at: Tree) -> tuple[Array, Array]:
    """Sums over the number of events. Far in the upper tail, that is more than its mean."""
    (rate, shape, log_scale), power = _compound(at), at["power"]
    ratio = jnp.where(at["y"] > 0, at["y"], 1) / jnp.exp(log_scale)
    centre = rate ** (power - 1) * (ratio / shape) ** (2 - power)
    events, spacing = _events((centre + rate) / 2, rate * (power - 1), 4 * _TERMS)
    chances = spacing * stats.poisson.pmf(events, rate)
    below = jnp.exp(-rate) + (at["y"] > 0) * chances @ gammainc(events * shape, ratio)
    above = jnp.where(at["y"] > 0, chances @ gammaincc(events * shape, ratio), -jnp.expm1(-rate))
    below, above = jnp.log(below.clip(1e-300)), jnp.log(above.clip(1e-300))
    return jnp.where(centre < rate, below, log_complement(above)), jnp.where(
        centre < rate, log_complement(below), above
    )


def _draw_tweedie(key: Array, at: Tree) -> Array:
    (rate, shape, log_scale), (first, second) = _compound(at), jax.random.split(key)
    events = dist.poisson.sample(first, rate)
    return (events > 0) * jnp.exp(log_gamma_draw(second, shape * events.clip(1)) + log_scale)


def _tweedie_start(data: Tree) -> Tree:
    start, some = counts.poisson_start(data), sampled(data)
    dispersion = some["y"].var() / max(some["y"].mean(), 1e-300) ** 1.5
    return start | {"dispersion": positive(dispersion or 1.0), "power": bounded(1.5, 1, 2)}


TWEEDIE = counts.NEGATIVE_BINOMIAL._replace(
    name="tweedie",
    title="Tweedie regression",
    log_density=_tweedie,
    linking=Linking.of(mean=LOG, dispersion=LOG, power=between(1.0, 2.0)),
    support=POSITIVE,
    start=_tweedie_start,
    log_tails=_tweedie_log_tails,
    tails=None,
    sample=_draw_tweedie,
    has_atom=True,
    faults=counts.not_amounts,
    base=None,
    ratio=None,
)


def _generalized_gamma(y: Array, scale: Array, sigma: Array, q: Array) -> Array:
    """Prentice's (1974) form: the lognormal at q = 0, Weibull's at 1, and the gamma at sigma."""
    z = jnp.log(y / scale) / sigma
    return -expm1_remainder(q, z) - stirling_error(q**2) - LOG_SQRT_2PI - jnp.log(sigma * y)


def _generalized_gamma_log_mean(at: Tree) -> Array:
    sigma, q = at["sigma"], at["q"]
    one_plus = jnp.where(sigma * q > -1, 1 + sigma * q, jnp.nan)
    errors = stirling_error(q**2 / one_plus) - stirling_error(q**2) - jnp.log(one_plus) / 2
    return at["predictor"] + sigma**2 - one_plus * log1p_remainder(q, sigma, one_plus) + errors


def _generalized_gamma_log_tails(at: Tree) -> tuple[Array, Array]:
    z, q = (jnp.log(at["y"]) - at["predictor"]) / at["sigma"], at["q"]
    is_near = abs(q) < _NEAR_LOGNORMAL
    far = jnp.where(is_near, _NEAR_LOGNORMAL, q)
    shape, ratio = 1 / far**2, jnp.exp((far * z).clip(-600, 600)) / far**2
    tails = jnp.log(jnp.stack([gammainc(shape, ratio), gammaincc(shape, ratio)]).clip(1e-300))
    # Near q = 0 the shape is too large, and the normal deviate is Temme's series in q.
    deviate = z + q * (z**2 + 2) / 6 + q**2 * z * (z**2 - 1) / 36
    near = jnp.stack([log_normal_cdf(deviate), log_normal_cdf(-deviate)])
    below, above = jnp.where(is_near, near, jnp.where(q > 0, tails, tails[::-1]))
    return below, above


def _draw_generalized_gamma(key: Array, scale: Array, sigma: Array, q: Array) -> Array:
    q = jnp.where(abs(q) < 1e-6, 1e-6, q)
    return scale * jnp.exp(sigma / q * (log_gamma_draw(key, 1 / q**2) + jnp.log(q**2)))


def _generalized_gamma_start(data: Tree) -> Tree:
    coef, spread = survival.log_time_start(data)
    return {"coef": coef, "sigma": positive(spread), "q": 0.5}


GENERALIZED_GAMMA = from_density(
    "generalized_gamma",
    "Generalized gamma regression",
    Linking.of(scale=LOG, sigma=LOG, q=IDENTITY),
    POSITIVE,
    _generalized_gamma,
    sample=_draw_generalized_gamma,
)._replace(
    mean=through(LOG, _generalized_gamma_log_mean),
    log_tails=_generalized_gamma_log_tails,
    start=_generalized_gamma_start,
    faults=survival.not_times,
    ends=survival.censored_ends,
    ratio="time",
)


def _gev_mean(at: Tree) -> Array:
    """The mean, which is NaN for a shape of 1 or more. Near 0 the quotient takes its series."""
    shape, is_small = at["shape"], abs(at["shape"]) < 1e-4
    far = jnp.where(is_small, 0.5, jnp.where(shape < 1, shape, jnp.nan))
    slope = jnp.where(is_small, np.euler_gamma + shape * np.pi**2 / 12, gammaln(1 - far) / far)
    return at["predictor"] + at["scale"] * scaled_expm1(shape, slope)


def _gev_start(data: Tree) -> Tree:
    """Start at Gumbel's distribution, whose support holds every response."""
    data = sampled(data)
    scale = fitted_line(data, data["y"])[1] * 6**0.5 / np.pi
    coef = fitted_line(data, data["y"] - np.euler_gamma * scale)[0]
    return {"coef": coef, "scale": positive(scale), "shape": 0.0}


def _of_gev(at: Tree) -> tuple[Array, Array, Array]:
    return at["predictor"], at["scale"], at["shape"]


GEV = from_density(
    "gev",
    "Generalized extreme value regression",
    Linking.of(loc=IDENTITY, scale=LOG, shape=IDENTITY),
    LINE,
    dist.gev.logpdf,
    sample=dist.gev.sample,
)._replace(
    start=_gev_start,
    mean=through(IDENTITY, _gev_mean)._replace(unit=lambda at: np.inf),
    quantile=through(IDENTITY, lambda at: dist.gev.ppf(at[SHARE], *_of_gev(at)))._replace(
        unit=None
    ),
    log_tails=lambda at: (
        dist.gev.logcdf(at["y"], *_of_gev(at)),
        dist.gev.logsf(at["y"], *_of_gev(at)),
    ),
    is_smooth=False,
)
