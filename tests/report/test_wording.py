import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mle_jax.report import wording


@pytest.mark.parametrize(
    ("value", "error", "shown", "error_shown"),
    [
        (9.81, 2e-8, "9.8100000000", "2.00e-08"),
        (1e9, 3.2e6, "1.00000e+09", "3.20e+06"),
        (-6.674e-11, 1.5e-15, "-6.674000e-11", "1.50e-15"),
        (123456.7, 4321.0, "123457", "4321"),
        (1.23456, 0.09996, "1.235", "0.100"),
        (0.00123, 50.0, "0.00123", "50.0"),
        (0.0, 0.5, "0", "0.500"),
        (1.23456789, np.nan, "1.23457", "nan"),
        (-np.inf, np.inf, "-inf", "inf"),
    ],
)
def test_digits_follow_the_error(value, error, shown, error_shown):
    assert wording.measured(value, error) == shown
    assert wording.significant(error) == error_shown


@given(st.floats(-1e300, 1e300), st.floats(1e-300, 1e300))
def test_rounding_is_negligible_beside_the_error(value, error):
    assert abs(float(wording.measured(value, error)) - value) <= error / 100
    assert float(wording.significant(error)) == pytest.approx(error, rel=0.0051, abs=0)
