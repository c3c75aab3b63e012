"""Errors on request above 2,000 parameters, and the forms of the Hessian behind them."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats
from scipy import sparse
from scipy.sparse.linalg import spsolve

import mle_jax as mle
from mle_jax.linalg import BlockCurvature, DenseCurvature, ImplicitCurvature, inverse_factor
from tests.common import unwarned
from tests.optional import given, st

LEVELS = 2100
RNG = np.random.default_rng(0)
FIRST, SECOND = np.arange(4 * LEVELS) % LEVELS, RNG.integers(400, size=4 * LEVELS)
X = 1e3 * RNG.normal(size=len(FIRST)) + FIRST % 7
Y = X / 500 + np.cos(FIRST) + np.sin(SECOND) + RNG.normal(size=len(X))


def dummies(codes):
    return sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))


def inverse_gram(*parts):
    design = sparse.hstack(parts)
    return np.linalg.inv((design.T @ design).toarray())


@given(st.integers(0, 1000), st.integers(1, 3), st.integers(1, 3))
def test_every_form_agrees_with_the_matrix(seed, width, shared):
    rng, size = np.random.default_rng(seed), 5 * width
    rows = np.zeros((5, 8, size + shared))
    for level, block in enumerate(rows):
        block[:, np.r_[level * width : (level + 1) * width, size : size + shared]] = rng.normal(
            size=(8, width + shared)
        )
    matrix, vectors = (rows.mT @ rows).sum(axis=0), rng.normal(size=(size + shared, 2))
    places = np.arange(size).reshape(5, width)
    blocks = DenseCurvature(matrix[places[..., None], places[:, None]])
    parts = matrix[:size, size:], matrix[size:, size:]
    factored = [
        DenseCurvature(matrix[None]),
        BlockCurvature(blocks, *parts),
        BlockCurvature(blocks, *map(sparse.csr_array, parts)),
    ]
    solved = np.linalg.solve(matrix, vectors)
    for form in (*factored, ImplicitCurvature(matrix.__matmul__, np.diag(matrix), 1e-9)):
        np.testing.assert_allclose(form.matvec(vectors), matrix @ vectors, atol=1e-12)
        np.testing.assert_allclose(form.solve(vectors), solved, atol=1e-6)
        factor = inverse_factor(form.solve, vectors.T[[0, 1, 1]])
        np.testing.assert_allclose(factor @ factor.T @ vectors, solved, atol=1e-6)
        assert not form.flat_direction().any()
    for form in factored:
        np.testing.assert_allclose(form.variances(), np.diag(np.linalg.inv(matrix)))


def test_levels_linked_as_in_a_chain_are_solved():
    """Plain conjugate gradients would need a step for each level, which is more than they get."""
    rng, first = np.random.default_rng(1), np.arange(20_000).repeat(4)
    links = first // 2 + np.tile([0, 0, 1, 1], 20_000)
    x = rng.normal(size=len(first))
    y = 2 * x + np.cos(first) + links / 100 + rng.normal(size=len(x))
    frame = {"y": y, "x": x, "a": first, "b": rng.permutation(10_001)[links]}
    fit = mle.models.linear("y ~ x", frame, absorb=["a", "b"], cov_type="robust")
    levels = sparse.hstack([dummies(first), dummies(links)[:, 1:]]).tocsc()
    within = x - levels @ spsolve(levels.T @ levels, levels.T @ x)
    assert not fit.problems
    np.testing.assert_allclose(fit.values[0], within @ y / (within @ x), 1e-7)


def test_one_factor_is_solved_in_blocks(monkeypatch):
    monkeypatch.delattr("mle_jax.inference.covariance.on_request.ImplicitCurvature")
    fit = mle.fit(
        lambda p, r: stats.norm.logpdf(r[2], p["slope"] * r[1] + p["a"][r[0]], p["sd"]),
        (FIRST, X, Y),
        {"slope": 0.0, "sd": mle.positive(1.0), "a": np.zeros(LEVELS)},
    )
    slope, sd = fit.values[:2]
    cov = sd**2 * inverse_gram(X[:, None], dummies(FIRST))
    found = fit.derive(lambda p: jnp.array([p["slope"], p["a"][5], p["sd"]]))
    np.testing.assert_allclose(found.cov[:2, :2], cov[np.ix_([0, 6], [0, 6])], rtol=1e-3)
    np.testing.assert_allclose(found.stderr[2], sd / np.sqrt(2 * len(X)), rtol=1e-3)
    ends = slope + 1.959964 * np.sqrt(cov[0, 0]) * np.array([-1, 1])
    np.testing.assert_allclose(fit.confint("slope"), ends, rtol=1e-5)
    np.testing.assert_allclose(np.array(found.confint())[:, 0], ends, rtol=1e-5)
    assert np.isclose(fit.wald_test("slope").statistic, slope**2 / cov[0, 0], rtol=1e-3)
    with pytest.raises(mle.InputError, match="at most 100"):
        fit.wald_test("a")


@pytest.mark.slow
def test_without_blocks_errors_come_from_conjugate_gradients():
    fit = mle.fit(
        lambda p, r: stats.norm.logpdf(r[3], p["slope"] * r[2] + p["a"][r[0]] + p["b"][r[1]]),
        (FIRST, SECOND, X, Y),
        {"slope": 0.0, "a": np.zeros(LEVELS), "b": np.zeros(400)},
        penalty=lambda p: 0 * p["slope"],
    )
    cov = inverse_gram(X[:, None], dummies(SECOND)[:, 1:], dummies(FIRST))
    # The factors share a constant, so only contrasts are determined.
    found = fit.derive(lambda p: jnp.array([p["slope"], p["b"][1] - p["b"][0], p["b"][1]]))
    np.testing.assert_allclose(found.stderr, [*np.sqrt(np.diag(cov)[:2]), np.nan], rtol=1e-3)


def test_a_runaway_or_a_kink_gets_no_error():
    counts = np.where(FIRST == 3, 0, 1 + np.arange(len(X)) % 5)
    with unwarned():
        fit = mle.fit(
            lambda p, r: r[1] * p["a"][r[0]] - jnp.exp(p["a"][r[0]]) - abs(r[2] - p["median"]),
            (FIRST, counts, Y),
            {"median": 0.0, "a": np.zeros(LEVELS)},
        )
    errors = fit.derive(lambda p: jnp.array([p["median"], p["a"][3]])).stderr
    assert np.isnan(errors).all()


@pytest.mark.parametrize("separated", [0, 300])
def test_without_blocks_a_runaway_is_not_converged(separated):
    """Each effect is a sum of two parameters, so a runaway lies along no axis."""
    flags = np.where(np.less(FIRST, separated), 1, np.arange(len(X)) // LEVELS % 2)

    def density(p, r):
        return -jnp.logaddexp(0, (1 - 2 * r[1]) * (p + jnp.roll(p, 1) / 2)[r[0]])

    with unwarned():
        fit = mle.fit(density, (FIRST, flags), np.ones(LEVELS))
    assert fit.converged == (not separated)
    assert [p.kind for p in fit.problems] == ["no_maximum"] * bool(separated)
