"""HAC, two-way and survey errors and few clusters, against statsmodels and plain restatements."""

import numpy as np
import pandas as pd
import pytest
from jax.scipy import stats
from numpy.testing import assert_allclose
from scipy import signal
from scipy import stats as sp

import mle_jax as mle
from mle_jax import models
from tests.common import unwarned
from tests.optional import sm

RNG, N = np.random.default_rng(3), 600
FRAME = pd.DataFrame({"x": signal.lfilter([1], [1, -0.6], RNG.normal(size=N))})
FRAME = FRAME.assign(firm=np.arange(N) // 10, year=RNG.integers(55, size=N), few=np.arange(N) % 8)
FRAME["y"] = FRAME.x + signal.lfilter([1], [1, -0.5], RNG.normal(size=N)) + np.cos(FRAME.year)
FRAME["count"] = RNG.poisson(np.exp(FRAME.y / 4))
SURVEY = FRAME.assign(stratum=FRAME.firm // 3, unit=FRAME.firm % 3, w=RNG.uniform(1, 5, N))
X = sm.add_constant(FRAME.x).to_numpy()


def normal(p, row):
    return stats.norm.logpdf(row["y"], p)


@pytest.mark.parametrize("lags", [0, 5, None])
def test_hac_errors_are_statsmodels(lags):
    keywords = {"maxlags": int(1.3 * N**0.5) if lags is None else lags, "use_correction": False}
    for name, peer in (("linear", sm.OLS(FRAME.y, X)), ("poisson", sm.Poisson(FRAME["count"], X))):
        fit = getattr(models, name)(f"{peer.endog_names} ~ x", FRAME, cov_type="hac", lags=lags)
        found = peer.fit(cov_type="HAC", cov_kwds=keywords, disp=0)
        assert_allclose(fit.errors[:2], found.bse, rtol=1e-6)
        assert f"over {keywords['maxlags']} lags" in repr(fit)


def test_no_lag_reaches_from_one_series_into_another():
    series = mle.sequential(lambda p, state, row: (state, normal(p, row)), lambda p: 0.0, by="few")
    fit, gaps = mle.fit(series, FRAME, 0.0, lags=3), FRAME.y - FRAME.y.mean()
    steps = np.arange(N) // 8
    weights = (1 - abs(steps - steps[:, None]) / 4).clip(0) * np.equal.outer(
        *[FRAME.few.values] * 2
    )
    assert_allclose(fit.errors, np.sqrt(gaps @ weights @ gaps) / N)


def test_many_fits_have_the_hac_errors_and_few_clusters_of_single_ones():
    frame = FRAME.assign(half=np.arange(N) // 300)
    for keywords in ({"lags": 4}, {"clusters": "firm"}):
        fits = mle.fit_many(normal, frame, 0.0, by="half", **keywords)
        alone = mle.fit(normal, frame[300:], 0.0, **keywords)
        assert_allclose(np.array(fits.wald())[:, 1], alone.wald(), rtol=1e-6)


def test_two_way_errors_add_the_ways_and_subtract_their_cells():
    fit = models.poisson("count ~ x", FRAME, clusters=["firm", "year"])
    peer = sm.Poisson(FRAME["count"], X).fit(disp=0)

    def one_way(*by):
        sums = pd.DataFrame(peer.model.score_obs(peer.params)).groupby([FRAME[k] for k in by]).sum()
        return (sums.T @ sums).to_numpy() * len(sums) / (len(sums) - 1)

    bread = peer.cov_params().to_numpy()
    meat = one_way("firm") + one_way("year") - one_way("firm", "year")
    assert_allclose(fit.cov, bread @ meat @ bread, rtol=1e-6)
    assert fit.n_clusters == 55


def test_two_way_errors_of_absorbed_factors_are_those_of_dummies():
    keywords = {"clusters": [FRAME.firm, FRAME.year.to_numpy()]}
    absorbed = models.poisson("count ~ x", FRAME, absorb="few", **keywords)
    with_dummies = models.poisson("count ~ x + C(few)", FRAME, **keywords)
    sums = with_dummies.scores()["influence"]["coef[x]"]
    parts = (
        sums.groupby([FRAME[k] for k in by]).sum() for by in (["firm"], ["year"], ["firm", "year"])
    )
    variances = [each @ each * len(each) / (len(each) - 1) for each in parts]
    assert_allclose(absorbed.errors[0] ** 2, np.dot(variances, [1, 1, -1]), rtol=1e-5)


@pytest.mark.parametrize("units", ["unit", None])
def test_a_subpopulations_mean_has_the_survey_error(units):
    frame = SURVEY.assign(w=SURVEY.w * (SURVEY.firm % 7 > 0), row=np.arange(N))
    fit = mle.fit(normal, frame, 0.0, sampling_weights="w", strata="stratum", clusters=units)
    gaps = frame.w * (frame.y - np.average(frame.y, weights=frame.w)) / frame.w.sum()
    totals = gaps.groupby([frame.stratum, frame[units or "row"]]).sum().groupby(level=0)
    assert_allclose(fit.errors**2, (totals.var() * totals.size()).sum())
    assert fit.df_resid == (51 if units else 510) - 20


def test_a_mean_of_few_equal_clusters_has_the_t_interval_of_their_means(tmp_path):
    with unwarned():
        fit = mle.fit(normal, FRAME, 0.0, clusters="few")
    means = FRAME.y.groupby(FRAME.few).mean()
    assert_allclose(fit.errors, means.sem())
    reach = sp.t.ppf(0.975, 7) * means.sem()
    fit.save(tmp_path / "fit.json")
    for found in (fit.confint("params"), mle.load(tmp_path / "fit.json").confint("params")):
        assert_allclose(found, means.mean() + np.array([-reach, reach]), rtol=1e-5)
    assert_allclose(fit.confint("params", method="profile"), fit.confint("params"), rtol=1e-4)


def test_predictions_tests_and_effects_are_widened_alike():
    with unwarned():
        fit = models.linear("y ~ x", FRAME, clusters="few")
    rows = fit.to_frame()
    assert_allclose(
        fit.predict({"x": [0]}, 0.95).iloc[0], rows.iloc[0][["estimate", "low", "high"]]
    )
    assert_allclose(fit.wald_test("x").pvalue, rows.pvalue.iloc[1])
    assert_allclose(fit.marginal_effects().iloc[0], rows.iloc[1][fit.marginal_effects().columns])


def test_scores_and_influence_are_those_of_least_squares():
    frame = FRAME.set_axis(np.arange(N)[::-1] + 5).assign(y=FRAME.y.mask(FRAME.index == 1).values)
    fit = models.linear("y ~ x", frame, missing="drop")
    peer, found = sm.OLS(frame.y, X, missing="drop").fit(), fit.scores()
    scores = peer.model.exog * peer.resid.to_numpy()[:, None]
    assert found.index.equals(peer.resid.index)
    assert_allclose(found["score"].iloc[:, :2], scores / fit.params["sigma"] ** 2, atol=1e-8)
    assert_allclose(found["influence"].iloc[:, :2], scores @ peer.normalized_cov_params, atol=1e-9)
    squares = (peer.resid / fit.params["sigma"]) ** 2
    assert_allclose(found["score"]["sigma"], (squares - 1) / fit.params["sigma"], atol=1e-8)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"strata": "stratum", "clusters": SURVEY.unit * (SURVEY.stratum != 4)}, "stratum 4,"),
        ({"clusters": ["firm", "year", "few"]}, "two ways at most"),
        ({"clusters": "firm", "lags": 2}, "without clusters"),
        ({"cov_type": "robust", "lags": 2}, "lags applies to"),
        ({"lags": N}, "below the number of examples"),
        ({"lags": 2, "freq_weights": "unit"}, "in place of freq_weights"),
    ],
)
def test_what_has_no_errors_is_refused(keywords, message):
    with pytest.raises(mle.InputError, match=message):
        mle.fit(normal, SURVEY, 0.0, **keywords)


@pytest.mark.parametrize(
    "keywords", [{"lags": 2}, {"strata": "few"}, {"clusters": ["firm", "year"]}]
)
def test_what_would_ignore_the_dependence_is_refused(keywords):
    if "strata" not in keywords:
        with pytest.raises(mle.InputError, match="does not keep"):
            mle.fit(normal, FRAME, 0.0, **keywords).bootstrap(10)
    with pytest.raises(mle.InputError, match="memory"):
        mle.fit(normal, mle.stream(lambda: [FRAME]), 0.0, **keywords)
