import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from mle_jax.results import listing, wald_interval

Z = stats.norm.ppf(0.975)


def test_each_scale_has_its_textbook_form():
    value, error = np.full(4, 0.2), np.full(4, 0.1)
    low, high = wald_interval(
        value, error, 0.95, np.array([-np.inf, 0, 0, -np.inf]), np.array([np.inf, np.inf, 1, 1])
    )
    odds = 0.25 * np.exp(Z * 0.1 / 0.16)
    expected = [0.2 + Z * 0.1, 0.2 * np.exp(Z / 2), odds / (1 + odds), 1 - 0.8 * np.exp(-Z / 8)]
    np.testing.assert_allclose(high, expected)
    assert (low < value).all()


@given(st.floats(0.001, 0.999), st.floats(0, 1e6), st.floats(0.01, 0.999))
def test_it_stays_inside(value, error, level):
    low, high = wald_interval(np.array(value), np.array(error), level, 0.0, 1.0)
    assert 0 <= low <= value + 1e-12
    assert value - 1e-12 <= high <= 1


def test_listing():
    assert [listing("abc"[:k]) for k in (1, 2, 3)] == ["a", "a and b", "a, b and c"]
    assert listing(range(5), most=2) == "0, 1 and 3 more"
