"""Wald intervals of predictions, on the scale of their link."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from mle_jax.data import SparseDesign
from mle_jax.fitting import Fit
from mle_jax.lazy import sparse
from mle_jax.models.evaluation import (
    blocks_of,
    by_block,
    evaluated,
    reduced,
    values_at,
    where_defined,
)
from mle_jax.models.families.base import (
    Family,
    Quantity,
    of_row,
)
from mle_jax.models.families.linking import OfRow, Tree, predictor
from mle_jax.results import Covariance, Floats, InputError, Ints, trees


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


def with_intervals(
    family: Family, quantity: Quantity, estimates: Estimates, data: Tree, level: float
) -> list[Floats]:
    """The predictions, and the ends of their Wald intervals on the scale of the link."""
    (params, covariance, rank), function = estimates, of_row(family, quantity.linked)
    at = values_at(family, params, data)
    link = where_defined(family, at, evaluated(function, params, data, quantity.nodes))
    ends = np.empty((2, len(link), width := link[0].size))
    for rows, gradients in _gradients(function, params, data, width, max(rank, quantity.nodes)):
        interval = covariance(gradients).interval(link[rows].ravel(), level)
        ends[:, rows] = np.reshape(interval, (2, -1, width))
    with np.errstate(over="ignore"):
        return [quantity.inverse(each.reshape(link.shape), at) for each in (link, *ends)]


def _gradients(
    link: OfRow, params: Tree, data: Tree, width: int, rank: int
) -> Iterator[tuple[slice, Any]]:
    """For blocks of rows, the gradients of their `width` links each in all entries.

    They are sparse if a design holds factors as codes.
    """
    places, size = places_of(params), sum(map(np.size, params.values()))
    designs = {leaf: SparseDesign.of(data[key]) for key, leaf in link.linking.matrices.items()}
    for rows, slopes in _slopes(link, *reduced(link.linking, params, data), width * rank):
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


def _slopes(link: OfRow, params: Tree, data: Tree, cells: int) -> Iterator[tuple[slice, Tree]]:
    """Yield blocks of rows with their `_Slopes`. Those of a plain predictor need no compiling."""
    if link.function is not predictor or link.linking.is_relinked:
        return by_block(_Slopes(link), params, data, cells)
    blocks = blocks_of(len(data["x"]), cells)[1]
    return ((rows, {"coef": np.ones((rows.stop - rows.start, 1))}) for rows in blocks)


@dataclass(frozen=True)
class _Slopes:
    """A link's derivatives by parameter. For coefficients, they are in the predictors."""

    link: OfRow

    def __call__(self, params: Tree, row: Tree) -> Tree:
        matrices = self.link.linking.matrices
        jacobians = jax.jacrev(lambda params, given: self.link(params, row | given), (0, 1))
        in_params, in_row = jacobians(params, {key: row[key] for key in matrices})
        return in_params | {leaf: in_row[key] for key, leaf in matrices.items()}
