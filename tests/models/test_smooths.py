"""Smooth terms. The expected values are those of mgcv 1.9.4, with bs="cr" and method="REML"."""

import json
import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, interpolate, special

import mle_jax as mle
from mle_jax.formula.evaluation.smooth import smooth
from tests.optional import given, st


def table():
    rng = np.random.default_rng(3)
    x, z, g = rng.random(300), rng.lognormal(size=300), rng.integers(3, size=300)
    curve = np.sin(5 * x) + 0.3 * np.log(z)
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "g": np.array([*"abc"])[g],
            "id": rng.integers(15, size=300),
            "count": rng.poisson(np.exp(curve)),
            "flag": 1 * (rng.logistic(2 * curve) > 0),
            "y": rng.normal(curve + g * x**2, 0.6),
            "wide": rng.normal(curve, np.exp(np.cos(4 * x))),
        }
    )


FRAME, models = table(), mle.models
by_level = cache(lambda: models.linear("y ~ s(x, by=g)", FRAME))
# Each has its fit, its link, the first three rows' predictors with their errors, and the edf.
OF_MGCV = {
    "counts": (
        lambda: models.poisson("count ~ s(x) + s(z, k=6)", FRAME),
        np.log,
        [0.1112, 1.4996, -0.7745],
        [0.1385, 0.1421, 0.1559],
        [4.581, 2.154],
    ),
    "flags": (
        lambda: models.logistic("flag ~ s(x) + z", FRAME),
        special.logit,
        [0.2385, 3.82, -1.8074],
        [0.3257, 0.7307, 0.3072],
        [3.065],
    ),
    "by a factor": (
        by_level,
        np.asarray,
        [0.6588, 1.0763, 0.5858],
        [0.157, 0.134, 0.129],
        [4.151, 3.768, 3.937],
    ),
    "by a number": (
        lambda: models.linear("y ~ s(x, by=z)", FRAME),
        np.asarray,
        [0.4089, 2.2811, 0.304],
        [0.06, 0.2982, 0.0601],
        [5.071],
    ),
    "of sigma": (
        lambda: models.linear("wide ~ s(x)", FRAME, formulas={"sigma": "~ s(x)"}),
        np.asarray,
        [-0.0291, 0.932, -0.7883],
        [0.4219, 0.222, 0.0731],
        [4.875, 4.532],
    ),
    "absorbed": (
        lambda: models.linear("y ~ s(x)", FRAME, absorb="id"),
        np.asarray,
        [0.5149, 0.7941, -0.4536],
        [0.2011, 0.178, 0.2278],
        [4.656],
    ),
}


@pytest.mark.parametrize("name", OF_MGCV)
def test_curves_bands_and_degrees_of_freedom_are_mgcvs(name):
    fitted, link, centres, errors, edf = OF_MGCV[name]
    fit = fitted()
    centre, low, high = link(fit.predict(FRAME[:3], level=0.95).to_numpy().T)
    # mgcv takes a residual variance from REML, and its band is normal.
    loose = 30 if fit.df_resid else 1
    assert_allclose((centre - centres) / errors, 0, atol=3e-3 * loose)
    assert_allclose((high - low) / 3.919928, errors, rtol=1e-3 * loose)
    assert_allclose([each.edf for each in fit.smooths], edf, atol=4e-3 * loose)


def test_a_random_term_that_is_zero_leaves_mgcvs_curve():
    with pytest.warns(mle.FitWarning, match="variance of 0"):
        fit = models.poisson("count ~ s(x) + (1 | id)", FRAME)
    assert_allclose(np.log(fit.predict(FRAME[:3])), [0.2996, 0.9725, -0.5939], atol=1e-3)
    assert_allclose(fit.smooths[0].edf, 4.501, atol=0.01)


@given(st.integers(3, 25), st.integers(0, 99))
def test_the_basis_is_orthonormal_and_its_roughness_is_the_integral(k, seed):
    x, state = np.random.default_rng(seed).lognormal(size=60), {}
    columns = np.transpose(list(smooth(x, k=k, _state=state).values()))
    assert_allclose(np.cov(np.c_[columns].T, bias=True), np.eye(k - 1), atol=1e-7)
    knots = (state["knots"] - x.min()) / np.ptp(x)
    spline = interpolate.CubicSpline(knots, state["values"], bc_type="natural")
    assert_allclose(spline((x - x.min()) / np.ptp(x)), columns, atol=1e-7)
    fine = np.interp(np.arange(2 * k - 1) / 2, np.arange(k), knots)
    roughness = integrate.simpson(spline(fine, 2) ** 2, x=fine, axis=0)
    assert_allclose(roughness, state["roughness"], rtol=1e-6, atol=1e-6)
    beyond = np.transpose(list(smooth([x.max() + np.ptp(x)], _state=state).values()))
    assert_allclose(beyond[0], spline(1) + spline(1, 1), atol=1e-6)


def test_the_curve_does_not_depend_on_units():
    moved = FRAME.assign(x=1.7e9 + 1e4 * FRAME["x"], y=1e-6 * FRAME["y"])
    fit = models.linear("y ~ s(x, by=g)", moved)
    assert_allclose(1e6 * fit.predict(moved), by_level().predict(FRAME), atol=1e-3)


