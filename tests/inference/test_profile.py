import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.scipy import stats as jstats
from scipy import optimize, stats

import mle_jax as mle
from tests.common import NORMAL_START, compilations, logistic, normal, sample, unwarned, zeros
from tests.optional import figure, healthy

CUTOFF = stats.chi2.ppf(0.95, 1)
Y = sample(20)


def ends(deviance, low, estimate, high):
    return [
        optimize.brentq(lambda v: deviance(v) - CUTOFF, estimate, far, xtol=1e-14)
        for far in (low, high)
    ]


def sd_ends(y):
    return ends(lambda s: len(y) * (y.var() / s**2 - 1 - np.log(y.var() / s**2)), 0.01, y.std(), 99)


@pytest.mark.parametrize("rows", [3, 20, 200])
def test_normal_profiles_have_closed_forms_and_compile_nothing_on_a_second_call(rows):
    y = sample(rows)
    fit = mle.fit(normal, y, NORMAL_START)
    reach = y.std() * np.sqrt(np.exp(CUTOFF / rows) - 1)
    expected = [[y.mean() - reach, y.mean() + reach], sd_ends(y)]
    np.testing.assert_allclose(fit.confint(method="profile"), expected, rtol=1e-5)
    with compilations() as compiled:
        fit.confint("sd", level=0.5, method="profile")
    assert not compiled


def test_functions_need_no_reparameterizing():
    fit = mle.fit(normal, Y, NORMAL_START)
    low, high = fit.derive(lambda p: jnp.array([p["sd"] ** -4, p["mean"] + 2 * p["sd"]])).confint(
        method="profile"
    )
    np.testing.assert_allclose([high[0], low[0]], np.array(sd_ends(Y)) ** -4, rtol=1e-5)

    def deviance(quantile):
        def loss(log_sd):
            return -stats.norm.logpdf(Y, quantile - 2 * np.exp(log_sd), np.exp(log_sd)).sum()

        return 2 * (
            optimize.minimize_scalar(loss).fun + stats.norm.logpdf(Y, Y.mean(), Y.std()).sum()
        )

    np.testing.assert_allclose(
        [low[1], high[1]], ends(deviance, 2, Y.mean() + 2 * Y.std(), 20), rtol=1e-5
    )


def test_an_entry_of_a_simplex_has_the_binomial_profile():
    fit = mle.fit(
        lambda p, k: jnp.log(p[k]), np.repeat([0, 1, 2], [9, 8, 3]), mle.simplex(np.ones(3) / 3)
    )
    expected = ends(
        lambda p: 2 * (stats.binom.logpmf(3, 20, 0.15) - stats.binom.logpmf(3, 20, p)),
        1e-9,
        0.15,
        0.99,
    )
    np.testing.assert_allclose(fit.confint("params[2]", method="profile"), expected, rtol=1e-5)


@pytest.mark.parametrize("variance", [0.9, 1.1])
def test_an_end_on_a_bound_is_the_bound(variance):
    y = Y / Y.std() * variance**0.5
    with unwarned():
        fit = mle.fit(
            healthy.variance_component_density, y, {"mean": 0.0, "excess": mle.positive(1.0)}
        )
    best = stats.norm.logpdf(y, y.mean(), max(variance, 1) ** 0.5).sum()
    high = optimize.brentq(
        lambda e: 2 * (best - stats.norm.logpdf(y, y.mean(), (1 + e) ** 0.5).sum()) - CUTOFF, 0.1, 9
    )
    np.testing.assert_allclose(fit.confint("excess", method="profile"), [0, high], rtol=1e-5)


def test_an_open_end_is_infinite():
    with unwarned():
        fit = mle.fit(logistic, {"x": np.ones((10, 1)), "y": np.ones(10)}, zeros(1))
    low = -np.log(np.exp(CUTOFF / 20) - 1)
    np.testing.assert_allclose(fit.confint("coef[0]", method="profile"), [low, np.inf], rtol=1e-5)


def test_an_end_at_the_edge_of_the_support():
    y = abs(Y)
    with unwarned():
        fit = mle.fit(lambda p, y: jstats.uniform.logpdf(y, 0, p), y, mle.positive(50.0))
    expected = y.max() * np.exp([0, CUTOFF / 40])
    np.testing.assert_allclose(fit.confint("params", method="profile"), expected, rtol=1e-5)


def test_a_higher_maximum_is_reported():
    y = np.r_[np.full(2, -1.6), np.full(3, 1.6)]
    fit = mle.fit(lambda p, y: jstats.cauchy.logpdf(y, p, 0.7), y, -1.6, optimizer=optax.sgd(0.1))
    assert fit.params < 0
    with pytest.warns(mle.FitWarning, match="higher maximum"):
        assert np.isnan(fit.confint("params", level=0.999, method="profile")).all()


