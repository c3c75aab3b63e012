"""Weights that subtract a background, against the closed forms of weighted means."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import mle_jax as mle
from tests.common import NORMAL_START, kinds, normal, unwarned


def events(signal=600, background=100, seed=0):
    """A peak on a flat background, and a sideband of twice the size that subtracts it."""
    rng = np.random.default_rng(seed)
    y = np.r_[rng.normal(3, 2, signal), rng.uniform(0, 8, 3 * background)]
    weights = np.r_[np.ones(signal + background), np.full(2 * background, -0.5)]
    order = rng.permutation(len(y))
    return y[order], weights[order]


def moments(y, weights):
    """The weighted mean and sd, and each row's influence on them."""
    shares = weights / weights.sum()
    sd = np.sqrt(shares @ (gaps := y - shares @ y) ** 2)
    return np.array([shares @ y, sd]), shares * [gaps, (gaps**2 - sd**2) / (2 * sd)]


def assert_has_moments(fit, y, weights):
    values, influences = moments(y, weights)
    assert not fit.problems
    assert_allclose(fit.values, values, rtol=1e-6)
    assert_allclose(fit.errors, np.linalg.norm(influences, axis=1), rtol=1e-3)


def of_row(params, row):
    return normal(params, row["y"])


Y, WEIGHTS = events()
FRAME = pd.DataFrame({"y": Y, "w": WEIGHTS, "x": np.arange(900) % 2, "site": np.arange(900) % 60})


def test_the_sandwich_and_what_follows_from_it(tmp_path):
    fit = mle.fit(of_row, FRAME, NORMAL_START, signed_weights="w")
    assert_has_moments(fit, Y, WEIGHTS)
    assert (fit.n, fit.cov_type) == (900, "robust")
    logs = stats.norm.logpdf(Y, *fit.values)
    assert_allclose(
        [fit.loglik, fit.cross_entropy(FRAME)], WEIGHTS @ logs * np.array([1, -1 / 600])
    )
    assert_allclose(fit.scores()["influence"].T, moments(Y, WEIGHTS)[1], atol=1e-7)
    assert_allclose(fit.confint(method="profile"), fit.confint(), atol=0.2 * fit.errors.min())
    assert_allclose(fit.bootstrap(400).values.std(axis=0), fit.errors, rtol=0.15)
    fit.save(tmp_path / "fit.json")
    assert np.isnan(mle.load(tmp_path / "fit.json").aic)

    bars = fit.plot_density().patches
    edges = [*(bar.get_x() for bar in bars), bars[-1].get_x() + bars[-1].get_width()]
    edges = np.array(edges) + np.r_[-1e-9, np.zeros(len(bars) - 1), 1e-9]
    areas = [bar.get_height() * bar.get_width() for bar in bars]
    assert_allclose(areas, np.histogram(Y, edges, weights=WEIGHTS)[0] / 600, atol=1e-9)


def test_clusters_streams_and_many_fits():
    fit = mle.fit(of_row, FRAME, NORMAL_START, signed_weights="w", clusters="site")
    sums = moments(Y, WEIGHTS)[1].reshape(2, -1, 60).sum(axis=1)
    assert_allclose(fit.cov, sums @ sums.T * 60 / 59, rtol=1e-4)

    # The first chunk has negative weights alone.
    chunks = mle.stream(lambda: (part for _, part in FRAME.groupby("w")))
    assert_has_moments(mle.fit(of_row, chunks, NORMAL_START, signed_weights="w"), Y, WEIGHTS)

    fits = mle.fit_many(of_row, FRAME, NORMAL_START, by="x", signed_weights="w")
    for key in (0, 1):
        assert_has_moments(fits[key], Y[key::2], WEIGHTS[key::2])
        assert_allclose(fits.errors[key], fits[key].errors, rtol=1e-6)


@pytest.mark.slow
def test_an_extended_fit_counts_the_signal():
    fit = mle.fit(
        lambda p, y: normal(p, y) + jnp.log(p["yield"]),
        Y,
        NORMAL_START | {"yield": mle.positive(10.0)},
        expected_count=lambda p: p["yield"],
        signed_weights=WEIGHTS,
    )
    assert_allclose([fit.params["yield"], fit.stderr["yield"]], [600, 750**0.5], rtol=1e-5)


