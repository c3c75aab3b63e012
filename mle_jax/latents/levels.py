"""Absorbed levels at an estimate, in one form whether or not the model has random effects too."""

from collections.abc import Callable
from typing import NamedTuple

from mle_jax.results import Bools, Floats, Ints

# A curvature below this share of the mean suggests that a level is running away.
FADED = 1e-6


class FittedLevels(NamedTuple):
    """The levels that a term refits. Vectors over them are in the term's own order.

    Attributes:
        places: The number of the effect at each place of such a vector. A reference has -1.
        flat: A random direction in which the levels can move and fit as well.
        rank: How many of them the rows determine, or None if they are too many to factor.
        runaways: Which of them run off to infinity.
        solve: The product of their inverse Hessian with each column of a matrix.
        responses: How they move along each column of a basis of the fit's coordinates.
    """

    places: Ints
    values: Floats
    flat: Floats
    rank: int | None
    runaways: Bools
    solve: Callable[[Floats], Floats]
    responses: Callable[[Floats], Floats]
