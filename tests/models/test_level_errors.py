"""Predictions and marginal effects whose errors allow for absorbed levels or random effects."""

import pickle

import matplotlib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, special, stats

import mle_jax as mle
from tests.common import unwarned

smf = pytest.importorskip("statsmodels.formula.api")


def panel(rows=720):
    rng = np.random.default_rng(0)
    g, h = (rng.permutation(np.arange(rows) % count) for count in (12, 4))
    frame = pd.DataFrame({"g": g, "h": h, "x": rng.normal(size=rows) + np.cos(g)})
    eta = 0.5 * frame.x + 0.6 * np.sin(g) + 0.4 * np.cos(2 * h)
    return frame.assign(
        arm=rng.choice(["a", "b"], rows),
        cluster=rng.integers(30, size=rows),
        other=rng.integers(25, size=rows),
        times=rng.integers(3, size=rows),
        number=eta + (1 + 0.4 * np.cos(3 * g)) * frame.x + rng.normal(size=rows),
        count=rng.poisson(np.exp(eta)),
        flag=1 * (rng.logistic(size=rows) < eta),
        size=rng.gamma(3, np.exp(eta)),
        grade=np.digitize(eta + rng.logistic(size=rows), [-0.5, 0.5]),
    )


FRAME = panel()
Z = stats.norm.ppf(0.975)


def both(model, response, absorb, frame=FRAME, **keywords):
    regress, written = getattr(mle.models, model), " + ".join(f"C({name})" for name in absorb)
    with unwarned():
        return (
            regress(f"{response} ~ x + arm", frame, absorb=absorb, **keywords),
            regress(f"{response} ~ x + arm + {written}", frame, **keywords),
        )


@pytest.mark.parametrize(
    ("model", "response", "absorb", "keywords"),
    [
        ("linear", "number", ["g"], {"freq_weights": "times"}),
        ("linear", "number", ["g", "h"], {"clusters": "cluster", "small_sample": False}),
        ("linear", "number", ["g"], {"cov_type": "robust"}),
        ("poisson", "count", ["g", "h"], {"offset": 0.3}),
        ("poisson", "count", ["g", "h"], {"clusters": "cluster", "sampling_weights": "size"}),
        ("poisson", "count", ["g"], {"clusters": ["cluster", "other"]}),
        ("poisson", "size", ["g"], {"lags": 3}),
        ("logistic", "flag", ["g"], {"freq_weights": "times"}),
        ("weibull", "size", ["g"], {"event": "flag"}),
        ("ordinal", "grade", ["g", "h"], {}),
        ("ordinal", "grade", ["g", "h"], {"clusters": "cluster"}),
        ("multinomial", "grade", ["g"], {}),
        ("multinomial", "grade", ["g", "h"], {"cov_type": "robust"}),
    ],
)
def test_absorbed_levels_give_the_errors_of_dummies(model, response, absorb, keywords):
    fit, whole = both(model, response, absorb, **keywords)
    assert_allclose(fit.predict(FRAME[:40], 0.9), whole.predict(FRAME[:40], 0.9), 2e-4, 1e-6)
    if model != "linear":
        ours, theirs = (each.marginal_effects(["x", "arm"], by="h") for each in (fit, whole))
        pd.testing.assert_frame_equal(ours, theirs, rtol=2e-3, atol=1e-7)


@pytest.mark.parametrize("keywords", [{}, {"clusters": "cluster", "small_sample": False}])
def test_absorbed_poisson_matches_statsmodels(keywords):
    fit = mle.models.poisson("count ~ x", FRAME, absorb="g", **keywords)
    errors = {"cov_type": "cluster", "cov_kwds": {"groups": FRAME.cluster, "use_correction": False}}
    peer = smf.poisson("count ~ x + C(g)", FRAME).fit(disp=False, **errors if keywords else {})
    scale, margins = np.sqrt(30 / 29) if keywords else 1, peer.get_margeff()
    expected = [margins.margeff[-1], scale * margins.margeff_se[-1]]
    assert_allclose(fit.marginal_effects().iloc[0, :2], expected, 1e-5)
    band, links = fit.predict(FRAME, 0.95), peer.get_prediction(which="linear")
    assert_allclose(np.log(band.high / band.estimate), Z * scale * links.se, 1e-5)


