"""Linear algebra over a leading axis of fits, in NumPy or JAX.

BLAS and LAPACK take matrices one at a time, however small. Many tiny ones are instead laid out
with the fits innermost, so that each operation runs along all of them.
"""

from itertools import combinations

import numpy as np

from mle_jax.results import Array, Floats

# By size, the sweeps after which every matrix is diagonal to rounding.
_SWEEPS = {1: 0, 2: 1, 3: 5, 4: 6}
_FEWEST_MATRICES = 256


def identities(points: Floats) -> Floats:
    return np.tile(np.eye(points.shape[-1]), (len(points), 1, 1))


def product(left: Array, right: Array) -> Array:
    if _are_many_and_tiny(left) and _are_many_and_tiny(right):
        return np.einsum("fij,fjk->fik", np.asfortranarray(left), np.asfortranarray(right))
    return left @ right


def along(bases: Array, steps: Array) -> Array:
    """Steps in the bases, as changes of the coordinates."""
    return product(bases, steps[..., None])[..., 0]


def in_basis(bases: Array, gradients: Array) -> Array:
    """Gradients in the coordinates, as gradients in the bases."""
    return product(gradients[..., None, :], bases)[..., 0, :]


def eigh(matrices: Array) -> tuple[Array, Array]:
    """The eigenvalues of symmetric matrices, ascending, and their vectors as columns."""
    if _are_many_and_tiny(matrices):
        return _rotated(matrices, is_symmetric=True)
    return matrices.__array_namespace__().linalg.eigh(matrices)


def svd(matrices: Array) -> tuple[Array, Array]:
    """The singular values of square matrices, descending, and their right vectors as rows."""
    if _are_many_and_tiny(matrices):
        values, vectors = _rotated(matrices, is_symmetric=False)
        return values[:, ::-1], vectors[..., ::-1].mT
    return matrices.__array_namespace__().linalg.svd(matrices)[1:]


def _are_many_and_tiny(matrices: Array) -> bool:
    is_stack = isinstance(matrices, np.ndarray) and matrices.ndim == 3
    return is_stack and len(matrices) >= _FEWEST_MATRICES and max(matrices.shape[1:]) in _SWEEPS


def _rotated(matrices: Floats, is_symmetric: bool) -> tuple[Floats, Floats]:
    """Jacobi's method: turn pairs of axes V until V'AV, or else (AV)'AV, is diagonal."""
    count, size, _ = matrices.shape
    images = matrices.T.copy()
    largest = abs(images).max(axis=(0, 1), initial=np.finfo(float).tiny)
    images /= largest
    axes = np.repeat(np.eye(size)[..., None], count, axis=-1)

    def entry(i: int, j: int) -> Floats:
        return np.einsum("rf,rf->f", (axes if is_symmetric else images)[i], images[j])

    for i, j in _SWEEPS[size] * list(combinations(range(size), 2)):
        # Of the angles that would do, this one also puts the smaller value first.
        angle = np.arctan2(2 * entry(i, j), entry(j, j) - entry(i, i)) / 2
        cos, sin = np.cos(angle), np.sin(angle)
        for turned in (axes, images):
            first, second = turned[i], turned[j]
            turned[i], turned[j] = cos * first - sin * second, sin * first + cos * second

    values = np.array([entry(i, i) for i in range(size)])
    return ((values if is_symmetric else np.sqrt(values)) * largest).T, axes.T
