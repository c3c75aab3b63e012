import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats as jstats
from numpy.testing import assert_allclose
from scipy import special, stats

import mle_jax as mle
from mle_jax.parameters.constraints import Ordered, PositiveDefinite, Simplex
from tests.common import NORMAL_START, logistic, normal, regression, sample, zeros
from tests.optional import given, sm, st

DATA = regression(logistic, 60)
PEER = sm.Logit(DATA["y"], DATA["x"]).fit(disp=0)
Z = stats.norm.ppf(0.975)


@pytest.fixture(scope="module")
def fit():
    return mle.fit(logistic, DATA, zeros())


@pytest.fixture(scope="module")
def mean():
    """A fit whose interval is 0.3 ± 0.49."""
    return mle.fit(lambda m, y: jstats.norm.logpdf(y, m), np.tile([0.2, 0.4], 8), 0.0)


def test_monotone_functions_of_linear_combinations_are_exact(fit):
    found = fit.derive(lambda p: {"odds": jnp.exp(p["coef"]), "less": -p["coef"][1]}).confint(0.9)
    ends = PEER.conf_int(0.1)
    assert_allclose([found.low["odds"], found.high["odds"]], np.exp(ends.T), rtol=1e-6)
    assert_allclose([found.low["less"], found.high["less"]], -ends[1, ::-1], rtol=1e-6)


@pytest.mark.parametrize(
    ("rows", "risks"),
    [
        (50_000, lambda x, b: jax.nn.sigmoid(x @ b)),
        (50, lambda x, b: 1 / (1 + jnp.exp(-(x * b).sum(axis=1)))),
        (50, lambda x, b: jax.vmap(lambda row: jax.nn.sigmoid(row @ b))(x)),
    ],
)
def test_many_predictions(fit, rows, risks):
    x = regression(logistic, rows, seed=1)["x"]
    centres, errors = x @ PEER.params, np.sqrt((x @ PEER.cov_params() * x).sum(axis=1))
    expected = special.expit([centres - Z * errors, centres + Z * errors])
    assert_allclose(fit.derive(lambda p: risks(x, p["coef"])).confint(), expected, rtol=1e-6)


LOW, HIGH = 0.3 - Z / 4, 0.3 + Z / 4


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (jnp.square, (0, HIGH**2)),
        (lambda m: (m - 0.78) ** 2, (0, (LOW - 0.78) ** 2)),
        (jnp.abs, (0, HIGH)),
        (jnp.sqrt, (0, HIGH**0.5)),
        (jnp.log, (-np.inf, np.log(HIGH))),
        (jnp.reciprocal, (-np.inf, np.inf)),
        (lambda m: 0 * m + 2, (2, 2)),
    ],
)
def test_turning_points_domains_and_poles(mean, function, expected):
    assert_allclose(mean.derive(function).confint(), expected, atol=1e-6)


def test_a_positive_parameter_moves_on_the_log_scale():
    y = sample(5)
    found = mle.fit(normal, y, NORMAL_START).derive(lambda p: p["sd"] ** 2).confint()
    assert_allclose(found, y.var() * np.exp(np.array([-2, 2]) * Z / np.sqrt(10)), rtol=1e-6)


def test_joint_constraints_hold_even_after_loading(tmp_path):
    def correlation(cov):
        return cov[0, 1] / jnp.sqrt(cov[0, 0] * cov[1, 1])

    pairs = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.97], [0.97, 1]], 5)
    start = mle.positive_definite(np.eye(2))
    normal_fit = mle.fit(lambda c, x: jstats.multivariate_normal.logpdf(x, 0 * x, c), pairs, start)
    codes = np.repeat([0, 1, 2], [10, 10, 1])
    shares = mle.fit(lambda w, k: jnp.log(w[k]), codes, mle.simplex(np.ones(3) / 3))
    for fit, function in ((normal_fit, correlation), (shares, lambda w: w[0] + w[1])):
        derived = fit.derive(function)
        assert derived.value + Z * derived.stderr > 1 > derived.confint().high > derived.value
        fit.save(tmp_path / "fit.json")
        assert_allclose(
            mle.load(tmp_path / "fit.json").derive(function).confint(), derived.confint()
        )
    odds = 20 * np.exp(np.array([-Z, Z]) * np.sqrt(1 / 20 + 1))
    assert_allclose(derived.confint(), odds / (1 + odds), rtol=1e-6)


@given(st.sampled_from([Simplex(), Ordered(), PositiveDefinite()]), st.integers(0, 1000))
def test_a_tangent_undoes_the_derivative_of_its_constraint(constraint, seed):
    free, step = np.random.default_rng(seed).uniform(-1, 1, (2, 2, 6))
    change = constraint.constrain(free + 1e-30j * step).imag / 1e-30
    assert_allclose(constraint.tangent(constraint.constrain(free), change), step, atol=1e-9)


def test_pickling_keeps_the_usual_intervals(fit):
    ratio = fit.derive(lambda p: jnp.exp(p["coef"][1]))
    ratio.confint(0.8)
    copy = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(ratio))))
    assert (copy.value, copy.stderr) == (ratio.value, ratio.stderr)
    for level in (0.8, 0.95):
        assert_allclose(copy.confint(level), np.exp(PEER.conf_int(1 - level)[1]), rtol=1e-6)
    for options in ({"level": 0.7}, {"method": "profile"}):
        with pytest.raises(mle.InputError, match="derive again"):
            copy.confint(**options)


def test_an_entry_close_to_its_limit_moves_on_its_own_scale():
    y = np.tile([-1.01, 1.01], 25)
    fit = mle.fit(lambda v, y: jstats.norm.logpdf(y, 0, jnp.sqrt(1 + v)), y, mle.positive(1.0))
    assert_allclose(fit.derive(lambda v: 1 + v).confint(), [1, y.var() * (1 + Z / 5)], rtol=1e-6)
