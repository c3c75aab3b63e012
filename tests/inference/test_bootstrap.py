import jax
import numpy as np
import pytest
from jax.scipy import stats as jstats
from scipy import stats

import mle_jax as mle
from mle_jax.likelihood import Likelihood
from tests.common import (
    NORMAL_START,
    draw_normal,
    linear,
    linear_start,
    logistic,
    normal,
    regression,
    sample,
    unwarned,
    zeros,
)
from tests.optional import sm

Y = sample()
# Four Monte Carlo errors of a standard deviation from 2,000 replicates.
CLOSE = 4 / np.sqrt(2 * 2000)


def test_resampled_rows_are_seeded_and_spread_like_the_mean():
    fit = mle.fit(normal, Y, NORMAL_START)
    result = fit.bootstrap(2000)
    assert (result.kind, result.failed) == ("rows", 0)
    assert np.isclose(result.values[:, 0].std(), Y.std() / 10, rtol=CLOSE)
    np.testing.assert_array_equal(result.values, fit.bootstrap(2000).values)
    assert not np.array_equal(result.values, fit.bootstrap(2000, seed=1).values)


def test_counts_are_resampled_as_examples():
    counts = np.arange(100) % 9
    result = mle.fit(normal, Y, NORMAL_START, freq_weights=counts).bootstrap(2000)
    assert np.isclose(result.values[:, 0].std(), stats.sem(np.repeat(Y, counts)), rtol=CLOSE)


