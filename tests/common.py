"""Models that many tests share, so that each is compiled once."""

import contextlib
import gc
import warnings

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats
from jax.scipy.special import gammaln
from scipy import special

import mle_jax as mle
from mle_jax.data import Data, Schema, Source
from mle_jax.likelihood import Likelihood
from mle_jax.parameters import Parameters
from mle_jax.runtime import Placement
from mle_jax.tracing import Density

NORMAL_START = {"mean": 0.0, "sd": mle.positive(1.0)}
SHAPE_SCALE = {"shape": mle.positive(1.0), "scale": mle.positive(1.0)}


def normal(p, y):
    return stats.norm.logpdf(y, p["mean"], p["sd"])


def draw_normal(key, p):
    return p["mean"] + p["sd"] * jax.random.normal(key)


def gamma(p, y):
    return stats.gamma.logpdf(y, p["shape"], scale=p["scale"])


def linear(p, row):
    return stats.norm.logpdf(row["y"], row["x"] @ p["coef"], p["sd"])


def logistic(p, row):
    eta = row["x"] @ p["coef"]
    return row["y"] * eta - jax.nn.softplus(eta)


def poisson(p, row):
    eta = row["x"] @ p["coef"]
    return row["y"] * eta - jnp.exp(eta) - gammaln(row["y"] + 1)


def zeros(columns=3):
    return {"coef": np.zeros(columns)}


def linear_start(columns=3):
    return {"coef": np.zeros(columns), "sd": mle.positive(1.0)}


def regression(family, rows=200, columns=3, seed=0):
    rng = np.random.default_rng(seed)
    x = np.c_[np.ones(rows), rng.normal(size=(rows, columns - 1))]
    eta = x @ np.cos(np.arange(columns)) / np.sqrt(columns)
    draws = {
        linear: lambda: eta + rng.normal(size=rows),
        logistic: lambda: 1.0 * (rng.random(rows) < special.expit(eta)),
        poisson: lambda: 1.0 * rng.poisson(np.exp(eta)),
    }
    return {"x": x, "y": draws[family]()}


def sample(rows=100, seed=0):
    return np.random.default_rng(seed).normal(3, 2, rows)


def likelihood_of(function, data, init, devices=None):
    source = Source(data, {})
    density = Density.trace(function, Parameters(init), source.first)
    dataset = Data.read(source, Schema(density.fields, False), np.random.default_rng(0))
    return Likelihood.of(density, dataset, Placement.of(devices))


def assert_is_normal_fit(fit, y, rtol=1e-7):
    """Against the closed form."""
    assert fit.converged
    assert {problem.kind for problem in fit.problems} <= {"misspecified"}
    assert fit.n == len(y)
    np.testing.assert_allclose(fit.values, [y.mean(), y.std()], rtol=rtol)
    np.testing.assert_allclose(fit.errors, y.std() / np.sqrt([len(y), 2 * len(y)]), rtol=1e-4)
    assert np.isclose(fit.loglik, -len(y) / 2 * (np.log(2 * np.pi * y.var()) + 1), rtol=1e-9)


def kinds(fit):
    return {problem.kind: problem.parameters for problem in fit.problems}


@contextlib.contextmanager
def unwarned():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", mle.FitWarning)
        yield


_compilations = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, seconds, **_: (
        event.endswith("backend_compile_duration") and _compilations.append(seconds)
    )
)


@contextlib.contextmanager
def compilations():
    """Yields a list that afterwards has an entry for each program compiled in the block."""
    before, found = len(_compilations), []
    yield found
    found.extend(_compilations[before:])


def live_bytes():
    gc.collect()
    return sum(array.nbytes for array in jax.live_arrays())
