import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from mle_jax import dist

X = np.array([1, 2, 7])
EXPECTED = stats.weibull_min.logpdf(X, 1.7, scale=3.1)


@pytest.mark.parametrize("convert", [np.array, list, pd.Series, np.int32, np.float32, jnp.array])
def test_a_direct_call_is_float64_numpy_in_float32_mode(convert):
    result = dist.weibull.logpdf(convert(X), 1.7, scale=3.1)
    assert type(result) is np.ndarray and not jax.config.jax_enable_x64
    np.testing.assert_allclose(result, EXPECTED, 1e-14)


def test_arguments_broadcast_and_scalars_stay_scalars():
    assert dist.gev.logpdf(X, [[0], [1]], 1, 0).shape == (2, 3)
    assert type(dist.weibull.logsf(1, 1, 1)) is np.float64


def test_an_array_that_jax_has_seen_in_float32_keeps_its_digits():
    x = X + 0.1
    closure = jax.jit(lambda a: a * x)
    closure(1.0)
    expected = stats.weibull_min.logpdf(x, 1.7, scale=3.1)
    np.testing.assert_allclose(dist.weibull.logpdf(x, 1.7, 3.1), expected, 1e-14)


def test_traced_integers_do_not_lower_the_precision():
    with jax.enable_x64(True):
        result = jax.jit(lambda x: dist.weibull.logpdf(x, 1.7, 3.1))(X.astype(np.int32))
    np.testing.assert_allclose(result, EXPECTED, 1e-14)


def test_a_float32_trace_stays_float32_beside_constant_calls():
    def ratio(x, shape):
        return dist.weibull.logpdf(x, shape, 3.1) - dist.weibull.logsf(1, 1, 1)

    result = jax.jit(ratio)(X, 1.7)
    assert result.dtype == jnp.float32
    np.testing.assert_allclose(result, EXPECTED + 1, 1e-5)
