"""The classifier of irregular directions, which gives each entry its status.

Along a flat direction the likelihood is constant. Along a fading one it rises ever more slowly, so
the curvature tends to 0. A search finds such directions in its own way, and is judged here.
"""

import numpy as np

from mle_jax.parameters import Parameters
from mle_jax.results import Bools, Floats, Ints
from mle_jax.solvers import Status

# A flat direction moves an entry by less than this share of its scale only through rounding.
_FLAT_MOVE = 1e-5
# In standard errors. An entry that has a limit still moves with a fading direction, but less.
_FADING_MOVE = 0.1
# An entry nears its edge if its distance from the edge shrinks to less than this share.
_NEARER = 0.9


def classify(is_flat: Bools, is_fading: Bools, is_nearing_edge: Bools) -> Ints:
    """The status of each entry, from the directions that move it. Leading axes carry through.

    A fading direction takes an entry either to the edge of its constraint or off to infinity. Both
    outrank being flat.
    """
    conditions = [is_fading & is_nearing_edge, is_fading, is_flat]
    return np.select(conditions, [Status.EDGE, Status.RUNAWAY, Status.FLAT]).astype(np.int8)


def moves_with_flat(moves: Floats, scales: Floats) -> Bools:
    """Which moves along a flat direction are more than rounding.

    `scales` are standard errors or, where none are known yet, the direction's largest move.
    """
    return abs(moves) > _FLAT_MOVE * scales


def moves_with_fading(moves: Floats, errors: Floats) -> Bools:
    """Which entries have no limit, given their moves as a fading direction goes e times as far."""
    return abs(moves) > _FADING_MOVE * errors


def nears_edge(parameters: Parameters, point: Floats, further: Floats) -> Bools:
    """Which entries are clearly nearer to the edge of their constraint at `further`."""
    return parameters.slack(further) < _NEARER * parameters.slack(point)
