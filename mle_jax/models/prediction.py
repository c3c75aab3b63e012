"""Predictions on the scale of the link, and their standard errors by the delta method."""

import functools
from collections.abc import Callable, Iterator

import jax
import numpy as np

from mle_jax.models.family import Tree
from mle_jax.results import Array, Floats

Link = Callable[[Tree, Tree], Array]

_MOST_BLOCK_ROWS = 1024
_MOST_BLOCK_CELLS = 2**22


def links(link: Link, params: Tree, data: Tree) -> Floats:
    """The link in each row."""
    return np.concatenate(list(_by_block(_values, link, params, data, _MOST_BLOCK_ROWS)))


def link_errors(link: Link, params: Tree, data: Tree, cov_factor: Floats, width: int) -> Floats:
    """The standard error of each of `width` links in each row.

    It is NaN where the link depends on a parameter that has no standard error.
    """
    is_doubtful = np.isnan(cov_factor.sum(axis=1))
    factor = np.where(is_doubtful[:, None], 0.0, cov_factor)
    size = int(np.clip(_MOST_BLOCK_CELLS // (width * len(factor)), 1, _MOST_BLOCK_ROWS))
    parts = []
    for jacobians in _by_block(_jacobians, link, params, data, size):
        count = len(jacobians["coef"]) * width
        # JAX sorts the keys of a dict, and the covariance follows the order of `params`.
        gradients = np.hstack([jacobians[k].reshape(count, np.size(v)) for k, v in params.items()])
        errors = np.linalg.norm(gradients @ factor, axis=1)
        parts.append(np.where(gradients[:, is_doubtful].any(axis=1), np.nan, errors))
    return np.concatenate(parts)


@functools.partial(jax.jit, static_argnums=0)
def _values(link: Link, params: Tree, block: Tree) -> Array:
    return jax.vmap(link, (None, 0))(params, block)


@functools.partial(jax.jit, static_argnums=0)
def _jacobians(link: Link, params: Tree, block: Tree) -> Tree:
    return jax.vmap(jax.jacrev(link), (None, 0))(params, block)


def _by_block(
    kernel: Callable[..., Array], link: Link, params: Tree, data: Tree, size: int
) -> Iterator[Array]:
    """Blocks of one size, so that memory is bounded and another frame compiles nothing."""
    total = len(data["x"])
    for start in range(0, total, size):
        chosen = np.arange(start, start + size).clip(max=total - 1)
        with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
            found = kernel(link, params, {key: column[chosen] for key, column in data.items()})
        yield jax.tree.map(lambda array, stop=total - start: np.asarray(array)[:stop], found)
