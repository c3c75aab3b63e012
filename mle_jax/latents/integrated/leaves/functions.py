"""The part of a function's error that comes from the latent leaves that it reads."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from mle_jax.latents.integrated.leaves.laplace import LatentIntegral
from mle_jax.latents.integrated.leaves.reading_rows import MOST_NUMBERS
from mle_jax.lazy import sparse
from mle_jax.linalg import BandLayout, Cholesky
from mle_jax.results import Array, Floats, InputError
from mle_jax.runtime import compiled
from mle_jax.solvers import Solution
from mle_jax.tracing import precision, sparsity

# A Jacobian of at most this many rows, or this many entries, is held as a dense matrix.
_FEW_RESULTS, _MOST_ENTRIES = 16, 2**22


class LatentErrors(NamedTuple):
    """What the latent leaves add to the errors of some numbers.

    Attributes:
        slopes: How each number moves with the modes, along each axis of the solution's basis.
        factor: A factor of the numbers' covariance given the parameters, if they are few.
        variances: Or else the diagonal of that covariance.
    """

    slopes: Floats
    factor: Floats | None = None
    variances: Floats | None = None


def latent_errors(
    integral: LatentIntegral, solution: Solution, function: Callable[[Array], Array], count: int
) -> LatentErrors:
    """The errors of a function of all latent entries, which returns `count` numbers."""
    modes = integral.modes(solution.point)
    assert modes.factor is not None
    responses = integral.responses(solution.point, solution.basis)
    if count <= _FEW_RESULTS or count * len(modes.vector) <= _MOST_ENTRIES:
        jacobian = np.asarray(compiled(jax.jacrev(function), modes.vector)(modes.vector))
        factor = np.transpose(np.linalg.qr(modes.factor.whitened(jacobian.T), "r"))
        return LatentErrors(jacobian @ responses, factor)
    jacobian, pairs = _sparse_jacobian(function, modes.vector, modes.factor)
    inverse = sparse.csr_array(
        (modes.factor.selected_inverse[modes.factor.layout.slots(*pairs)], pairs),
        (len(responses),) * 2,
    )
    return LatentErrors(jacobian @ responses, None, (jacobian @ inverse * jacobian).sum(axis=1))


def _sparse_jacobian(
    function: Callable[[Array], Array], vector: Floats, factor: Cholesky
) -> tuple[Any, Any]:
    """The Jacobian, and the pairs of entries that any one of its rows reads together."""
    with precision():
        pattern = sparsity(lambda x, *_: function(x), (vector, (), ()), compiled).jacobian
    if pattern is not None and np.sum(np.diff(pattern.indptr) ** 2.0) <= MOST_NUMBERS:
        pairs = (pattern.T @ pattern).tocoo().coords
        if (factor.layout.slots(*pairs) < factor.layout.length - 1).all():
            colours = BandLayout.of(len(vector), *pairs).colours()[0]
            along = compiled(lambda x, seed: jax.jvp(function, (x,), (seed,))[1], vector, vector)
            seeds = (1.0 * (colours == colour) for colour in range(colours.max() + 1))
            products, (rows, columns) = (
                np.array([along(vector, s) for s in seeds]),
                pattern.nonzero(),
            )
            return sparse.csr_array(
                (products[colours[columns], rows], (rows, columns)), pattern.shape
            ), pairs
    raise InputError(
        f"A function that returns this many numbers must compute each from latent entries that the "
        f"model links directly. Return at most {max(_FEW_RESULTS, _MOST_ENTRIES // len(vector)):,} "
        "numbers at a time."
    )
