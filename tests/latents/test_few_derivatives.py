"""Random effects and latent leaves in functions that JAX can differentiate only once."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import special, stats
from numpy.testing import assert_allclose
from scipy import optimize

import mle_jax as mle

RNG, GROUPS = np.random.default_rng(0), np.arange(60) // 5
DATA = {
    "g": GROUPS,
    "y": RNG.poisson(np.exp(1.5 + RNG.normal(0, 0.6, 12)))[GROUPS] + RNG.poisson(2, 60),
}
START = {"mean": 1.0, "sd": mle.positive(1.0)}


@jax.custom_vjp
def only_reverse(x):
    return jnp.exp(x)


only_reverse.defvjp(lambda x: (y := only_reverse(x), y), lambda y, back: (y * back,))


def only_forward(x):
    """The exponential's series, summed until a term is negligible."""

    def add(state):
        count, term, total = state
        return count + 1, term * x / (count + 1), total + term

    return jax.lax.while_loop(lambda s: abs(s[1]) > 1e-18, add, (0, 1.0 + 0 * x, 0 * x))[2]


@jax.custom_jvp
def wrong_beyond_the_first(x):
    return jnp.exp(x)


wrong_beyond_the_first.defjvps(lambda move, y, x: move * jax.lax.stop_gradient(y))


def counts(exp, y, predictor):
    return y * predictor - exp(predictor) - special.gammaln(y + 1)


def by_mixed(exp, nodes=1):
    def rows(p, effects, row):
        return counts(exp, row["y"], p["mean"] + p["sd"] * effects["g"])

    return mle.fit(mle.mixed(rows, {"g": ()}, nodes), DATA, START)


def by_latent(exp):
    return mle.fit(
        lambda p, row: counts(exp, row["y"], p["mean"] + p["u"][row["g"]]),
        DATA,
        START | {"u": mle.latent(np.zeros(12))},
        penalty=lambda p: -stats.norm.logpdf(p["u"], 0, p["sd"]).sum(),
    )


def laplace_maximum():
    totals = np.bincount(GROUPS, DATA["y"])

    def loss(values):
        mean, precision, u = values[0], values[1] ** -2, np.zeros(12)
        for _ in range(40):
            rates = 5 * np.exp(mean + u)
            u += (totals - rates - precision * u) / (rates + precision)
        return np.sum(
            rates - totals * (mean + u) + (precision * u**2 + np.log1p(rates / precision)) / 2
        )

    return optimize.minimize(loss, [2, 0.5], method="Nelder-Mead", tol=1e-10).x


@pytest.mark.parametrize("exp", [only_reverse, only_forward, wrong_beyond_the_first])
@pytest.mark.parametrize("fit_by", [by_mixed, by_latent])
def test_differences_give_what_exact_derivatives_do(fit_by, exp):
    fit, exact = fit_by(exp), by_mixed(jnp.exp)
    assert fit.problems == ()
    assert_allclose((fit.values - laplace_maximum()) / fit.errors, 0, atol=1e-3)
    assert_allclose(fit.errors, exact.errors, rtol=2e-3)
    assert_allclose(fit.loglik, exact.loglik, atol=1e-4)


def test_quadrature_needs_only_a_forward_derivative():
    assert_allclose(by_mixed(only_forward, 9).values, by_mixed(jnp.exp, 9).values, rtol=1e-4)


def test_a_variance_of_zero_is_found_by_differences():
    def rows(p, effects, row):
        return counts(only_reverse, row["y"], p["mean"] + p["sd"] * effects["g"])

    with pytest.warns(mle.FitWarning, match="variance of 0"):
        fit = mle.fit(mle.mixed(rows, {"g": ()}, 1), {"g": GROUPS, "y": np.arange(60) % 5}, START)
    assert_allclose(fit.params["mean"], np.log(2), rtol=1e-4)


def test_a_function_without_any_derivative_is_refused():
    def in_python(x):
        return jax.pure_callback(np.exp, x, x, vmap_method="expand_dims")

    with pytest.raises(mle.InputError, match="need a first derivative"):
        by_latent(in_python)
