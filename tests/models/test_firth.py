"""Firth's penalty, against its closed form in a table and against SciPy on its definition."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

import mle_jax as mle
from mle_jax import models
from mle_jax.likelihood import Firth
from tests.common import unwarned
from tests.models.families import FRAME, draw

COUNTS = np.array([[5, 3, 2], [7, 0, 4]])
TABLE = pd.DataFrame({"g": np.repeat([0, 1], 3), "y": [0, 1, 2] * 2, "w": COUNTS.ravel()})


def test_a_saturated_model_adds_a_half_to_each_cell():
    logs = np.log(COUNTS + 0.5)
    odds = np.diff(logs[:, 1:] - logs[:, :1], axis=0, prepend=0)
    options = {"freq_weights": "w", "penalty": "firth"}
    assert_allclose(models.multinomial("y ~ g", TABLE, **options).params["coef"], odds, 1e-6)
    assert_allclose(
        models.logistic("y ~ g", TABLE[TABLE.y < 2], **options).values, odds[:, 0], 1e-6
    )
    binomial = {"g": [0, 1], "y": COUNTS[:, 1], "n": COUNTS[:, :2].sum(axis=1)}
    assert_allclose(
        models.logistic("y ~ g", binomial, trials="n", penalty="firth").values, odds[:, 0], 1e-6
    )
    counts = models.poisson("w ~ 0 + C(g):C(y)", TABLE, exposure=2, penalty="firth")
    assert_allclose(counts.values, logs.T.ravel() - np.log(2), atol=1e-6)
    assert_allclose(counts.errors, (COUNTS.T.ravel() + 0.5) ** -0.5, 1e-6)


@pytest.mark.parametrize(
    "frame", [FRAME[:30].assign(flag=FRAME.x > 0, x=FRAME.x.round()), draw(60_000)]
)
def test_the_maximum_and_its_profile_are_those_of_the_penalized_likelihood(frame):
    x = np.column_stack([np.ones(len(frame)), frame.x])

    def loss(coef):
        p = special.expit(x @ coef)
        logs = special.log_expit((2 * frame.flag - 1) * (x @ coef))
        return -logs.sum() - np.linalg.slogdet(x.T * (p * (1 - p)) @ x)[1] / 2

    fit = models.logistic("flag ~ x", frame, penalty="firth")
    best = optimize.minimize(loss, fit.values + fit.errors, method="Nelder-Mead", tol=1e-8)
    assert_allclose((fit.values - best.x) / fit.errors, 0, atol=1e-4)
    assert_allclose(fit.loglik - fit.penalty, -best.fun)
    for end in fit.confint("x", method="profile"):
        lowest = optimize.minimize_scalar(lambda a, end=end: loss([a, end]), (0, 0.1)).fun
        assert_allclose(2 * (lowest - best.fun), 3.841459, atol=1e-3)


@pytest.mark.parametrize("is_poisson", [False, True])
def test_the_hessian_over_pairs_of_rows_is_that_of_the_definition(is_poisson):
    rng = np.random.default_rng(3)
    x = np.c_[np.eye(9)[np.arange(300) % 9], rng.normal(5, 2, 300)]
    offset, counts, coef = rng.normal(size=300), rng.integers(4, size=300), rng.normal(0, 0.2, 10)

    def penalty(coef):
        predictor = x @ coef + offset
        odds = jnp.exp(predictor)
        weights = 2 * counts * (odds if is_poisson else odds / (1 + odds) ** 2)
        return -jnp.linalg.slogdet(x.T * weights @ x)[1] / 2

    with jax.enable_x64(True):
        expected = jax.hessian(penalty)(coef)
    firth = Firth(x, offset, counts, 2.0, is_poisson)
    assert firth.has_few_rows(coef)
    assert_allclose(firth.hessian(coef), expected, atol=1e-10)


def test_many_columns_of_little_leverage_need_no_diagnosis(monkeypatch):
    """The penalty's curvature is small here, but not too small for the test of a maximum."""
    monkeypatch.delattr("mle_jax.diagnostics.examine.ridge_path")
    rng = np.random.default_rng(5)
    x = rng.normal(size=(2000, 25))
    frame = pd.DataFrame(x).add_prefix("x").assign(y=rng.poisson(np.exp(2 + x.sum(axis=1) / 20)))
    fit = models.poisson("y ~ .", frame, penalty="firth")
    design = np.c_[np.ones(len(x)), x]
    means = np.exp(design @ fit.values)
    leverages = (np.linalg.qr(design * means[:, None] ** 0.5)[0] ** 2).sum(axis=1)
    assert_allclose((frame.y + leverages / 2 - means) @ design * fit.errors, 0, atol=1e-5)


def test_the_message_for_separation_offers_it():
    with unwarned():
        fit = models.logistic("I(x > 0) ~ x", FRAME[:30])
    assert 'penalty="firth"' in fit.problems[0].message


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: models.probit("flag ~ x", FRAME, penalty="firth"), "for logistic, multinomial"),
        (lambda: models.logistic("flag ~ x + (1 | g)", FRAME, penalty="firth"), "random terms"),
        (lambda: models.logistic("flag ~ x + I(2 * x)", FRAME, penalty="firth"), "combination"),
    ],
)
def test_what_it_cannot_do_is_refused(call, message):
    with pytest.raises(mle.InputError, match=message):
        call()