@pytest.mark.slow
def test_subsamples_may_have_no_weight_left():
    """The background cancels row by row, and leaves a thousandth of the rows."""
    rng = np.random.default_rng(0)
    signal, background = rng.normal(3, 2, 400), rng.normal(3, 1, 200_000)
    y = np.r_[signal, background, background]
    weights = np.r_[np.ones(200_400), -np.ones(200_000)]
    for seed in range(2):
        with pytest.warns(mle.FitWarning, match="weights nearly cancel"):
            fit = mle.fit(normal, y, NORMAL_START, signed_weights=weights, seed=seed)
        assert_allclose(fit.values, [signal.mean(), signal.std()], rtol=1e-6)


def test_a_formula(tmp_path):
    fit = mle.models.linear("y ~ x", FRAME, signed_weights="w")
    x = np.c_[np.ones(900), FRAME.x]
    solver = np.linalg.solve(x.T * WEIGHTS @ x, x.T * WEIGHTS)
    influences = solver * (Y - x @ solver @ Y)
    assert_allclose(fit.params["coef"], solver @ Y, rtol=1e-6)
    assert_allclose(fit.cov[:2, :2], influences @ influences.T * 900 / 898, rtol=1e-4)
    logs = stats.norm.logpdf(Y, x @ solver @ Y, fit.params["sigma"])
    assert_allclose(fit.cross_entropy(FRAME), -WEIGHTS @ logs / 600)

    curved = mle.models.linear("y ~ I(site**2)", FRAME, signed_weights="w")
    slope = 2 * curved.values[1] * np.average(FRAME.site, weights=WEIGHTS)
    curved.save(tmp_path / "fit.json")
    effects = mle.load(tmp_path / "fit.json").marginal_effects(frame=FRAME)
    assert_allclose(effects.estimate, slope, rtol=1e-5)
    for call in (
        lambda: fit.marginal_effects(by="w"),
        lambda: mle.models.linear("y ~ C(w)", FRAME, signed_weights="w"),
        lambda: fit.cross_entropy(FRAME[FRAME.w < 0]),
    ):
        with pytest.raises(mle.InputError, match="add up to 0 or less"):
            call()
    with pytest.raises(mle.InputError, match="negative weight"):
        fit.plot_diagnostics()


def test_a_negative_variance_has_no_maximum():
    weights = np.where(abs(Y - 3) > 3, -1.0, 1.0)
    with unwarned():
        fit = mle.fit(normal, Y, NORMAL_START, signed_weights=weights)
    assert list(kinds(fit)) == ["no_maximum"]
    assert "signed weights" in fit.problems[0].message


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"sampling_weights": "w"}, "negative in rows .* use signed_weights"),
        ({"signed_weights": -WEIGHTS}, "add up to 0 or less"),
        ({"signed_weights": np.tile([0.1, 0.2, -0.3], 300)}, "add up to 0 or less"),
        ({"signed_weights": WEIGHTS * np.inf}, "infinite"),
        ({"signed_weights": "w", "sampling_weights": "site"}, "not both"),
        ({"signed_weights": "w", "cov_type": "observed"}, "not valid with signed_weights"),
    ],
)
def test_bad_weights(options, words):
    with pytest.raises(mle.InputError, match=words):
        mle.fit(of_row, FRAME, NORMAL_START, **options)


def test_each_term_and_data_set_needs_a_total():
    parts = {str(w): mle.term(of_row, rows, signed_weights="w") for w, rows in FRAME.groupby("w")}
    with pytest.raises(mle.InputError, match=r"In term '-0\.5': signed_weights add up"):
        mle.fit_joint(parts, NORMAL_START)
    with pytest.raises(mle.InputError, match=r"0 or less in data set -0\.5,"):
        mle.fit_many(of_row, FRAME, NORMAL_START, by="w", signed_weights="w")


@pytest.mark.parametrize(
    ("formula", "options"),
    [("x ~ y", {"absorb": "y2"}), ("x ~ y", {"penalty": "firth"}), ("x ~ y + (1 | site)", {})],
)
def test_routes_that_need_positive_weights(formula, options):
    with pytest.raises(mle.InputError, match="signed_weights"):
        mle.models.logistic(
            formula, FRAME.assign(y2=FRAME.site // 6), signed_weights="w", **options
        )


def test_a_level_of_a_lookup_needs_a_positive_total():
    level = np.arange(120) % 40
    data = {"level": level, "y": np.cos(np.arange(120)), "w": np.where(level == 7, -1.0, 1.0)}
    with pytest.raises(mle.InputError, match=r"0 or less in the rows of params\[7\], so"):
        mle.fit(
            lambda p, r: -((r["y"] - p[r["level"]]) ** 2), data, np.zeros(40), signed_weights="w"
        )