def test_many_levels_have_the_closed_form_of_least_squares():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"g": np.arange(9000) // 3, "x": rng.normal(size=9000)})
    fit = mle.models.linear("y ~ x", frame.assign(y=rng.normal(size=9000)), absorb="g")
    within, band = frame.x - frame.groupby("g").x.transform("mean"), fit.predict(frame, 0.95)
    variances = fit.params["sigma"] ** 2 * 9000 / 5999 * (1 / 3 + within**2 / (within @ within))
    assert_allclose(band.high - band.estimate, stats.t.ppf(0.975, 5999) * variances**0.5, 1e-6)


@pytest.mark.parametrize(
    "keywords",
    [
        {"cov_type": "robust", "freq_weights": "times"},
        {"clusters": "cluster", "sampling_weights": "size"},
    ],
)
def test_an_average_over_too_many_levels_for_a_basis_has_the_same_sandwich(keywords, monkeypatch):
    monkeypatch.setattr("mle_jax.models.postestimation.written_out.HESSIAN_UP_TO", 5)
    fit, whole = both("poisson", "count", ["g", "h"], **keywords)
    ours, theirs = (each.marginal_effects(["x", "arm"]) for each in (fit, whole))
    assert_allclose(ours.stderr, theirs.stderr, 1e-5)
    # The widening for small samples is approximate, and most so under very unequal weights.
    tolerance = 0.15 if "sampling_weights" in keywords else 0.05
    assert_allclose(ours.high - ours.low, theirs.high - theirs.low, tolerance)
    with pytest.raises(mle.InputError, match="only observed errors"):
        fit.predict(FRAME, 0.95)


