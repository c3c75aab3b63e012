"""Bounds by integration, against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats
from numpy.testing import assert_allclose
from scipy import special
from scipy import stats as sp

import mle_jax as mle
from mle_jax.efficiency import cramer_rao, fisher_information, integers, study
from tests.optional import given, st

LINE, POSITIVE = (-np.inf, np.inf), (0, np.inf)
X = np.linspace(-4, 4, 150)


def normal(p, y):
    return stats.norm.logpdf(y, *p)


def gamma(p, y):
    return stats.gamma.logpdf(y, p[0], scale=p[1])


def poisson(rate, y):
    return stats.poisson.logpmf(y, rate)


def spot(p, row):
    return poisson(p["floor"] + 500 * jnp.exp(-((row["x"] - p["centre"]) ** 2) / 2), row["y"])


def assert_information(function, params, support, expected, **options):
    found = fisher_information(function, None, params, support=support, **options)
    assert found.applies, found.reason
    units = np.sqrt(np.diag(expected := np.atleast_2d(expected)))
    assert_allclose((found.matrix - expected) / units / units[:, None], 0, atol=1e-6)


@given(st.floats(-1e8, 1e8), st.floats(-15, 15))
def test_a_peak_of_any_place_and_width(widths, decades):
    sd = 10.0**decades
    assert_information(normal, (widths * sd, mle.positive(sd)), LINE, np.diag([1, 2]) / sd**2)


@given(st.floats(-2, 5), st.floats(-9, 9))
def test_a_gamma_of_any_shape(shape, scale):
    shape, scale = 10.0**shape, 10.0**scale
    expected = [[special.polygamma(1, shape), 1 / scale], [1 / scale, shape / scale**2]]
    assert_information(gamma, (mle.positive(shape), scale), POSITIVE, expected)


@given(st.floats(-9, 7.5))
def test_counts_at_any_rate(decades):
    assert_information(poisson, 10.0**decades, integers(), 10.0**-decades)


def _two_peaks(p, y):
    return jnp.logaddexp(
        jnp.log(p[0]) + normal((0, 1), y), jnp.log1p(-p[0]) + normal((p[1], 0.01), y)
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "params", "support", "expected"),
    [
        (
            lambda p, y: stats.beta.logpdf(y, *p),
            (0.1, 0.2),
            (0, 1),
            np.diag(special.polygamma(1, [0.1, 0.2])) - special.polygamma(1, 0.3),
        ),
        (lambda p, y: jnp.log(p) - (p + 1) * jnp.log(y), 0.02, (1, np.inf), 2500),
        (lambda p, y: stats.laplace.logpdf(y, *p), (3.3, 2.0), LINE, np.eye(2) / 4),
        (lambda p, y: stats.binom.logpmf(y, 3e6, p), 0.3, integers(0, 3e6), 3e6 / 0.21),
        (lambda p, y: jnp.log(p[y]), mle.simplex([0.5, 0.5]), integers(0, 1), [[1, -1], [-1, 1]]),
        (_two_peaks, (0.3, 1000.0), LINE, np.diag([1 / 0.21, 7000])),
    ],
    ids=["infinite edges", "heavy tail", "kink", "millions", "index", "two peaks"],
)
def test_hard_densities(function, params, support, expected):
    assert_information(function, params, support, expected)


def test_each_row_of_a_design_is_integrated():
    peak = 500 * np.exp(-(X**2) / 2)
    slopes = np.array([np.ones_like(X), X * peak])
    params, design = {"floor": mle.positive(5.0), "centre": 0.0}, {"x": X, "name": ["a"] * len(X)}
    bound = cramer_rao(spot, None, params, covariates=design, support=integers(), outcome="y")
    assert (bound.n, bound.draws) == (len(X), 0)
    assert_allclose(bound.cov, np.linalg.inv(slopes / (5 + peak) @ slopes.T), rtol=1e-6, atol=1e-12)


def test_an_uncentred_polynomial_keeps_its_digits():
    def quadratic(coef, row):
        return stats.bernoulli.logpmf(row["y"], jax.nn.sigmoid(jnp.polyval(coef, row["x"])))

    design = {"covariates": {"x": 2000 + X}, "support": integers(0, 1), "outcome": "y"}
    found = cramer_rao(quadratic, None, np.zeros(3), **design).variance[0]
    assert_allclose(found, 4 / len(X) / np.var(X**2), rtol=1e-6)


@pytest.mark.parametrize(
    ("function", "params", "support", "reason"),
    [
        (lambda p, y: -((y - p) ** 2) / 2, 1.0, LINE, "integrates to 2.5066"),
        (poisson, 3.0, integers(0, 5), "sums to 0.916"),
        (lambda p, y: stats.uniform.logpdf(y, p - 1, 2), 2.0, LINE, "support, or a jump"),
        (lambda p, y: stats.uniform.logpdf(y, 0, p), 2.0, (0, 2), "support"),
        (lambda p, y: stats.gamma.logpdf(y, 2.0, p), 1.0, (1, np.inf), "does not settle"),
    ],
)
def test_a_violation_is_named(function, params, support, reason):
    bound = cramer_rao(function, None, params, support=support)
    assert reason in bound.reason
    assert np.isnan(bound.variance)


def test_a_singular_information_bounds_what_it_can():
    bound = cramer_rao(lambda p, y: normal((p[0] + p[1], p[2]), y), None, np.ones(3), support=LINE)
    assert_allclose(bound.variance, [np.inf, np.inf, 0.5])


@pytest.mark.slow
@pytest.mark.parametrize("x64", [False, True])
def test_jax_differentiates_the_information(x64):
    def information(sd, x):
        def line(p, row):
            return normal((p["slope"] * row["x"], p["sd"]), row["y"])

        design = {"covariates": {"x": x}, "support": LINE, "outcome": "y"}
        return fisher_information(line, None, {"slope": 3.0, "sd": sd}, **design).matrix[0, 0]

    with jax.enable_x64(x64):
        value, slopes = jax.jit(jax.value_and_grad(information, (0, 1)))(2.0, jnp.array([1.0, 3.0]))
    assert_allclose(
        np.hstack([value, *slopes]), [1.25, -1.25, 0.25, 0.75], rtol=1e-6 if x64 else 1e-3
    )


def test_the_examples_needed_for_an_error_and_for_power():
    bound = cramer_rao(normal, None, (0.5, 2.0), n=7, support=LINE)
    assert bound.examples_needed(0.1) == (400, 200)
    assert np.isnan(bound.examples_needed({"params[1]": 0.1})[0])
    n = bound.examples_for_power(0.9)[0]
    power = sp.ncx2.sf(sp.chi2.ppf(0.95, 1), 1, np.array([n - 1, n]) / 16)
    assert power[0] < 0.9 < power[1]

    def sample(key, p):
        return p[0] + p[1] * jax.random.normal(key)

    found = study(normal, sample, (0.5, mle.positive(2.0)), int(n), 1000, support=LINE, null=0.0)
    assert_allclose(
        found.to_frame().loc[0, ["bound", "power"]].astype(float), [4 / n, 0.9], rtol=0.035
    )


@pytest.mark.parametrize(
    ("sample", "options", "message"),
    [
        (None, {}, "either a sampler"),
        (jax.random.normal, {"support": LINE}, "either a sampler"),
        (None, {"support": (1, 0)}, "support must be"),
        (None, {"support": integers(), "covariates": {"x": X}}, "outcome="),
        (
            None,
            {"support": integers(), "covariates": {"x": X, "y": X}, "outcome": "z"},
            "use the outcome",
        ),
        (None, {"support": integers(), "covariates": {"x": X * np.nan}, "outcome": "y"}, "missing"),
    ],
)
def test_bad_input_is_refused(sample, options, message):
    with pytest.raises(mle.InputError, match=message):
        cramer_rao(spot, sample, {"floor": 1.0, "centre": 0.0}, **options)


@pytest.mark.parametrize("rate", [0.3, 999.0, 1000.0, 1e6, 1e12])
def test_poisson_draws_have_their_distribution(rate):
    draws = mle.dist.poisson.sample(jax.random.key(0), rate, 200_000)
    cuts = np.unique(np.floor(rate + rate**0.5 * np.linspace(-3, 3, 13)).clip(0))
    expected = np.diff(sp.poisson.cdf(cuts, rate), prepend=0, append=1) * len(draws)
    assert sp.chisquare(np.bincount(np.searchsorted(cuts, draws)), expected).pvalue > 1e-3


@pytest.mark.slow
def test_a_study_notices_counts_of_the_wrong_variance():
    with pytest.warns(mle.FitWarning, match="sampler does not match"):
        study(poisson, jax.random.poisson, mle.positive(1e6), 5, 10)
    assert study(poisson, mle.dist.poisson.sample, mle.positive(1e6), 5, 10).applies


@pytest.mark.parametrize("shape", [1.5, 2.0, 2.2])
def test_a_steep_moving_edge_is_refused_or_its_error_is_told(shape):
    def bound():
        shifted = lambda loc, y: stats.gamma.logpdf(y, shape, loc)  # noqa: E731
        return mle.efficiency.cramer_rao(shifted, None, 1.0, n=1, support=(-np.inf, np.inf))

    if shape <= 2:
        assert np.isnan(bound().variance)
        return
    with pytest.warns(mle.FitWarning, match="right to about") as caught:
        variance = bound().variance
    assert_allclose(variance, shape - 2, rtol=float(str(caught[0].message).split()[-1][:-1]))
