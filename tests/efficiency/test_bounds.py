"""The information and the bound, against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax import random
from jax.scipy import stats
from numpy.testing import assert_allclose
from scipy import special

import mle_jax as mle
from mle_jax.efficiency import cramer_rao, fisher_information
from tests.efficiency import models
from tests.efficiency.models import CLOSE, NORMAL, QUICK
from tests.optional import given, settings, st

CAUCHY = (
    lambda p, x: stats.cauchy.logpdf(x, p[0], p[1]),
    lambda key, p: p[0] + p[1] * random.cauchy(key),
)
LAPLACE = (lambda loc, x: -abs(x - loc), lambda key, loc: loc + random.laplace(key))
SQUARED = (lambda p, x: -((x - p**2) ** 2) / 2, lambda key, p: p**2 + random.normal(key))
# JAX's slope of this one is wrong at exactly 0.
LOGIT = (
    lambda z, y: y * z - jnp.maximum(z, 0) - jnp.log1p(jnp.exp(-abs(z))),
    lambda key, z: random.bernoulli(key, jax.nn.sigmoid(z)),
)


@pytest.mark.parametrize(
    ("model", "params", "expected"),
    [
        (NORMAL, {"loc": 1.0, "scale": mle.positive(2.0)}, [[1 / 4, 0], [0, 2 / 4]]),
        (models.BERNOULLI, 0.3, [[1 / 0.21]]),
        (models.POISSON, mle.positive(3.0), [[1 / 3]]),
        (models.EXPONENTIAL, 4.0, [[1 / 16]]),
        (
            models.GAMMA,
            {"shape": mle.positive(2.0), "scale": mle.positive(3.0)},
            [[special.polygamma(1, 2.0), 1 / 3], [1 / 3, 2 / 9]],
        ),
        (CAUCHY, (1.0, 3.0), [[1 / 18, 0], [0, 1 / 18]]),
        (LAPLACE, 0.0, [[1.0]]),
        (LOGIT, 0.0, [[1 / 4]]),
        (SQUARED, 1e-4, [[4e-8]]),
    ],
)
def test_information(model, params, expected):
    information = fisher_information(*model, params, **QUICK)
    assert information.applies
    assert_allclose(np.diag(information.matrix), np.diag(expected), rtol=CLOSE)
    assert (abs(np.asarray(information) - expected) <= 4 * information.matrix_se + 1e-8).all()
    assert (np.diag(information.matrix_se) <= 0.01 * np.diag(information.matrix)).all()


def test_default_bound_is_within_half_a_percent():
    bound = cramer_rao(*NORMAL, {"scale": mle.positive(2.0), "loc": 1.0}, n=100)
    assert (bound.applies, bound.reason, bound.names) == (True, "", ("scale", "loc"))
    assert list(bound.variance) == ["scale", "loc"]
    assert bound.variance == pytest.approx({"scale": 0.02, "loc": 0.04}, rel=0.005)
    assert_allclose(bound.cov, np.diag([0.02, 0.04]), atol=2e-4)
    # z² has variance 2, so its mean over N draws has the error sqrt(2 / N).
    assert bound.variance_se["loc"] == pytest.approx(0.04 * (2 / bound.draws) ** 0.5, rel=0.3)
    assert "unbiased" in repr(bound)


@settings(max_examples=5)
@given(st.sampled_from([1e-9, 1e-3, 1e9]), st.floats(-1e6, 1e6))
def test_bound_follows_the_units(scale, shift):
    bound = cramer_rao(*NORMAL, {"loc": shift * scale, "scale": mle.positive(scale)}, **QUICK)
    assert bound.applies
    assert_allclose(np.diag(bound.cov), [scale**2, scale**2 / 2], rtol=CLOSE)


def test_function_of_the_parameters():
    params = {"loc": 1.0, "scale": mle.positive(2.0)}
    bound = cramer_rao(*NORMAL, params, 10, function=lambda p: {"var": p["scale"] ** 2}, **QUICK)
    assert bound.variance == pytest.approx({"var": 2 * 2.0**4 / 10}, rel=CLOSE)


def test_simplex_is_not_singular():
    chances = np.array([0.2, 0.3, 0.5])
    multinomial = np.diag(chances) - np.outer(chances, chances)
    bound = cramer_rao(*models.CATEGORICAL, mle.simplex(chances), n=10, **QUICK)
    assert bound.applies
    assert_allclose(bound.cov, multinomial / 10, rtol=CLOSE)
    information = fisher_information(*models.CATEGORICAL, mle.simplex(chances), **QUICK)
    assert_allclose(information.matrix, np.linalg.pinv(multinomial, 1e-10), atol=0.05)


def test_fixed_entry_has_no_variance_and_cures_a_redundancy():
    bound = cramer_rao(*models.REDUNDANT, {"a": 1, "b": mle.fixed(2), "scale": 3}, **QUICK)
    assert bound.applies
    assert bound.variance == pytest.approx({"a": 9, "b": 0, "scale": 4.5}, rel=CLOSE)


def test_regression_on_a_design_whose_normal_equations_are_singular():
    design = np.vander(np.linspace(1000, 1001, 30), 3)
    assert np.linalg.cond(design.T @ design) > 1e16
    inverse_root = np.linalg.inv(np.linalg.qr(design, mode="r"))
    bound = cramer_rao(*models.REGRESSION, np.zeros(3), covariates={"x": design}, **QUICK)
    assert (bound.applies, bound.n) == (True, 30)
    assert_allclose(bound.cov, inverse_root @ inverse_root.T, rtol=CLOSE)


def test_every_row_of_a_long_design_counts():
    design = np.zeros((150_000, 3))
    design[:, 0], design[::2, 1], design[-300:, 2] = 1, 1, 1
    information = fisher_information(
        *models.REGRESSION, np.zeros(3), covariates={"x": design}, tolerance=0.1
    )
    assert information.draws % len(design) == 0
    assert (abs(information.matrix - design.T @ design / 150_000) < 4 * information.matrix_se).all()


def test_covariates_may_be_a_table_with_text():
    frame = pd.DataFrame({"dose": [1.0, 2.0, 3.0], "site": ["a", "b", "c"]})
    bound = cramer_rao(
        lambda slope, row: -((row["y"] - slope * row["dose"]) ** 2) / 2,
        lambda key, slope, row: {"y": slope * row["dose"] + random.normal(key)},
        0.5,
        covariates=frame,
        **QUICK,
    )
    assert bound.variance == pytest.approx(1 / 14, rel=CLOSE)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"n": 0}, "n must be"),
        ({"tolerance": 0}, "tolerance"),
        ({"max_draws": 0.5}, "max_draws"),
        ({"covariates": np.zeros(0)}, "no rows"),
        ({"covariates": np.zeros(3)}, r"sample\(key, params, row\)"),
    ],
)
def test_bad_input(options, words):
    with pytest.raises(mle.InputError, match=words):
        cramer_rao(*models.EXPONENTIAL, 1.0, **options)
