"""The short forms of the incomplete gamma functions, and fits that rest on them."""

import functools

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from jax.scipy import stats as jstats
from scipy import special, stats

import mle_jax as mle
from mle_jax.tracing import jaxprs, with_short_forms

inf, nan = np.inf, np.nan


@functools.cache
def compiled():
    def tail(point, is_lower):
        return jnp.where(is_lower, jax.lax.igamma(*point), jax.lax.igammac(*point))

    def all_three(point, is_lower):
        short = jax.value_and_grad(jaxprs.transformed(tail, with_short_forms))
        (value, gradient), (_, hessian) = jax.vmap(
            lambda axis: jax.jvp(lambda p: short(p, is_lower), (point,), (axis,)),
            out_axes=(None, 0),
        )(jnp.eye(2, dtype=point.dtype))
        return value, gradient, hessian

    return jax.jit(jax.vmap(all_three))


def computed(a, x, is_lower, dtype=np.float64):
    """A tail with its gradient and Hessian. Rows repeat to one length, so there is one program."""
    a, x, is_lower = np.broadcast_arrays(a, x, is_lower)
    with jax.enable_x64(True):
        points = np.resize(np.c_[a, x], (512, 2)).astype(dtype)
        results = compiled()(points, np.resize(is_lower, 512))
    assert all(result.dtype == dtype for result in results)
    return [np.asarray(result)[: len(a)] for result in results]


def exact(a, x, is_lower):
    with mp.workdps(60):
        a, x, step = mp.mpf(a), mp.mpf(x), mp.mpf("1e-15")
        ends, sign = ((0, x), 1) if is_lower else ((x, mp.inf), -1)
        before, at, after = (mp.gammainc(a + k * step, *ends, regularized=True) for k in (-1, 0, 1))
        by_x = sign * mp.exp((a - 1) * mp.log(x) - x - mp.loggamma(a))
        by_ax, by_xx = by_x * (mp.log(x) - mp.digamma(a)), by_x * ((a - 1) / x - 1)
        gradient = [(after - before) / (2 * step), by_x]
        hessian = [[(after - 2 * at + before) / step**2, by_ax], [by_ax, by_xx]]
    return [np.array(each, float) for each in (at, gradient, hessian)]


# On both sides of each change of formula, and far in both tails.
POINTS = [
    *[(1e-6, 1e-30), (1e-3, 0.999), (1e-3, 1), (1e-3, 500), (0.249, 0.5), (0.251, 0.5), (1, 1)],
    *[(2.4, 2.39), (2.51, 2.49), (2.51, 2.5), (3, 1e-60), (7.99, 2.4), (8, 0.5), (8, 7.9)],
    *[(30.5, 15), (30.5, 16), (30.5, 60), (30.5, 62), (30.5, 700), (2000.5, 1950), (2000.5, 2060)],
]


def test_values_and_two_derivatives_match_mpmath():
    a, x = np.array(POINTS).T
    is_lower = special.gammainc(a, x) < 0.5
    results = computed(a, x, is_lower)
    for row, point in enumerate(zip(a, x, is_lower, strict=True)):
        for got, want, rtol in zip(results, exact(*point), (2e-13, 1e-12, 2e-11), strict=True):
            np.testing.assert_allclose(got[row], want, rtol, err_msg=f"at {point}")


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 2e-12), (np.float32, 2e-5)])
def test_both_tails_match_scipy(dtype, rtol):
    rng = np.random.default_rng(0)
    a = (10 ** rng.uniform(-3, 5, 512)).astype(dtype).astype(float)
    x = special.gammainccinv(a, special.expit(rng.uniform(-8, 8, 512)))
    x = np.maximum(x, 1e-30).astype(dtype).astype(float)
    for is_lower, peer in ((True, special.gammainc), (False, special.gammaincc)):
        np.testing.assert_allclose(computed(a, x, is_lower, dtype)[0], peer(a, x), rtol)


def test_huge_shapes_match_the_expansion_at_the_mean():
    a = np.array([1e6, 1e9, 1e15, 1e100])
    excess = (1 / 3 + 1 / (540 * a)) / np.sqrt(2 * np.pi * a)
    np.testing.assert_allclose(computed(a, a, True)[0], 0.5 + excess, 1e-13)


def test_edges_and_invalid_arguments():
    a, x, lower = np.array(
        [
            *[(0.5, 0, 0), (3, 0, 0), (3, inf, 1), (0, 2, 1), (inf, 2, 0), (1e300, 1, 0)],
            *[(3, 1e300, 1), (0, 0, nan), (-1, 2, nan), (2, -1, nan), (nan, 1, nan), (1, nan, nan)],
        ]
    ).T
    np.testing.assert_array_equal(computed(a, x, True)[0], lower)
    np.testing.assert_array_equal(computed(a, x, False)[0], 1 - lower)
    # The last two are 1 - e^-x and 1 - (1 + x) e^-x.
    _, gradient, hessian = computed([3, 3, 2, 1], [inf, 0, 0, 0], True)
    assert gradient.tolist() == [[0, 0], [0, 0], [0, 0], [0, 1]]
    assert hessian[:3].tolist() == [[[0, 0], [0, 0]]] * 2 + [[[0, 0], [0, 1]]]


def test_a_censored_gamma_fit_matches_scipy():
    life = np.random.default_rng(0).gamma(2.5, 2, 200)
    time, event = np.minimum(life, 7), life <= 7

    def log_density(p, row):
        return mle.dist.right_censored(jstats.gamma, row[0], **p, observed=row[1])

    def peer(a, scale):
        z = stats.gamma(a, scale=scale)
        return np.where(event, z.logpdf(time), z.logsf(time)).sum()

    fit = mle.fit(log_density, (time, event), {"a": mle.positive(1.0), "scale": mle.positive(1.0)})
    a, _, scale = stats.gamma.fit(stats.CensoredData.right_censored(time, ~event), floc=0)
    np.testing.assert_allclose([fit.params["a"], fit.params["scale"]], [a, scale], 1e-4)
    np.testing.assert_allclose(fit.loglik, peer(**fit.params), 1e-13)
