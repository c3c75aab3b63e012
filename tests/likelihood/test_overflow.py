import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats

import mle_jax as mle
from tests.common import NORMAL_START, assert_is_normal_fit, normal
from tests.optional import given, st

RNG = np.random.default_rng(0)
EPOCH = 1_700_000_000_000_000_001
START = EPOCH + RNG.integers(10**17, size=100)
GAP = RNG.integers(1, 50, 100)
DATA = {"start": START, "end": START + GAP, "delay": GAP // 3, "sent": GAP > 0}
T, EXACT = START / 1e18, START.astype(object)


with_own_derivative = jax.custom_jvp(lambda t, scale: t * t * scale)
with_own_derivative.defjvps(None, lambda change, value, t, scale: change * value / scale)


def in_a_loop(row):
    return jax.lax.scan(lambda total, t: (total + t * t / 1e36, None), 0.0, row["start"][None])[0]


@pytest.mark.parametrize(
    ("compute", "expected"),
    [
        (lambda r: r["end"] - r["start"], GAP),
        (lambda r: (r["end"] - r["start"]) ** 2, GAP**2),
        (lambda r: r["start"] % 1000 + 10**18 - 1e18, START % 1000),
        (lambda r: r["end"].astype(float) - r["start"], GAP),
        (lambda r: r["start"] % 10, START % 10),
        (lambda r: r["start"] ** 2 / 1e36, T**2),
        (lambda r: jnp.square(r["start"]) * r["end"] / 1e54, T**3),
        (lambda r: (r["start"] - EPOCH) ** 2 / 1e34, ((START - EPOCH) / 1e17) ** 2),
        (lambda r: (1000 * r["start"] + 1) / 1e21, T),
        (lambda r: 1000 * r["start"] // 10**9 / 1e12, T),
        (lambda r: sum(r["start"] for _ in range(8)) / 8e18, T),
        (lambda r: jnp.full(8, r["start"]).sum() / 8e18, T),
        (lambda r: jnp.array([1, r["start"], r["start"] ** 2]) @ np.r_[0, 0, 1e-36], T**2),
        (lambda r: jnp.stack([r["start"]] * 2) @ jnp.stack([r["start"]] * 2) / 2e36, T**2),
        (lambda r: jnp.where(r["start"] ** 2 > 10**18, -(r["start"] ** 2), 0) / 1e36, -(T**2)),
        (lambda r: jnp.sqrt(abs(jnp.maximum(r["start"] * r["start"], 1))) / 1e18, T),
        (in_a_loop, T**2),
        (lambda r: 1000 * r["start"] // 2**40 % 7, (1000 * EXACT // 2**40 % 7).astype(int)),
        (lambda r: jax.checkpoint(lambda t: t * t / 1e36)(r["start"]), T**2),
        (lambda r: with_own_derivative(r["start"], 1e-36), T**2),
        (lambda r: r["end"] - (r["start"] * r["sent"] + r["delay"]), GAP - GAP // 3),
    ],
)
def test_nanoseconds_neither_wrap_nor_round(compute, expected):
    fit = mle.fit(lambda p, row: normal(p, compute(row)), DATA, NORMAL_START)
    assert_is_normal_fit(fit, 1.0 * expected)


@pytest.fixture(scope="module")
def polynomial():
    def log_density(p, r):
        return -jnp.log(abs((r[0] - r[1]) * r[2] + r[0] - r[1]) + 1) - p**2

    return mle.fit(log_density, (START, START, START), 1.0)


@given(*[st.integers(-(2**62), 2**62)] * 2, st.integers(-(2**40), 2**40))
def test_arithmetic_agrees_with_pythons_integers(polynomial, a, c, difference):
    found = polynomial.log_density(([a], [a - difference], [c]))
    assert np.isclose(-found[0], np.log(float(abs(difference * c + difference) + 1)), rtol=1e-13)


def test_a_column_that_is_also_an_index():
    millis = START // 10**6

    def log_density(p, t):
        return stats.norm.logpdf(t**2 / 1e24, p[t % 2])

    expected = [((millis[millis % 2 == k] / 1e12) ** 2).mean() for k in (0, 1)]
    np.testing.assert_allclose(mle.fit(log_density, millis, np.zeros(2)).params, expected)


def test_streams_and_many_fits():
    def log_density(p, row):
        return normal(p, row["end"] - row["start"] + row["start"] ** 2 / 1e36)

    small = DATA | {"start": GAP, "end": 2 * GAP}
    fit = mle.fit(log_density, mle.stream(lambda: [small, DATA]), NORMAL_START)
    assert_is_normal_fit(fit, np.r_[GAP, GAP + T**2])
    fits = mle.fit_many(log_density, DATA, NORMAL_START, by=np.arange(100) // 50)
    np.testing.assert_allclose(fits.params["mean"], (GAP + T**2).reshape(2, 50).mean(axis=1))


def test_a_sampler_squares_them_too():
    def sample(key, b, row):
        return {"y": b * (row["start"] ** 2 / 1e36) + jax.random.normal(key)}

    def log_density(b, row):
        return stats.norm.logpdf(row["y"], b * (row["start"] ** 2 / 1e36))

    fit = mle.fit(log_density, {"start": START, "y": 2 * T**2}, 0.0)
    assert abs(fit.bootstrap(100, sample).values.mean() - 2) < 4 / np.linalg.norm(T**2) / 10


def test_an_overflow_carried_through_a_loop_is_refused():
    def log_density(p, t):
        return normal(p, jax.lax.fori_loop(0, 2, lambda _, x: x * t, t) / 1e54)

    with pytest.raises(mle.InputError, match="not finite"):
        mle.fit(log_density, START, NORMAL_START)
