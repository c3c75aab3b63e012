import dataclasses
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats as jstats
from scipy import special, stats

import mle_jax as mle
from mle_jax.parameters import Parameters
from mle_jax.runtime import Placement
from tests.common import (
    NORMAL_START,
    SHAPE_SCALE,
    assert_is_normal_fit,
    gamma,
    logistic,
    normal,
    regression,
    sample,
    unwarned,
    zeros,
)
from tests.optional import figure, sm

Y = sample()


def test_a_gamma_fit_and_its_record():
    y = np.random.default_rng(0).gamma(2, 3, 200)
    fit = mle.fit(jax.jit(gamma), y, SHAPE_SCALE)
    shape, _, scale = stats.gamma.fit(y, floc=0)
    information = 200 * np.array(
        [[special.polygamma(1, shape), 1 / scale], [1 / scale, shape / scale**2]]
    )
    logs = stats.gamma.logpdf(y, shape, scale=scale)
    assert list(fit.params) == list(fit.stderr) == list(fit.names) == ["shape", "scale"]
    np.testing.assert_allclose(fit.values, [shape, scale], rtol=1e-8)
    np.testing.assert_allclose(fit.cov, np.linalg.inv(information), rtol=1e-7)
    np.testing.assert_allclose(fit.log_density(y), logs, rtol=1e-7)
    assert np.isclose(fit.cross_entropy(y[:9]), -logs[:9].mean())
    np.testing.assert_allclose([fit.aic, fit.bic], np.array([4, 2 * np.log(200)]) - 2 * logs.sum())
    assert (np.diff(fit.history) > -1e-9).all()
    assert np.isclose(fit.history[-1], logs.sum())
    assert "shape" in str(fit)
    assert "<table" in fit._repr_html_()
    with pytest.raises(dataclasses.FrozenInstanceError):
        fit.loglik = 0
    with pytest.raises(ValueError, match="read-only"):
        fit.cov[0, 0] = 0


def test_the_table_and_intervals_match_statsmodels():
    data = regression(logistic)
    fit = mle.fit(logistic, data, zeros(), labels={"coef": ["one", "age", "dose"]})
    expected = sm.Logit(data["y"], data["x"]).fit(disp=0)
    table = np.c_[
        expected.params, expected.bse, expected.tvalues, expected.pvalues, expected.conf_int()
    ]
    np.testing.assert_allclose(fit.to_frame(), table, rtol=1e-6)
    np.testing.assert_allclose(fit.confint("coef[age]", 0.8), expected.conf_int(0.2)[1], rtol=1e-6)
    np.testing.assert_allclose(fit.confint("coef"), expected.conf_int().T, rtol=1e-6)
    odds = fit.derive(lambda p: {"odds": jnp.exp(p["coef"])})
    np.testing.assert_allclose(
        odds.stderr["odds"], np.exp(expected.params) * expected.bse, rtol=1e-6
    )


def test_ordered_and_fixed_parameters():
    counts = np.array([20, 50, 30])

    def log_density(p, level):
        return jnp.log(
            jnp.diff(jstats.norm.cdf(p["cuts"], p["centre"]), prepend=0, append=1)[level]
        )

    init = {"cuts": mle.ordered([0.0, 1.0]), "centre": mle.fixed(2.0)}
    fit = mle.fit(log_density, np.arange(3), init, freq_weights=counts)
    below = np.array([0.2, 0.7])
    errors = np.sqrt(below * (1 - below) / 100) / stats.norm.pdf(stats.norm.ppf(below))
    np.testing.assert_allclose(fit.values, [*stats.norm.ppf(below, 2), 2])
    np.testing.assert_allclose(fit.errors, [*errors, 0])
    assert (fit.n_free, fit.confint("centre")) == (2, (2, 2))


def test_a_model_with_nothing_free():
    fit = mle.fit(normal, Y, {"mean": mle.fixed(3), "sd": mle.fixed(2)})
    assert np.isclose(fit.loglik, stats.norm.logpdf(Y, 3, 2).sum())
    assert np.isclose(mle.lr_test(fit, mle.fit(normal, Y, NORMAL_START)).df, 2)


@pytest.mark.parametrize("rows", [100, 120_000])
def test_a_float32_search_ends_in_float64(rows):
    # float32 cannot resolve this spread.
    y = 1e4 + 1e-4 * sample(rows)
    for data in (sample(rows), y):
        assert_is_normal_fit(mle.fit(normal, data, NORMAL_START, dtype="float32"), data, rtol=1e-6)


def test_a_device_without_float64_searches_in_float32(monkeypatch):
    seen = set()
    monkeypatch.setattr(Placement, "has_float64", False)
    fit = mle.fit(lambda p, y: seen.add(y.dtype.name) or normal(p, y), Y, NORMAL_START)
    assert seen == {"float32", "float64"}
    assert_is_normal_fit(fit, Y)


def test_devices():
    y = sample(120_000)
    for devices in ("cpu", jax.devices()[-1:], jax.devices()[0]):
        assert_is_normal_fit(mle.fit(normal, y, NORMAL_START, devices=devices), y)
    for devices in ("tpu" if jax.default_backend() != "tpu" else "gpu", "abacus", [], [0]):
        with pytest.raises(mle.InputError, match="devices"):
            mle.fit(normal, y, NORMAL_START, devices=devices)


def test_progress_shows_only_when_asked_or_watched(capsys):
    mle.fit(normal, Y, NORMAL_START)
    assert not capsys.readouterr().err
    mle.fit(normal, Y, NORMAL_START, progress=True)
    assert "steps" in capsys.readouterr().err


