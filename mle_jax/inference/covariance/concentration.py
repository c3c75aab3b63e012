"""Whether few units or many hold the information along directions in which no unit has a score.

A unit is a row or a cluster. One that decides a direction alone has a score of 0 there, since the
fit follows it, and the sandwich then misses its error. But scores also vanish where they are tied
to each other, as those of a mean and a variance are if the outcome has two values. That sandwich
is singular, and right.
"""

from collections.abc import Callable

import numpy as np

from mle_jax.likelihood import Likelihood
from mle_jax.results import Floats
from mle_jax.solvers import Solution

# The step in standard errors: long enough for the squared scores to stand out from rounding.
_STEP = 0.03
# Each direction costs two passes. Past so many, all are taken to be decided by few units.
_MOST_DIRECTIONS = 50


def decided_by_few(
    likelihood: Likelihood,
    solution: Solution,
    directions: Floats,
    products_at: Callable[[Floats], Floats],
    enough: float,
) -> Floats:
    """Return the part of the span of `directions` that under `enough` effective units decide.

    A step along these directions gives each unit a score in proportion to its share of the
    information. The sum of the squares of those shares is 1 over the effective number of units.

    Args:
        likelihood: The whole likelihood, with any penalty.
        solution: The maximum of that likelihood.
        directions: Orthonormal columns in the whitened basis, along which every score is 0.
        products_at: A function from a point to the sum of the outer products of the units' scores.
        enough: The least effective number of units whose spread shows an error.
    """
    rank, count = directions.shape
    if not 0 < count <= _MOST_DIRECTIONS:
        return directions
    of_rows, basis = likelihood.with_terms(likelihood.data_terms), solution.basis
    squares = np.zeros((count, count))
    for whole, direction in zip(np.eye(count), directions.T, strict=True):
        point = solution.point + _STEP * basis[:, :rank] @ direction
        squares += directions.T @ products_at(point)[:rank, :rank] @ directions / _STEP**2
        # What the rows do not hold, such as the share of a penalty, counts as one more unit.
        held = of_rows.value_and_grad(point[None], basis[None])[1][0, :rank] @ directions / _STEP
        squares += np.outer(whole - held, whole - held)
    if not np.isfinite(squares).all():
        return directions
    sizes, axes = np.linalg.eigh(squares)
    return directions @ axes[:, sizes * enough > 1]
