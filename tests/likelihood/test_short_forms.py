"""Cheaper ways to the same sums: merged rows, and short forms of common functions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats
from numpy.testing import assert_allclose
from scipy import special

import mle_jax as mle
from mle_jax.special import log_factorial, log_normal_cdf
from mle_jax.tracing import jaxprs, precision, with_short_forms
from mle_jax.tracing.program import _inline

COUNTS = np.random.default_rng(0).poisson(3, 50_000)


def poisson(rate, count):
    return stats.poisson.logpmf(count, rate)


def test_equal_rows_are_evaluated_once():
    times = np.arange(len(COUNTS)) % 3
    options = {"freq_weights": times, "cov_type": "robust", "small_sample": False}
    fit = mle.fit(poisson, COUNTS, mle.positive(1.0), **options)
    every = COUNTS.repeat(times)
    assert fit.passes < 1.1 and fit.n == len(every)
    assert_allclose(
        [*fit.values, *fit.errors], [every.mean(), every.std() / len(every) ** 0.5], 1e-6
    )
    assert fit.confint("params", method="profile").low < every.mean()


def test_equal_rows_that_are_impossible_are_all_counted():
    with pytest.raises(mle.InputError, match="for 500 of 50,000"):
        mle.fit(poisson, np.where(np.arange(len(COUNTS)) % 100, COUNTS, -1), mle.positive(1.0))


def derivatives(function, x):
    first = jax.grad(function)
    with precision():
        return jax.jit(jax.vmap(lambda x: (function(x), first(x), jax.grad(first)(x))))(x)


def test_logaddexp():
    x = np.array([-np.inf, -800, -40, -1, 0, 2, 40, 800])
    opened = jaxprs.transformed(lambda x: jnp.logaddexp(x, 0.0), _inline)
    opened = jaxprs.transformed(opened, with_short_forms)
    share = special.expit(x)
    assert_allclose(derivatives(opened, x), [np.logaddexp(x, 0), share, share * special.expit(-x)])


def test_log_normal_cdf():
    mp = pytest.importorskip("mpmath")
    z = np.array([-1e5, -100, -19, -18, -3, 0, 3, 12])
    with mp.workdps(80):
        expected = [list(mp.diffs(lambda t: mp.log(mp.ncdf(t)), each, 2)) for each in z]
    assert_allclose(derivatives(log_normal_cdf, z), np.array(expected, float).T, rtol=1e-10)


def test_log_factorial():
    counts = np.r_[np.arange(30.0), 1e3, 1e15]
    with precision():
        assert_allclose(log_factorial(counts), special.gammaln(counts + 1), 1e-14, 1e-14)
