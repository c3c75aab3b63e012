"""The search for higher maxima of densities that hold a loop or a solver."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats
from numpy.testing import assert_allclose
from scipy import integrate, optimize

import mle_jax as mle

# The Hudson's Bay Company's pelts of hares and lynx from 1900 to 1920, in thousands.
HARES = "30 47.2 70.2 77.4 36.3 20.6 18.1 21.4 22 25.4 27.1 40.3 57 76.6 52.3 19.5 11.2 7.6 14.6"
HARES += " 16.2 24.7"
LYNX = "4 6.1 9.8 35.2 59.4 41.7 19 13 8.3 9.1 7.4 8 12.3 19.5 45.7 51.1 29.7 15.8 9.7 10.1 8.6"
LOGS = np.log(np.array([HARES.split(), LYNX.split()], float)).T


def growth(logs, rates, xp):
    return xp.array([rates[0] - rates[1] * xp.exp(logs[1]), rates[3] * xp.exp(logs[0]) - rates[2]])


def test_lotka_volterra_leaves_the_wrong_period():
    def log_likelihood(p, logs):
        def step(y, _):
            first = growth(y, p["rates"], jnp)
            return y + 0.02 * growth(y + 0.01 * first, p["rates"], jnp), y

        path = jax.lax.scan(step, p["first"], length=1001)[1][::50]
        return stats.norm.logpdf(logs, path, p["sd"]).sum()

    def residuals(values):
        solved = integrate.odeint(lambda y, _: growth(y, values, np), values[4:], np.arange(21.0))
        return np.ravel(solved - LOGS)

    init = {"rates": mle.positive([1, 0.05, 1, 0.05]), "first": LOGS[0], "sd": mle.positive(1.0)}
    fit = mle.fit(mle.whole(log_likelihood), LOGS, init)
    best = optimize.least_squares(residuals, [0.55, 0.028, 0.8, 0.024, *LOGS[0]], diff_step=1e-5)
    assert_allclose(fit.values[:6], best.x, rtol=2e-3)
    assert fit.maxima[-1].loglik < fit.loglik - 40


def test_a_loop_that_never_ends_far_out_is_scanned_for_the_higher_maximum():
    def log_density(p, y):
        # This geometric series is 1 / (1 - x), and its loop never ends from x = 1 on.
        x = jnp.minimum(p["centre"] ** 2 / 400 + 0 * y, 1.0)
        _, total = jax.lax.while_loop(
            lambda state: state[0] > 1e-17, lambda s: (s[0] * x, s[1] + s[0]), (1.0 + 0 * x, 0 * x)
        )
        return stats.cauchy.logpdf(y, p["centre"], 0.3) + jnp.log(total * (1 - x))

    y = np.r_[np.linspace(-0.2, 0.2, 5), np.linspace(7.8, 8.2, 9)]
    fit = mle.fit(log_density, y, {"centre": 0.1}, cov_type="robust")
    want = optimize.minimize_scalar(lambda c: np.log(0.09 + (y - c) ** 2).sum(), bounds=(7, 9)).x
    assert_allclose(fit.params["centre"], want, rtol=1e-5)
