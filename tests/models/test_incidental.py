"""The bias from factors of short levels, and how many levels cluster errors count."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mle_jax as mle
from tests.common import unwarned


def panel(sizes, slope=1.0, seed=0):
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    effect, n = rng.normal(0, 0.7, len(sizes))[g], len(g)
    x = rng.normal(size=n) + effect / 2
    eta = slope * x + effect
    outcomes = {
        "logistic": 1 * (eta + rng.logistic(size=n) > 0),
        "probit": 1 * (eta + rng.normal(size=n) > 0),
        "ordinal": np.digitize(eta + rng.logistic(size=n), [-1, 0, 1]),
        "multinomial": (np.c_[0 * eta, eta, effect] + rng.gumbel(size=(n, 3))).argmax(1),
        "gamma": rng.gamma(2, np.exp(eta)),
        "negative_binomial": rng.poisson(np.exp(eta + 1) * rng.gamma(2, 0.5, n)),
        "tobit": np.maximum(0, eta + rng.normal(size=n)),
        "weibull": np.exp(eta) * rng.weibull(1.5, n),
    }
    labels = {"g": g, "name": [f"firm {each}" for each in g], "h": rng.integers(10, size=n)}
    return pd.DataFrame({"x": x} | labels | outcomes)


def fitted(model, terms, frame, **keywords):
    with unwarned():
        return getattr(mle.models, model)(f"{model} ~ {terms}", frame, **keywords)


def message(fit):
    return "".join(problem.message for problem in fit.problems if problem.kind == "few_rows")


def bias(fit):
    return float(re.search(r"about ([\d.]+) standard errors", message(fit))[1])


@pytest.mark.parametrize(
    ("model", "sizes"),
    [
        ("logistic", [1] * 10 + [3] * 60),
        ("gamma", [1] * 3 + [3] * 9),
        pytest.param("ordinal", [1] * 10 + [4] * 40, marks=pytest.mark.slow),
        pytest.param("multinomial", [1] * 5 + [12] * 60, marks=pytest.mark.slow),
        pytest.param("tobit", [1] * 10 + [3] * 40, marks=pytest.mark.slow),
        pytest.param("negative_binomial", [1] * 10 + [5] * 40, marks=pytest.mark.slow),
    ],
)
def test_every_spelling_gets_the_same_problem(model, sizes):
    frame = panel(sizes).assign(g=lambda frame: frame.name)
    expected = message(fitted(model, "x", frame, absorb="g"))
    assert "rows for each level of g." in expected
    for terms in ("x + g", "0 + C(g) + x"):
        assert message(fitted(model, terms, frame)) == expected


@pytest.mark.slow
def test_two_factors_add_up_and_a_coarser_one_adds_nothing():
    frame = panel([4] * 50).assign(region=lambda frame: frame.g // 5)
    # A variance of 200 rows loses 49 + 9 degrees of freedom, and has an error of sqrt(2 / 200).
    expected = pytest.approx(58 / 200 / np.sqrt(2 / 200), abs=0.051)
    assert bias(fitted("gamma", "x", frame, absorb=["g", "h", "region"])) == expected
    assert bias(fitted("gamma", "x + C(h)", frame, absorb="g")) == expected
    assert bias(fitted("gamma", "x + C(h) + C(g, Sum)", frame)) == expected


@pytest.mark.slow
def test_the_stated_bias_is_the_distance_from_the_conditional_logit():
    frame = panel([12] * 400)
    fit = fitted("logistic", "x", frame, absorb="g")
    unbiased = mle.models.conditional_logit("logistic ~ x", frame, by="g").values[0]
    assert_allclose(bias(fit), (fit.values[0] - unbiased) / fit.errors[0], rtol=0.2)


@pytest.mark.slow
def test_a_covariate_that_varies_in_short_levels_alone_is_biased():
    frame = panel([3] * 100 + [2000] * 10)
    assert not message(fitted("logistic", "x", frame, absorb="g"))
    assert message(fitted("logistic", "I(x * (g < 100))", frame, absorb="g"))


@pytest.mark.slow
def test_trials_and_frequencies_count_as_rows():
    rng, (g, x) = np.random.default_rng(0), np.divmod(np.arange(40), 2)
    frame = pd.DataFrame({"g": g, "x": x, "logistic": rng.binomial(200, 0.4 + 0.2 * x)})
    assert not fitted("logistic", "x + C(g)", frame, trials=200).problems
    rows = pd.concat([frame.assign(logistic=1), frame.assign(logistic=0)], ignore_index=True)
    counts = np.append(frame.logistic, 200 - frame.logistic)
    assert not fitted("logistic", "x", rows, absorb="g", freq_weights=counts).problems


def test_a_small_trial_is_no_problem():
    frame = panel([8, 8])
    assert not fitted("gamma", "x + name", frame).problems
    assert not fitted("gamma", "x", frame, absorb="name").problems


@pytest.mark.slow
def test_a_penalty_that_removes_the_bias_is_no_problem():
    assert not fitted("logistic", "x + name", panel([4] * 12), penalty="firth").problems


@pytest.mark.slow
@pytest.mark.parametrize("model", panel([2]).columns[4:])
def test_long_levels_are_no_problem_and_short_ones_are(model):
    assert not fitted(model, "x", panel([200] * 30), absorb="g").problems
    assert message(fitted(model, "x", panel([15] * 400), absorb="g"))


@pytest.mark.slow
@pytest.mark.parametrize(("levels", "rows", "slope"), [(60, 16, 1), (25, 20, 1), (100, 8, 0.15)])
def test_a_logistic_panel_seldom_misses_silently(levels, rows, slope):
    silent, draws = 0, 200
    for seed in range(draws):
        fit = fitted("logistic", "x", panel([rows] * levels, slope, seed), absorb="g")
        low, high = fit.confint("coef[x]")
        silent += not (fit.problems or low < slope < high)
    assert silent / draws <= 0.08


@pytest.mark.parametrize(
    ("absorb", "counted"), [(["firm", "shift"], 2), (["firm", "state", "year"], 2 + 2)]
)
def test_factors_within_the_clusters_are_counted_as_in_fixest(absorb, counted):
    """K is the slope, a constant, and the other factors' levels less one for each."""
    rng, row = np.random.default_rng(0), np.arange(360)
    frame = pd.DataFrame({"state": row // 12, "firm": row // 4, "year": row % 3})
    frame = frame.assign(shift=2 * frame.state + row % 2, x=rng.normal(size=360), y=rng.random(360))
    dummies = pd.get_dummies(frame[absorb], columns=absorb).to_numpy(float)
    x, y = (frame[c] - dummies @ np.linalg.lstsq(dummies, frame[c])[0] for c in "xy")
    scores = np.bincount(frame.state, x * (y - x * (x @ y) / (x @ x)))
    expected = np.linalg.norm(scores) / (x @ x) * np.sqrt(30 / 29 * 359 / (360 - counted))
    fit = mle.models.linear("y ~ x", frame, absorb=absorb, clusters="state")
    assert_allclose(fit.errors[0], expected, rtol=1e-6)
