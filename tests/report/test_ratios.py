"""Ratios, labels and digits, and terms by name."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import mle_jax as mle
from tests.models.families import FRAME, fitted
from tests.optional import sm


def test_odds_ratios_and_the_test_of_a_term_are_statsmodels():
    fit = mle.models.logistic("flag ~ C(site) + x", FRAME)
    peer = sm.Logit.from_formula("I(flag * 1) ~ C(site) + x", FRAME).fit(disp=0)
    expected = np.exp(np.column_stack([peer.params, peer.conf_int()]))[1:]
    assert_allclose(fit.ratios()[["ratio", "low", "high"]], expected, 1e-6)
    assert_allclose(fit.derive(lambda p: jnp.exp(p["x"])).confint(), expected[2, 1:], 1e-6)
    assert_allclose(
        fit.wald_test("site").pvalue, peer.wald_test(np.eye(4)[1:3], scalar=True).pvalue, 1e-5
    )
    assert "odds ratio" in repr(fit) and f"{expected[2, 0]:.2f}" in repr(fit)


def test_a_hazard_ratio_allows_for_the_shape():
    fit = fitted("weibull")
    log = fit.derive(lambda p: -p["shape"] * p["x"])
    ends = log.value + np.array([0, -1.959964, 1.959964]) * log.stderr
    assert_allclose(fit.ratios().loc["coef[x]", ["ratio", "low", "high"]].tolist(), np.exp(ends))


def test_a_term_is_found_in_any_order_and_in_one_part():
    assert fitted("linear").wald_test("site : x").df == 2
    with pytest.warns(mle.FitWarning, match="site is part of x:site"):
        assert fitted("multinomial").wald_test("site").df == 4
    assert fitted("ordinal").names[fitted("ordinal").locate("dose")[0]] == "coef[np.log(dose)]"
    assert set(fitted("zero_inflated").ratios().kind) == {"rate", "odds"}
    with pytest.raises(mle.InputError, match=r"Write 'coef\[x\]' or 'zero\[x\]'"):
        fitted("zero_inflated").wald_test("x")


def test_a_table_has_ratios_labels_and_digits():
    fits, labels = [fitted("logistic"), fitted("poisson")], {"x": "Age <5%", "site": "Site"}
    table = mle.table(fits, ratios=True, labels=labels, digits=2)
    (_, rows, totals), (low, high) = table.grid, np.exp(fits[0].confint("x"))
    assert [row[0] for row in rows[:6:2]] == ["Age <5%", "Site: b", "Site: c"]
    assert rows[1][1].strip() == f"[{low:.2f}, {high:.2f}]"
    assert list(totals[0]) == ["ratio", "odds", "rate"]
    assert r"Age \textless{}5\%" in table.to_latex() and "Age &lt;5%" in table.to_html()
    assert mle.table(fits[0], digits=1).grid[1][2][1].strip() == f"{fits[0].values[1]:.1f}"
    with pytest.raises(mle.InputError, match="Only a formula whose"):
        mle.table(fitted("linear"), ratios=True)


def test_profiles_baselines_and_a_model_without_ratios():
    fit = mle.models.logistic("flag ~ 0 + site + x", FRAME[:40], penalty="firth")
    found, (low, high) = fit.ratios(method="profile"), np.exp(fit.confint("x", method="profile"))
    assert found.index.tolist() == ["coef[x]"]
    assert_allclose(found[["low", "high"]].iloc[0], [low, high], 1e-4)
    text = mle.table([fit, fitted("linear")], ratios="profile", digits=2).to_text()
    assert f"[{low:.2f}, {high:.2f}]" in text and "none" in text
