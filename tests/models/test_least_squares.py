"""The linear model follows the conventions of least squares."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import mle_jax as mle
from mle_jax.models import linear
from tests.common import unwarned

RNG = np.random.default_rng(0)
PANEL = pd.DataFrame(RNG.normal(size=(60, 3)), columns=list("xzy")).assign(unit=np.arange(60) // 2)
FEW = PANEL[:9]


@pytest.mark.parametrize(
    ("frame", "formula", "ours", "theirs"),
    [
        (FEW, "y ~ x + z", {}, {}),
        (PANEL, "y ~ x + z + C(unit)", {}, {}),
        (FEW, "y ~ x + z", {"cov_type": "robust"}, {"cov_type": "HC1"}),
        (
            PANEL,
            "y ~ x + z",
            {"clusters": "unit"},
            {"cov_type": "cluster", "cov_kwds": {"groups": PANEL.unit}},
        ),
    ],
)
def test_errors_intervals_and_tests(frame, formula, ours, theirs, tmp_path):
    fit = linear(formula, frame, small_sample=not ours, **ours)
    peer = smf.ols(formula, frame).fit(use_t=True, **theirs)
    expected = [peer.bse["x"], peer.pvalues["x"], *peer.conf_int().loc["x"]]
    total, joint = peer.t_test("x + z"), peer.f_test("x = 0, z = 0")
    fit.save(tmp_path / "fit.json")
    for each in (fit, mle.load(tmp_path / "fit.json")):
        found = each.to_frame().loc["coef[x]", ["stderr", "pvalue", "low", "high"]]
        assert_allclose(found, expected, rtol=1e-6)
        derived = each.derive(lambda p: jnp.exp(p["coef"][1] + p["coef"][2]))
        assert_allclose(derived.confint(), np.exp(total.conf_int()[0]), rtol=1e-6)
        test = each.wald_test(["coef[x]", "coef[z]"])
        assert_allclose([test.statistic, test.pvalue], [joint.fvalue, joint.pvalue], rtol=1e-6)
    assert_allclose(fit.confint("coef[x]", method="profile"), expected[2:], rtol=1e-4)
    band = peer.t_test(peer.model.exog).conf_int()
    assert_allclose(fit.predict(frame, 0.95)[["low", "high"]], band, rtol=1e-6)
    assert_allclose([fit.params["sigma"], fit.loglik], [np.sqrt(peer.ssr / len(frame)), peer.llf])


def test_the_likelihood_ratio_is_an_f_test():
    formulas = ("y ~ 1", "y ~ x + z")
    test = mle.lr_test(*(linear(formula, FEW) for formula in formulas))
    assert_allclose(test.pvalue, smf.ols(formulas[1], FEW).fit().f_pvalue)


def test_the_interval_of_sigma_is_near_the_exact_one_on_a_panel():
    formula = "y ~ x + z + C(unit)"
    fit, squares = linear(formula, PANEL), smf.ols(formula, PANEL).fit().ssr
    exact = np.sqrt(squares / stats.chi2.ppf([0.975, 0.025], 28))
    for method in ("wald", "profile"):
        assert_allclose(fit.confint("sigma", method=method), exact, rtol=0.05)
    assert_allclose(fit.derive(lambda p: p["sigma"]).confint(), fit.confint("sigma"))
    unbiased = np.sqrt(squares / 28)
    for hypothesis in ({"sigma": 2 * unbiased}, lambda p: p["sigma"] - 2 * unbiased):
        assert_allclose(fit.wald_test(hypothesis).statistic, 2 * 28, rtol=1e-6)


def test_counts_redundant_terms_and_fixed_coefficients():
    counts = np.arange(9) % 3 + 1
    peer = smf.ols("y ~ x", FEW.loc[FEW.index.repeat(counts)]).fit()
    assert_allclose(linear("y ~ x", FEW, freq_weights=counts).errors[:2], peer.bse, rtol=1e-6)
    with unwarned():
        fit = linear("y ~ x + z + I(2 * z)", FEW)
    assert_allclose(fit.errors[1], smf.ols("y ~ x + z", FEW).fit().bse["x"], rtol=1e-5)
    assert linear("y ~ x", FEW, init={"coef": mle.fixed([0, 1])}).df_resid == 9
