import functools
import itertools

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from mle_jax import dist
from tests.dist.derivatives import assert_accurate, differentiate

inf, nan = np.inf, np.nan


def log1mexp(hazard):
    return mp.log(-mp.expm1(-hazard)) if hazard < 1 else mp.log1p(-mp.exp(-hazard))


def weibull(x, shape, scale):
    hazard = (x / scale) ** shape
    return mp.log(shape * hazard / x) - hazard, log1mexp(hazard), -hazard


def lognormal(x, mu, sigma):
    z = (mp.log(x) - mu) / sigma
    tail = mp.ncdf(-abs(z))
    small, large = mp.log(tail), mp.log1p(-tail)
    return mp.log(mp.npdf(z) / (sigma * x)), *((small, large) if z < 0 else (large, small))


def gev(x, loc, scale, shape):
    t = (1 + shape * (x - loc) / scale) ** (-1 / shape)
    return (1 + shape) * mp.log(t) - t - mp.log(scale), -t, log1mexp(t)


def genpareto(x, loc, scale, shape):
    hazard = mp.log1p(shape * (x - loc) / scale) / shape
    return -(1 + shape) * hazard - mp.log(scale), log1mexp(hazard), -hazard


def negative_binomial(x, mean, dispersion):
    size, p = 1 / dispersion, 1 / (1 + dispersion * mean)
    mass = mp.log(mp.binomial(x + size - 1, x)) + size * mp.log(p) + x * mp.log1p(-p)
    if x > 1000:
        cdf = mp.betainc(size, x + 1, 0, p, regularized=True)
        return mass, mp.log(cdf), mp.log1p(-cdf)
    with mp.extradps(300):
        p = 1 / (1 + mean / size)
        terms = itertools.accumulate(
            range(int(x)), lambda term, k: term * (k + size) * (1 - p) / (k + 1), initial=p**size
        )
        cdf = mp.fsum(terms)
        return mass, mp.log(cdf), mp.log1p(-cdf)


SHAPES = [-0.3, -1e-8, 0, 1e-12, 1e-8, 1e-4, 0.049, 0.051, 0.4, 1.5]

# Rows of x and then the parameters.
POINTS = {
    weibull: [(x, k, 2) for x in (1e-100, 1e-3, 0.19, 0.21, 2.5, 40, 1e9) for k in (0.3, 1, 7)],
    lognormal: [(x, 0.5, s) for x in (1e-80, 1.6, 1.7, 10.7, 1e9) for s in (1e-4, 0.1, 0.27, 2)],
    gev: [(x, 1, 2, k) for x in (0, 1, 5) for k in SHAPES]
    + [(-60, 1, 2, 0), (3000, 1, 2, 0), (90, 1, 2, 1e-8), (1e30, 1, 2, 0.2), (-1e6, 1, 2, -0.5)],
    genpareto: [(x, 1, 2, k) for x in (1 + 1e-9, 1.1, 5) for k in SHAPES]
    + [(3000, 1, 2, 0), (90, 1, 2, 1e-8), (1e30, 1, 2, 0.2), (4.99, 1, 2, -0.5)],
    negative_binomial: [(x, 3.5, a) for x in (0, 2, 9) for a in (0, 1e-12, 1e-7, 0.12, 0.13, 300)]
    + [(0, 1.9, 0), (0, 1e-4, 0.5), (4, 1e-9, 0), (150, 2, 0), (150, 2, 0.3), (3, 5000, 0)]
    + [(3, 1e8, 0.4), (200, 190, 0), (200, 210, 1e-3), (60, 0.01, 50), (0, 0.7, 1), (1, 40, 30)]
    + [(1e9, 2e9, 0.3), (1e12, 3e11, 0.07), (1e6, 1e4, 4), (1e5, 1e9, 0.02)],
}  # fmt: skip

# Parameters, points below the support, points above it, and SciPy's version.
EXAMPLES = {
    weibull: ((0.7, 2), [-inf, -1, 0], [inf], stats.weibull_min(0.7, scale=2)),
    lognormal: ((0.5, 2), [-inf, -1, 0], [inf], stats.lognorm(2, scale=np.exp(0.5))),
    gev: ((1, 2, 0.5), [-inf, -4, -3], [inf], stats.genextreme(-0.5, 1, 2)),
    genpareto: ((1, 2, -0.5), [-inf, 0], [5, 6, inf], stats.genpareto(-0.5, 1, 2)),
    negative_binomial: ((3, 0.5), [-inf, -1, -0.5], [inf], stats.nbinom(2, 0.4)),
}

