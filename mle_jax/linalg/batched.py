"""Linear algebra over a leading axis of fits, in NumPy or JAX.

BLAS and LAPACK take matrices one at a time, however small. Many tiny ones are instead laid out
with the fits innermost, so that each operation runs along all of them. Under JAX, even one is
written out entry by entry, which XLA fuses with the work around it.
"""

from itertools import combinations
from typing import TypeAlias

import jax
import numpy as np

from mle_jax.results import Array, Floats

# This holds the columns of V and those of AV, with the fits innermost.
Turned: TypeAlias = tuple[list[Array], list[Array]]

# After this many sweeps, every matrix of each size is diagonal to rounding.
_SWEEPS = {1: 0, 2: 1, 3: 5, 4: 6}
# NumPy leaves a batch of fewer matrices than this to BLAS and LAPACK.
_FEWEST_MATRICES = 256


def identities(points: Floats) -> Floats:
    """One identity matrix for each point, as wide as the point is long."""
    return np.tile(np.eye(points.shape[-1]), (len(points), 1, 1))


def product(left: Array, right: Array) -> Array:
    """The matrix product for each fit."""
    if not (_are_tiny(left) and _are_tiny(right)):
        return left @ right
    if isinstance(left, np.ndarray):
        return np.einsum("fij,fjk->fik", np.asfortranarray(left), np.asfortranarray(right))
    return sum(left[:, :, k, None] * right[:, None, k] for k in range(left.shape[2]))


def along(bases: Array, steps: Array) -> Array:
    """Steps in the bases, as changes of the coordinates."""
    return product(bases, steps[..., None])[..., 0]


def in_basis(bases: Array, gradients: Array) -> Array:
    """Gradients in the coordinates, as gradients in the bases."""
    return product(gradients[..., None, :], bases)[..., 0, :]


def eigh(matrices: Array) -> tuple[Array, Array]:
    """The eigenvalues of symmetric matrices, ascending, and their vectors as columns."""
    if _are_tiny(matrices):
        return _rotated(matrices, is_symmetric=True)
    return matrices.__array_namespace__().linalg.eigh(matrices)


def svd(matrices: Array) -> tuple[Array, Array]:
    """The singular values of square matrices, descending, and their right vectors as rows."""
    if _are_tiny(matrices):
        values, vectors = _rotated(matrices, is_symmetric=False)
        return values[:, ::-1], vectors[..., ::-1].mT
    return matrices.__array_namespace__().linalg.svd(matrices)[1:]


def _are_tiny(matrices: Array) -> bool:
    """Whether to work on a batch entry by entry, along the fits."""
    is_few = isinstance(matrices, np.ndarray) and len(matrices) < _FEWEST_MATRICES
    return not is_few and matrices.ndim == 3 and max(matrices.shape[1:]) in _SWEEPS


def _rotated(matrices: Array, is_symmetric: bool) -> tuple[Array, Array]:
    """Jacobi's method: turn pairs of axes V until V'AV, or else (AV)'AV, is diagonal."""
    xp, size = matrices.__array_namespace__(), matrices.shape[-1]
    columns = matrices.T.copy()
    largest = abs(columns).max(axis=(0, 1), initial=np.finfo(matrices.dtype).tiny)
    eye = xp.eye(size, dtype=matrices.dtype)[..., None] + xp.zeros_like(largest)

    def entry(turned: Turned, i: int, j: int) -> Array:
        axes, images = turned
        return ((axes if is_symmetric else images)[i] * images[j]).sum(axis=0)

    def sweep(_: int, turned: Turned) -> Turned:
        for i, j in combinations(range(size), 2):
            # Of the angles that would do, this one also puts the smaller value first.
            angle = xp.arctan2(2 * entry(turned, i, j), entry(turned, j, j) - entry(turned, i, i))
            cos, sin = xp.cos(angle / 2), xp.sin(angle / 2)
            for both in turned:
                both[i], both[j] = cos * both[i] - sin * both[j], sin * both[i] + cos * both[j]
        return turned

    turned = list(eye), list(columns / largest)
    if xp is np or _SWEEPS[size] < 2:
        for number in range(_SWEEPS[size]):
            turned = sweep(number, turned)
    else:
        turned = jax.lax.fori_loop(0, _SWEEPS[size], sweep, turned)
    values = xp.stack([entry(turned, i, i) for i in range(size)])
    return ((values if is_symmetric else xp.sqrt(values)) * largest).T, xp.stack(turned[0]).T