def test_amounts_in_other_units_have_the_same_smoothness():
    fits = [
        models.poisson("y ~ s(x)", FRAME.assign(y=FRAME["count"] * unit), cov_type="robust")
        for unit in (1e-3, 1234.5)
    ]
    assert_allclose(*(fit.smooths[0].edf for fit in fits), rtol=1e-3)
    assert_allclose(*(fit.errors for fit in fits), rtol=1e-2)


def test_frequencies_are_repeated_rows():
    weighted = models.poisson("count ~ s(x)", FRAME, freq_weights=1 + FRAME["flag"])
    repeated = models.poisson("count ~ s(x)", FRAME.loc[FRAME.index.repeat(1 + FRAME["flag"])])
    assert_allclose(*(fit.predict(FRAME, level=0.9) for fit in (weighted, repeated)), rtol=1e-3)


def test_a_line_gets_one_degree_of_freedom_and_the_test_of_its_slope():
    x = np.linspace(0, 1, 40)
    frame = {"x": x, "y": x + (-1.0) ** np.arange(40)}
    fit, line = models.linear("y ~ s(x)", frame), models.linear("y ~ x", frame)
    assert_allclose(fit.smooths[0].edf, 1, atol=1e-4)
    for pvalue in (fit.anova()["pvalue"].iloc[0], fit.wald_test("s(x)").pvalue):
        assert_allclose(pvalue, line.wald_test("x").pvalue, rtol=1e-3)


def test_the_summary_has_a_row_for_each_curve_and_none_for_its_coefficients():
    text = str(by_level())
    assert "s(x, by=g)[b]" in text
    assert "coef[g[T.b]]" in text
    assert "coef[s(" not in text
    assert list(models.poisson("count ~ s(x) + z", FRAME).ratios().index) == ["coef[z]"]


def test_a_saved_model_predicts_and_a_damaged_one_is_refused(tmp_path):
    fit, path = by_level(), tmp_path / "fit.json"
    fit.save(path)
    for copy in (mle.load(path), pickle.loads(pickle.dumps(fit))):
        assert_allclose(copy.predict(FRAME, level=0.9), fit.predict(FRAME, level=0.9), atol=1e-12)
        assert copy.smooths == fit.smooths
    stored = json.loads(path.read_text())
    del stored["recipe"]["digest"]
    path.write_text(json.dumps(stored).replace('"roughness"', '"other"'))
    with pytest.raises(mle.InputError, match="cannot be right"):
        mle.load(path)


def test_a_function_of_the_users_named_s_comes_first():
    def s(x):
        return x**2

    assert_allclose(
        models.linear("y ~ s(x)", FRAME).values, models.linear("y ~ I(x**2)", FRAME).values
    )


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ s(x):g", {}, "term of its own"),
        ("y ~ I(2 * s(x))", {}, "term of its own"),
        ("y ~ (s(x) | id)", {}, "term of its own"),
        ("y ~ s(x, z)", {}, "one variable"),
        ("y ~ s(x, bs='tp')", {}, "always a cubic"),
        ("y ~ s(g)", {}, "takes numbers"),
        ("y ~ s(flag)", {}, "3 distinct values"),
        ("y ~ s(x, k=2)", {}, "k must be"),
        ("y ~ s(x) + (1 | id)", {"reml": True}, "Leave out reml"),
        ("y ~ s(x)", {"max_steps": 5}, "Leave out max_steps"),
    ],
)
def test_what_cannot_work_is_refused(formula, options, message):
    with pytest.raises(mle.InputError, match=message):
        models.linear(formula, FRAME, **options)


def test_a_bound_holds_the_smoothness_and_counts_its_penalty():
    # With the log link, the expected information is the observed one.
    fit = models.poisson("count ~ s(x)", FRAME)
    assert_allclose(fit.cramer_rao().cov, fit.cov, rtol=1e-4, atol=1e-9)


def test_a_new_level_and_a_bare_design_are_refused():
    with pytest.raises(mle.InputError, match="'d'"):
        by_level().predict({"x": [0.5], "g": ["d"]})
    with pytest.raises(mle.InputError, match="smooth term"):
        mle.design("y ~ s(x)", FRAME)


@pytest.mark.parametrize("other", ["z:g", "(0 + z | g)"])
def test_a_term_without_intercepts_does_not_stand_in_for_those_of_by(other):
    frame = FRAME.assign(y=FRAME.y + 5 * (FRAME.g == "a") + FRAME.z * (FRAME.g == "b"))
    implied, written = (models.linear(f"y ~ {g} s(x, by=g) + {other}", frame) for g in ("", "g +"))
    assert_allclose(implied.predict(frame), written.predict(frame), atol=1e-3)


def test_an_absorbed_factor_gives_intercepts_only_to_the_mean_of_levels_that_hold_it():
    frame = FRAME.assign(subject=FRAME.g + (FRAME.id % 3).astype(str))
    fit = models.linear(
        "y ~ s(x, by=g)", frame, absorb="subject", formulas={"sigma": "~s(x, by=g)"}
    )
    assert not fit.problems
    assert [name for name in fit.names if "[g[" in name] == ["sigma[g[T.b]]", "sigma[g[T.c]]"]


def test_the_smoothness_settles_where_a_line_and_a_curve_are_almost_equally_likely():
    x = (rng := np.random.default_rng(444)).random(250)
    flag = 0.5 + np.sin(2 * np.pi * x) + rng.logistic(size=250) > 0
    assert models.logistic("flag ~ s(x)", {"x": x, "flag": flag}).converged
