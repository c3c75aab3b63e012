"""An outcome of two values ties the score of its scale to that of its mean."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import mle_jax as mle
from tests.common import NORMAL_START, kinds, normal, unwarned
from tests.optional import sm

RNG = np.random.default_rng(0)
GROUP, SITE = np.arange(600) % 3, np.arange(600) // 10
Y = 1.0 * (RNG.random(600) < 0.2 + 0.2 * GROUP)
FRAME = {"y": Y, "group": GROUP, "site": SITE, "year": np.arange(600) % 25}


@pytest.mark.parametrize(("rows", "ones"), [(600, 60), (600, 1), (600, 299), (7, 2)])
@pytest.mark.parametrize("values", [(0.0, 1.0), (7e6, -3e6)])
def test_the_robust_error_of_a_share(rows, ones, values):
    y = np.where(np.arange(rows) < ones, *values)
    fit = mle.models.linear("y ~ 1", {"y": y}, cov_type="robust")
    assert_allclose(fit.stderr["coef"], stats.sem(y), rtol=1e-6)


def test_an_even_share_has_an_error_and_its_scale_none():
    y = np.arange(600) % 2
    with pytest.warns(mle.FitWarning, match="no spread in sigma"):
        fit = mle.models.linear("y ~ 1", {"y": y}, cov_type="robust")
    assert_allclose(fit.errors, [stats.sem(y), np.nan], rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "theirs"),
    [
        ({"cov_type": "robust"}, {"cov_type": "HC1"}),
        ({"clusters": "site"}, {"cov_type": "cluster", "cov_kwds": {"groups": SITE}}),
        ({"clusters": "year"}, {"cov_type": "cluster", "cov_kwds": {"groups": FRAME["year"]}}),
        ({"lags": 3}, {"cov_type": "HAC", "cov_kwds": {"maxlags": 3}}),
    ],
)
@pytest.mark.parametrize(("formula", "width"), [("y ~ 1", 1), ("y ~ C(group)", 3)])
def test_dependent_rows(formula, width, options, theirs):
    fit = mle.models.linear(formula, FRAME, **options)
    expected = sm.OLS(Y, np.c_[np.ones(600), GROUP == 1, GROUP == 2][:, :width]).fit(**theirs)
    assert_allclose(fit.stderr["coef"], expected.bse, rtol=1e-5)
    assert np.isfinite(fit.confint()).all(axis=None)


def test_two_way_clusters():
    fit = mle.models.linear("y ~ 1", FRAME, clusters=["site", "year"])
    ways = {"groups": np.c_[SITE, FRAME["year"]]}
    expected = sm.OLS(Y, np.ones(600)).fit(cov_type="cluster", cov_kwds=ways)
    assert_allclose(fit.stderr["coef"], expected.bse, rtol=1e-5)


def test_groups_of_one_variance():
    y = 1.0 * ((np.arange(600) % 10 < 3) == (SITE < 30))
    fit = mle.models.linear("y ~ I(site < 30)", FRAME | {"y": y}, cov_type="robust")
    assert_allclose(fit.stderr["coef"] ** 2, np.array([1, 2]) * 0.21 / 299, rtol=1e-6)


def test_the_survey_error_of_a_share():
    weights = 1.0 + SITE % 7
    fit = mle.models.linear("y ~ 1", FRAME, sampling_weights=weights, strata="group")
    influences = (weights * (Y - np.average(Y, weights=weights)) / weights.sum()).reshape(-1, 3)
    assert_allclose(fit.stderr["coef"] ** 2, 200 * influences.var(axis=0, ddof=1).sum(), rtol=1e-6)


def test_a_density_of_your_own_in_many_fits():
    fits = mle.fit_many(normal, Y, NORMAL_START, by=GROUP, cov_type="robust")
    shares = Y.reshape(-1, 3).mean(axis=0)
    expected = np.c_[np.sqrt(shares * (1 - shares)), abs(shares - 0.5)] / np.sqrt(200)
    assert_allclose(fits.errors, expected, rtol=1e-5)


@pytest.mark.parametrize("size", [1, 4])
def test_a_level_of_few_tied_rows_is_still_named(size):
    is_rare = np.isin(np.arange(600), np.flatnonzero(Y)[:size])
    with unwarned():
        fit = mle.models.linear("y ~ rare", {"y": Y, "rare": 1.0 * is_rare}, cov_type="robust")
    assert kinds(fit) == {"few_clusters": ("coef[rare]",)}


def test_outer_products_that_have_no_inverse():
    with pytest.warns(mle.FitWarning, match="no inverse"):
        assert np.isnan(mle.fit(normal, Y, NORMAL_START, cov_type="opg").errors).all()
