"""Names for the kinds of array that pass between packages."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Bools: TypeAlias = NDArray[np.bool_]

# This is a NumPy array on the host, or a JAX array in a trace. Code that takes one uses
# `__array_namespace__()`.
Array: TypeAlias = Any


def any_in_row(matrix: NDArray[Any]) -> Bools:
    """Which rows hold anything but zeros."""
    return np.asarray(matrix.any(axis=1))


def lengths(matrix: Floats) -> Floats:
    """The length of each row. For a covariance's factor, these are the standard errors."""
    return np.sqrt(np.einsum("...i,...i->...", matrix, matrix))