def test_whole_clusters_are_resampled():
    fit = mle.fit(normal, np.repeat(Y[:25], 4), NORMAL_START, clusters=np.arange(100) // 4)
    result = fit.bootstrap(2000)
    assert result.kind == "clusters"
    assert np.isclose(result.values[:, 0].std(), Y[:25].std() / 5, rtol=CLOSE)


def test_the_parametric_bootstrap_has_the_chi_squared_quantiles():
    variance = mle.fit(normal, Y, NORMAL_START).derive(lambda p: p["sd"] ** 2)
    interval = variance.confint(method="bootstrap", sample=draw_normal, replicates=2000)
    np.testing.assert_allclose(
        interval, Y.var() * stats.chi2.ppf([0.025, 0.975], 99) / 100, rtol=0.04
    )


def test_a_conditional_sampler_keeps_the_design():
    def draw(key, p, row):
        return {"y": row["x"] @ p["coef"] + p["sd"] * jax.random.normal(key)}

    data = regression(linear, 100)
    fit = mle.fit(linear, data, linear_start())
    errors = fit.params["sd"] * np.linalg.norm(np.linalg.pinv(data["x"]), axis=1)
    np.testing.assert_allclose(
        fit.bootstrap(2000, draw).values[:, :3].std(axis=0), errors, rtol=CLOSE
    )


def test_replicates_that_run_away_are_counted_and_open_the_interval():
    fit = mle.fit(logistic, {"x": np.ones((10, 1)), "y": np.arange(10) > 0}, zeros(1))
    with pytest.warns(mle.FitWarning, match="replicates failed"):
        result = fit.bootstrap(40)
        low, high = fit.confint("coef[0]", method="bootstrap", replicates=40)
    assert result.failed == np.isinf(result.values).sum()
    assert stats.binomtest(result.failed, 40, 0.9**10).pvalue > 1e-3
    assert np.isfinite(low)
    assert high == np.inf


def test_a_sampler_that_draws_nothing_in_use_is_refused():
    fit = mle.fit(linear, regression(linear, 100), linear_start())
    with pytest.raises(mle.InputError, match="returns outcome"):
        fit.bootstrap(10, lambda key, p, row: {"outcome": jax.random.normal(key)})


def test_replicates_of_a_runaway_run_the_same_way():
    with unwarned():
        result = mle.fit(logistic, {"x": np.ones((10, 1)), "y": np.ones(10)}, zeros(1)).bootstrap(4)
    assert (result.values == np.inf).all()


def test_what_one_cluster_decides_gets_no_interval():
    data, site = regression(linear, 100), np.arange(100) // 4
    data["x"][:, 2] = site == 0
    with unwarned():
        fit = mle.fit(linear, data, linear_start(), clusters=site)
        table = fit.confint(method="bootstrap", replicates=10)
    assert table["low"].isna().tolist() == [False, False, True, False]


@pytest.mark.parametrize(
    ("y", "options"),
    [(Y[:3], {}), (Y, {"clusters": np.arange(100) % 2}), (Y[:2], {"freq_weights": [2, 2]})],
)
def test_too_few_units_are_refused(y, options):
    with unwarned():
        fit = mle.fit(normal, y, NORMAL_START, **options)
    for call in (fit.bootstrap, lambda: fit.confint(method="bootstrap")):
        with pytest.raises(mle.InputError, match="at least 10 independent"):
            call()


def test_refits_that_all_agree_give_no_interval():
    with unwarned():
        fit = mle.fit(
            lambda p, y: jstats.bernoulli.logpmf(y, p), np.ones(20), mle.bounded(0.5, 0, 1)
        )
    with pytest.raises(mle.InputError, match="profile"):
        fit.confint("params", method="bootstrap", replicates=20)


@pytest.mark.slow
def test_the_edge_of_the_support_is_refused_and_the_rest_is_not():
    def log_density(p, row):
        return jstats.uniform.logpdf(row[0], 0, p["end"]) + jstats.norm.logpdf(row[1], p["mean"])

    def draw(key, p):
        return p["end"] * jax.random.uniform(key), p["mean"] + jax.random.normal(key)

    with unwarned():
        fit = mle.fit(log_density, (abs(Y), Y), {"end": mle.positive(20.0), "mean": 0.0})
    for call in (
        fit.bootstrap,
        lambda: fit.confint("end", method="bootstrap"),
        lambda: fit.confint("end", method="bootstrap", sample=draw),
        lambda: fit.derive(lambda p: p["end"] / 2).confint(method="bootstrap"),
    ):
        with pytest.raises(mle.InputError, match="end, at the edge of the support"):
            call()
    low, high = fit.confint("mean", 0.68, method="bootstrap", replicates=200)
    assert np.isclose((high - low) / 2, Y.std() / 10, rtol=0.25)
    assert (fit.bootstrap(20, draw).values[:, 0] < abs(Y).max()).all()


def test_one_entry_without_an_interval_spares_the_others():
    fit = mle.fit(normal, Y, NORMAL_START)
    shares = fit.derive(lambda p: jstats.norm.cdf(np.array([3.0, 25.0]), p["mean"], p["sd"]))
    low, high = shares.confint(method="bootstrap", replicates=50)
    assert low[0] < stats.norm.cdf(3, Y.mean(), Y.std()) < high[0] < low[1] == high[1] == 1
    with unwarned():
        fit = mle.models.negative_binomial("k ~ 1", {"k": np.arange(60) % 2 + 3})
    with pytest.warns(mle.FitWarning, match="one value for dispersion"):
        table = fit.confint(method="bootstrap", replicates=20)
    assert table["low"].isna().tolist() == [False, True]


def panel(seed=0):
    rng, g = np.random.default_rng(seed), np.arange(120) // 10
    x, counts = rng.normal(size=120), rng.integers(3, size=120)
    y = rng.poisson(np.exp(1.5 + x / 3 + rng.normal(0, 0.3, 12)[g]))
    return {"g": g, "x": x, "y": y, "counts": counts, "school": np.arange(120) % 15}


@pytest.mark.parametrize("keywords", [{}, {"clusters": "school"}, {"freq_weights": "counts"}])
def test_absorbed_levels_are_refitted_as_dummies_are(keywords):
    frame = panel() | {"counts": panel()["counts"] + 1}
    with unwarned():
        fit = mle.models.poisson("y ~ x", frame, absorb="g", **keywords)
        refits = fit.bootstrap(5, seed=3).values[:, 0]
    codes = frame["school"] if "clusters" in keywords else np.arange(120)
    rng, design = np.random.default_rng(3), np.c_[frame["x"], np.eye(12)[frame["g"]]]
    for refit in refits:
        if "freq_weights" in keywords:
            times = rng.multinomial(total := frame["counts"].sum(), frame["counts"] / total)
        else:
            units = codes.max() + 1
            times = np.bincount(rng.integers(units, size=units), minlength=units)[codes]
        peer = sm.GLM(frame["y"], design, sm.families.Poisson(), freq_weights=times).fit()
        assert np.isclose(refit, peer.params[0], rtol=1e-6)


def test_firths_refits_add_a_half_to_each_cell_of_the_resampled_table():
    counts = np.array([9, 0, 6, 0, 5])
    table = {"x": [0, 0, 1, 1, 1], "y": [0, 1, 0, 0, 1], "n": counts}
    fit = mle.models.logistic("y ~ x", table, freq_weights="n", penalty="firth")
    rng = np.random.default_rng(1)
    for _, slope in fit.bootstrap(10, seed=1).values:
        a, c, d = rng.multinomial(20, counts[counts > 0] / 20) + 0.5
        assert np.isclose(slope, np.log(a * d / (0.5 * c)), rtol=1e-6)


def test_a_survey_of_two_units_a_stratum_keeps_its_variance():
    rng, unit = np.random.default_rng(0), np.arange(200) // 5
    y = rng.normal(size=200) + rng.normal(size=40)[unit] + unit // 2
    fit = mle.fit(lambda mean, y: -((y - mean) ** 2) / 2, y, 0.0, strata=unit // 2, clusters=unit)
    totals = y.reshape(20, 2, 5).sum(axis=2)
    error = np.linalg.norm(totals[:, 0] - totals[:, 1]) / 200
    assert np.isclose(fit.bootstrap(2000).values.std(), error, rtol=CLOSE)


def test_short_absorbed_levels_are_resampled_whole():
    rng, g = np.random.default_rng(0), np.arange(400) // 2
    frame = {"g": g, "x": rng.normal(size=400), "y": rng.normal(size=200)[g] + rng.normal(size=400)}
    fit = mle.models.linear("y ~ x", frame, absorb="g")
    # The differences within the pairs have twice the variance.
    changes = {name: np.diff(frame[name])[::2] for name in "xy"}
    peer = sm.OLS(changes["y"], changes["x"]).fit()
    sigmas = np.sqrt(peer.ssr / 2 / stats.chi2.ppf([0.975, 0.025], 199))
    found = fit.confint(method="bootstrap", replicates=200).to_numpy()
    np.testing.assert_allclose(found, [peer.conf_int()[0], sigmas], atol=0.05)


@pytest.mark.slow
def test_refits_that_split_short_levels_are_said_to_be_biased():
    frame = {"g": np.arange(60) // 2, "y": np.random.default_rng(0).normal(size=60)}
    fit = mle.models.linear("y ~ C(g)", frame)
    with pytest.warns(mle.FitWarning) as caught:
        fit.confint("sigma", method="bootstrap", replicates=200)
    assert any("one side of the estimate" in str(each.message) for each in caught)


def test_a_slope_that_one_resampled_level_decides_gets_no_interval():
    rng, g = np.random.default_rng(0), np.arange(160) // 4
    x, rare = rng.normal(size=160), rng.normal(size=160) * (g == 0)
    frame = {"g": g, "x": x, "rare": rare, "y": rng.normal(size=160)}
    fit = mle.models.linear("y ~ x + rare", frame, absorb="g")
    with pytest.warns(mle.FitWarning) as caught:
        table = fit.confint(method="bootstrap", replicates=100)
    assert any("decides coef[rare]" in str(each.message) for each in caught)
    assert table["low"].isna().tolist() == [False, True, False]


def test_counts_choose_the_units_as_repeated_rows_do():
    rng, g = np.random.default_rng(0), np.arange(100) // 5
    frame = {"g": g, "x": rng.normal(size=100), "y": rng.normal(size=100), "n": np.full(100, 10)}
    repeated = {name: column.repeat(10) for name, column in frame.items()}
    fits = [
        mle.models.linear("y ~ x", frame, absorb="g", freq_weights="n"),
        mle.models.linear("y ~ x", repeated, absorb="g"),
    ]
    assert [fit.bootstrap(2).kind for fit in fits] == ["rows", "rows"]


def test_firths_refits_go_on_without_a_cell_that_was_not_drawn():
    counts = np.array([8, 6, 4, 10, 1, 1])
    table = {"x": list("aabbcc"), "y": [0, 1] * 3, "n": counts}
    fit = mle.models.logistic("y ~ x", table, freq_weights="n", penalty="firth")
    with pytest.warns(mle.FitWarning, match="replicates failed"):
        refits = fit.bootstrap(40, seed=1).values
    rng = np.random.default_rng(1)
    drawn = np.array([rng.multinomial(30, counts / 30) for _ in refits])
    logits = np.log((drawn[:, 1::2] + 0.5) / (drawn[:, ::2] + 0.5))
    logits[drawn[:, 4:].sum(axis=1) == 0, 2] = np.nan
    assert np.isnan(logits).any()
    np.testing.assert_allclose(refits[:, 1:], logits[:, 1:] - logits[:, :1], atol=1e-6)


def test_refits_of_many_levels_are_the_logs_of_each_resamples_means(monkeypatch):
    """Some resamples lack a level, and some have only its zeros."""
    rng, level, drawn = np.random.default_rng(2), np.arange(280) % 70, []
    y = np.r_[np.ones(70, int), rng.poisson(1.0, 210)]
    fit, resampled = mle.models.poisson("y ~ 0 + C(g)", {"y": y, "g": level}), Likelihood.resampled
    monkeypatch.setattr(
        Likelihood, "resampled", lambda self, times: drawn.append(times) or resampled(self, times)
    )
    with unwarned():
        values = fit.bootstrap(12).values
    with np.errstate(all="ignore"):
        means = [np.bincount(level, y * t[None]) / np.bincount(level, t[None]) for t in drawn]
        expected = np.log(means)
    assert np.isnan(expected).any() and np.isinf(expected).any()
    np.testing.assert_allclose(values, expected, atol=1e-6)
