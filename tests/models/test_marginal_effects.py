"""Marginal effects, against statsmodels, closed forms and differences of predictions."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mle_jax as mle
from mle_jax import models
from tests.models.families import FRAME, MODELS, fitted
from tests.optional import figure, sm

NAMES = ["x", "site: b - a", "site: c - a", "dose"]


def by_differences(fit, frame, **options):
    """The effects, and their errors by the delta method."""

    def effects(values):
        def mean(**columns):
            found = replace(fit, values=values).predict(frame.assign(**columns), **options)
            return np.atleast_1d(found.mean(axis=0))

        x, dose = (
            (mean(**{k: frame[k] + 1e-3}) - mean(**{k: frame[k] - 1e-3})) / 2e-3
            for k in ("x", "dose")
        )
        return np.concatenate(
            [x, mean(site="b") - mean(site="a"), mean(site="c") - mean(site="a"), dose]
        )

    steps = np.diag(1e-3 * fit.errors)
    gradients = np.array([effects(fit.values + s) - effects(fit.values - s) for s in steps]).T
    gradients /= 2e-3 * fit.errors
    return effects(fit.values.copy()), np.sqrt((gradients @ fit.cov * gradients).sum(axis=1))


@pytest.mark.parametrize("name", [name for name in MODELS if name != "conditional_logit"])
@pytest.mark.slow
def test_every_family_has_the_differences_of_its_predictions(name):
    fit, frame = fitted(name), FRAME[:200]
    options = {"exposure": 2} if name == "poisson" else {}
    found = fit.marginal_effects(frame=frame, **options)
    assert found.index.get_level_values(0).unique().tolist() == NAMES
    assert_allclose(found[["estimate", "stderr"]].T, by_differences(fit, frame, **options), 1e-4)


def test_random_effects_are_averaged_over():
    fit = models.logistic("mixed ~ x + site + dose + (1 + x || g)", FRAME, nodes=1)
    found = fit.marginal_effects(frame=FRAME[:50])[["estimate", "stderr"]].T
    assert_allclose(found, by_differences(fit, FRAME[:50], average="all"), 1e-4)


def test_robust_errors_are_statsmodels():
    found = models.logistic("flag ~ x + dose", FRAME, cov_type="robust").marginal_effects()
    peer = sm.Logit(FRAME.flag * 1, sm.add_constant(FRAME[["x", "dose"]]))
    peer = peer.fit(disp=0, cov_type="HC0").get_margeff()
    assert_allclose(found[["estimate", "stderr"]].T, [peer.margeff, peer.margeff_se], 1e-6)


def test_at_and_by_give_the_slopes_of_an_interaction():
    fit = fitted("linear")
    slopes = fit.derive(lambda p: p["x"] + np.eye(3)[:, 1:] @ p["x:site"])
    at = fit.marginal_effects("x", at={"site": ["a", "b", "c"], "dose": 3})
    for found in (at, fit.marginal_effects("x", by="site")):
        assert found.index.tolist() == [("a", "x"), ("b", "x"), ("c", "x")]
        assert_allclose(found[["estimate", "stderr"]].T, [slopes.value, slopes.stderr])


def test_frequencies_count_as_repeated_rows():
    frame = FRAME[:300].assign(w=np.arange(300) % 4)
    weighted = models.probit("above ~ x + site", frame, freq_weights="w").marginal_effects()
    repeated = models.probit("above ~ x + site", frame.loc[frame.index.repeat(frame.w)])
    assert_allclose(weighted, repeated.marginal_effects(), 1e-6)


def test_a_threshold_is_a_contrast_and_spoils_no_derivative():
    frame = FRAME.assign(k=FRAME.dose.round())
    fit = models.linear("y ~ I(k > 5) + I(k * (k > 3)) + C(site, Treatment('b'))", frame)
    found, coef = fit.marginal_effects().estimate, fit.params["coef"]
    assert found.index.tolist() == ["I(k > 5): 1 - 0", "k", "site: a - b", "site: c - b"]
    assert_allclose(found.drop("k"), coef[[1, 3, 4]])
    assert_allclose(found["k"], coef[2] * (frame.k >= 3).mean(), 1e-6)


def test_a_spline_of_a_polynomial_has_its_derivative():
    spline = models.linear("y ~ bs(dose, df=3)", FRAME).marginal_effects()
    cubic = models.linear("y ~ dose + I(dose**2) + I(dose**3)", FRAME)
    slope = cubic.derive(
        lambda p: p["coef"][1:] @ np.array([1, 2 * FRAME.dose.mean(), 3 * (FRAME.dose**2).mean()])
    )
    assert_allclose(spline.iloc[0, :2], [slope.value, slope.stderr], 1e-4)


def test_a_changed_frame_is_noticed():
    frame = FRAME.copy()
    fit, before = models.linear("y ~ I(x**2)", frame), fitted("linear").marginal_effects()
    assert_allclose(fitted("linear").marginal_effects(), before)
    values = fit._fitted[1].columns["x"].values
    values.setflags(write=True)
    values[0] += 1
    with pytest.raises(mle.InputError, match="frame has changed"):
        fit.marginal_effects()


def test_the_plot_draws_predictions_at_typical_values():
    fit, ax = fitted("logistic"), figure.Figure().subplots()
    fit.plot_effect("x", by="site", ax=ax)
    x, y = ax.lines[1].get_data()
    assert_allclose(y, fit.predict({"x": x, "site": "b", "dose": FRAME.dose.median()}))
    assert (len(ax.collections), ax.lines[1].get_label()) == (3, "site = b")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fitted("linear").marginal_effects("age"), "variables are x, site and dose"),
        (lambda: fitted("linear").marginal_effects(at={"age": 1}), "at must map"),
        (lambda: fitted("linear").marginal_effects(at={"site": "z"}), "knows only the levels"),
        (lambda: fitted("linear").plot_effect("age"), "takes one of x, site and dose"),
        (lambda: fitted("conditional_logit").marginal_effects(), "whole set"),
    ],
)
def test_what_has_no_effect_is_refused(call, message):
    with pytest.raises(mle.InputError, match=message):
        call()


def test_numbers_that_move_in_steps_are_variables_of_their_own():
    fit = models.linear("y ~ np.where(x > 0, 1, 0) + I(dose // 2)", FRAME)
    for at in (None, {"x": 1, "dose": 3}):
        assert_allclose(fit.marginal_effects(at=at).estimate, fit.params["coef"][1:])


def test_an_infinite_derivative_and_lost_weights_are_refused():
    fit = models.linear("y ~ np.sqrt(spread) + x", FRAME, sampling_weights=FRAME.dose)
    with pytest.raises(mle.InputError, match=r"spread is 0 in row.*has no derivative"):
        fit.marginal_effects()
    with pytest.raises(mle.InputError, match="had sampling_weights"):
        fit.marginal_effects("x", frame=FRAME)
    found = fit.marginal_effects("spread", at={"spread": 4}).estimate
    assert_allclose(found, fit.params["coef"][1] / 4, 1e-5)


ORDER = pd.CategoricalDtype(["c", "b", "a"], ordered=True)


@pytest.mark.parametrize(
    ("term", "g", "contrasts"),
    [
        ("I((g == 'b') * x)", FRAME.site, {"b - a": 1, "c - a": 0}),
        ("np.where(g.isin(['a', 'b']), x, 0)", FRAME.site, {"b - a": 0, "c - a": -1}),
        ("I((g > 'b') * x)", FRAME.site.astype(ORDER), {"b - c": 0, "a - c": 1}),
        ("I(g * x)", FRAME.site == "b", {"True - False": 1}),
        ("I((g == 2) * x)", FRAME.site.map({"a": 1, "b": 2, "c": 3}), {"2 - 1": 1, "3 - 1": 0}),
    ],
)
def test_a_category_inside_code_has_its_contrasts(term, g, contrasts):
    frame = FRAME.assign(g=g)
    fit = models.linear(f"y ~ {term}", frame)
    signs = np.array(list(contrasts.values()))
    slope, error = fit.params["coef"][1], fit.stderr["coef"][1]
    for options, x in (({}, frame.x.mean()), ({"frame": frame[:1], "at": {"x": 2.0}}, 2.0)):
        found = fit.marginal_effects(**options).drop("x")
        assert found.index.tolist() == [f"g: {name}" for name in contrasts]
        assert_allclose(found.estimate, signs * slope * x, atol=1e-12)
        assert_allclose(found.stderr, abs(signs * error * x), atol=1e-12)
    ax = fit.plot_effect("x", by="g", ax=figure.Figure().subplots())
    first, *others = (np.polyfit(*line.get_data(), 1)[0] for line in ax.lines)
    assert_allclose(np.array(others) - first, signs * slope, atol=1e-9)


def test_a_category_whose_contrasts_are_unknown_or_too_many_is_refused(tmp_path):
    models.linear("y ~ I((site == 'b') * x)", FRAME).save(tmp_path / "fit.json")
    loaded = mle.load(tmp_path / "fit.json")
    assert len(loaded.marginal_effects(frame=FRAME)) == 3
    with pytest.raises(mle.InputError, match="site, which has one value"):
        loaded.marginal_effects(frame=FRAME[FRAME.site == "b"])
    dated = FRAME.assign(day=pd.date_range("2020", periods=len(FRAME)))
    fit = models.linear("y ~ I((day > '2020-06') * x)", dated)
    with pytest.raises(mle.InputError, match=r"reads day.*too many"):
        fit.marginal_effects()
    assert len(fit.marginal_effects("x")) == 1


def test_an_indicator_of_a_category_is_one_contrast():
    fit = models.linear("y ~ I(site == 'b')", FRAME)
    assert_allclose(fit.marginal_effects().estimate, fit.params["coef"][1:])
    assert_allclose(fit.marginal_effects("site").estimate, [fit.params["coef"][1], 0])