INVALID = {
    weibull: [(-1, 1), (0, 1), (2, -1), (2, 0), (-2, -1), (2, inf), (nan, 1)],
    lognormal: [(0, -1), (0, 0), (0, inf), (inf, 1), (nan, 1)],
    gev: [(0, -1, 0.1), (0, 0, 0.1), (0, 1, nan), (0, 1, inf), (nan, 1, 0), (inf, 1, 0)],
    genpareto: [(0, -1, 0.1), (0, 0, 0.1), (0, 1, nan), (0, inf, 0), (nan, 1, 0)],
    negative_binomial: [(-1, 0.1), (2, -1e-9), (-1, -1), (inf, 1), (1, inf), (nan, 1), (1, nan)],
}

every_family = pytest.mark.parametrize("textbook", POINTS)
continuous = pytest.mark.parametrize("textbook", [weibull, lognormal, gev, genpareto])


def ours(textbook):
    return getattr(dist, textbook.__name__)


@functools.cache
def computed(textbook):
    """Derivatives of the log-density, logcdf and logsf, which lie along axis 1."""
    family = ours(textbook)
    density = family.logpmf if textbook is negative_binomial else family.logpdf
    parts = [differentiate(f) for f in (density, family.logcdf, family.logsf)]
    return lambda *rows: [np.stack(r, 1) for r in zip(*(f(*rows) for f in parts), strict=True)]


@every_family
def test_values_and_two_derivatives_match_mpmath(textbook):
    x, parameters = np.split(np.array(POINTS[textbook]), [1], axis=1)
    results, reference = computed(textbook)(x, parameters), functools.cache(textbook)
    for i in range(3):
        assert_accurate([r[:, i] for r in results], lambda *a, i=i: reference(*a)[i], x, parameters)


@every_family
def test_outside_the_support_is_flat(textbook):
    parameters, below, above, _ = EXAMPLES[textbook]
    x = below + above
    value, gradient, hessian = computed(textbook)(x, [parameters] * len(x))
    assert value.tolist() == [[-inf, -inf, 0]] * len(below) + [[-inf, 0, -inf]] * len(above)
    assert not gradient.any() and not hessian.any()


@every_family
def test_invalid_parameters_and_missing_data_give_nan(textbook):
    rows = [*itertools.product([-1, 0, 2, inf], INVALID[textbook]), (nan, EXAMPLES[textbook][0])]
    assert np.isnan(computed(textbook)(*zip(*rows, strict=True))[0]).all()


@every_family
def test_parameters_mean_what_the_docs_say(textbook):
    parameters, _, _, peer = EXAMPLES[textbook]
    x = [1, 2, 4]
    value = computed(textbook)(x, [parameters] * 3)[0]
    density = peer.logpmf if textbook is negative_binomial else peer.logpdf
    np.testing.assert_allclose(value.T, [density(x), peer.logcdf(x), peer.logsf(x)], 1e-12, 1e-15)


@pytest.mark.parametrize(
    ("textbook", "x", "parameters"), [(weibull, 1e9, (50, 1)), (gev, -800, (0, 1, 0))]
)
def test_overflow_leaves_no_nan(textbook, x, parameters):
    value, gradient, hessian = computed(textbook)([x], [parameters])
    assert sorted(value[0]) == [-inf, -inf, 0]
    assert np.isfinite(gradient).all() and np.isfinite(hessian).all()


def test_count_tails_differentiate_twice_in_reverse_mode():
    x, parameters = [0, 2, 9, 9], [(3.5, 0), (3.5, 2), (3.5, 0), (3.5, 0.2)]
    results = differentiate(dist.negative_binomial.logsf, outer=jax.jacrev)(x, parameters, rows=4)
    assert_accurate(results, lambda *a: negative_binomial(*a)[2], x, parameters)


