"""Long integers in code that `ExactSeries` cannot follow, such as `np.asarray(t) ** 2`.

There, integers may wrap around and floats may round away a difference. Trial runs tell which.
This module imports pandas, so import it lazily.
"""

from collections.abc import Callable

import numpy as np

from mle_jax.data import Series
from mle_jax.formula.evaluation.arithmetic import as_integers, is_long

# Each input is changed by this share, a few units in its last place, to see what rounding can do.
_NUDGE = 2.0**-50
# A gap of over this many times the effect of that change is overflow, and not rounding error.
_MOST_ROUNDING = 1e3


def without_overflow(
    columns: dict[str, Series], trial: Callable[[dict[str, Series]], np.ndarray]
) -> dict[str, Series]:
    """Give the columns, with integers as floats if `trial` would wrap around on them."""
    floats = {k: c.astype(np.float64) for k, c in columns.items() if c.dtype.kind in "iu"}
    long = [name for name in floats if is_long(columns[name])] or list(floats)

    def run(changed: dict[str, Series]) -> np.ndarray:
        return trial(columns | changed)

    try:
        # Both runs start from the same rounded values, so only the arithmetic differs.
        expected = run(floats)
        gap = abs(run({name: as_integers(floats[name]) for name in long}) - expected)
        if not gap.any():
            return columns
        # Each column moves by its own amount, so that their differences move too.
        nudged = {name: floats[name] * (1 + k * _NUDGE) for k, name in enumerate(long, 1)}
        effect = abs(run(floats | nudged) - expected)
    except Exception:  # The code needs integers, or gives no numbers.
        return columns
    has_wrapped = (effect > 0) & ~(gap <= _MOST_ROUNDING * effect.max())
    return columns | floats if has_wrapped.any() and np.isfinite(effect).all() else columns
