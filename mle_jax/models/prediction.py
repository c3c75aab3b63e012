"""Predictions on the scale of the link, and their standard errors by the delta method.

A link is compiled as a function of its linear predictors, so that no formula needs its own.
"""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from mle_jax.data import SparseDesign
from mle_jax.fitting import Fit
from mle_jax.linalg import squared
from mle_jax.models.family import COEFFICIENTS, Family, Tree, predictor
from mle_jax.results import Array, Floats, InputError, trees, wald_interval
from mle_jax.runtime import compiled
from mle_jax.tracing import recently_made

Link = Callable[[Tree, Tree], Array]
_BLOCK_ROWS = (2**10, 2**14)
_MOST_BLOCK_CELLS = 2**20
# A link is our own code and cannot go stale, so later calls need not trace it again.
_kernels = recently_made(64)


def links(link: Link, params: Tree, data: Tree) -> Floats:
    """The link in each row. `data` may hold "effects", which add to the first predictor."""
    params, data = reduced(params, data)
    if link is predictor:
        return np.asarray(predictor(params, data))
    return in_each_row(link, params, data, 1)


def means(family: Family, params: Tree, data: Tree) -> Floats:
    with np.errstate(over="ignore"):
        return np.asarray(family.inverse(links(family.link, params, data), params, data))


def with_intervals(family: Family, fit: Fit, data: Tree, level: float | None) -> list[Floats]:
    """The predictions, and the ends of any Wald intervals on the scale of the link."""
    params = fit.params
    if level is None:
        return [means(family, params, data)]
    if family.set_keys:
        raise InputError(
            "A row's chance depends on its whole set, so predict has no level. Use fit.derive."
        )
    if fit.absorbed:
        raise InputError(
            "Absorbed levels have no errors, so predict has no level. Write the factors in the "
            "formula instead."
        )
    if fit.cov is None:
        raise InputError("Above 2,000 parameters predict has no level. Use fit.derive.")
    link = links(family.link, params, data)

    def errors(factor: Floats) -> Floats:
        return _link_errors(family.link, params, data, factor, link[0].size).reshape(link.shape)

    def variances(cov: Floats) -> Floats:
        """A cluster's share of the covariance need not be positive definite."""
        scale = np.where(fit.errors > 0, fit.errors, 1.0)[:, None]
        sizes, axes = np.linalg.eigh(cov / scale / scale.T)
        gains, losses = (errors(scale * axes * np.sqrt(s.clip(0))) ** 2 for s in (sizes, -sizes))
        return gains - losses

    widening, df = fit.few_groups.given(variances) if fit.few_groups else (1.0, fit.df_resid)
    ends = wald_interval(link, errors(fit.cov_factor) * widening, level, df=df)
    with np.errstate(over="ignore"):
        return [family.inverse(each, params, data) for each in (link, *ends)]


def _link_errors(link: Link, params: Tree, data: Tree, cov_factor: Floats, width: int) -> Floats:
    """The standard error of each of `width` links in each row.

    It is NaN where the link depends on a parameter that has no standard error.
    """
    known = trees.unravel(params, np.nan_to_num(cov_factor).T)
    doubts = trees.unravel(params, np.isnan(cov_factor).any(axis=1).astype(float)[None])
    designs = {COEFFICIENTS[k]: SparseDesign.of(data[k]) for k in COEFFICIENTS.keys() & data.keys()}

    def moved(rows: slice, slopes: Tree, axes: Tree, sizes: Callable[[Any], Any]) -> Floats:
        """The change of the links along each axis."""
        total: Any = 0.0
        for name, slope in slopes.items():
            own = np.moveaxis(axes[name], 0, -1)
            if name in designs:
                own = designs[name][rows].map(sizes) @ own.reshape(len(own), own[0].size)
            own = own.reshape(-1, slope[0].size // width, len(axes[name]))
            slope = sizes(slope).reshape(len(slope), width, -1)
            total = total + (slope * own if own.shape[1] == 1 else slope @ own)
        return total

    parts = []
    for rows, slopes in _by_block(link, *reduced(params, data), width * len(cov_factor), True):
        slopes = {name: slope for name, slope in slopes.items() if np.size(params[name])}
        errors = np.sqrt(squared(moved(rows, slopes, known, np.asarray)))
        if np.isnan(cov_factor).any():
            errors[moved(rows, slopes, doubts, abs)[..., 0] > 0] = np.nan
        parts.append(errors)
    return np.concatenate(parts)


def in_each_row(function: Link, params: Tree, data: Tree, cells: int) -> Any:
    """A function of our own that gives a tree of about `cells` numbers, from reduced data."""
    blocks = [found for _, found in _by_block(function, params, data, cells)]
    return jax.tree.map(lambda *parts: np.concatenate(parts), *blocks)


def reduced(params: Tree, data: Tree) -> tuple[Tree, Tree]:
    """With each matrix replaced by its predictors, and coefficients that leave those unchanged."""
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
    """Blocks of a few sizes, so that memory is bounded and another frame compiles nothing."""
    total = len(data["x"])
    size = min(_BLOCK_ROWS[total > _BLOCK_ROWS[1]], 1 << (_MOST_BLOCK_CELLS // cells).bit_length())

    def block(start: int) -> Tree:
        chosen = np.arange(start, start + size).clip(max=total - 1)
        return {key: column.take(chosen, axis=0) for key, column in data.items()}

    def slopes(params: Tree, row: Tree) -> Tree:
        """In each predictor, under the name of its coefficients, and in the other parameters."""
        found, in_row = jax.jacrev(link, (0, 1))(params, row)
        return found | {name: in_row[key] for key, name in COEFFICIENTS.items() if key in row}

    def kernel() -> Callable[[Tree, Tree], Array]:
        return compiled(jax.vmap(slopes if differentiate else link, (None, 0)), params, block(0))

    shapes = [(key, np.shape(value)) for key, value in params.items()]
    shapes += [(key, column.shape[1:]) for key, column in data.items()]
    for start in range(0, total, size):
        count = min(size, total - start)
        if differentiate and link is predictor:
            yield slice(start, start + count), {"coef": np.ones((count, 1))}
            continue
        found = _kernels((link, differentiate, size, *shapes), kernel)(params, block(start))
        yield slice(start, start + count), jax.tree.map(lambda a, n=count: np.asarray(a)[:n], found)
