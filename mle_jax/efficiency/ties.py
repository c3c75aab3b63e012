"""Moving off a tie, where JAX's derivative can be wrong, as that of a logit with abs is at 0."""

import numpy as np

from mle_jax.results import Floats

# The move is about this many standard errors of one example: above rounding, and below notice.
_NUDGE = 1e-9


def generic_direction(size: int) -> Floats:
    """A direction whose entries all differ, so that no two parameters stay tied along it."""
    return 2 + np.cos(np.arange(size))


def nudge(spread: Floats) -> Floats:
    """A tiny move of the free coordinates, given the root mean square of each one's score."""
    return np.where(spread > 0, _NUDGE * generic_direction(len(spread)) / spread, 0.0)
