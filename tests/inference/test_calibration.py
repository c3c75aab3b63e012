import pytest
from scipy import stats

import mle_jax as mle
from benchmarks.calibration.methods import NAMES, misses

pytestmark = pytest.mark.slow

REPLICATES = 80
# At 95 %, so few replicates cannot show that an interval is too wide. At 60 % they can.
LEVELS = (0.95, 0.6)
# The manual states this shortfall. The mark is strict, so a band that covers must remove it.
KNOWN = {"smooth_logistic_band": pytest.mark.xfail(reason="weak data flatten a curve", strict=True)}


def is_calibrated(method):
    counts = misses(method, REPLICATES, LEVELS)
    tests = (stats.binomtest(k, REPLICATES, 1 - at) for k, at in zip(counts, LEVELS, strict=True))
    return all(test.pvalue > 1e-3 for test in tests)


@pytest.mark.parametrize("method", [pytest.param(n, marks=KNOWN.get(n, ())) for n in NAMES])
def test_within_monte_carlo_error(method):
    assert is_calibrated(method)


@pytest.mark.parametrize("factor", [0.5, 2])
def test_an_interval_of_the_wrong_width_fails(factor, monkeypatch):
    errors = mle.Estimate.errors.fget
    monkeypatch.setattr(mle.Estimate, "errors", property(lambda fit: factor * errors(fit)))
    assert not is_calibrated("wald")
