import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats as jstats
from scipy import stats

import mle_jax as mle
from mle_jax.likelihood import DerivativeMode
from mle_jax.special.gamma import _digamma_rise, betaln, digamma, gammaln
from tests.common import NORMAL_START, likelihood_of, linear, normal, regression, sample, zeros
from tests.optional import given, mpmath, st


@given(st.integers(1, 9000))
def test_padding_and_blocks_add_nothing(rows):
    y = sample(rows)
    value, slope = likelihood_of(normal, y, NORMAL_START).value_and_grad(np.array([[1.0, 0.0]]))
    assert np.isclose(value[0], -stats.norm.logpdf(y, 1).sum(), rtol=1e-12)
    np.testing.assert_allclose(slope[0], [(1 - y).sum(), (1 - (y - 1) ** 2).sum()], rtol=1e-10)


@pytest.mark.parametrize(
    "way",
    [DerivativeMode("reverse", True), *map(DerivativeMode, ("reverse", "forward", "differences"))],
)
def test_every_way_gives_the_closed_form(way):
    y = sample()
    likelihood = likelihood_of(normal, y, NORMAL_START).with_mode(way)
    point, basis = np.array([y.mean(), np.log(y.std())]), np.diag([y.std() / 10, 200**-0.5])
    _, slope, hessian = likelihood.value_grad_hessian(point[None], basis[None])
    np.testing.assert_allclose(slope[0], 0, atol=1e-6)
    np.testing.assert_allclose(hessian[0], np.eye(2), atol=1e-6)
    (scores,) = likelihood.term.scores(
        likelihood.mode.gradient, point, basis, lambda blocks: [s for _, s in blocks]
    )
    z = (y - y.mean()) / y.std()
    np.testing.assert_allclose(scores[0], np.c_[z / 10, (z**2 - 1) / 200**0.5], atol=1e-6)


def two_predictors(p, row):
    spread = jnp.exp(jnp.append(row["x"][1:], 1.0) @ p["spread"])
    return jstats.t.logpdf(row["y"], p["df"], row["x"] @ p["coef"] + p["coef"][1] ** 2, spread)


def matrix_of_predictors(p, row):
    return jax.nn.log_softmax(jnp.append(p["w"] @ row["x"], 0.0))[(row["y"] > 0).astype(int)]


@pytest.mark.parametrize("accelerated", [False, True], ids=["numpy", "device"])
@pytest.mark.parametrize(
    ("function", "init"),
    [
        (jax.jit(two_predictors), zeros(9) | {"spread": np.zeros(9), "df": mle.positive(5.0)}),
        (lambda p, row: jax.jit(matrix_of_predictors)(p, row), {"w": np.zeros((2, 9))}),
    ],
    ids=["two and direct", "matrix inside jit"],
)
def test_the_route_through_predictors_equals_the_general_one(function, init, accelerated, request):
    devices = request.getfixturevalue("accelerator") if accelerated else "cpu"
    likelihood = likelihood_of(function, regression(linear, 1500, 9), init, devices)
    assert likelihood.term._route("hessian", "reverse") == "linear_hessian"
    rng, size = np.random.default_rng(0), likelihood.parameters.size
    point = 0.1 * rng.normal(size=(1, size))
    basis = np.eye(size) + 0.1 * rng.normal(size=(1, size, size))
    general = likelihood.term._total("hessian", "reverse", (point, basis), (1 + size + size**2,))
    np.testing.assert_allclose(likelihood._summed("hessian", point, basis), general, atol=1e-8)
    np.testing.assert_allclose(
        likelihood.value_and_grad(point, basis)[1], general[:, 1 : 1 + size], atol=1e-8
    )


def test_an_ill_conditioned_design_keeps_its_digits():
    rng = np.random.default_rng(0)
    x = np.vander(rng.uniform(1990, 2020, 3000), 4, increasing=True)
    x, y = np.c_[x, rng.normal(size=(3000, 5))], rng.normal(size=3000)
    fit = mle.fit(linear, {"x": x, "y": y}, zeros(9) | {"sd": mle.positive(1.0)})
    q, r = np.linalg.qr(x)
    errors = np.std(y - q @ (q.T @ y)) * np.linalg.norm(np.linalg.inv(r), axis=1)
    np.testing.assert_allclose(fit.stderr["coef"], errors, rtol=1e-5)


def test_short_derivatives_match_mpmath():
    x = np.logspace(-8, 12, 61)
    with jax.enable_x64(True), mpmath.workdps(40):
        first, second = jax.jit(jax.vmap(jax.value_and_grad(digamma)))(x)
        rise = jax.jit(_digamma_rise)(x, 2.5)
        for order, found in enumerate((first, second)):
            expected = [float(mpmath.psi(order, value)) for value in x]
            np.testing.assert_allclose(found, expected, rtol=1e-13, atol=1e-14 * (1 - order))
        expected = [float(mpmath.psi(0, mpmath.mpf(a) + 2.5) - mpmath.psi(0, a)) for a in x]
        np.testing.assert_allclose(rise, expected, rtol=1e-10)
        a, b = np.meshgrid(x[::4], np.append(x[::4], [8.9, 9.0]))
        expected = np.vectorize(lambda a, b: float(mpmath.log(mpmath.beta(a, b))))(a, b)
        np.testing.assert_allclose(jax.jit(betaln)(a, b), expected, rtol=1e-13, atol=1e-13)


def test_short_gammaln_matches_mpmath_on_the_whole_line():
    fractions = np.array([1e-12, 1e-3, 0.25, 0.5, 0.75, 1 - 1e-9])
    near = (np.arange(-12, 12)[:, None] + fractions).ravel()
    x = np.concatenate([near, np.arange(1, 20), np.logspace(-300, 300, 41), [-1e6 - 0.5, -1e-250]])
    with jax.enable_x64(True), mpmath.workdps(40):
        expected = [float(mpmath.loggamma(value).real) for value in x]
        np.testing.assert_allclose(jax.jit(gammaln)(x), expected, rtol=1e-14, atol=2e-14)
        poles = np.array([0.0, -1.0, -40.0, -1e300, np.inf, np.nan])
        np.testing.assert_array_equal(jax.jit(gammaln)(poles), [*[np.inf] * 5, np.nan])
