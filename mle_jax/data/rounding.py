"""Refusing data that was rounded too coarsely before it arrived, as timestamps in float32 are."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise

import jax.numpy as jnp
import numpy as np

from mle_jax.results import Array, Bools, Floats, InputError, Ints, listing

# The largest rounding step allowed, in standard deviations. It adds a share of 1e-4 to a variance.
_COARSEST = 1 / 30
# A column that passes in this many first rows is not read further.
_SCREENED_ROWS = 1000
# A spread within groups of less than this many rounding steps is only the error of their means.
_NO_SPREAD = 1e-3
# Equal values with a step of this many units are more likely merged timestamps than a constant.
_STEP_OF_TIMESTAMPS = 64


def check_precision(
    names: Sequence[str],
    columns: Sequence[Array],
    dtypes: Sequence[set[np.dtype]] | None = None,
    sizes: Ints | None = None,
) -> None:
    """Refuse columns that are too coarsely rounded, each alone or beside another.

    Args:
        names: What to call the columns.
        columns: Their rows.
        dtypes: Every type in which each arrived, if they were joined from a stream's chunks.
        sizes: The lengths of the groups that the rows form, if the spread within them counts.
    """
    for position, column in enumerate(columns):
        for dtype in dtypes[position] if dtypes else [column.dtype]:
            check_rounding(names[position], column, dtype, sizes)
    _check_differences(zip(names, columns, strict=True))


def check_rounding(
    name: str, values: Array, dtype: np.dtype | None = None, sizes: Ints | None = None
) -> None:
    """Refuse a column of floats whose rounding step is not small beside its spread.

    Args:
        name: What to call the column.
        values: Its rows.
        dtype: The type that they had, if they have since been widened.
        sizes: The lengths of the groups that the rows form, if the spread within them counts.
    """
    dtype = values.dtype if dtype is None else dtype
    if not (math.prod(values.shape) and jnp.issubdtype(dtype, jnp.floating)):
        return
    head = _head(values)
    # In float64, only numbers too large to hold a fraction are suspect.
    is_wide = dtype.itemsize >= 8
    if is_wide and not (abs(head[0]) > 2**52).any():
        return
    precision = float(jnp.finfo(dtype).eps)
    ends = np.array([len(values)]) if sizes is None else np.cumsum(sizes)

    def measured(columns: np.ndarray) -> tuple[Bools, Floats, Floats]:
        return _is_coarse(columns, np.union1d(0, ends[ends < len(columns)]), precision)

    with np.errstate(all="ignore"):
        # Most columns are cleared by their first rows.
        for column in np.flatnonzero(measured(head)[0]):
            whole = np.asarray(values).reshape(len(values), -1)
            (is_coarse,), (step,), (spread,) = measured(whole[:, [column]])
            if is_coarse and (not is_wide or (spread > 0 and step >= 1)):
                raise InputError(
                    f"{name} is {dtype}, which has rounded its values to steps of {step:.3g} while "
                    f"their spread is {spread:.3g}. Go back to the source and keep it in "
                    f"{'int64' if is_wide else 'float64 or int64'}, as a NumPy array (jnp.asarray "
                    "rounds to float32), and subtract an origin. If these values are right as they "
                    "stand, convert them to that type."
                )


def _check_differences(columns: Iterable[tuple[str, Array]]) -> None:
    """Refuse large float32 columns that lie close together, such as start and end times."""
    large = [
        (name, column)
        for name, values in columns
        if values.dtype == np.float32 and math.prod(values.shape)
        for rows in [_head(values)]
        for column in rows.T[abs(rows[0]) > 2**24].astype(np.float64)
    ]
    with np.errstate(all="ignore"):
        for (name, first), (other, second) in pairwise(sorted(large, key=lambda pair: pair[1][0])):
            step, gaps = _step(np.median(first), float(np.finfo(np.float32).eps)), second - first
            if gaps.any() and step > _COARSEST * gaps.std():
                raise InputError(
                    f"{listing(dict.fromkeys([name, other]))} hold float32 values, in steps of "
                    f"{step:.3g}, whose differences have a spread of only {gaps.std():.3g}. Go "
                    "back to the source and keep them in float64 or int64, as NumPy arrays."
                )


def _head(values: Array) -> np.ndarray:
    """Give the first rows as a matrix on the host."""
    rows = np.asarray(values[:_SCREENED_ROWS])
    return rows.reshape(len(rows), -1)


def _step(value: Array, precision: float) -> Array:
    """Give the gap between neighbouring floats near `value`, in a type of this machine epsilon."""
    return precision * 2 ** np.floor(np.log2(abs(value)))


def _is_coarse(columns: np.ndarray, starts: Ints, precision: float) -> tuple[Bools, Floats, Floats]:
    """Say whether each column is too coarse, and give its rounding step and its spread.

    `starts` are the first rows of the groups.
    """
    values = columns.astype(np.float64)
    # Infinite values, which censoring uses, are left out.
    values[~np.isfinite(values)] = np.nan
    origin = np.fmax.reduce(values)
    known, offsets = ~np.isnan(values), np.nan_to_num(values - origin)
    count = known.sum(axis=0)

    def deviation(centres: Floats) -> Floats:
        return np.sqrt(np.sum((offsets - centres) ** 2, axis=0, where=known) / count)

    mean = offsets.sum(axis=0) / count
    low, median, high = np.quantile(
        np.where(known, values, origin + mean), [0.05, 0.5, 0.95], axis=0
    )
    step = _step(median, precision)
    means = np.add.reduceat(offsets, starts) / np.add.reduceat(known, starts, dtype=float)
    within = deviation(np.repeat(means, np.diff(starts, append=len(values)), axis=0))
    # A column that is constant in each group is a property of the groups.
    spread = np.where(within > _NO_SPREAD * step, within, deviation(mean))
    # A few far outliers must not hide that the other values are coarse.
    spread = np.where(high > low, np.minimum(spread, high - low), spread)
    is_count = (step < 1) & ~(values % 1 > 0).any(axis=0)
    # Shares that add up to 1 make a column that is constant but for rounding.
    is_constant = (spread == 0) | ((abs(median - 1) < 4 * step) & (spread < 4 * step))
    is_exact = is_count | (is_constant & (step < _STEP_OF_TIMESTAMPS))
    return (step > _COARSEST * spread) & ~is_exact, step, spread
