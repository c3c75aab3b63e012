from types import SimpleNamespace

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from jax.scipy import stats as jstats
from scipy import stats

from mle_jax import dist
from mle_jax.results import InputError
from tests.dist.derivatives import assert_accurate, differentiate

inf, nan = np.inf, np.nan

# Naive on purpose: its derivatives are NaN at 0, at infinity and wherever a tail underflows.
naive = SimpleNamespace(
    logpdf=lambda x, shape, scale: jnp.log(shape / x * (x / scale) ** shape) - (x / scale) ** shape,
    logcdf=lambda x, shape, scale: jnp.log(-jnp.expm1(-((x / scale) ** shape))),
    logsf=lambda x, shape, scale: jnp.log(jnp.exp(-((x / scale) ** shape))),
)


def hazard(x, shape, scale):
    return (max(x, 0) / scale) ** shape


def density(x, *parameters):
    return mp.log(parameters[0] / x * hazard(x, *parameters)) - hazard(x, *parameters)


def between(low, high, *parameters):
    return mp.log(mp.exp(-hazard(low, *parameters)) - mp.exp(-hazard(high, *parameters)))


def check(function, reference, rows, **modes):
    parameters = [(1.5, 2)] * len(rows)
    results = differentiate(function, **modes)(rows, parameters, rows=len(rows))
    assert_accurate(results, reference, rows, parameters)


@pytest.mark.parametrize("outer", [jax.jacfwd, jax.jacrev])
def test_right_censoring_drops_the_unused_branch(outer):
    check(
        lambda x, event, *p: dist.right_censored(naive, x, *p, observed=event),
        lambda x, event, *p: density(x, *p) if event else -hazard(x, *p),
        [(1, 1), (1, 0), (0, 0), (900, 1)],
        outer=outer,
    )


def test_left_censoring():
    check(
        lambda x, seen, k, s: dist.left_censored(naive, x, k, scale=s, observed=seen),
        lambda x, seen, *p: density(x, *p) if seen else between(0, x, *p),
        [(1, 1), (1, 0), (inf, 0), (1e-150, 1)],
    )


@pytest.mark.parametrize(("family", "far"), [(naive, 60), (dist.weibull, 5000)])
def test_intervals_with_open_ends_and_in_both_tails(family, far):
    check(
        lambda *a: dist.interval_censored(family, *a),
        lambda low, high, *p: density(low, *p) if low == high else between(low, high, *p),
        [
            (1, 2),
            (3, 3),
            (0, 1),
            (-inf, 1),
            (1, inf),
            (-inf, inf),
            (1e-30, 2e-30),
            (far, far + 0.1),
        ],
    )


def test_late_entry_with_censoring():
    def ours(x, event, entry, *p):
        return dist.right_censored(dist.truncated(naive, low=entry), x, *p, observed=event)

    def reference(x, event, entry, *p):
        return (density(x, *p) if event else -hazard(x, *p)) + hazard(entry, *p)

    check(ours, reference, [(3, 1, 1), (3, 0, 1), (3, 1, 0), (3, 0, -inf), (3, 1, 3)])


def test_a_family_may_close_over_its_parameters():
    def ours(low, high, *p):
        closed = {name: lambda x, f=f: f(x, *p) for name, f in vars(naive).items()}
        return dist.interval_censored(SimpleNamespace(**closed), low, high)

    check(ours, between, [(1, 2), (-inf, 1), (1, inf)])


X = np.array([-1, 0, 0.5, 1, 2, 3.0])


@pytest.mark.parametrize(("low", "high"), [(0, 2), (None, 2), (0, None), (-inf, inf)])
def test_truncation_matches_scipy(low, high):
    family = dist.truncated(jstats.norm, low, high)
    ends = np.array([-inf if low is None else low, inf if high is None else high])
    peer = stats.truncnorm(*(ends - 0.3) / 2, 0.3, 2)
    for name in ("logpdf", "logcdf", "logsf"):
        got = getattr(family, name)(X, 0.3, scale=2)
        np.testing.assert_allclose(got, getattr(peer, name)(X), 1e-12, 1e-15)


def test_truncating_counts_at_zero_removes_the_zeros():
    got = dist.truncated(dist.negative_binomial, low=0).logpmf(X, 2, 0)
    expected = np.where(X > 0, stats.poisson.logpmf(X, 2) - np.log(-np.expm1(-2)), -inf)
    np.testing.assert_allclose(got, expected, 1e-12)


def test_nonsense_gives_nan():
    ones = np.ones(6)
    results = [
        dist.right_censored(jstats.norm, ones, 0, 1, observed=[2, -1, 0.5, nan, inf, 3]),
        dist.right_censored(
            dist.weibull, [1, 1, inf, -inf, 0, 0], -1, 1, observed=[0, 1, 0, 0, 0, 1]
        ),
        dist.interval_censored(
            jstats.norm, [2, inf, nan, 0, nan, 1], [1, -inf, 1, nan, nan, 0], 0, 1
        ),
        dist.truncated(jstats.norm, [2, 1, nan, 0, inf, 3], [1, 1, 1, nan, inf, 2]).logpdf(
            ones, 0, 1
        ),
        dist.mixture([[0.5, -0.1, nan, 0.7, 0, 2], [0.6, 1.1, 1, 0.2, 0, -1]], [ones, ones]),
        dist.mixture([ones, 0 * ones], [ones, nan * ones]),
    ]
    assert np.isnan(results).all()


def test_mistakes_name_the_remedy():
    with pytest.raises(InputError, match=r"stats\.t has no logsf"):
        dist.right_censored(jstats.t, X, 3, observed=True)
    with pytest.raises(InputError, match="give low, high or both"):
        dist.truncated(jstats.norm)
    with pytest.raises(InputError, match="2 weights and 6 log-densities"):
        dist.mixture([0.5, 0.5], X)


def test_mixtures_far_in_the_tail_and_with_an_impossible_component():
    def ours(x, weight, scale):
        parts = [dist.weibull.logpdf(x, 1, scale), jstats.norm.logpdf(x)]
        return dist.mixture(jnp.stack([weight, 1 - weight]), parts)

    def reference(x, weight, scale):
        return mp.log(weight * (x > 0) * mp.exp(-x / scale) / scale + (1 - weight) * mp.npdf(x))

    x, parameters = [1, -1, 5000, -60, 1, 1], [(0.3, 2)] * 4 + [(0, 2), (1, 2)]
    assert_accurate(differentiate(ours)(x, parameters, rows=6), reference, x, parameters)


def test_a_component_of_weight_zero_does_not_count():
    logs = [[0, 0, -inf, -inf, inf, 5], [-2000, -inf, -inf, -1, -1, -1]]
    assert dist.mixture([np.zeros(6), np.ones(6)], logs).tolist() == logs[1]
