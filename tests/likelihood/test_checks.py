import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.stats
from jax.scipy import stats
from jax.scipy.special import gammaln

import mle_jax as mle
from tests.common import NORMAL_START, assert_is_normal_fit, draw_normal, normal, sample

Y = sample()
CODES = np.arange(100) % 3
WITH_GAPS = np.where(np.isin(np.arange(100), [7, 41]), -1, CODES)


def each_entry_point(log_density, data, init):
    return [
        lambda: mle.fit(log_density, data, init),
        lambda: mle.fit(log_density, mle.stream(lambda: [data]), init),
        lambda: mle.fit_many(log_density, data, init, by=np.arange(100) // 50),
    ]


def summed_in_a_loop(p, code):
    return jax.lax.scan(lambda total, k: (total + jnp.take(p, k), None), 0.0, code[None])[0]


@pytest.mark.parametrize(
    "look_up",
    [
        lambda p, code: p[code],
        lambda p, code: p[(code + 1.0).astype(int) - 1],
        lambda p, code: p[jnp.stack([code, code])].mean(),
        lambda p, code: jnp.take_along_axis(p, code[None], 0)[0],
        lambda p, code: jnp.stack([p, p])[0, code],
        lambda p, code: jnp.repeat(p, 2)[2 * code + 1],
        lambda p, code: jnp.zeros(3).at[code].set(1) @ p,
        lambda p, code: jax.lax.cond(code < 9, lambda k: p[k], lambda k: p[0], code),
        lambda p, code: jax.checkpoint(lambda p, k: p[k])(p, code),
        lambda p, code: p.at[code].get(mode="clip"),
        lambda p, code: jnp.where(jnp.arange(3)[code] == jnp.arange(3), p, 0).sum(),
        lambda p, code: jnp.eye(3, dtype=bool)[code] @ p,
        summed_in_a_loop,
    ],
)
def test_a_negative_code_is_refused_by_row(look_up):
    def log_density(p, row):
        return stats.norm.logpdf(row["y"], look_up(p, row["code"]))

    with pytest.raises(mle.InputError, match=r"rows 7 and 41 .* -1"):
        mle.fit(log_density, {"y": Y, "code": WITH_GAPS}, np.zeros(3))
    fit = mle.fit(log_density, {"y": Y, "code": CODES}, np.zeros(3))
    np.testing.assert_allclose(fit.params, pd.Series(Y).groupby(CODES).mean())


def test_a_negative_code_is_refused_everywhere():
    def log_density(p, row):
        return stats.norm.logpdf(row["y"], p[row["code"]])

    data = {"y": Y, "code": WITH_GAPS.astype(np.int8)}
    fit = mle.fit(log_density, data | {"code": CODES}, np.zeros(3))
    for call in [*each_entry_point(log_density, data, np.zeros(3)), lambda: fit.log_density(data)]:
        with pytest.raises(mle.InputError, match="rows 7 and 41"):
            call()


def counted_from_the_end(p, code):
    last = jax.lax.scan(lambda total, k: (total + p[k], None), 0.0, jnp.array([-1]))[0]
    return p[abs(code)] * (code >= 0) + last * (code < 0)


@pytest.mark.parametrize(
    "look_up",
    [
        lambda p, code: p[code % 3],
        lambda p, code: jnp.where(code < 0, p[-1], p[code]),
        lambda p, code: jnp.where(code < 0, jnp.take(p, -1), jnp.take(p, code)),
        counted_from_the_end,
    ],
)
def test_counting_from_the_end_on_purpose(look_up):
    data = {"y": Y, "code": WITH_GAPS}
    fit = mle.fit(lambda p, r: stats.norm.logpdf(r["y"], look_up(p, r["code"])), data, np.zeros(3))
    np.testing.assert_allclose(fit.params, pd.Series(Y).groupby(WITH_GAPS % 3).mean())


def test_a_function_that_ignores_its_row_is_refused():
    for call in each_entry_point(lambda p, row: normal(p, Y).sum(), {"y": Y}, NORMAL_START):
        with pytest.raises(mle.InputError, match=r"second argument.* log_density\(params, row\)"):
            call()


def test_a_sum_over_a_column_left_outside_the_data_is_refused():
    for total in (jnp.sum, jnp.mean):
        with pytest.raises(mle.InputError, match="pass that array in the data"):
            mle.fit(lambda b, y, f=total: f(stats.norm.logpdf(y, b * CODES)), Y, 0.0)


def test_a_function_may_look_at_the_other_rows():
    def leave_one_out(width, y):
        return jax.nn.logsumexp(stats.norm.logpdf(y, Y, width), b=y != Y)

    def loss(width):
        return -np.log(
            (scipy.stats.norm.pdf(Y[:, None], Y, width) * (1 - np.eye(100))).sum(1)
        ).sum()

    best = scipy.optimize.minimize_scalar(loss, bounds=(0.2, 3)).x
    assert np.isclose(mle.fit(leave_one_out, Y, mle.positive(1.0)).params, best, rtol=1e-4)


def test_a_single_example_may_ignore_its_row():
    fit = mle.fit(lambda p, row: normal(p, Y).sum(), np.zeros(1), NORMAL_START)
    np.testing.assert_allclose(fit.errors, Y.std() / np.sqrt([100, 200]))


@pytest.mark.parametrize(
    ("density", "data", "init"),
    [
        (lambda p, y: stats.norm.pdf(y, p["mean"], p["sd"]), Y, NORMAL_START),
        (lambda p, y: stats.norm.pdf(y, p["mean"], p["sd"]), Y + 1000, NORMAL_START),
        (lambda p, k: stats.poisson.pmf(k, p), CODES, mle.positive(1.0)),
        (lambda p, k: p**k * (1 - p) ** (2 - k) * (1 + (k == 1)), CODES, 0.5),
        (lambda p, k: p[k], CODES, mle.simplex(np.ones(3) / 3)),
        (lambda p, y: p * jnp.exp(-p * y), abs(Y), 1.0),
        (lambda p, y: 1 / (np.pi * (1 + (y - p) ** 2)), Y, 0.0),
        (lambda p, y: stats.norm.pdf(y, p).mean(), Y, np.array([0.0, 4.0])),
        (lambda p, y: jnp.where(y, jax.nn.sigmoid(p), 1 - jax.nn.sigmoid(p)), Y > 2, 0.0),
        (lambda p, y: 1 / (np.pi * y * (1 + (jnp.log(y) - p) ** 2)), abs(Y), 0.0),
        (lambda p, y: (rate := jax.nn.softplus(p)) * jnp.exp(-rate * y), abs(Y), 0.0),
    ],
)
def test_a_density_in_place_of_its_log_is_refused(density, data, init):
    for call in each_entry_point(density, data, init):
        with pytest.raises(mle.InputError, match="logpdf for pdf"):
            call()


def test_a_divergence_of_densities_is_refused():
    with pytest.raises(mle.InputError, match="logpdf for pdf"):
        mle.efficiency.kl_divergence(
            normal, draw_normal, NORMAL_START, 1.0, lambda m, y: stats.norm.pdf(y, m)
        )


def test_log_densities_that_are_positive_in_every_row_are_fitted():
    tight = Y / 1e4
    start = {"mean": mle.bounded(3e-4, 2e-4, 4e-4), "sd": mle.bounded(2e-4, 1e-4, 3e-4)}
    assert_is_normal_fit(mle.fit(normal, tight, start), tight)
    fit = mle.fit(lambda log_rate, y: log_rate - jnp.exp(log_rate) * y, abs(tight), 7.0)
    assert np.isclose(fit.params, -np.log(abs(tight).mean()))
    fit = mle.fit(lambda axis, angle: 3 * jnp.cos(angle - axis) ** 2, Y / 9, 0.0)
    assert np.isclose(fit.params, np.angle(np.exp(2j * Y / 9).sum()) / 2)
    counts = 100 + CODES
    fit = mle.fit(lambda eta, k: k * eta - jnp.exp(eta), counts, mle.bounded(4.0, 3, 5))
    assert np.isclose(fit.params, np.log(counts.mean()))
    fit = mle.fit(lambda eta, k: k * eta - jnp.exp(eta) - gammaln(k + 1) + 1e6, counts, 4.0)
    assert np.isclose(fit.params, np.log(counts.mean()))


TIMES = np.float32(1.7e9 + 300 * (Y - 3))


@pytest.mark.parametrize(
    "times",
    [
        TIMES,
        jnp.asarray(1.7e9 + Y),
        np.where(Y > 6, np.inf, TIMES).astype(np.float32),
        np.float16(2000 + Y),
        np.where(CODES + np.arange(100) == 0, 0, TIMES).astype(np.float32),
        np.float32(1.7e9 + 1e6 * Y[:, None] + np.c_[0 * Y, 50 * CODES]),
        1.7e18 + 300 * Y,
        np.c_[np.float32(Y), TIMES],
    ],
)
def test_coarsely_rounded_data_is_refused(times):
    for call in each_entry_point(lambda p, r: normal(p, r["t"]).sum(), {"t": times}, NORMAL_START):
        with pytest.raises(mle.InputError, match=r"t (is|hold) float(16|32|64).* int64"):
            call()


def test_rounding_is_seen_in_one_chunk_in_groups_and_in_closures():
    apart = np.float32(TIMES + 1e7 * (np.arange(100) // 10))
    closed = jnp.asarray(TIMES)
    for call in (
        lambda: mle.fit(normal, mle.stream(lambda: [np.float64(TIMES), TIMES]), NORMAL_START),
        lambda: mle.fit_many(normal, apart.reshape(10, 10), NORMAL_START),
        lambda: mle.fit(lambda p, i: normal(p, closed[i]), np.arange(100), NORMAL_START),
    ):
        with pytest.raises(mle.InputError, match="float32"):
            call()
    assert_is_normal_fit(mle.fit(normal, apart, NORMAL_START), np.float64(apart))


def test_ordinary_float32_data_is_fitted():
    columns = {"y": Y, "year": 2000 + CODES, "one": Y**0, "tenth": Y**0 / 10, "rare": Y > 7}
    data = {name: np.float32(values) for name, values in columns.items()}
    data |= {"people": np.float32(Y**0 * 2**25), "total": np.float32(1 + 1e-7 * (CODES - 1))}
    fit = mle.fit(
        lambda p, row: normal(p, sum(row.values()) - 2**25), data | {"t": 0 * TIMES}, NORMAL_START
    )
    assert_is_normal_fit(fit, sum(map(np.float64, data.values())) - 2**25)
    unused = mle.fit(lambda p, row: normal(p, row["y"]), {"y": Y, "t": TIMES}, NORMAL_START)
    assert_is_normal_fit(unused, Y)
