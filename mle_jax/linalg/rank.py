"""Which columns of a design are linear combinations of those before them."""

import numpy as np

from mle_jax.results import Bools, Floats


def dependent_columns(triangle: Floats, tolerance: float) -> Bools:
    """From R of its QR: those with at most this share of their length left beside the others.

    Of a design with fewer rows than columns, only as many columns as rows get a mark.
    """
    left = abs(triangle.diagonal())
    return left <= tolerance * np.linalg.norm(triangle, axis=0)[: len(left)]