def test_a_level_of_one_row_and_a_coarser_factor_spoil_no_other_sandwich():
    frame = FRAME.assign(g=FRAME.g.where(FRAME.index != FRAME["count"].idxmax(), -1))
    fit = mle.models.poisson(
        "count ~ x",
        frame.assign(k=frame.g // 3),
        absorb=["k", "g"],
        cov_type="robust",
        small_sample=False,
    )
    peer = smf.poisson("count ~ x + C(g)", frame).fit(disp=False, cov_type="HC0")
    assert_allclose(fit.marginal_effects().stderr, peer.get_margeff().margeff_se[-1], 1e-5)
    band, errors = (
        fit.predict(frame.assign(k=frame.g // 3), 0.95),
        np.sqrt(abs(peer.get_prediction(which="linear").var_pred)),
    )
    assert_allclose(
        np.log(band.high / band.estimate), np.where(frame.g < 0, np.nan, Z * errors), 1e-5
    )


def test_rows_of_levels_that_were_set_aside_are_left_out():
    frame = FRAME.assign(count=FRAME["count"] * (FRAME.g != 3))
    for keywords in ({}, {"clusters": "cluster"}):
        fit = mle.models.poisson("count ~ x", frame, absorb="g", **keywords)
        kept = mle.models.poisson("count ~ x + C(g)", frame[frame.g != 3], **keywords)
        for effects in (fit.marginal_effects(), fit.marginal_effects(frame=frame)):
            assert_allclose(effects, kept.marginal_effects("x"), 1e-4, 1e-12)
        band = fit.predict(frame, 0.95)
        assert band[frame.g == 3].isna().all(axis=None)
        assert_allclose(band[frame.g != 3], kept.predict(frame[frame.g != 3], 0.95), 1e-5)


def test_levels_without_a_valid_error_say_why():
    fit = mle.models.poisson("count ~ x", FRAME, absorb="g")
    held = mle.models.poisson("count ~ x", FRAME, absorb="g", clusters="g")
    for each, reason in (held, "within one cluster"), (pickle.loads(pickle.dumps(fit)), "loaded"):
        with pytest.raises(mle.InputError, match=reason):
            each.predict(FRAME, 0.95)
        with pytest.warns(mle.FitWarning, match=reason):
            effect = each.marginal_effects(frame=FRAME).iloc[0]
        # The scores of the levels make the fitted counts add up to the observed ones.
        assert_allclose(effect.estimate, fit.params["coef"][0] * FRAME["count"].mean())
        assert np.isnan(effect.stderr)


def test_a_penalty_that_has_changed_since_the_fit_is_refused():
    def penalty(params):
        return strength * params["coef"][0] ** 2

    strength, row = 200.0, {"x": [1.0], "h": [1]}
    fit = mle.models.poisson("count ~ x", FRAME, absorb="h", cov_type="robust", penalty=penalty)
    strength = 0.0
    with pytest.raises(mle.InputError, match="penalty has changed"):
        fit.predict(row, level=0.95)
    strength = 200.0
    whole = mle.models.poisson(
        "count ~ x + C(h)", FRAME, cov_type="robust", penalty=lambda p: 200 * p["coef"][1] ** 2
    )
    assert_allclose(fit.predict(row, level=0.95), whole.predict(row, level=0.95), rtol=1e-4)


@pytest.mark.parametrize("formula", ["count ~ x", "count ~ x + x:h"])
def test_an_absorbed_column_has_no_effect_of_its_own_and_can_be_set(formula):
    fit = mle.models.poisson(formula, FRAME, absorb="h")
    whole = mle.models.poisson(f"{formula} + C(h)", FRAME)
    ours, theirs = (
        fit.marginal_effects(at={"h": [1, 2]}),
        whole.marginal_effects("x", at={"h": [1, 2]}),
    )
    pd.testing.assert_frame_equal(ours, theirs, rtol=1e-5)
    with pytest.raises(mle.InputError, match="h is absorbed"):
        fit.marginal_effects("h")
    for value in (None, np.nan, []):
        with pytest.raises(mle.InputError, match="at needs a value for h"):
            fit.marginal_effects(at={"h": value})


def test_an_effect_is_plotted_by_the_levels_of_an_absorbed_column_of_numbers():
    matplotlib.use("Agg")
    ax = mle.models.poisson("count ~ x + x:h", FRAME, absorb="h").plot_effect("x", by="h")
    assert ax.get_legend_handles_labels()[1] == [f"h = {level}" for level in range(4)]


def test_absorbing_combinations_of_columns(tmp_path):
    matplotlib.use("agg")
    frame = FRAME.assign(count=FRAME["count"] * ((FRAME.h != 2) | (FRAME.arm != "a")))
    fit = mle.models.poisson("count ~ .", frame[["count", "x", "h", "arm"]], absorb="h:arm")
    kept = frame[(frame.h != 2) | (frame.arm != "a")]
    peer = smf.poisson("count ~ 0 + C(c) + x", kept.assign(c=kept.h.astype(str) + kept.arm))
    peer = peer.fit(disp=False)
    assert_allclose([*fit.values, *fit.errors], [peer.params["x"], peer.bse["x"]], 1e-6)
    fit.save(tmp_path / "fit.json")
    for each in (fit, mle.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        effects = each.effects("h:arm")
        assert effects.index.names == ["h", "arm"] and np.isnan(effects[2, "a"])
        assert_allclose(effects.dropna(), peer.params[:-1], atol=1e-6)
        assert_allclose(each.predict(kept), peer.predict(), 1e-6)
        with pytest.raises(mle.InputError, match=r"h:arm is \(9, 'a'\) in row 0"):
            each.predict({"x": [0], "h": [9], "arm": ["a"]})
    assert "95%" in fit.plot_effect("x").get_ylabel()
    named = mle.models.poisson("count ~ x", frame.assign(**{"h:arm": frame.g}), absorb="h:arm")
    assert named.effects("h:arm").index.tolist() == list(range(12))
    with pytest.raises(mle.InputError, match="no column 'site'"):
        mle.models.poisson("count ~ x", frame, absorb="h:site")


def dummies(frame, name, values=1.0):
    return np.eye(FRAME[name].max() + 1)[frame[name]] * np.reshape(values, (-1, 1))


@pytest.mark.parametrize("weights", [None, "times"])
def test_known_levels_have_hendersons_prediction_error_variance(weights):
    frame = FRAME[(FRAME.g != 0) | (FRAME.h != 1)]
    formula = "number ~ x + (1 | h) + (1 + x | g)"
    fit = mle.models.linear(formula, frame, reml=True, small_sample=False, freq_weights=weights)

    def columns(rows):
        fixed = np.column_stack([np.ones(len(rows)), rows.x])
        return np.hstack(
            [fixed, dummies(rows, "h"), dummies(rows, "g"), dummies(rows, "g", rows.x)]
        )

    (of_h, *sds), (cor,) = fit.params["sd"], fit.params["cor"]
    of_g = np.kron(np.linalg.inv(np.outer(sds, sds) * [[1, cor], [cor, 1]]), np.eye(12))
    prior = linalg.block_diag(np.zeros((2, 2)), np.eye(4) / of_h**2, of_g)
    fitted, counts = columns(frame), frame[weights].to_numpy() if weights else 1
    inverse = np.linalg.inv(fitted.T * counts @ fitted / fit.params["sigma"] ** 2 + prior)
    # FRAME also holds a pair of levels that the fit never met together.
    band, expected = fit.predict(FRAME, 0.95), (columns(FRAME) @ inverse * columns(FRAME)).sum(1)
    assert_allclose(band.high - band.estimate, Z * np.sqrt(expected), 1e-3)
    assert_allclose(band.estimate, fit.predict(FRAME))


@pytest.mark.parametrize("keywords", [{}, {"clusters": "g"}])
def test_a_known_level_of_a_logistic_model_has_its_conditional_error(keywords):
    fit = mle.models.logistic("flag ~ x + (1 | g)", FRAME, small_sample=False, **keywords)
    chances, x = fit.predict(FRAME).to_numpy(), np.column_stack([np.ones(len(FRAME)), FRAME.x])
    z = dummies(FRAME, "g")
    variances = 1 / (chances * (1 - chances) @ z + fit.params["sd"] ** -2)
    gradients = x - z * variances @ (z.T * chances * (1 - chances) @ x)
    places = fit.locate("coef")
    expected = (gradients @ fit.cov[np.ix_(places, places)] * gradients).sum(1) + z @ variances
    band = special.logit(fit.predict(FRAME, 0.95))
    assert_allclose(band.high - band.estimate, Z * np.sqrt(expected), 1e-3)


def test_new_and_known_levels_share_a_frame_and_few_groups_widen_both():
    fit, plain = (
        mle.models.poisson("count ~ x + (1 | g)", FRAME, small_sample=each)
        for each in (True, False)
    )
    new = {"x": [0.0, 0.0], "g": [3, 99]}
    band, narrow = (each.predict(new, 0.95, average="new") for each in (fit, plain))
    assert_allclose(band.iloc[1], fit.predict(new, 0.95, average="all").iloc[1], 1e-6)
    assert (band.high > narrow.high).all()
    with pytest.raises(mle.InputError, match="loaded"):
        pickle.loads(pickle.dumps(fit)).predict(new, 0.95, average="new")


def test_a_known_level_of_a_multinomial_model_has_the_interval_of_a_logistic_one():
    ours, theirs = (
        model("flag ~ x + (1 | g)", FRAME).predict(FRAME[:9], 0.95)
        for model in (mle.models.multinomial, mle.models.logistic)
    )
    assert_allclose(ours.xs(1, axis=1, level=1), theirs, 1e-3)
