import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import optimize

import mle_jax as mle
from mle_jax.solvers.newton.rule import TrustRegionRule
from tests.common import kinds, linear, linear_start, logistic, regression, zeros
from tests.optional import given, sm, st


def rosenbrock(points, bases):
    gradients = np.array([optimize.rosen_der(point) for point in points])
    hessians = np.array([optimize.rosen_hess(point) for point in points])
    slopes = np.einsum("fi,fij->fj", gradients, bases)
    return optimize.rosen(points.T), slopes, bases.mT @ hessians @ bases


def run(points, steps=80):
    rule = TrustRegionRule()
    state = rule.init(points)
    with np.errstate(all="ignore"):
        for _ in range(steps):
            state = rule(state, rosenbrock)
    return state


def test_a_batch_steps_like_its_fits_alone_and_survives_a_bad_one():
    points = np.array([[-1.2, 1.0], [np.nan, 0.0], [3.0, -4.0]])
    early, state = run(points, 5), run(points)
    np.testing.assert_allclose(early.point[2], run(points[2:], 5).point[0], rtol=1e-10)
    np.testing.assert_allclose(state.point[[0, 2]], 1, atol=1e-8)
    assert not state.running.any()
    assert np.isinf(state.value[1])


def test_newton_is_an_optax_transformation_over_any_tree():
    def loss(p):
        return 100 * (p["y"][0] - p["x"] ** 2) ** 2 + (1 - p["x"]) ** 2

    optimizer = optax.chain(mle.newton(), optax.identity())

    @jax.jit
    def step(params, state):
        value, grads = jax.value_and_grad(loss)(params)
        extra = {"value": value, "hessian": jax.hessian(loss)(params)}
        updates, state = optimizer.update(grads, state, params, **extra)
        return optax.apply_updates(params, updates), state

    with jax.enable_x64(True):
        params = {"y": np.ones(1), "x": np.array(-1.2)}
        state = optimizer.init(params)
        for _ in range(60):
            params, state = step(params, state)
        np.testing.assert_allclose(jnp.append(params["y"], params["x"]), 1, atol=1e-7)


@given(st.lists(st.floats(-9, 9), min_size=3, max_size=3), st.randoms())
def test_units_and_row_order_change_only_the_units(decades, random):
    data, units = regression(logistic), 10.0 ** np.array(decades)
    order = random.sample(range(200), 200)
    fit = mle.fit(logistic, {"x": data["x"][order] * units, "y": data["y"][order]}, zeros())
    expected = sm.Logit(data["y"], data["x"]).fit(disp=0)
    np.testing.assert_allclose(fit.values * units, expected.params, rtol=1e-8)
    np.testing.assert_allclose(fit.errors * units, expected.bse, rtol=1e-6)


def test_large_sorted_data_is_touched_rarely():
    data = regression(logistic, 200_000, 6)
    data = {key: column[np.argsort(data["y"])] for key, column in data.items()}
    fit = mle.fit(logistic, data, zeros(6), devices="cpu")
    expected = sm.Logit(data["y"], data["x"]).fit(disp=0)
    assert fit.passes < 6
    np.testing.assert_allclose(fit.values, expected.params, atol=1e-5 * expected.bse.min(), rtol=0)
    np.testing.assert_allclose(fit.errors, expected.bse, rtol=1e-4)


@pytest.mark.parametrize("members", [2, 9, 60])
def test_a_level_that_the_subsample_misses(members):
    data = regression(logistic, 200_000, 6)
    data["x"][:, 5], data["y"][:members] = np.arange(200_000) < members, np.arange(members) % 2
    fit = mle.fit(logistic, data, zeros(6))
    expected = sm.Logit(data["y"], data["x"]).fit(disp=0)
    np.testing.assert_allclose((fit.values - expected.params) / expected.bse, 0, atol=1e-5)
    np.testing.assert_allclose(fit.errors, expected.bse, rtol=1e-4)


def test_costly_hessians_are_saved_by_bfgs():
    rng = np.random.default_rng(0)
    y = (rng.normal(size=(60_000, 4)) @ rng.normal(size=(4, 4)) + 2) * [0.5, 1, 2, 4]

    def log_density(params, y):
        return jax.scipy.stats.multivariate_normal.logpdf(y, params["mean"], params["cov"])

    fit = mle.fit(log_density, y, {"mean": np.zeros(4), "cov": mle.positive_definite(np.eye(4))})
    np.testing.assert_allclose(fit.params["mean"], y.mean(axis=0), rtol=1e-7)
    np.testing.assert_allclose(fit.params["cov"], np.cov(y.T, ddof=0), rtol=1e-6, atol=1e-7)
    np.testing.assert_allclose(fit.stderr["mean"], y.std(axis=0) / 60_000**0.5, rtol=1e-4)
    assert len(fit.history) <= 12


def test_max_steps_stops_short_and_says_so():
    with pytest.warns(mle.FitWarning, match="max_steps"):
        fit = mle.fit(logistic, regression(logistic), zeros(), max_steps=1)
    assert not fit.converged
    assert kinds(fit) == {"not_converged": fit.names}
    assert np.isnan(fit.errors).all()


def test_hundreds_of_parameters_get_exact_errors():
    data = regression(linear, 1500, 320)
    data["x"] *= np.logspace(-3, 3, 320)
    fit = mle.fit(linear, data, linear_start(320))
    expected = sm.OLS(data["y"], data["x"]).fit()
    np.testing.assert_allclose((fit.params["coef"] - expected.params) / expected.bse, 0, atol=1e-6)
    np.testing.assert_allclose(fit.stderr["coef"], expected.bse * (1180 / 1500) ** 0.5, rtol=1e-5)


def test_thousands_of_parameters_get_a_first_order_test():
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(2500), rng.integers(1, 9, 2500))
    y = rng.normal(group % 7)

    def log_density(p, row):
        """Flipped, so that the trace shows no levels."""
        return -((row[1] - jnp.flip(p["means"])[2499 - row[0]]) ** 2) / 2

    fit = mle.fit(log_density, (group, y), {"means": np.zeros(2500)})
    assert fit.converged
    assert fit.cov is None
    assert "first-order" in str(fit)
    np.testing.assert_allclose(fit.values, np.bincount(group, y) / np.bincount(group), atol=1e-4)
    with pytest.warns(mle.FitWarning):
        assert not mle.fit(
            log_density, (group, y), {"means": np.zeros(2500)}, max_steps=0
        ).converged
