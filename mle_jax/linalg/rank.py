"""Which columns of a design are linear combinations of those before them."""

import numpy as np

from mle_jax.results import Bools, Floats


def dependent_columns(triangle: Floats, tolerance: float) -> Bools:
    """Whether each column of a design depends on the earlier ones, given R of the design's QR.

    A column does if they leave at most the share `tolerance` of its length unexplained. For a
    design with fewer rows than columns, the result has only as many entries as there are rows.
    """
    left = abs(triangle.diagonal())
    return left <= tolerance * np.linalg.norm(triangle, axis=0)[: len(left)]
