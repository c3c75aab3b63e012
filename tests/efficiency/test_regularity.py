"""The bound says when it does not apply, and only then."""

import warnings

import jax.numpy as jnp
import numpy as np
import pytest
from jax import random

import mle_jax as mle
from mle_jax.efficiency import cramer_rao
from tests.efficiency import models
from tests.efficiency.models import BERNOULLI, CLOSE, NORMAL, QUICK

TRUNCATED = (
    lambda loc, x: jnp.where(abs(x - loc) <= 1, -((x - loc) ** 2) / 2, -1e30),
    lambda key, loc: loc + random.truncated_normal(key, -1, 1),
)
STANDARD = {"loc": 0.0, "scale": mle.positive(1.0)}


@pytest.mark.parametrize(
    ("model", "params", "words"),
    [
        (models.UNIFORM, 2.0, "support"),
        (models.UNIFORM, 1e-9, "support"),
        (TRUNCATED, 0.0, "support"),
        ((models.UNIFORM[0], models.EXPONENTIAL[1]), 1.0, "not finite"),
        ((NORMAL[0], lambda key, p: 1.1 * NORMAL[1](key, p)), STANDARD, "does not match"),
        # Equal at these parameters, but one takes a rate and the other a scale.
        ((models.EXPONENTIAL[0], lambda key, p: p * random.exponential(key)), 1.0, "not match"),
        # With the right mean and variance, so that the score does have mean zero.
        (
            (NORMAL[0], lambda key, p: p["loc"] + p["scale"] * random.laplace(key) / 2**0.5),
            STANDARD,
            "does not match",
        ),
    ],
    ids=["uniform", "tiny", "truncated", "impossible", "wider", "rate", "shape"],
)
def test_violation_gives_no_number(model, params, words):
    bound = cramer_rao(*model, params, n=100)
    assert not bound.applies
    assert words in bound.reason
    assert np.isnan(bound.cov).all()
    assert bound.reason in repr(bound)


def test_soft_edge_is_regular_only_if_the_information_is_finite():
    def shifted_gamma(shape):
        return cramer_rao(
            lambda loc, x: jnp.where(x > loc, (shape - 1) * jnp.log(x - loc) - (x - loc), -jnp.inf),
            lambda key, loc: loc - jnp.log(random.uniform(key, (shape,)).prod()),
            0.0,
            max_draws=2**20,
            **QUICK,
        )

    assert shifted_gamma(8).variance == pytest.approx(8 - 2, rel=CLOSE)
    assert "support moves" in shifted_gamma(2).reason


def test_singular_information_names_the_culprits_and_spares_the_rest():
    params = {"a": 1.0, "b": 2.0, "scale": mle.positive(3.0)}
    bound = cramer_rao(*models.REDUNDANT, params, **QUICK)
    assert not bound.applies
    assert "singular" in bound.reason and "a and b," in bound.reason
    assert bound.variance == pytest.approx({"a": np.inf, "b": np.inf, "scale": 4.5}, rel=CLOSE)
    total = cramer_rao(*models.REDUNDANT, params, function=lambda p: p["a"] + p["b"], **QUICK)
    assert total.variance == pytest.approx(9, rel=CLOSE)


def mixture_density(p, x):
    return jnp.log(p[0] * jnp.exp(-((x - p[1]) ** 2) / 2) + (1 - p[0]) * jnp.exp(-(x**2) / 2))


def mixture_sample(key, p):
    noise, choice = random.split(key)
    return random.normal(noise) + p[1] * random.bernoulli(choice, p[0])


def test_rounding_error_is_not_information():
    """With equal components the weight cancels, but its computed score is not exactly 0."""
    bound = cramer_rao(mixture_density, mixture_sample, (0.3, 0.0), **QUICK)
    assert "singular" in bound.reason
    assert bound.variance[0] == np.inf


def test_underflow_is_not_a_moving_support():
    options = {"max_draws": 2**20, "tolerance": 0.02}
    with warnings.catch_warnings(action="ignore", category=mle.FitWarning):
        assert cramer_rao(mixture_density, mixture_sample, (1e-4, 3.0), **options).applies


@pytest.mark.parametrize(("chance", "seed"), [(1e-3, 0), (1 - 1e-3, 1)])
def test_rare_event_raises_no_alarm(chance, seed):
    bound = cramer_rao(*BERNOULLI, chance, tolerance=0.1, seed=seed)
    assert bound.applies
    assert abs(bound.variance - chance * (1 - chance)) < 4 * bound.variance_se


def test_event_that_the_first_draws_miss_is_waited_for():
    with pytest.warns(mle.FitWarning, match="Raise max_draws"):
        bound = cramer_rao(*BERNOULLI, 5e-6, max_draws=2**21)
    assert bound.applies
    assert 2e-6 < bound.variance < 2e-5


def test_event_that_is_never_drawn_gives_no_number():
    bound = cramer_rao(*BERNOULLI, 1e-12, max_draws=2**17)
    assert "too rare" in bound.reason
    assert np.isnan(bound.variance)
