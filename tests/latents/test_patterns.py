"""Sparse patterns and banded factors, against dense algebra."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from mle_jax.linalg import BandLayout, with_elimination
from mle_jax.runtime import compiled
from mle_jax.tracing import precision, sparsity
from tests.optional import given, st


def shuffled_band(size, bandwidth, border, rng):
    distances = abs(np.subtract.outer(np.arange(size), np.arange(size)))
    is_filled = (distances <= bandwidth) & (distances > 0)
    is_filled[:border] = is_filled[:, :border] = True
    matrix = np.tril(rng.normal(size=(size, size)) * is_filled, -1)
    matrix += matrix.T + np.diag(abs(matrix + matrix.T).sum(axis=0) + 0.1)
    order = rng.permutation(size) if rng.random() < 0.5 else np.arange(size)
    return matrix[np.ix_(order, order)]


def assert_is_dense_algebra(layout, matrix):
    size, (rows, columns) = len(matrix), np.nonzero(matrix)
    flat, slots = np.zeros(layout.length), layout.slots(rows, columns)
    flat[slots] = matrix[rows, columns]
    factor, inverse = layout.factored(flat), np.linalg.inv(matrix)
    assert_allclose(factor.logdet, np.linalg.slogdet(matrix)[1], atol=1e-9)
    assert_allclose(factor.selected_inverse[slots], inverse[rows, columns], atol=1e-10)
    assert_allclose(factor.solve(np.eye(size)), inverse, atol=1e-10)
    assert_allclose((root := factor.coloured(np.eye(size))) @ root.T, inverse, atol=1e-10)


@given(
    st.integers(1, 150),
    st.sampled_from([0, 1, 2, 3, 4, 9, 50]),
    st.integers(0, 3),
    st.integers(0, 99),
)
def test_a_band_with_a_border_has_the_algebra_of_the_dense_matrix(size, bandwidth, border, seed):
    rng = np.random.default_rng(seed)
    matrix = shuffled_band(size, bandwidth, border, rng)
    rows, columns = np.nonzero(matrix)
    layout = BandLayout.of(size, rows, columns)
    assert_is_dense_algebra(layout, matrix)
    colours, precedence = layout.colours()
    products, is_read = (
        matrix @ (colours[:, None] == np.arange(size)),
        precedence[rows] <= precedence[columns],
    )
    assert_allclose(products[rows, colours[columns]][is_read], matrix[rows, columns][is_read])


def test_half_of_a_wide_grid_is_eliminated_first():
    rng, line = np.random.default_rng(0), np.eye(33, k=1)
    matrix = (np.kron(line, np.eye(33)) + np.kron(np.eye(33), line)) * rng.uniform(-1, 1, 33**2)
    matrix += matrix.T + 4 * np.eye(33**2)
    layout = with_elimination(BandLayout.of(33**2, *np.nonzero(matrix)), *np.nonzero(matrix))
    assert (layout.rest.size, layout.rest.bandwidth) == (33**2 // 2, 33)
    assert_is_dense_algebra(layout, matrix)
    assert layout.slots(np.array([0, 0]), np.array([2, 35])).tolist() == [layout.length - 1] * 2


def test_a_shuffled_series_with_a_dense_row_is_put_back_in_order():
    layout = BandLayout.of(500, *np.nonzero(shuffled_band(500, 1, 1, np.random.default_rng(2))))
    assert (layout.bandwidth, layout.border) == (1, 1)


def test_an_indefinite_matrix_has_no_factor():
    layout = BandLayout.of(3, np.array([0, 1]), np.array([1, 2]))
    flat = np.ones(layout.length)
    flat[layout.diagonal] = 0.9
    assert layout.factored(flat) is None


PICKS, MATRIX = np.array([3, 3, 7, 0, 11]), np.cos(np.arange(12.0)).reshape(4, 3)
# Each has the number of entries of its Hessian that its operations could fill.
FUNCTIONS = {
    "differences": (lambda x: jnp.sum(jnp.diff(2 * x, 2) ** 2), 54),
    "lookups": (lambda x: jnp.sum(jnp.exp(jnp.sin(x)[PICKS]) * x[1:6]), 22),
    "a product of two": (lambda x: x[:6] @ x[6:], 12),
    "rows of a matrix": (lambda x: jnp.sum(jnp.tanh(x.reshape(3, 4) @ MATRIX)), 48),
    "sums of columns": (lambda x: jnp.sum(jax.nn.logsumexp(x.reshape(3, 4).T, axis=1)), 36),
    "padding": (lambda x: jnp.sum(jnp.pad(x / 2, (1, 0))[:-1] * jnp.roll(x, -1)), 22),
    "a shared entry": (lambda x: jnp.sum(jax.nn.softplus(x[1:] + x[0])), 34),
    "a choice": (
        lambda x: jnp.sum(jnp.where(np.arange(12) < 4, x, x**3).at[11].set(0.0) / x),
        12,
    ),
    "a loop": (lambda x: jax.lax.scan(lambda c, e: (jnp.sin(c + e), None), 0.0, x)[0], 144),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_pattern_covers_the_hessian_and_no_more_than_it_must(name):
    (function, count), x = FUNCTIONS[name], np.linspace(0.3, 1.7, 12)
    with precision():
        pattern = sparsity(lambda x, *_: function(x), (x, (), ()), compiled).hessian
    marks = (pattern + pattern.T).toarray()
    is_nonzero = compiled(jax.hessian(function), x)(x) != 0
    assert not (is_nonzero & ~marks).any()
    assert marks.sum() == count
