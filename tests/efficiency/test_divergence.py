import numpy as np
import pytest
from scipy import stats

import mle_jax as mle
from mle_jax.efficiency import empirical_kl_divergence, kl_divergence
from mle_jax.efficiency.simulated.moments import RunningMoments
from tests.efficiency import models
from tests.efficiency.models import NORMAL, QUICK
from tests.optional import given, st


def test_between_normals():
    p, q = {"loc": 0.0, "scale": mle.positive(1.0)}, {"loc": 1.0, "scale": mle.positive(2.0)}
    value, error = kl_divergence(*NORMAL, p, q)
    assert abs(value - (np.log(2) + 2 / 8 - 1 / 2)) < 4 * error < 0.01 * value


def test_between_families():
    value, error = kl_divergence(*models.UNIFORM, 1.0, 3.0, models.EXPONENTIAL[0], **QUICK)
    assert abs(value - (3 / 2 - np.log(3))) < 4 * error


def test_infinite_only_in_the_direction_that_leaves_the_support():
    assert kl_divergence(*models.UNIFORM, 2.0, 1.0).value == np.inf
    assert float(kl_divergence(*models.UNIFORM, 1.0, 2.0)) == pytest.approx(np.log(2))


def test_invalid_parameters_are_refused():
    with pytest.raises(mle.InputError, match="other_params"):
        kl_divergence(*models.EXPONENTIAL, 1.0, -1.0)


def test_from_a_sample_to_a_fit():
    outcomes, counts = np.array([0, 1, 2, 5]), np.array([3, 9, 6, 2])
    data, shares = np.repeat(outcomes, counts), counts / counts.sum()
    fit = mle.fit(models.POISSON[0], data, mle.positive(1.0))
    expected = shares @ (np.log(shares) - stats.poisson.logpmf(outcomes, data.mean()))
    assert empirical_kl_divergence(data, fit) == pytest.approx(expected)
    assert empirical_kl_divergence(outcomes, fit, counts) == pytest.approx(expected)


@pytest.mark.parametrize("scale", [0.01, 100])
def test_continuous_sample_is_refused(scale):
    data = np.random.default_rng(0).exponential(scale, 20)
    fit = mle.fit(models.EXPONENTIAL[0], data, mle.positive(1.0))
    with pytest.raises(mle.InputError, match="continuous"):
        empirical_kl_divergence(data, fit)


@given(st.integers(0, 40), st.floats(-1e8, 1e8))
def test_moments_do_not_depend_on_how_values_arrive(cut, shift):
    values = shift + np.random.default_rng(cut).normal(size=(40, 2))
    values[::3, 0] = np.nan
    moments = RunningMoments(2)
    moments.add(values[:cut])
    moments.add(values[cut:])
    assert moments.mean == pytest.approx(np.nanmean(values, axis=0))
    assert moments.error == pytest.approx(stats.sem(values, nan_policy="omit"), rel=1e-5)
