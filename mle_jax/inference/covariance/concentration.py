"""Whether few units or many hold the information along directions in which no unit has a score.

A unit is a row or a cluster. One that decides a direction alone has a score of 0 there, since the
fit follows it, and the sandwich then misses its error. But scores also vanish where they are tied
to each other, as those of a mean and a variance are if the outcome has two values. That sandwich
is singular, and right.
"""

from collections.abc import Sequence

import numpy as np

from mle_jax.inference.covariance.sandwich import Meat
from mle_jax.likelihood import Likelihood
from mle_jax.results import Floats
from mle_jax.solvers import Solution

# Resamples of fewer units are too alike: those of 5 cover a median at most 94 % of the time.
FEWEST_UNITS = 10
# The step in standard errors: long enough for the squared scores to stand out from rounding.
_STEP = 0.03
# Each direction costs two passes. Past so many, all are taken to be decided by few units.
_MOST_DIRECTIONS = 50


def decided_by_few(
    likelihood: Likelihood,
    solution: Solution,
    parts: Sequence[Likelihood],
    meats: Sequence[Meat],
    way: int,
    directions: Floats,
) -> Floats:
    """Return the part of the span of `directions` that few effective units decide.

    A step along these directions gives each unit a score in proportion to its share of the
    information. The sum of the squares of those shares is 1 over the effective number of units.

    Args:
        likelihood: The whole likelihood, with any penalty.
        solution: The maximum of that likelihood.
        parts: The part of the likelihood that belongs to each of the user's terms.
        meats: The meat of each part.
        way: The way of clustering whose clusters are the units, in a part that has clusters.
        directions: Orthonormal columns in the whitened basis, along which every score is 0.
    """
    rank, count = directions.shape
    if not 0 < count <= _MOST_DIRECTIONS:
        return directions
    of_rows, basis = likelihood.with_terms(likelihood.data_terms), solution.basis
    pairs = list(zip(parts, meats, strict=True))

    def products(part: Likelihood, meat: Meat, point: Floats) -> Floats:
        if meat.sums_at is None:
            return part.outer_products(point, basis)[0]
        sums = meat.sums_at(point)[way]
        return sums.T @ sums

    squares = np.zeros((count, count))
    for whole, direction in zip(np.eye(count), directions.T, strict=True):
        point = solution.point + _STEP * basis[:, :rank] @ direction
        total = np.sum([products(part, meat, point) for part, meat in pairs], axis=0)
        squares += directions.T @ total[:rank, :rank] @ directions / _STEP**2
        # What the rows do not hold, such as the share of a penalty, counts as one more unit.
        held = of_rows.value_and_grad(point[None], basis[None])[1][0, :rank] @ directions / _STEP
        squares += np.outer(whole - held, whole - held)
    if not np.isfinite(squares).all():
        return directions
    units = sum(len(meat.sums[way]) if meat.sums else part.n for part, meat in pairs)
    # Half of all units are enough in a small sample, and a single one never is.
    enough = np.clip(units / likelihood.counts.design_effect / 2, 2, FEWEST_UNITS)
    sizes, axes = np.linalg.eigh(squares)
    return directions @ axes[:, sizes * enough > 1]
