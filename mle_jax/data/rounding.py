"""Refusing data that was rounded too coarsely before it arrived, as timestamps in float32 are."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from mle_jax.results import Bools, Floats, InputError, Ints

# A rounding step of this many standard deviations adds 1e-4 to the relative variance.
_COARSEST = 1 / 30
_SCREENED_ROWS = 1000


def is_narrow(dtype: Any) -> bool:
    """Whether this is a float with fewer digits than float64."""
    return bool(jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 8)


def check_rounding(
    name: str, values: np.ndarray, dtype: Any = None, groups: Ints | None = None
) -> None:
    """Refuse a column of narrow floats whose rounding step is not small beside its spread.

    Args:
        name: What to call the column.
        values: Its rows.
        dtype: The type that they had, if they have since been widened.
        groups: Each row's group, if only the spread within groups counts.
    """
    dtype = values.dtype if dtype is None else dtype
    if not is_narrow(dtype) or not values.size:
        return
    columns, precision = values.reshape(len(values), -1), float(jnp.finfo(dtype).eps)
    with np.errstate(all="ignore"):
        # Most columns are cleared by a few rows. Neighbours are the likeliest to share a group.
        first = columns[:_SCREENED_ROWS], None if groups is None else groups[:_SCREENED_ROWS]
        suspects = columns[:, _is_coarse(*first, precision)[0]]
        is_coarse, step, spread = _is_coarse(suspects, groups, precision)
    if is_coarse.any():
        raise InputError(
            f"{name} is {dtype}, which has rounded its values to steps of {step[is_coarse][0]:.3g} "
            f"while their spread is {spread[is_coarse][0]:.3g}. Go back to the source and keep it "
            "in float64 or int64, as a NumPy array: jnp.asarray rounds to float32. If these values "
            "are right as they stand, convert them with np.asarray(values, float)."
        )


def _is_coarse(
    columns: np.ndarray, groups: Ints | None, precision: float
) -> tuple[Bools, Floats, Floats]:
    """For each column: whether it is too coarse, its rounding step and its standard deviation."""
    import pandas as pd

    values = pd.DataFrame(columns.astype(np.float64)).where(np.isfinite)
    step = precision * 2 ** np.floor(np.log2(abs(values.mean().to_numpy())))
    spread = values.std(ddof=0).to_numpy()
    if groups is not None:
        within = (values - values.groupby(groups).transform("mean")).std(ddof=0).to_numpy()
        spread = np.where(within > 1e-3 * step, within, spread)
    # Counts and constants lose nothing while the step is below 1.
    is_exact = (step < 1) & ((values.min() == values.max()) | ~(values % 1 > 0).any()).to_numpy()
    return (step > _COARSEST * spread) & ~is_exact, step, spread
