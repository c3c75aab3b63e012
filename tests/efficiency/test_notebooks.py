"""The claims that the notebooks make.

Those about the median, the uniform, a truth outside the family and a singular information are in
the tests of studies and of regularity.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import random
from jax.scipy.stats import norm
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import mle_jax as mle
from mle_jax.efficiency import empirical_kl_divergence, study
from tests.efficiency import models
from tests.efficiency.models import NORMAL, QUICK

pytestmark = pytest.mark.slow

START = {"loc": 0.0, "scale": mle.positive(1.0)}
DATA = np.random.default_rng(0).normal(3.0, 2.0, 1000)


def test_a_first_fit_is_the_same_on_a_chosen_device():
    for devices in (None, jax.devices()[-1:]):
        fit = mle.fit(NORMAL[0], DATA, START, devices=devices)
        assert_allclose(fit.values, [DATA.mean(), DATA.std()], rtol=1e-8)
        assert_allclose(fit.errors, DATA.std() / np.sqrt([1000, 2000]), rtol=1e-4)


def test_a_product_underflows_where_the_log_likelihood_is_exact():
    fit = mle.fit(NORMAL[0], DATA, START)
    assert np.prod(np.exp(fit.log_density(DATA))) == 0
    assert fit.loglik == pytest.approx(-500 * np.log(2 * np.pi * np.e * DATA.var()))


def test_likelihood_cross_entropy_and_kl_have_one_optimum():
    counts = np.random.default_rng(0).poisson(3.0, 100)
    outcomes, times = np.unique(counts, return_counts=True)
    shares = times / 100
    fit = mle.fit(models.POISSON[0], counts, mle.positive(1.0))

    def cross_entropy(rate):
        return -stats.poisson.logpmf(counts, rate).mean()

    def kl(rate):
        return special.rel_entr(shares, stats.poisson.pmf(outcomes, rate)).sum()

    least = {cross_entropy: fit.cross_entropy(counts), kl: empirical_kl_divergence(counts, fit)}
    for loss, value in least.items():
        best = optimize.minimize_scalar(loss, (1, 5))
        assert (best.x, best.fun) == pytest.approx((fit.params, value))


def test_kl_stops_at_zero_and_a_continuous_loss_has_no_floor():
    outcomes = np.repeat([0, 1, 2], [5, 10, 25])
    saturated = mle.fit(models.CATEGORICAL[0], outcomes, mle.simplex(np.ones(3) / 3))
    assert empirical_kl_divergence(outcomes, saturated) == pytest.approx(0, abs=1e-12)
    loss = mle.fit(NORMAL[0], 1e-6 * DATA, START).cross_entropy(1e-6 * DATA)
    assert loss == pytest.approx(stats.norm.entropy(scale=DATA.std()) + np.log(1e-6))
    assert loss < -10


@pytest.mark.parametrize(
    ("predict", "truth"),
    [
        (lambda w, x, xp: w[0] + w[1] * x, [1.0, 2.0]),
        (lambda w, x, xp: xp.tanh(x[..., None] * w[:2] + w[2:4]) @ w[4:], [2, 3, -3, 3, 1, -1.0]),
    ],
    ids=["line", "network"],
)
def test_gaussian_likelihood_is_least_squares(predict, truth):
    rng, truth = np.random.default_rng(0), np.array(truth)
    x = rng.uniform(-3, 3, 200)
    y = predict(truth, x, np) + rng.normal(0, 0.2, 200)
    fit = mle.fit(
        lambda p, row: norm.logpdf(row[1], predict(p["w"], row[0], jnp), p["scale"]),
        (x, y),
        {"w": 0.8 * truth, "scale": mle.positive(1.0)},
    )
    squares = optimize.least_squares(lambda w: predict(w, x, np) - y, 0.8 * truth, ftol=1e-14)
    assert_allclose(fit.params["w"], squares.x, rtol=1e-5)
    assert fit.params["scale"] ** 2 == pytest.approx(np.mean(squares.fun**2))


def test_only_the_sum_of_redundant_parameters_is_consistent():
    ends = []
    for a in (-5.0, 5.0):
        with pytest.warns(mle.FitWarning, match="unidentified"):
            fit = mle.fit(models.REDUNDANT[0], DATA, {"a": a, "b": 0.0, "scale": mle.positive(1.0)})
        assert fit.params["a"] + fit.params["b"] == pytest.approx(DATA.mean())
        ends.append(fit.params["a"])
    assert abs(ends[1] - ends[0]) > 1


def test_mle_is_consistent_and_moments_fall_short_of_the_bound():
    params = {"shape": mle.positive(2.0), "scale": mle.positive(3.0)}
    estimators = {"moments": lambda x: {"shape": x.mean() ** 2 / x.var()}}
    frame = study(*models.GAMMA, params, [500], 400, estimators, **QUICK).to_frame()
    likelihood, moments = (frame.iloc[k] for k in (0, 2))
    assert abs(likelihood.mse - 2 / (2 * special.polygamma(1, 2) - 1) / 500) < 4 * likelihood.mse_se
    assert abs(moments.mse - 2 * 2 * 3 / 500) < 4 * moments.mse_se
    assert moments.efficiency < 0.75 * likelihood.efficiency


def test_shrinkage_beats_the_mle_and_the_bound_only_at_small_n():
    def james_stein(x):
        mean = x.mean(axis=0)
        return mean * (1 - 8 / (len(x) * mean @ mean))

    frame = study(
        lambda mean, x: -jnp.sum((x - mean) ** 2) / 2,
        lambda key, mean: mean + random.normal(key, (10,)),
        np.full(10, 0.4),
        [2, 128],
        200,
        {"shrunk": james_stein},
        **QUICK,
    ).to_frame()
    total = frame.groupby(["estimator", "n"])[["mse", "bound"]].sum()
    # The risk is (10 - 64 E[1 / χ²]) / n, where χ² has 10 degrees and noncentrality 1.6 n.
    exact = (10 - 64 * stats.ncx2.expect(lambda x: 1 / x, (10, 1.6 * 2))) / 2
    assert total.mse["shrunk", 2] == pytest.approx(exact, rel=0.2)
    assert total.mse["shrunk", 2] < 0.6 * min(total.mse["mle", 2], total.bound["mle", 2])
    assert total.mse["shrunk", 128] == pytest.approx(total.mse["mle", 128], rel=0.08)