def test_ctrl_c_hands_back_the_best_point():
    passes = []

    def chunks():
        passes.append(None)
        if len(passes) == 10:
            raise KeyboardInterrupt
        return [Y]

    with pytest.raises(KeyboardInterrupt) as caught:
        mle.fit(normal, mle.stream(chunks), NORMAL_START)
    best = caught.value.params
    assert stats.norm.logpdf(Y, best["mean"], best["sd"]).sum() > stats.norm.logpdf(Y).sum()
    assert_is_normal_fit(mle.fit(normal, Y, caught.value.init), Y)


def test_changed_data_is_noticed():
    y = Y.copy()
    fit = mle.fit(normal, y, NORMAL_START)
    y[99] += 0.01
    for method in ("profile", "bootstrap"):
        with pytest.raises(mle.InputError, match="changed"):
            fit.confint(method=method)


def test_a_loaded_or_pickled_fit_keeps_the_record_and_says_what_it_lacks(tmp_path):
    fit = mle.fit(normal, Y, NORMAL_START)
    fit.save(tmp_path / "fit.json")
    for other in (mle.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        assert str(other) == str(fit)
        assert other.confint("sd") == fit.confint("sd")
        assert np.isclose(other.derive(lambda p: p["sd"] ** 2).stderr, Y.var() * (2 / 100) ** 0.5)
        with pytest.raises(mle.InputError, match="function and the data"):
            other.confint(method="profile")


def test_the_density_plot_draws_the_fit():
    ax = mle.fit(normal, Y, NORMAL_START).plot_density(ax=figure.Figure().subplots())
    grid, density = ax.lines[0].get_data()
    np.testing.assert_allclose(density, stats.norm.pdf(grid, Y.mean(), Y.std()), rtol=1e-6)


@pytest.mark.parametrize("role", ["freq_weights", "sampling_weights"])
def test_cross_entropy_uses_the_weights_that_the_fit_named(role):
    table = {"k": np.arange(5), "w": np.array([447, 132, 42, 21, 5])}
    losses = -stats.poisson.logpmf(table["k"], np.average(table["k"], weights=table["w"]))
    with unwarned():
        own = mle.fit(
            lambda p, r: jstats.poisson.logpmf(r["k"], p), table, mle.positive(1), **{role: "w"}
        )
        formula = mle.models.poisson("k ~ 1", table, **{role: "w"})
    for fit in (own, formula):
        assert np.isclose(fit.cross_entropy(table), np.average(losses, weights=table["w"]))
        assert np.isclose(fit.cross_entropy({"k": table["k"]}), losses.mean())
        assert np.isclose(fit.cross_entropy(table, np.ones(5)), losses.mean())
    shares = table["w"] / 647
    assert np.isclose(own.cross_entropy(mle.stream(lambda: [table])), shares @ losses)
    divergence = mle.efficiency.empirical_kl_divergence(table, own)
    assert np.isclose(divergence, shares @ (np.log(shares) + losses))


def test_weights_must_say_which_kind_they_are():
    y, ones = sample(), np.ones(100)
    for call in (
        lambda: mle.fit(normal, y, NORMAL_START, weights=ones),
        lambda: mle.fit_many(normal, y[None], NORMAL_START, weights=ones[None]),
        lambda: mle.models.linear("y ~ 1", {"y": y, "w": ones}, weights="w"),
    ):
        with pytest.raises(mle.InputError, match=r"freq_weights=.*sampling_weights="):
            call()


def test_an_interruption_survives_pickling():
    copy = pickle.loads(
        pickle.dumps(mle.Interrupted(Parameters(NORMAL_START), np.array([3.0, 0.0])))
    )
    assert copy.params == {"mean": 3.0, "sd": 1.0}
    assert_is_normal_fit(mle.fit(normal, sample(), copy.init), sample())


def test_a_sign_that_matters_only_near_the_maximum_is_kept():
    """The extra zeros are so rare that, a little way off, their slope makes no difference."""
    rng = np.random.default_rng(0)
    for _ in range(438):
        x = rng.normal(size=250)
        y = rng.poisson(np.exp(0.5 + 0.3 * x))
    fit = mle.models.zero_inflated("y ~ x | x", {"x": x, "y": y})
    design = np.c_[np.ones(250), x]
    peer = sm.ZeroInflatedPoisson(y, design, design)
    assert np.isclose(fit.loglik, peer.loglike(fit.values[[2, 3, 0, 1]]), rtol=1e-10)


def test_new_rows_may_have_another_rule_for_missing_values():
    y = np.array([1.0, np.nan, 4.0])
    formula = mle.models.linear("y ~ 1", {"y": Y})
    for fit, data in ((mle.fit(normal, Y, NORMAL_START), y), (formula, {"y": y})):
        expected = -((y - Y.mean()) ** 2 / Y.var() + np.log(2 * np.pi * Y.var())) / 2
        np.testing.assert_allclose(fit.log_density(data, missing="drop"), expected)
        assert np.isclose(fit.cross_entropy(data, missing="drop"), -np.nanmean(expected))


def test_a_short_stream_is_not_read_for_every_pass(monkeypatch):
    monkeypatch.undo()
    reads = []
    fit = mle.fit(normal, mle.stream(lambda: reads.append(None) or [Y[:7], Y[7:]]), NORMAL_START)
    assert_is_normal_fit(fit, Y)
    assert len(reads) <= 3 < fit.passes
