"""CLs limits, against closed forms, exact Poisson sums and the formulae written out in SciPy."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.scipy import stats
from numpy.testing import assert_allclose
from scipy import integrate, optimize
from scipy.special import xlogy
from scipy.stats import norm, poisson

import mle_jax as mle

LINE, COUNTS, BANDS = (-np.inf, np.inf), mle.efficiency.integers(0), np.arange(-2, 3)
pytestmark = pytest.mark.filterwarnings("ignore:.*edge of:mle_jax.FitWarning")


def normal(params, x):
    return stats.norm.logpdf(x, params["mu"])


def by_formulae(q, q_asimov, level=0.95, most=1e3):
    """The observed and the five expected limits, from equations 65 and 88 of Cowan and others."""

    def observed(size):
        a, root = np.sqrt(q_asimov(size)), np.sqrt(q(size))
        shifted = root - a if root <= a else (root**2 - a**2) / (2 * a)
        return norm.sf(shifted + a) / norm.sf(shifted)

    curves = [lambda s, n=n: norm.cdf(n - np.sqrt(q_asimov(s))) / norm.cdf(n) for n in BANDS]
    return [
        optimize.brentq(lambda size, f=f: f(size) - (1 - level), most / 1e4, most)
        for f in (observed, *curves)
    ]


def q_tilde(profile, most):
    """The statistic of a profile's negative log-likelihood."""
    best = optimize.minimize_scalar(profile, bounds=(0, most), options={"xatol": 1e-10}).x
    least = min(profile(best), profile(0))
    return lambda size: 2 * max(profile(size) - least, 0) * (size > best)


def limits(limit):
    return [limit.observed, *limit.expected]


@pytest.mark.parametrize("start", [0.0, mle.positive(1.0), mle.bounded(1e-3, 0, 1e3)])
@pytest.mark.parametrize(("mean", "level"), [(-1.5, 0.95), (0.1, 0.9), (40.0, 0.99)])
def test_a_normal_mean_has_the_limits_of_a_truncated_normal(start, mean, level):
    x = mean + np.array([-1, 1, -1, 1.0])
    limit = mle.fit(normal, x, {"mu": start}).upper_limit("mu", level, support=LINE)
    centres = np.append(2 * mean, BANDS)
    assert_allclose(limits(limit), (centres + norm.isf((1 - level) * norm.cdf(centres))) / 2, 2e-4)
    assert not limit.doubt


@pytest.mark.parametrize("unit", [1e-9, 1e7])
def test_a_limit_has_the_units_of_its_parameter(unit):
    x = np.array([-1, 1, -1, 1.0])
    fit = mle.fit(lambda p, x: stats.norm.logpdf(x, p["mu"] / unit), x, {"mu": 0.0})
    assert_allclose(fit.upper_limit("mu", support=LINE).observed, unit * norm.isf(0.025) / 2, 2e-4)


def on_and_off(on, off, ratio=2.0):
    def count(p, row):
        return stats.poisson.logpmf(row["n"], p["s"] * row["is_on"] + p["b"] * row["exposure"])

    frame = pd.DataFrame({"n": [on, off], "is_on": [True, False], "exposure": [1, ratio]})
    return mle.fit(count, frame, {"s": mle.positive(1.0), "b": mle.positive(1.0)})


@pytest.mark.parametrize(("on", "off"), [(55, 80), (31, 90), (40_900, 80_000)])
def test_a_control_region_is_profiled_in_the_data_and_in_the_asimov_data(on, off):
    def profile(n, m):
        def at(s):
            half = (n + m - 3 * s) / 6
            b = half + np.sqrt(half**2 + m * s / 3)
            return s + 3 * b - xlogy(n, s + b) - xlogy(m, 2 * b)

        return at

    b = (on + off) / 3
    wanted = by_formulae(q_tilde(profile(on, off), on), q_tilde(profile(b, 2 * b), on), most=on * 3)
    limit = on_and_off(on, off).upper_limit("s", support=COUNTS, outcome="n")
    assert_allclose(limits(limit), wanted, 3e-4)


@pytest.mark.parametrize("width", [2.0, 0.1])
def test_the_asimov_data_of_an_unbinned_fit_is_its_intensity(width):
    masses = np.random.default_rng(3).uniform(100, 160, 6000)

    def intensity(p, mass):
        return jnp.log(p["s"] * stats.norm.pdf(mass, 125.3, width) + 100.0)

    init = {"s": mle.positive(10.0)}
    fit = mle.fit(intensity, masses, init, expected_count=lambda p: p["s"] + 6000)

    def expected(s):
        def gain(z):
            return 100 * width * np.log1p(s * norm.pdf(z) / width / 100)

        return s - integrate.quad(gain, -10, 10)[0]

    def observed(s):
        return s - np.log1p(s * norm.pdf(masses, 125.3, width) / 100).sum()

    wanted = by_formulae(q_tilde(observed, 500), lambda s: 2 * expected(s))
    assert_allclose(limits(fit.upper_limit("s", support=(100, 160))), wanted, 3e-4)


def test_frequencies_count_in_the_asimov_data():
    fit = mle.fit(normal, np.array([-1.0, 1.0]), {"mu": 0.0}, freq_weights=np.array([50, 50]))
    assert_allclose(fit.upper_limit("mu", support=LINE).expected[2], norm.isf(0.025) / 10, 2e-4)


def counting(n, b):
    fit = mle.fit(
        lambda p, n: stats.poisson.logpmf(n, p["s"] + b), np.array([n]), {"s": mle.positive(1.0)}
    )
    return fit, lambda key, p: jax.random.poisson(key, p["s"] + b)