def test_count_tails_hold_for_huge_counts_near_the_poisson_limit():
    mean, dispersion = np.array([(1e6, 0), (1e10, 0), (1e7, 1e-6), (1e9, 1e-5)]).repeat(3, 0).T
    x = np.round(mean + np.tile([-3, 0, 3], 4) * np.sqrt(mean + dispersion * mean**2))
    value = computed(negative_binomial)(x, np.c_[mean, dispersion])[0]
    size = 1 / dispersion[6:]
    peers = stats.poisson(mean[:6]), stats.nbinom(size, size / (size + mean[6:]))
    np.testing.assert_allclose(
        value[:, 1], np.r_[peers[0].logcdf(x[:6]), peers[1].logcdf(x[6:])], 1e-8
    )
    with mp.workdps(160):
        masses = [k * mp.log(m) - m - mp.loggamma(k + 1) for k, m in zip(x[:6], mean, strict=False)]
    np.testing.assert_allclose(value[:6, 0], np.array(masses, float), 1e-11)


def test_fractional_counts_and_a_mean_of_zero():
    value, gradient, _ = computed(negative_binomial)([2, 2.5, 0, 1], [(3, 1)] * 2 + [(0, 1)] * 2)
    assert value[1].tolist() == [-inf, *value[0, 1:]]
    assert value[2:].tolist() == [[0, 0, -inf], [-inf, 0, -inf]]
    assert np.isfinite(gradient).all()


@given(st.integers(1, 10**4), st.floats(-3, 4), st.floats(-9, 2))
def test_count_tails_step_by_the_mass(x, log_mean, log_dispersion):
    parameters = [(10**log_mean, 10**log_dispersion)] * 2
    (_, cdf_before, sf_before), (mass, cdf, sf) = computed(negative_binomial)(
        [x - 1, x], parameters
    )[0]
    got = np.logaddexp([cdf_before, sf], mass)
    np.testing.assert_allclose(got, [cdf, sf_before], 1e-10, 1e-12)


@continuous
def test_quantiles_match_scipy(textbook):
    parameters, _, _, peer = EXAMPLES[textbook]
    q = np.array([-0.1, 0, 1e-12, 0.01, 0.37, 0.9, 1 - 1e-12, 1, 1.1, nan])
    np.testing.assert_allclose(ours(textbook).ppf(q, *parameters), peer.ppf(q), 1e-12)
    assert np.isnan(ours(textbook).ppf(q, *INVALID[textbook][0])).all()


def test_return_levels_are_smooth_through_shape_zero():
    def level(q, loc, scale, shape):
        return loc + scale * ((-mp.log(q)) ** -shape - 1) / shape

    q, parameters = [0.87] * len(SHAPES), [(1, 2, shape) for shape in SHAPES]
    assert_accurate(differentiate(dist.gev.ppf)(q, parameters), level, q, parameters)
    assert dist.gev.ppf(np.tile([0, 1], 5), 1, 2, 0).tolist() == [-inf, inf] * 5


@continuous
def test_samples_follow_the_distribution(textbook):
    parameters, _, _, peer = EXAMPLES[textbook]
    draws = ours(textbook).sample(jax.random.key(0), *parameters, size=20_000)
    assert stats.kstest(draws, peer.cdf).pvalue > 1e-3


def test_sampled_counts_follow_the_distribution():
    n, mean, dispersion = 4000, [3, 3, 4000, 1e9, -1], [0.5, 0, 0, 0, 1]
    draws = dist.negative_binomial.sample(jax.random.key(0), mean, dispersion, (n, 5))
    peers = [stats.nbinom(2, 0.4), *map(stats.poisson, mean[1:4])]
    for column, peer in zip(draws.T, peers, strict=False):
        cuts = peer.ppf([0.02, 0.2, 0.5, 0.8, 0.98])
        np.testing.assert_allclose((column[:, None] <= cuts).mean(0), peer.cdf(cuts), 0, 2 / n**0.5)
    assert np.isnan(draws[:, 4]).all()


def test_one_draw_for_each_traced_key():
    keys = jax.random.split(jax.random.key(0), 2000)
    draws = jax.jit(jax.vmap(lambda key: dist.weibull.sample(key, 2, 3)))(keys)
    assert draws.dtype == jnp.float32
    assert stats.kstest(np.array(draws), stats.weibull_min(2, scale=3).cdf).pvalue > 1e-3
