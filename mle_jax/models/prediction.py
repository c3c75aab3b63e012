"""Predictions on the scale of the link, and their standard errors by the delta method."""

from collections.abc import Callable, Iterator

import jax
import numpy as np

from mle_jax.inference import propagated
from mle_jax.models.family import Tree
from mle_jax.results import Array, Floats
from mle_jax.runtime import compiled
from mle_jax.tracing import recently_made

Link = Callable[[Tree, Tree], Array]

_MOST_BLOCK_ROWS = 1024
_MOST_BLOCK_CELLS = 2**22

# A link is our own code and cannot go stale, so later calls need not trace it again.
_kernels = recently_made(64)


def links(link: Link, params: Tree, data: Tree) -> Floats:
    """The link in each row."""
    return np.concatenate(list(_by_block(link, params, data, _MOST_BLOCK_ROWS)))


def link_errors(link: Link, params: Tree, data: Tree, cov_factor: Floats, width: int) -> Floats:
    """The standard error of each of `width` links in each row.

    It is NaN where the link depends on a parameter that has no standard error.
    """
    size = int(np.clip(_MOST_BLOCK_CELLS // (width * len(cov_factor)), 1, _MOST_BLOCK_ROWS))
    parts = []
    for jacobians in _by_block(link, params, data, size, differentiate=True):
        count = len(jacobians["coef"]) * width
        # JAX sorts the keys of a dict, and the covariance follows the order of `params`.
        gradients = np.hstack([jacobians[k].reshape(count, np.size(v)) for k, v in params.items()])
        parts.append(np.linalg.norm(propagated(gradients, cov_factor), axis=1))
    return np.concatenate(parts)


def _by_block(
    link: Link, params: Tree, data: Tree, size: int, differentiate: bool = False
) -> Iterator[Array]:
    """Blocks of one size, so that memory is bounded and another frame compiles nothing."""
    total = len(data["x"])

    def block(start: int) -> Tree:
        chosen = np.arange(start, start + size).clip(max=total - 1)
        return {key: column[chosen] for key, column in data.items()}

    def kernel() -> Callable[[Tree, Tree], Array]:
        per_row = jax.jacrev(link) if differentiate else link
        return compiled(jax.vmap(per_row, (None, 0)), params, block(0))

    row = {key: column[0] for key, column in data.items()}
    shapes = [(key, np.shape(value)) for key, value in (*params.items(), *row.items())]
    run = _kernels((link, differentiate, size, *shapes), kernel)
    for start in range(0, total, size):
        found = run(params, block(start))
        yield jax.tree.map(lambda array, stop=total - start: np.asarray(array)[:stop], found)