@pytest.mark.parametrize(("n", "b"), [(0, 0.8), (6, 3.0)])
@pytest.mark.slow
def test_toys_give_the_exact_limit_of_a_small_count(n, b):
    def exact(n):
        return optimize.brentq(lambda s: poisson.cdf(n, s + b) / poisson.cdf(n, b) - 0.05, 0, 50)

    fit, sample = counting(n, b)
    limit = fit.upper_limit("s", sample=sample, replicates=6000)
    assert abs(limit.observed - exact(n)) < 3 * limit.observed_se < 0.1 * limit.observed
    assert abs(limit.expected[2] - exact(poisson.median(b))) < 3 * limit.expected_se[2]
    assert "Monte Carlo" in repr(limit)


def test_toys_of_a_joint_fit_agree_with_a_closed_form():
    # The signal is the difference of two unit normals, and may be negative in the fit.
    terms = {
        "on": mle.term(lambda p, x: stats.norm.logpdf(x, p["mu"] + p["b"]), np.array([0.2])),
        "off": mle.term(lambda p, x: stats.norm.logpdf(x, p["b"]), np.array([0.9])),
    }
    sample = {
        "on": lambda key, p: p["mu"] + p["b"] + jax.random.normal(key),
        "off": lambda key, p: p["b"] + jax.random.normal(key),
    }
    limit = mle.fit_joint(terms, {"mu": 0.0, "b": 0.0}).upper_limit("mu", sample=sample)
    centres = np.append(-0.7 / 2**0.5, BANDS)
    wanted = 2**0.5 * (centres + norm.isf(0.05 * norm.cdf(centres)))
    assert (
        abs(limits(limit) - wanted) < 3.5 * np.append(limit.observed_se, limit.expected_se)
    ).all()


def test_the_formulae_are_doubted_for_few_events():
    with pytest.warns(mle.FitWarning, match="few events.*toys"):
        assert counting(2, 1.0)[0].upper_limit("s", support=COUNTS).doubt
    assert not counting(35, 30.0)[0].upper_limit("s", support=COUNTS).doubt


def test_the_formulae_are_doubted_for_a_peak_that_floats():
    def count(p, row):
        return stats.poisson.logpmf(row["n"], 200 + p["s"] * stats.norm.pdf(row["x"], p["at"], 2))

    x = np.arange(30.0)
    data = {"x": x, "n": np.round(200 + 300 * norm.pdf(x, 15, 2))}
    fit = mle.fit(count, data, {"s": mle.positive(100.0), "at": mle.bounded(14.0, 10, 20)})
    with pytest.warns(mle.FitWarning, match="Without a signal, at has no effect"):
        fit.upper_limit("s", support=COUNTS, outcome="n")


def test_a_limit_beyond_the_constraint_is_its_bound():
    fit = mle.fit(normal, np.array([-0.9, 1.1]), {"mu": mle.bounded(0.5, 0, 2)})
    with pytest.warns(mle.FitWarning, match="excludes no value"):
        limit = fit.upper_limit("mu", support=LINE)
    assert_allclose(limit.expected[[2, 4]], [norm.isf(0.025) / 2**0.5, 2], 2e-4)


def test_a_limit_is_plotted_and_pickled():
    limit = mle.fit(normal, np.array([-1.0, 1.0]), {"mu": 0.0}).upper_limit("mu", support=LINE)
    sizes, observed = pickle.loads(pickle.dumps(limit)).plot().lines[1].get_data()
    assert_allclose(observed, 2 * norm.sf(sizes * 2**0.5), atol=1e-4)


X = np.array([-1.0, 0.5, 1.0, 2.0])


@pytest.mark.parametrize(
    ("fitting", "options", "message"),
    [
        ({}, {}, "either support="),
        ({}, {"support": (0, np.inf)}, "total over"),
        ({}, {"support": {"other": LINE}}, "names 'other'"),
        ({}, {"support": LINE, "level": 95}, "level"),
        ({}, {"sample": lambda key, p: p["mu"], "replicates": 5}, "replicates"),
        ({"penalty": lambda p: p["mu"] ** 2}, {"support": LINE}, "penalty"),
        ({"sampling_weights": np.ones(4)}, {"support": LINE}, "sampling weights"),
        ({"cov_type": "robust"}, {"support": LINE}, "robust"),
        ({"init": {"mu": mle.bounded(0.6, 0.5, 3)}}, {"support": LINE}, "rise alone from 0"),
    ],
)
def test_refusals(fitting, options, message):
    fit = mle.fit(normal, X, **{"init": {"mu": 0.0}} | fitting)
    with pytest.raises(mle.InputError, match=message):
        fit.upper_limit("mu", **options)


def test_the_outcome_must_be_named_and_be_the_random_column():
    fit = on_and_off(55, 80)
    with pytest.raises(mle.InputError, match="outcome= must name"):
        fit.upper_limit("s", support=COUNTS)
    with pytest.raises(mle.InputError, match="total over"):
        fit.upper_limit("s", support=COUNTS, outcome="exposure")


def test_the_significance_of_an_excess_is_its_number_of_errors():
    x = np.array([1.5, 2.5, 2.5, 3.5])
    null, full = (mle.fit(normal, x, {"mu": mu}) for mu in (mle.fixed(0.0), mle.positive(1.0)))
    assert_allclose(mle.lr_test(null, full).significance, 5.0)


@pytest.mark.parametrize("factor", [0, 2])
def test_a_sampler_with_another_signal_is_refused(factor):
    with pytest.raises(mle.InputError, match="does not draw from the density"):
        counting(22, 20.0)[0].upper_limit(
            "s", sample=lambda key, p: jax.random.poisson(key, factor * p["s"] + 20)
        )
