import numpy as np
from numpy.testing import assert_allclose

from mle_jax.linalg.batched import eigh, product, svd
from tests.optional import given, st


def awkward(size, seed):
    """Plain, graded, singular, nearly repeated and zero matrices, in any units."""
    rng = np.random.default_rng(seed)
    plain = rng.standard_normal((400, size, size))
    graded = plain * 10.0 ** rng.uniform(-8, 0, (400, 1, size))
    near_identity = np.eye(size) + plain * 10.0 ** rng.uniform(-17, 0, (400, 1, 1))
    matrices = np.concatenate([plain, graded, plain[..., :1] * plain[:, :1], near_identity])
    matrices[0] = 0
    return matrices, 10.0 ** rng.uniform(-200, 200, (len(matrices), 1))


@given(st.integers(1, 4), st.integers(0, 10**6))
def test_many_tiny_matrices_match_lapack(size, seed):
    matrices, units = awkward(size, seed)
    assert_allclose(product(matrices, matrices.mT), matrices @ matrices.mT, atol=1e-13)
    values, rows = svd(matrices * units[..., None])
    values = values / units
    assert_allclose(values, np.linalg.svdvals(matrices), atol=1e-13)
    assert_allclose(rows.mT @ (values[..., None] ** 2 * rows), matrices.mT @ matrices, atol=1e-12)

    symmetric = matrices + matrices.mT
    values, columns = eigh(symmetric * units[..., None])
    values = values / units
    assert_allclose(values, np.linalg.eigvalsh(symmetric), atol=1e-13)
    assert_allclose(columns @ (values[..., None] * columns.mT), symmetric, atol=1e-13)
    assert_allclose(columns @ columns.mT - np.eye(size), 0, atol=1e-14)
