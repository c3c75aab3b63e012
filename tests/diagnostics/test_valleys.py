"""Flat directions and runaways whose valleys are curved, narrow or end in rounding."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats as jstats
from scipy import optimize, special, stats

import mle_jax as mle
from tests.common import kinds, unwarned


def curve_fit(mean, x, y, init):
    def log_density(p, row):
        return jstats.norm.logpdf(row[1], p["c"] + mean(p, row[0]), p["sd"])

    with unwarned():
        return mle.fit(log_density, (x, y), init | {"c": 0.0, "sd": mle.positive(1.0)})


def assert_has_the_intercept_of_a_line(fit, x, y):
    line = stats.linregress(x, y)
    error = line.intercept_stderr * (1 - 2 / len(x)) ** 0.5
    assert fit.params["c"] == pytest.approx(line.intercept, abs=0.01 * error)
    assert fit.stderr["c"] == pytest.approx(error, rel=1e-3)


@pytest.mark.parametrize("n", [200, 20_000])
@pytest.mark.parametrize("slope", [lambda a, b: a * b, lambda a, b: a**2 + b**2])
def test_a_curved_flat_valley_is_unidentified(slope, n):
    rng = np.random.default_rng(n)
    x = rng.uniform(0, 5, n)
    y = rng.normal(1 + 2 * x, 0.2)
    fit = curve_fit(lambda p, x: slope(p["a"], p["b"]) * x, x, y, {"a": 6.0, "b": 8.0})
    assert kinds(fit) == {"unidentified": ("a", "b")}
    assert_has_the_intercept_of_a_line(fit, x, y)


@pytest.mark.parametrize("half", [1.0, mle.positive(1.0)], ids=["straight", "curved"])
def test_a_saturating_curve_through_a_line_runs_away_and_spares_the_intercept(half):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 5, 200)
    y = rng.normal(1 + x + x**2 / 50, 0.1)
    fit = curve_fit(lambda p, x: p["top"] * x / (p["half"] + x), x, y, {"top": 1.0, "half": half})
    assert kinds(fit) == {"no_maximum": ("top", "half")}
    assert_has_the_intercept_of_a_line(fit, x, y)


@pytest.mark.parametrize("seed", range(4))
def test_a_softmax_without_a_baseline_stays_near_its_start(seed):
    rng = np.random.default_rng(seed)
    with unwarned():
        fit = mle.fit(
            lambda p, row: jax.nn.log_softmax(p["a"] + p["b"] * row[0])[row[1]],
            (rng.normal(size=2000), rng.integers(4, size=2000)),
            {"a": np.zeros(4), "b": np.zeros(4)},
        )
    assert kinds(fit) == {"unidentified": fit.names}
    assert abs(fit.values).max() < 1e3


def test_a_runaway_is_not_followed_into_the_rounding_of_its_formula():
    level = np.arange(200) % 2
    y = 1 + np.random.default_rng(0).poisson(2.0 * level)

    def log_density(p, row):
        rate = jnp.exp(p["log_rate"][row[0]])
        return jstats.poisson.logpmf(row[1], rate) - jnp.log(1 - jnp.exp(-rate))

    with unwarned():
        fit = mle.fit(log_density, (level, y), {"log_rate": np.zeros(2)})
    assert kinds(fit) == {"no_maximum": ("log_rate[0]",)}
    rate = optimize.brentq(lambda r: r / -np.expm1(-r) - y[1::2].mean(), 1, 5)
    supremum = (stats.poisson.logpmf(y[1::2], rate) - np.log(-np.expm1(-rate))).sum()
    assert fit.loglik == pytest.approx(supremum, abs=1e-3)


def test_a_probit_with_a_separated_level_spares_the_intercept():
    exposed = np.arange(100) < 10
    sign = np.where(exposed | (np.arange(100) % 3 == 0), 1.0, -1.0)
    with unwarned():
        fit = mle.fit(
            lambda p, row: jstats.norm.logcdf(row[1] * (p["a"] + p["b"] * row[0])),
            (exposed, sign),
            {"a": 0.0, "b": 0.0},
        )
    assert kinds(fit) == {"no_maximum": ("b",)}
    a = stats.norm.ppf(1 / 3)
    assert fit.params["a"] == pytest.approx(a, abs=1e-5)
    assert fit.stderr["a"] == pytest.approx((2 / 9 / 90) ** 0.5 / stats.norm.pdf(a), rel=1e-4)


def test_a_covariate_that_cancels_within_sets_is_unidentified():
    rng, sets = np.random.default_rng(0), np.arange(400) // 4
    frame = {"set": sets, "x": rng.normal(size=400), "age": rng.normal(50, 10, 100)[sets]}
    utility = (frame["x"] + rng.gumbel(size=400)).reshape(-1, 4)
    frame["y"] = (utility == utility.max(axis=1, keepdims=True)).ravel()
    with unwarned():
        fit = mle.models.conditional_logit("y ~ x + age", frame, by="set")
    assert kinds(fit) == {"unidentified": ("coef[age]",)}
    x, chosen = frame["x"].reshape(-1, 4), frame["x"][frame["y"]].sum()
    slope = optimize.brentq(lambda b: (special.softmax(b * x, axis=1) * x).sum() - chosen, 0, 5)
    shares = special.softmax(slope * x, axis=1)
    information = ((shares * x**2).sum(axis=1) - (shares * x).sum(axis=1) ** 2).sum()
    np.testing.assert_allclose([fit.values[0], fit.errors[0]], [slope, information**-0.5], 1e-5)


def test_an_intercept_that_cancels_is_unidentified_in_each_of_many_fits():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4, 60, 3))

    def log_density(p, row):
        utility = p["b"] * row[0] + p["c"]
        return utility[row[1]] - jax.nn.logsumexp(utility)

    data = x, (x + rng.gumbel(size=x.shape)).argmax(axis=-1)
    with unwarned():
        fits = mle.fit_many(log_density, data, {"b": 0.0, "c": 0.0})
    assert [kinds(fits[k]) for k in range(4)] == [{"unidentified": ("c",)}] * 4
    assert (abs(fits.params["b"] - 1) < 4 * fits.stderr["b"]).all()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("extra", [{}, {"unused": 0.0}], ids=["plain", "unused"])
def test_a_median_in_large_units_is_no_runaway(extra, seed):
    y = np.random.default_rng(seed).laplace(3e7, 1e7, 21)
    with unwarned():
        fit = mle.fit(
            lambda p, y: jstats.laplace.logpdf(y, p["centre"], p["scale"]),
            y,
            {"centre": 0.0, "scale": mle.positive(1.0)} | extra,
        )
    assert kinds(fit)["non_smooth"] == ("centre",)
    assert kinds(fit).get("unidentified", ()) == tuple(extra)
    assert fit.converged
    np.testing.assert_allclose(fit.values[:2], [np.median(y), abs(y - np.median(y)).mean()], 1e-5)


def test_a_small_level_without_rare_events_has_no_maximum():
    table = {"y": [0, 1, 0, 1, 0], "level": list("aabbc")}
    with unwarned():
        fit = mle.models.logistic(
            "y ~ level", table, freq_weights=np.array([9e4, 300, 9e4, 600, 2])
        )
    assert kinds(fit) == {"no_maximum": fit.names[2:]}
    assert fit.errors[0] == pytest.approx((1 / 9e4 + 1 / 300) ** 0.5, rel=1e-4)


def test_errors_that_depend_on_an_arbitrary_weight_are_not_shown():
    def mixture(p, y):
        return jnp.log(jnp.array([p["w"], 1 - p["w"]]) @ jstats.expon.pdf(y, scale=p["scales"]))

    init = {"w": mle.bounded(0.3, 0, 1), "scales": mle.positive([1.0, 5.0])}
    with unwarned():
        fit = mle.fit(mixture, np.random.default_rng(3).gamma(3, 1, 300), init)
    assert kinds(fit) == {"unidentified": fit.names}
