"""Refusing data that was rounded too coarsely before it arrived, as timestamps in float32 are."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from mle_jax.results import Bools, Floats, InputError, Ints

# A rounding step of this many standard deviations adds 1e-4 to the relative variance.
_COARSEST = 1 / 30
_SCREENED_ROWS = 1000


def check_rounding(
    name: str, values: np.ndarray, dtype: Any = None, sizes: Ints | None = None
) -> None:
    """Refuse a column of floats whose rounding step is not small beside its spread.

    Args:
        name: What to call the column.
        values: Its rows.
        dtype: The type that they had, if they have since been widened.
        sizes: The lengths of the groups that the rows form, if the spread within them counts.
    """
    dtype = values.dtype if dtype is None else dtype
    if not (values.size and jnp.issubdtype(dtype, jnp.floating)):
        return
    # In float64, only numbers too large to hold a fraction are suspect.
    is_wide = dtype.itemsize >= 8
    if is_wide and not (abs(values[0]) > 2**52).any():
        return
    columns, precision = values.reshape(len(values), -1), float(jnp.finfo(dtype).eps)
    groups = (
        np.zeros(len(values), int) if sizes is None else np.repeat(np.arange(len(sizes)), sizes)
    )
    with np.errstate(all="ignore"):
        # Most columns are cleared by their first rows.
        suspects = _is_coarse(columns[:_SCREENED_ROWS], groups[:_SCREENED_ROWS], precision)[0]
        for column in np.flatnonzero(suspects):
            (is_coarse,), (step,), (spread,) = _is_coarse(columns[:, [column]], groups, precision)
            if is_coarse and (not is_wide or (spread > 0 and step >= 1)):
                raise InputError(
                    f"{name} is {dtype}, which has rounded its values to steps of {step:.3g} while "
                    f"their spread is {spread:.3g}. Go back to the source and keep it in "
                    f"{'int64' if is_wide else 'float64 or int64'}, as a NumPy array (jnp.asarray "
                    "rounds to float32), and subtract an origin. If these values are right as they "
                    "stand, convert them to that type."
                )


def _is_coarse(columns: np.ndarray, groups: Ints, precision: float) -> tuple[Bools, Floats, Floats]:
    """For each column: whether it is too coarse, its rounding step and its standard deviation."""
    values = columns.astype(np.float64)
    # Infinite values, which censoring uses, are left out.
    values[~np.isfinite(values)] = np.nan
    origin, starts = np.fmax.reduce(values), np.flatnonzero(np.diff(groups, prepend=-1))
    known, offsets = ~np.isnan(values), np.nan_to_num(values - origin)
    count = known.sum(axis=0)

    def deviation(centres: Floats) -> Floats:
        return np.sqrt(np.sum((offsets - centres) ** 2, axis=0, where=known) / count)

    mean = offsets.sum(axis=0) / count
    step = precision * 2 ** np.floor(np.log2(abs(origin + mean)))
    means = np.add.reduceat(offsets, starts) / np.add.reduceat(known, starts, dtype=float)
    within = deviation(np.repeat(means, np.diff(starts, append=len(values)), axis=0))
    # A column that is constant in each group is a property of the groups.
    spread = np.where(within > 1e-3 * step, within, deviation(mean))
    # Counts and constants lose nothing while the step is below 1.
    is_exact = (step < 1) & ((spread == 0) | ~(values % 1 > 0).any(axis=0))
    return (step > _COARSEST * spread) & ~is_exact, step, spread
