"""Errors on request above 2,000 parameters, and the forms of the Hessian behind them."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats
from scipy import sparse

import mle_jax as mle
from mle_jax.linalg import BlockCurvature, DenseCurvature, ImplicitCurvature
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


@given(st.integers(0, 1000), st.integers(1, 3), st.integers(0, 3))
def test_every_form_agrees_with_the_matrix(seed, width, shared):
    rng, size = np.random.default_rng(seed), 5 * width + shared
    order = rng.permutation(size)
    indexed, rest = order[shared:].reshape(5, width), order[:shared]
    rows = np.zeros((5, 8, size))
    for block, own in zip(rows, indexed, strict=True):
        block[:, np.r_[own, rest]] = rng.normal(size=(8, width + shared))
    matrix, vectors = (rows.mT @ rows).sum(axis=0), rng.normal(size=(size, 2))
    blocks = DenseCurvature(matrix[indexed[..., None], indexed[:, None]])
    border, corner = matrix[indexed][..., rest], matrix[np.ix_(rest, rest)]
    factored = [DenseCurvature(matrix), BlockCurvature(indexed, rest, blocks, border, corner)]
    solved = np.linalg.solve(matrix, vectors)
    for form in (*factored, ImplicitCurvature(matrix.__matmul__)):
        np.testing.assert_allclose(form.matvec(vectors), matrix @ vectors, atol=1e-12)
        np.testing.assert_allclose(form.solve(vectors), solved, atol=1e-3)
        factor = form.inverse_factor(vectors.T[[0, 1, 1]])
        np.testing.assert_allclose(factor @ factor.T @ vectors, solved, atol=1e-3)
    for form in factored:
        assert np.isclose(form.logdet(), np.linalg.slogdet(matrix)[1])


def test_one_factor_is_solved_in_blocks(monkeypatch):
    monkeypatch.delattr("mle_jax.inference.large.ImplicitCurvature")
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


def test_crossed_factors_are_solved_by_conjugate_gradients():
    fit = mle.fit(
        lambda p, r: stats.norm.logpdf(r[3], p["slope"] * r[2] + p["a"][r[0]] + p["b"][r[1]]),
        (FIRST, SECOND, X, Y),
        {"slope": 0.0, "a": np.zeros(LEVELS), "b": np.zeros(400)},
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
