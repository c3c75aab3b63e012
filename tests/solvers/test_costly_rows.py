"""Models of one large row, whose search saves Hessians."""

import jax.numpy as jnp
import numpy as np
from jax.scipy import stats as jstats
from scipy import optimize, stats

import mle_jax as mle
from mle_jax.likelihood import Likelihood
from tests.common import unwarned
from tests.optional import sm


def covariance(xp, logs, x):
    height, length, noise = xp.exp(logs)
    return height**2 * xp.exp(-abs(x[:, None] - x) / length) + noise**2 * xp.eye(len(x))


def test_a_gaussian_process_takes_few_hessians(monkeypatch):
    rng, zeros = np.random.default_rng(8), np.zeros(220)
    x = rng.uniform(0, 60, len(zeros))
    y = rng.multivariate_normal(zeros, covariance(np, np.log([3, 4, 0.6]), x))

    def loglik(logs, data):
        return jstats.multivariate_normal.logpdf(data["y"], zeros, covariance(jnp, logs, data["x"]))

    def loss(logs):
        root = stats.Covariance.from_cholesky(np.linalg.cholesky(covariance(np, logs, x)))
        return -stats.multivariate_normal.logpdf(y, cov=root)

    points, hessian = set(), Likelihood.value_grad_hessian

    def counted(self, at, bases):
        points.add(at.tobytes())
        return hessian(self, at, bases)

    monkeypatch.setattr(Likelihood, "value_grad_hessian", counted)
    fit = mle.fit(mle.whole(loglik), {"x": x, "y": y}, np.zeros(3))
    assert fit.converged and len(points) <= 3
    best = optimize.minimize(loss, np.zeros(3)).x
    errors = np.sqrt(np.diag(np.linalg.inv(sm.tools.numdiff.approx_hess(best, loss))))
    np.testing.assert_allclose((fit.values - best) / errors, 0, atol=1e-3)
    np.testing.assert_allclose(fit.errors, errors, rtol=1e-3)
    with unwarned():
        short = mle.fit(mle.whole(loglik), {"x": x, "y": y}, np.zeros(3), max_steps=2)
    assert not short.converged and len(short.history) < len(fit.history)
    assert -loss(np.zeros(3)) < short.loglik < fit.loglik - 0.01
