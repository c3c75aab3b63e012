"""Predictions on the scale of the link, and their gradients for intervals.

A link is compiled as a function of its linear predictors, so that no formula needs its own.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from mle_jax.data import SparseDesign
from mle_jax.fitting import Fit
from mle_jax.lazy import sparse
from mle_jax.models.families.base import COEFFICIENTS, Family, Tree, predictor
from mle_jax.results import Array, Covariance, Floats, InputError, Ints, trees
from mle_jax.runtime import compiled
from mle_jax.tracing import recently_made

Link = Callable[[Tree, Tree], Array]
# The rows of a block, for a small frame and a large one, and the most numbers that it may hold.
_BLOCK_ROWS = (2**10, 2**14)
_MOST_BLOCK_CELLS = 2**20
# A link is our own code and cannot go stale, so later calls need not trace it again.
_kernels = recently_made(64)


class Estimates(NamedTuple):
    """The parameters that predictions are made from, and how they vary.

    Attributes:
        covariance: A function from gradients in their entries to the covariance of the quantities.
        rank: About how many numbers that covariance holds for each quantity.
    """

    params: Tree
    covariance: Callable[[Any], Covariance]
    rank: int

    @staticmethod
    def of(fit: Fit) -> "Estimates":
        if fit.cov is None:
            raise InputError("Above 2,000 parameters predict has no level. Use fit.derive.")
        covariance = partial(fit._covariance, of_entries=fit._cov_factor)
        return Estimates(fit.params, covariance, len(fit.names))


def places_of(params: Tree) -> Tree:
    """A tree like `params` that holds the position of each entry."""
    positions = np.arange(sum(map(np.size, params.values())), dtype=float)
    return {k: np.asarray(v, int) for k, v in trees.unravel(params, positions).items()}


def in_entries(fit: Fit, moves: Floats) -> Floats:
    """Turn derivatives along each axis of a fit's basis into derivatives in its entries.

    An entry without an error is held, and gets 0.
    """
    handle, is_known = fit._handle_for("This"), fit.errors > 0
    axes = handle.likelihood.parameters.jacobian(handle.solution.point, handle.solution.basis)
    # The entries are measured in their errors, so that no unit makes an axis look negligible.
    errors = fit.errors[is_known]
    derivatives = np.zeros((*moves.shape[:-1], len(fit.names)))
    derivatives[..., is_known] = moves @ np.linalg.pinv(axes[is_known] / errors[:, None]) / errors
    return derivatives


def links(link: Link, params: Tree, data: Tree) -> Floats:
    """The link in each row. `data` may hold "effects", which add to the first predictor."""
    params, data = reduced(params, data)
    if link is predictor:
        return np.asarray(predictor(params, data))
    return in_each_row(link, params, data, 1)


def means(family: Family, params: Tree, data: Tree) -> Floats:
    """The prediction in each row, on the scale of the response."""
    with np.errstate(over="ignore"):
        return np.asarray(family.inverse(links(family.link, params, data), params, data))


def with_intervals(family: Family, estimates: Estimates, data: Tree, level: float) -> list[Floats]:
    """The predictions, and the ends of their Wald intervals on the scale of the link."""
    params, covariance, rank = estimates
    link = links(family.link, params, data)
    ends = np.empty((2, len(link), link[0].size))
    for rows, gradients in _gradients(family.link, params, data, link[0].size, rank):
        interval = covariance(gradients).interval(link[rows].ravel(), level)
        ends[:, rows] = np.reshape(interval, (2, -1, link[0].size))
    with np.errstate(over="ignore"):
        return [family.inverse(e.reshape(link.shape), params, data) for e in (link, *ends)]


def _gradients(
    link: Link, params: Tree, data: Tree, width: int, rank: int
) -> Iterator[tuple[slice, Any]]:
    """For blocks of rows, the gradients of their `width` links each in all entries.

    They are sparse if a design holds factors as codes.
    """
    places, size = places_of(params), sum(map(np.size, params.values()))
    designs = {COEFFICIENTS[k]: SparseDesign.of(data[k]) for k in COEFFICIENTS.keys() & data.keys()}
    for rows, slopes in _by_block(link, *reduced(params, data), width * rank, True):
        count, values, columns = rows.stop - rows.start, [], []
        for name, slope in slopes.items():
            if not np.size(params[name]):
                continue
            # Each leaf is a matrix of columns by predictors, and one that has no design has one.
            x, reached = designs[name][rows].entries() if name in designs else _no_design(count)
            table = np.reshape(places[name], (designs[name].width if name in designs else 1, -1))
            products = x[:, None, :, None] * slope.reshape(count, width, 1, -1)
            values.append(products.reshape(count * width, -1))
            columns.append(table[reached].reshape(count, -1).repeat(width, axis=0))
        stacked = np.hstack(values)
        starts = np.arange(0, stacked.size + 1, stacked.shape[1])
        entries = stacked.ravel(), np.hstack(columns).ravel(), starts
        gradients = sparse.csr_array(entries, (len(stacked), size))
        yield rows, gradients if stacked.shape[1] < size / 4 else gradients.toarray()


def _no_design(count: int) -> tuple[Floats, Ints]:
    """The entries and columns of a design that is only an intercept."""
    return np.ones((count, 1)), np.zeros((count, 1), int)


def in_each_row(function: Link, params: Tree, data: Tree, cells: int) -> Any:
    """Apply a function, which gives about `cells` numbers, to each row of `reduced` data."""
    blocks = [result for _, result in _by_block(function, params, data, cells)]
    return jax.tree.map(lambda *parts: np.concatenate(parts), *blocks)


def reduced(params: Tree, data: Tree) -> tuple[Tree, Tree]:
    """Replace each matrix by its predictors, and its coefficients by an identity."""
    params, data = dict(params), dict(data)
    for key, name in COEFFICIENTS.items():
        if key in data:
            predicted = data[key] @ params[name] + data.pop("effects", 0.0)
            data[key] = predicted.reshape(len(predicted), -1)
            params[name] = np.eye(predicted.shape[1]) if predicted.ndim > 1 else np.ones(1)
    return params, data


def _by_block(
    link: Link, params: Tree, data: Tree, cells: int, differentiate: bool = False
) -> Iterator[tuple[slice, Any]]:
    """Yield the link or its slopes by blocks. Their few sizes bound memory and compilation."""
    total = len(data["x"])
    size = min(_BLOCK_ROWS[total > _BLOCK_ROWS[1]], 1 << (_MOST_BLOCK_CELLS // cells).bit_length())

    def block(start: int) -> Tree:
        chosen = np.arange(start, start + size).clip(max=total - 1)
        return {key: column.take(chosen, axis=0) for key, column in data.items()}

    def slopes(params: Tree, row: Tree) -> Tree:
        """The link's derivatives by parameter. For coefficients, they are in the predictors."""
        in_params, in_row = jax.jacrev(link, (0, 1))(params, row)
        return in_params | {name: in_row[key] for key, name in COEFFICIENTS.items() if key in row}

    def kernel() -> Callable[[Tree, Tree], Array]:
        return compiled(jax.vmap(slopes if differentiate else link, (None, 0)), params, block(0))

    shapes = [(key, np.shape(value)) for key, value in params.items()]
    shapes += [(key, column.shape[1:]) for key, column in data.items()]
    for start in range(0, total, size):
        count = min(size, total - start)
        if differentiate and link is predictor:
            yield slice(start, start + count), {"coef": np.ones((count, 1))}
            continue
        result = _kernels((link, differentiate, size, *shapes), kernel)(params, block(start))
        yield (
            slice(start, start + count),
            jax.tree.map(lambda a, n=count: np.asarray(a)[:n], result),
        )
