"""Densities written by hand, which are only rounding far out, and solvers that give up."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats
from numpy.testing import assert_allclose
from scipy import optimize
from scipy import stats as sp

import mle_jax as mle
from tests.common import kinds, likelihood_of, unwarned
from tests.optional import by_hand, eqx, mpmath, scoring

RNG = np.random.default_rng(5)


def lomax(t, x):
    return -t[0] - (1 + jnp.exp(-t[1])) * jnp.log(1 + jnp.exp(t[1] - t[0]) * x)


def scipys_lomax(x):
    def loss(t):
        return -sp.genpareto.logpdf(x, np.exp(t[1]), scale=np.exp(t[0])).sum()

    return optimize.minimize(
        loss, [np.log(np.median(x)), 0], method="Nelder-Mead", options={"xatol": 1e-8}
    )


def test_the_bound_covers_the_true_error_and_is_near_it():
    x = RNG.exponential(size=200)
    likelihood = likelihood_of(lomax, x, np.zeros(2))
    for log_shape in (-1.0, -15.0, -25.0, -34.0, -40.0):
        with mpmath.workdps(60):
            shape = mpmath.exp(log_shape)
            exact = sum((1 + 1 / shape) * mpmath.log1p(shape * float(each)) for each in x)
        point = np.array([0, log_shape])
        (bound,) = likelihood.rounding_bound(point[None])
        assert bound / 1e4 < abs(likelihood.at(point) - exact) + 1e-15 < bound


def test_a_higher_value_that_is_rounding_is_not_followed():
    x = RNG.pareto(3, 200)
    fit, best = mle.fit(lomax, x, np.zeros(2)), scipys_lomax(x)
    assert_allclose(fit.values, best.x, atol=1e-5)
    assert fit.passes < 40
    assert not fit.maxima


def test_a_start_from_which_newton_leaps_into_rounding():
    x = 50 * RNG.pareto(3, 200)
    for start in ([8.0, -6.0], [12.0, -15.0], [-5.0, 6.0]):
        assert_allclose(mle.fit(lomax, x, np.array(start)).loglik, -scipys_lomax(x).fun, atol=1e-6)


@pytest.mark.parametrize(("value", "rows"), [(2.0, 30), (3.0, 50), (0.7, 30), (0.7, 50)])
def test_a_collapse_is_named_wherever_rounding_stops_it(value, rows):
    def gamma(p, x):
        return stats.gamma.logpdf(x, p[0], scale=p[1])

    with unwarned():
        fit = mle.fit(gamma, np.full(rows, value), mle.positive(np.ones(2)))
    assert kinds(fit) == {"no_maximum": fit.names}


@pytest.mark.slow
def test_many_fits_tell_a_limit_from_rounding():
    x = np.array([RNG.pareto(2, 200), RNG.gamma(3, size=200)])
    with unwarned():
        fits = mle.fit_many(lomax, x, np.zeros(2))
    assert_allclose(fits[0].values, scipys_lomax(x[0]).x, atol=1e-4)
    assert kinds(fits[1]) == {"no_maximum": ("params[1]",), "misspecified": ("params[0]",)}
    assert_allclose(fits[1].loglik, sp.expon.logpdf(x[1], scale=x[1].mean()).sum(), atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["student_by_hand", "light_tails_by_hand", "box_cox", "too_even_for_a_negative_binomial"],
)
def test_random_problems_written_by_hand(name):
    assert scoring.judge(scoring.draw(getattr(by_hand, name), 100)) == ("right", "")


@pytest.mark.slow
def test_an_underflow_is_named():
    case = scoring.draw(by_hand.underflow_on_the_way, 100)
    with pytest.warns(mle.FitWarning, match="rises along log_rate where the function underflows"):
        assert not mle.fit(case.log_density, case.data, case.init).converged


@pytest.mark.slow
def test_peaks_that_cancel_are_left_for_a_higher_maximum():
    cases = (scoring.draw(by_hand.overlapping_peaks, seed) for seed in range(100, 108))
    fits = [(case, mle.fit(case.log_density, case.data, case.init)) for case in cases]
    for case, fit in fits:
        assert_allclose(fit.params["log_sd"], case.answer.params["log_sd"], atol=1e-5)
    assert any(lower.values[:3].min() < 0 for _, fit in fits for lower in fit.maxima[1:])


def giving_up_above(most):
    def log_density(log_rate, y):
        rate = jnp.exp(log_rate)
        return stats.poisson.logpmf(y, eqx.error_if(rate, rate > most, "Out of steps."))

    return log_density


COUNTS = RNG.poisson(4, 60)


def test_a_function_that_raises_at_a_trial_point(caplog):
    fit = mle.fit(giving_up_above(5), COUNTS, -4.0)
    assert_allclose([fit.params, *fit.errors], [np.log(COUNTS.mean()), COUNTS.sum() ** -0.5])
    assert not caplog.records


@pytest.mark.slow
def test_a_function_that_raises_where_the_fit_must_go():
    with pytest.raises(mle.InputError, match=r"raised .*Out of steps"):
        mle.fit(giving_up_above(-1), COUNTS, 0.0)
    with pytest.warns(mle.FitWarning, match=r"not_converged.*raised .*Out of steps"):
        mle.fit(giving_up_above(3), COUNTS, 0.0)
    counts = np.array([COUNTS, COUNTS // 3])
    fits = mle.fit_many(giving_up_above(5), counts, -4.0)
    assert_allclose(np.exp(fits.params), counts.mean(axis=1), rtol=1e-6)


def test_profiles_stop_short_of_rounding():
    """The limit is an exponential, whose profile has a closed form."""
    x = RNG.gamma(1.3, size=200)
    with unwarned():
        fit = mle.fit(lomax, x, np.zeros(2))

    def fall(log_scale):
        ratio = x.mean() / np.exp(log_scale)
        return len(x) * (ratio - 1 - np.log(ratio)) - sp.chi2.ppf(0.95, 1) / 2

    high = optimize.brentq(fall, np.log(x.mean()), 5)
    assert_allclose(fit.confint("params[0]", method="profile").high, high, atol=1e-4)
    assert fit.confint("params[1]", method="profile").low == -np.inf
