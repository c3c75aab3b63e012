"""Joint, extended and penalized fits, against closed forms."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from jax.scipy import stats as jstats
from numpy.testing import assert_allclose
from scipy import stats

import mle_jax as mle
from tests.common import NORMAL_START, linear, linear_start, normal, regression

Z = stats.norm.ppf(0.975)
RNG = np.random.default_rng(11)
A, B = RNG.normal(1.0, 1.0, 60), RNG.normal(1.0, 2.0, 90)
EVENTS = RNG.exponential(2.0, 150)
EVENTS_START = {"count": mle.positive(50.0), "scale": mle.positive(1.0)}


def known(sd):
    return lambda p, y: jstats.norm.logpdf(y, p["mean"], sd)


def intensity(p, t):
    return jnp.log(p["count"] / p["scale"]) - t / p["scale"]


def count(p):
    return p["count"]


def measurements(**keywords):
    terms = {
        "a": mle.term(known(1.0), A),
        "b": mle.term(known(2.0), B),
        "<outside>": mle.term(known(0.1), np.array([1.3])),
    }
    return mle.fit_joint(terms, {"mean": 0.0}, **keywords)


PRECISION = len(A) + len(B) / 4 + 100
MEAN = (A.sum() + B.sum() / 4 + 130) / PRECISION


def test_terms_are_weighted_by_their_precision():
    fit = measurements()
    assert_allclose([*fit.values, *fit.errors], [MEAN, PRECISION**-0.5], rtol=1e-9)
    logliks = [stats.norm.logpdf(y, MEAN, sd).sum() for y, sd in ((A, 1), (B, 2), (1.3, 0.1))]
    assert_allclose([term.loglik for term in fit.terms], logliks)
    assert [term.n for term in fit.terms] == [60, 90, 1]
    assert (fit.n, fit.loglik) == (151, pytest.approx(sum(logliks)))
    assert f"{logliks[1]:.2f}" in repr(fit)
    assert "&lt;outside&gt;" in fit._repr_html_()
    ends = MEAN + np.array([-Z, Z]) / np.sqrt(PRECISION)
    assert_allclose(fit.confint("mean", method="profile"), ends, rtol=1e-5)
    assert_allclose(fit.log_density(B, term="b"), stats.norm.logpdf(B, MEAN, 2))
    with pytest.raises(mle.InputError, match="term= must name"):
        fit.log_density(B)


def test_the_sandwich_keeps_the_variance_of_a_constraint():
    meat = ((A - MEAN) ** 2).sum() + ((B - MEAN) ** 2).sum() / 16 + 100
    assert_allclose(measurements(cov_type="robust").errors, np.sqrt(meat) / PRECISION)


@pytest.mark.parametrize(
    "keywords",
    [
        {"dtype": "float32"},
        {"optimizer": optax.adam(0.05), "batch_size": 16, "max_steps": 200},
        {"starts": 3},
    ],
)
def test_every_route_reaches_the_joint_maximum(keywords):
    assert_allclose(measurements(**keywords).values, MEAN, rtol=1e-8)


def test_a_constraint_is_simulated_and_never_resampled():
    fit = measurements()
    with pytest.raises(mle.InputError, match=r"'<outside>' has 1\. .*sample="):
        fit.bootstrap(50)

    def draw(sd):
        return lambda key, p: p["mean"] + sd * jax.random.normal(key)

    with pytest.raises(mle.InputError, match="a sampler for each"):
        fit.bootstrap(50, sample=draw(1.0))
    found = fit.bootstrap(2000, sample={"a": draw(1.0), "b": draw(2.0), "<outside>": draw(0.1)})
    assert_allclose(found.values.std(), PRECISION**-0.5, rtol=0.06)


@pytest.mark.parametrize("role", ["freq_weights", "sampling_weights"])
def test_terms_that_split_a_table_give_its_fit(role):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"y": rng.normal(size=120), "w": rng.integers(1, 4, 120) * 1.0})
    frame.loc[:50, "w"] *= 5
    frame.loc[100, "y"] = np.nan

    def density(p, row):
        return normal(p, row["y"])

    whole = mle.fit(density, frame, NORMAL_START, missing="drop", **{role: "w"})
    stream = mle.stream(lambda: (frame[:20], frame[20:51]))
    terms = {
        "first": mle.term(density, stream, **{role: "w"}),
        "rest": mle.term(density, frame[51:], missing="drop", **{role: "w"}),
    }
    fit = mle.fit_joint(terms, NORMAL_START)
    assert_allclose(fit.values, whole.values, rtol=1e-7)
    assert_allclose(fit.cov, whole.cov, rtol=1e-6, atol=1e-12)
    assert_allclose(sum(term.loglik for term in fit.terms), whole.loglik)
    assert (fit.n, fit.n_dropped, fit.terms[1].n_dropped) == (whole.n, 1, 1)


def test_each_term_has_its_own_clusters():
    labels = np.arange(60) // 2
    terms = {"a": mle.term(known(1.0), A, clusters=labels), "b": mle.term(known(1.0), B)}
    fit, mean = mle.fit_joint(terms, {"mean": 0.0}), np.r_[A, B].mean()
    meat = (np.bincount(labels, A - mean) ** 2).sum() * 30 / 29 + ((B - mean) ** 2).sum()
    assert_allclose(fit.errors, np.sqrt(meat) / 150)
    assert_allclose(fit.bootstrap(2000).values.std(), fit.errors, rtol=0.08)


def test_a_large_term_is_subsampled_in_balance_with_a_small_one():
    y = np.random.default_rng(2).normal(size=400_000)
    terms = {"y": mle.term(known(1.0), y), "outside": mle.term(known(1e-3), np.ones(1))}
    assert_allclose(mle.fit_joint(terms, {"mean": 5.0}).values, (y.sum() + 1e6) / 1.4e6, rtol=1e-9)


def test_errors_name_the_term():
    terms = {"a": mle.term(known(1.0), A), "b": mle.term(known(1.0), np.r_[B, np.nan])}
    with pytest.raises(mle.InputError, match=r"In term 'b'.*row 90"):
        mle.fit_joint(terms, {"mean": 0.0})
    with pytest.raises(mle.InputError, match=r"mle\.term"):
        mle.fit_joint({"a": (known(1.0), A)}, {"mean": 0.0})


def test_joint_fits_are_compared_term_by_term(tmp_path):
    def fit(gap, b=B):
        terms = {"a": mle.term(known(1.0), A)}
        terms["b"] = mle.term(lambda p, y: jstats.norm.logpdf(y, p["mean"] + p["gap"], 2.0), b)
        return mle.fit_joint(terms, {"mean": 0.0, "gap": gap})

    null, full = fit(mle.fixed(0.0)), fit(0.0)
    full.save(tmp_path / "fit.json")
    for stored in (full, mle.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(full))):
        assert repr(stored) == repr(full)
        expected = (A.mean() - B.mean()) ** 2 / (1 / 60 + 4 / 90)
        assert_allclose(mle.lr_test(null, stored).statistic, expected)
        with pytest.raises(mle.InputError, match=r"In term 'b'.*different rows"):
            mle.compare(fit(mle.fixed(0.0), B + 1), stored)


@pytest.mark.parametrize("cov_type", ["observed", "robust"])
def test_an_expected_count_has_a_poisson_error(cov_type):
    fit = mle.fit(intensity, EVENTS, EVENTS_START, expected_count=count, cov_type=cov_type)
    assert_allclose(fit.values, [150, EVENTS.mean()])
    assert_allclose([fit.stderr["count"], fit.expected_count], [np.sqrt(150), 150])
    assert_allclose(fit.loglik, 150 * (np.log(150 / EVENTS.mean()) - 2))
    assert_allclose(fit.cross_entropy(EVENTS), np.log(EVENTS.mean()) + 1)


@pytest.mark.parametrize("sample", [None, lambda key, p: p["scale"] * jax.random.exponential(key)])
def test_the_bootstrap_varies_the_count(sample):
    fit = mle.fit(intensity, EVENTS, EVENTS_START, expected_count=count)
    counts = fit.bootstrap(1500, sample=sample).values[:, 0]
    assert_allclose([counts.mean(), counts.std()], [150, np.sqrt(150)], rtol=0.06)


def test_the_plot_of_an_extended_fit_is_of_its_intensity():
    fit = mle.fit(intensity, EVENTS, EVENTS_START, expected_count=count)
    ax = fit.plot_density()
    x, y = ax.lines[0].get_data()
    assert_allclose(y, 150 * stats.expon.pdf(x, scale=EVENTS.mean()), rtol=1e-6)
    assert_allclose(sum(bar.get_width() * bar.get_height() for bar in ax.patches), 150, rtol=0.02)


def test_a_channel_with_no_events_still_counts(tmp_path):
    terms = {
        "seen": mle.term(intensity, EVENTS, expected_count=count),
        "empty": mle.term(intensity, np.zeros(0), expected_count=count),
    }
    fit = mle.fit_joint(terms, EVENTS_START)
    fit.save(tmp_path / "fit.json")
    stored = mle.load(tmp_path / "fit.json")
    assert_allclose([stored.params["count"], stored.terms[1].loglik], [75, -75])
    assert_allclose(mle.compare(fit, stored)["delta_aic"], 0)
    with pytest.raises(mle.InputError, match="'empty' has none"):
        fit.bootstrap(50)


def test_what_cannot_be_right_with_an_expected_count_is_refused():
    with pytest.raises(mle.InputError, match=r"mle\.grouped"):
        mle.fit(intensity, EVENTS, EVENTS_START, expected_count=count, clusters=np.arange(150) % 30)
    with pytest.raises(mle.InputError, match=r"expected_count\(params\) must give one number"):
        mle.fit(intensity, EVENTS, EVENTS_START, expected_count=lambda p: jnp.ones(2) * p["count"])
    extended = mle.fit(intensity, EVENTS, EVENTS_START, expected_count=count)
    with pytest.raises(mle.InputError, match="only one describes the number"):
        mle.compare(extended, mle.fit(normal, EVENTS, NORMAL_START))


def ridge(p):
    return 15.0 * jnp.sum(p["coef"] ** 2)


def test_ridge_regression(tmp_path):
    data, init = regression(linear), linear_start() | {"sd": mle.fixed(1.0)}
    x, y = data["x"], data["y"]
    cov = np.linalg.inv(x.T @ x + 30 * np.eye(3))
    coef, k = cov @ x.T @ y, np.trace(cov @ x.T @ x)
    loglik = stats.norm.logpdf(y, x @ coef).sum()
    fit = mle.fit(linear, data, init, penalty=ridge)
    fit.save(tmp_path / "fit.json")
    for each in (fit, mle.load(tmp_path / "fit.json")):
        assert_allclose(each.params["coef"], coef)
        assert_allclose(each.cov[:3, :3], cov, atol=1e-12)
        assert_allclose([each.loglik, each.penalty], [loglik, 15 * coef @ coef])
        assert_allclose([each.aic, each.bic], k * np.array([2, np.log(200)]) - 2 * loglik)
        assert "penalized curvature" in repr(each)
    assert_allclose(fit.confint("coef", method="profile"), fit.confint("coef"), rtol=1e-4)
    sandwich = cov @ (x.T * (y - x @ coef) ** 2) @ x @ cov
    robust = mle.fit(linear, data, init, penalty=ridge, cov_type="robust")
    assert_allclose(robust.cov[:3, :3], sandwich)
    assert_allclose(fit.bootstrap(1500).values.std(axis=0)[:3], robust.errors[:3], rtol=0.1)
    plain = mle.fit(linear, data, linear_start())
    assert_allclose(mle.compare({"ridge": fit, "plain": plain})["k"]["ridge"], k)
    with pytest.raises(mle.InputError, match="penalty"):
        mle.lr_test(fit, plain)


def test_many_fits_take_a_count_and_a_penalty():
    sets = np.arange(150) % 7 // 3
    sizes = np.bincount(sets)
    fits = mle.fit_many(intensity, EVENTS, EVENTS_START, by=sets, expected_count=count)
    assert_allclose([fits.params["count"], fits.stderr["count"] ** 2], [sizes, sizes], rtol=1e-6)
    stored = pickle.loads(pickle.dumps(fits))
    assert_allclose([fit.expected_count for fit in stored.values()], sizes, rtol=1e-6)
    fits = mle.fit_many(
        known(1.0), B, {"mean": 0.0}, by=sets[:90], penalty=lambda p: p["mean"] ** 2
    )
    means = np.bincount(sets[:90], B) / (np.bincount(sets[:90]) + 2)
    assert_allclose(fits.params["mean"], means)
    assert_allclose(fits.loglik, np.bincount(sets[:90], stats.norm.logpdf(B, means[sets[:90]])))


def test_a_term_of_a_few_rows_keeps_its_variance_under_the_sandwich():
    outside = mle.term(lambda p, y: jstats.norm.logpdf(y, p["other"]), np.array([1.0, 1.01]))
    terms = {"a": mle.term(known(1.0), A, clusters=np.arange(60) // 2), "outside": outside}
    assert_allclose(mle.fit_joint(terms, {"mean": 0.0, "other": 0.0}).stderr["other"], 0.5**0.5)


def test_what_only_a_penalty_decides_has_no_bootstrap_interval():
    init = {"mean": 0.0, "other": 0.0}
    fit = mle.fit(known(1.0), A, init, penalty=lambda p: (p["other"] - p["mean"]) ** 2)
    with pytest.warns(mle.FitWarning, match="Only the penalty decides other"):
        found = fit.confint(method="bootstrap", replicates=50)
    assert found["low"].isna().tolist() == [False, True]


def test_a_constant_intensity_is_a_poisson_process():
    times, start = np.linspace(0, 10, 100), mle.positive(1.0)
    fit = mle.fit(lambda p, t: jnp.log(p), times, start, expected_count=lambda p: 10 * p)
    assert_allclose(
        [fit.params, fit.stderr, fit.bootstrap(999).values.std()], [10, 1, 1], rtol=0.07
    )
    with pytest.raises(mle.InputError, match="negative at the start"):
        mle.fit(lambda p, t: jnp.log(p), times, start, expected_count=lambda p: -10 * p)