def test_plots_draw_the_closed_forms():
    fit, (left, right) = mle.fit(normal, Y, NORMAL_START), figure.Figure().subplots(2)
    mean, deviance = fit.plot_profile("mean", ax=left).lines[0].get_data()
    np.testing.assert_allclose(deviance, 20 * np.log1p((mean - Y.mean()) ** 2 / Y.var()), atol=1e-3)
    fit.plot_contour("mean", lambda p: p["sd"], levels=[0.9], ax=right)
    mean, sd = right.collections[0].get_paths()[0].vertices.T
    fall = fit.loglik - stats.norm.logpdf(Y[:, None], mean, sd).sum(axis=0)
    np.testing.assert_allclose(2 * fall, stats.chi2.ppf(0.9, 2), rtol=0.02)


COUNTS = np.random.default_rng(0).negative_binomial(1, 0.1, 120)
SITES, WEIGHTS = np.arange(120) % 60, 1.0 + np.arange(120) % 7


def count_density(rate, k):
    return jstats.poisson.logpmf(k, rate)


@pytest.mark.parametrize(
    "options", [{"cov_type": "robust"}, {"clusters": SITES}, {"sampling_weights": WEIGHTS}]
)
def test_a_robust_profile_is_scaled_by_the_ratio_of_variances(options):
    weights = options.get("sampling_weights", np.ones(120))
    mean = np.average(COUNTS, weights=weights)
    scores = weights / weights.sum() * (COUNTS - mean)
    if "clusters" in options:
        scores = np.bincount(SITES, scores) * np.sqrt(60 / 59)
    ratio = scores @ scores / (mean / 120)

    def deviance(rate):
        return 240 * (mean * np.log(mean / rate) - mean + rate) / ratio

    fit = mle.fit(count_density, COUNTS, mle.positive(1.0), small_sample=False, **options)
    expected = ends(deviance, 1, mean, 99)
    np.testing.assert_allclose(fit.confint("params", method="profile"), expected, rtol=1e-5)
    np.testing.assert_allclose(
        fit.derive(jnp.log).confint(method="profile"), np.log(expected), 1e-5
    )
    rates, drawn = fit.plot_profile("params", ax=figure.Figure().subplots()).lines[0].get_data()
    np.testing.assert_allclose(drawn, deviance(rates), atol=1e-3)


def test_a_robust_contour_follows_the_robust_covariance():
    y = np.random.default_rng(0).exponential(size=20_000)
    fit = mle.fit(normal, y, NORMAL_START, cov_type="robust")
    ax = fit.plot_contour("mean", "sd", levels=[0.9], ax=figure.Figure().subplots())
    gaps = ax.collections[0].get_paths()[0].vertices - [y.mean(), y.std()]
    influence = np.c_[y - y.mean(), ((y - y.mean()) ** 2 - y.var()) / (2 * y.std())] / len(y)
    distances = np.einsum("ij,jk,ik->i", gaps, np.linalg.inv(influence.T @ influence), gaps)
    np.testing.assert_allclose(distances, stats.chi2.ppf(0.9, 2), rtol=0.07)


def test_a_robust_profile_needs_a_robust_error():
    with unwarned():
        data = {"x": np.ones((10, 1)), "y": np.zeros(10)}
        fit = mle.fit(logistic, data, zeros(1), cov_type="robust")
    with pytest.warns(mle.FitWarning, match="robust error"):
        assert np.isnan(fit.confint("coef[0]", method="profile")).all()


def test_a_function_of_a_runaway_has_its_closed_end():
    with unwarned():
        fit = mle.fit(logistic, {"x": np.ones((10, 1)), "y": np.zeros(10)}, zeros(1))
    odds = fit.derive(lambda p: jnp.exp(p["coef"][0])).confint(method="profile")
    np.testing.assert_allclose(odds, [0, np.expm1(CUTOFF / 20)], rtol=1e-5, atol=1e-9)


def test_a_pole_opens_the_interval_and_a_far_tail_keeps_its_digits():
    y = Y - Y.mean() + 0.3
    fit = mle.fit(lambda p, y: jstats.norm.logpdf(y, p), y, 0.0)
    low, high = 0.3 + np.array([-1, 1]) * np.sqrt(CUTOFF / 20)
    np.testing.assert_allclose(
        fit.derive(lambda p: 1 / p).confint(method="profile"), [1 / high, np.inf], rtol=1e-5
    )
    tail = fit.derive(lambda p: jstats.norm.sf(9 - 5 * p)).confint(method="profile")
    np.testing.assert_allclose(tail, stats.norm.sf(9 - 5 * np.array([low, high])), rtol=1e-3)
