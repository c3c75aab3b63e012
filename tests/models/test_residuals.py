"""Quantile residuals, against SciPy's distributions and the normal that they should follow."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from mle_jax import models
from tests.models.families import FRAME, MODELS, draw, fitted
from tests.optional import figure


@pytest.mark.parametrize("name", MODELS)
def test_those_of_the_true_family_are_normal(name):
    found = fitted(name).residuals(seed=1)
    assert stats.kstest(found, "norm").pvalue > 0.01
    assert abs(np.corrcoef(found, FRAME.x)[0, 1]) < 0.07
    assert_allclose(fitted(name).residuals(FRAME, seed=1), found)


def test_those_of_a_wrong_family_are_not():
    assert stats.kstest(models.poisson("spread ~ x", FRAME).residuals(), "norm").pvalue < 1e-9


def test_a_count_lies_within_its_step():
    fit, frame = fitted("negative_binomial"), draw(200, 1)
    size = 1 / fit.params["dispersion"]
    peer = stats.nbinom(size, size / (size + fit.predict(frame)))
    shares = stats.norm.cdf(fit.residuals(frame))
    assert ((peer.cdf(frame.spread - 1) < shares) & (shares < peer.cdf(frame.spread))).all()


def test_a_far_outlier_keeps_its_size_and_a_dropped_row_its_place():
    frame = FRAME.assign(y=np.r_[np.nan, 1e6, FRAME.y[2:]]).set_axis(FRAME.index + 7)
    fit = models.linear("y ~ I(x - x.mean())", frame, missing="drop")
    gaps = frame.y - fit.params["coef"][0] - fit.params["coef"][1] * (frame.x - frame.x[1:].mean())
    assert_allclose(fit.residuals(), gaps / fit.params["sigma"], atol=1e-9)
    assert fit.residuals().index.equals(frame.index)


@pytest.mark.parametrize("keywords", [{"formula": "y ~ x + (1 | site)"}, {"absorb": "site"}])
def test_levels_are_at_their_effects(keywords):
    fit = models.linear(**{"formula": "y ~ x"} | keywords, frame=FRAME)
    assert_allclose(
        fit.residuals(), (FRAME.y - fit.predict(FRAME)) / fit.params["sigma"], atol=1e-9
    )


def test_the_rootogram_hangs_the_counts_from_their_expected_frequencies():
    table = FRAME.groupby("spread").size().rename("w").reset_index()
    fit = models.poisson("spread ~ 1", table, freq_weights="w")
    ax = fit.plot_diagnostics(axes=figure.Figure().subplots(1, 3))[2]
    counts, roots = ax.lines[0].get_data()
    expected = 1500 * stats.poisson.pmf(counts, FRAME.spread.mean())
    assert_allclose(roots[:-1] ** 2, expected[:-1], 1e-6)
    assert_allclose([bar.get_height() ** 2 for bar in ax.patches[:5]], table.w[:5])


def test_the_draws_are_not_those_of_simulated_data():
    rng = np.random.default_rng(0)
    frame = {"x": rng.random(900), "y": rng.random(900) < 0.5}
    assert abs(np.corrcoef(models.logistic("y ~ x", frame).residuals(), frame["x"])[0, 1]) < 0.1
