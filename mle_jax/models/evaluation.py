"""Applying a family's function to each row.

A function is compiled for its linear predictors, so that no formula needs code of its own.
"""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from mle_jax.models.families.base import Family, Quantity, of_row
from mle_jax.models.families.linking import Linking, OfRow, Tree, key_of, linked, predictor
from mle_jax.results import Array, Floats
from mle_jax.runtime import compiled
from mle_jax.tracing import recently_made

RowFunction = Callable[[Tree, Tree], Any]

# The rows of a block, for a few rows, a small frame and a large one.
FEW_ROWS, _SOME_ROWS, _MANY_ROWS = 2**5, 2**10, 2**14
_MOST_BLOCK_CELLS = 2**20
# A family's functions cannot go stale, so later calls need not trace them again.
_kernels = recently_made(64)


def reduced(linking: Linking, params: Tree, data: Tree) -> tuple[Tree, Tree]:
    """Replace each matrix by its predictors, and its coefficients by an identity."""
    params, data = dict(params), dict(data)
    for key, leaf in linking.matrices.items():
        predicted = data[key] @ params[leaf] + data.pop(key_of("effects", leaf), 0.0)
        data[key] = predicted.reshape(len(predicted), -1)
        params[leaf] = np.eye(predicted.shape[1]) if predicted.ndim > 1 else np.ones(1)
    return params, data


def values_at(family: Family, params: Tree, data: Tree) -> Tree:
    """The values of all rows, as `Linking.at` gives them, in NumPy."""
    with np.errstate(all="ignore"):
        return family.linking.at(*reduced(family.linking, params, data))


def evaluated(function: OfRow, params: Tree, data: Tree, cells: int = 1) -> Any:
    """A function of each row, which holds about `cells` numbers at once."""
    params, data = reduced(function.linking, params, data)
    if function.function is predictor:
        with np.errstate(all="ignore"):
            return function(params, data)
    return in_each_row(function, params, data, cells)


def predicted(family: Family, quantity: Quantity, params: Tree, data: Tree) -> Floats:
    """A quantity in each row, on its own scale."""
    params, data = reduced(family.linking, params, data)
    with np.errstate(all="ignore"):
        at = family.linking.at(params, data)
        if quantity.linked is predictor:
            return np.asarray(quantity.inverse(at["predictor"], at))
        values = in_each_row(of_row(family, quantity.linked), params, data, quantity.nodes)
        return np.asarray(quantity.inverse(where_defined(family, at, values), at))


def where_defined(family: Family, at: Tree, values: Floats) -> Floats:
    """Some values of each row, with NaN where a link has left the range of its parameter."""
    predictors = (at[key] for key in ("predictor", *map(linked, family.linking.modelled)))
    is_lost = np.any([np.isnan(each).reshape(len(values), -1)[:, 0] for each in predictors], axis=0)
    return np.where(is_lost, np.nan, values.T).T if is_lost.any() else values


def in_each_row(function: RowFunction, params: Tree, data: Tree, cells: int) -> Any:
    """Apply a function, which gives about `cells` numbers, to each row of `reduced` data."""
    blocks = [result for _, result in by_block(function, params, data, cells)]
    return jax.tree.map(lambda *parts: np.concatenate(parts), *blocks)


def blocks_of(total: int, cells: int) -> tuple[int, list[slice]]:
    """The length of a block, and each block's rows. Few lengths bound memory and compilation."""
    size = FEW_ROWS if total <= FEW_ROWS else _SOME_ROWS if total <= _MANY_ROWS else _MANY_ROWS
    size = min(size, 1 << (_MOST_BLOCK_CELLS // cells).bit_length())
    return size, [slice(start, min(start + size, total)) for start in range(0, total, size)]


def by_block(
    function: RowFunction, params: Tree, data: Tree, cells: int
) -> Iterator[tuple[slice, Any]]:
    """Yield each block of rows with the function's results in it."""
    total = len(jax.tree.leaves(data)[0])
    size, blocks = blocks_of(total, cells)

    def block(start: int) -> Tree:
        chosen = np.arange(start, start + size).clip(max=total - 1)
        return dict(jax.tree.map(lambda column: column.take(chosen, axis=0), data))

    def kernel() -> Callable[[Tree, Tree], Array]:
        return compiled(jax.vmap(function, (None, 0)), params, block(0))

    shapes: list[Any] = [(key, np.shape(value)) for key, value in params.items()]
    shapes += [(path, column.shape[1:]) for path, column in jax.tree.leaves_with_path(data)]
    for rows in blocks:
        result = _kernels((function, size, *shapes), kernel)(params, block(rows.start))
        yield rows, jax.tree.map(lambda a, n=rows.stop - rows.start: np.asarray(a)[:n], result)
