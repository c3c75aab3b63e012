"""Amounts and shares, against statsmodels' GLM."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import mle_jax as mle
from mle_jax import models
from tests.common import unwarned
from tests.optional import sm

RNG = np.random.default_rng(0)
X, FIRM = RNG.normal(size=900), np.arange(900) % 60
MEANS = special.expit(X / 2 - 0.5)
FRAME = pd.DataFrame(
    {
        "x": X,
        "firm": FIRM,
        "amount": np.exp(X / 2) * RNG.gamma(0.5, 2, 900) * (RNG.random(900) < 0.8) * (FIRM > 0),
        "share": RNG.beta(2 * MEANS, 2 - 2 * MEANS).round(2) * (FIRM > 0),
    }
)
FRAME.loc[FIRM == 1, "share"] = 0.25
DESIGN = np.c_[np.ones(900), X]
CASES = [
    (models.poisson, "amount", sm.families.Poisson()),
    (models.logistic, "share", sm.families.Binomial()),
    pytest.param(
        models.probit,
        "share",
        sm.families.Binomial(sm.families.links.Probit()),
        marks=pytest.mark.slow,
    ),
]


@pytest.mark.parametrize(("model", "name", "family"), CASES)
def test_estimates_errors_and_effects(model, name, family):
    theirs = sm.GLM(FRAME[name].to_numpy(), DESIGN, family)
    expected = theirs.fit(method="newton", cov_type="HC0", tol=1e-13)
    fit = model(f"{name} ~ x", FRAME, cov_type="robust")
    assert_allclose(fit.values, expected.params, rtol=1e-6)
    assert_allclose(fit.errors, expected.bse, rtol=1e-5)
    assert_allclose(fit.predict(FRAME), expected.fittedvalues, rtol=1e-6)
    slopes = family.link.inverse_deriv(DESIGN @ expected.params) * expected.params[1]
    assert_allclose(fit.marginal_effects().estimate, slopes.mean(), rtol=1e-5)
    assert "pseudo-likelihood" in repr(fit)
    assert "AIC =" not in repr(fit)

    clusters = {"groups": FIRM, "use_correction": False}
    expected = theirs.fit(method="newton", cov_type="cluster", cov_kwds=clusters, tol=1e-13)
    fit = model(f"{name} ~ x", FRAME, clusters="firm")
    assert_allclose(fit.cov, expected.cov_params() * 60 / 59, rtol=1e-5)


@pytest.mark.parametrize(("model", "name", "family"), CASES[:2])
def test_absorbed_levels(model, name, family):
    """A level of zeros is set aside, and one of a constant share is not."""
    fit, rest = model(f"{name} ~ x", FRAME, absorb="firm", cov_type="robust"), FRAME[FIRM > 0]
    design = np.c_[rest.x, np.eye(59)[rest.firm - 1]]
    expected = sm.GLM(rest[name].to_numpy(), design, family).fit(cov_type="HC0", tol=1e-13)
    assert fit.n == len(rest)
    assert np.isnan(fit.aic)
    assert_allclose([*fit.values, *fit.errors], [expected.params[0], expected.bse[0]], rtol=1e-5)


def test_absorbed_levels_reach_the_successes_and_the_failures_of_trials():
    frame = FRAME[FIRM > 1].assign(won=lambda rows: (10 * rows.share).round())
    design, counts = np.c_[frame.x, np.eye(58)[frame.firm - 2]], np.c_[frame.won, 10 - frame.won]
    expected = sm.GLM(counts, design, sm.families.Binomial()).fit(tol=1e-13)
    with unwarned():
        fit = models.logistic("won ~ x", frame, trials=10, absorb="firm")
    assert_allclose([*fit.values, *fit.errors], [expected.params[0], expected.bse[0]], rtol=1e-5)


@pytest.mark.parametrize("unit", [1e-6, 1e9])
def test_the_unit_of_an_amount_moves_the_intercept_alone(unit):
    fit = models.poisson("amount ~ x", FRAME, cov_type="robust")
    other = models.poisson("amount ~ x", FRAME.assign(amount=FRAME.amount * unit), lags=0)
    assert_allclose(other.values - [np.log(unit), 0], fit.values, rtol=1e-6)
    assert_allclose(other.errors, fit.errors, rtol=1e-4)


def test_a_stored_fit_has_no_criterion_or_distribution(tmp_path):
    fit = models.logistic("share ~ x", FRAME, cov_type="robust")
    assert_allclose(fit.bootstrap(300).values.std(axis=0), fit.errors, rtol=0.15)
    fit.save(tmp_path / "fit.json")
    mean, y = special.expit(DESIGN @ fit.values), FRAME.share
    for each in (fit, mle.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        assert np.isnan([each.aic, each.bic]).all()
        assert_allclose(each.predict(FRAME), mean)
        assert_allclose(each.log_density(FRAME), y * np.log(mean) + (1 - y) * np.log1p(-mean))
        for call in (each.residuals, each.plot_diagnostics, each.cramer_rao):
            with pytest.raises(mle.InputError, match="pseudo-likelihood"):
                call(FRAME)
        with pytest.raises(mle.InputError, match="pseudo-likelihood"):
            mle.compare(each, each)


def test_whole_numbers_keep_their_likelihood():
    fit = models.poisson("firm ~ x", FRAME, cov_type="robust")
    assert_allclose(fit.aic, sm.GLM(FIRM, DESIGN, sm.families.Poisson()).fit().aic)
    with pytest.raises(mle.InputError, match="whole number"):
        fit.residuals(FRAME.assign(firm=0.5))


@pytest.mark.parametrize(
    ("model", "formula", "options", "words"),
    [
        (models.poisson, "amount ~ x", {}, 'cov_type="robust"'),
        (models.probit, "share ~ x", {"cov_type": "opg"}, 'cov_type="robust"'),
        (models.poisson, "x ~ 1", {"cov_type": "robust"}, "negative"),
        (models.logistic, "amount ~ x", {"cov_type": "robust"}, "from 0 to 1"),
        (models.poisson, "amount ~ x + (1 | firm)", {"cov_type": "robust"}, "no random terms"),
        (models.logistic, "share ~ x", {"cov_type": "robust", "penalty": "firth"}, "no Firth"),
        (models.negative_binomial, "amount ~ x", {"cov_type": "robust"}, "whole number"),
        (models.conditional_logit, "share ~ x", {"by": "firm", "clusters": "firm"}, "0 or 1"),
    ],
)
def test_refusals(model, formula, options, words):
    with pytest.raises(mle.InputError, match=words):
        model(formula, FRAME, **options)
