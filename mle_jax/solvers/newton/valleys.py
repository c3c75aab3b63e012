"""Newton's method in a narrow, curved valley, where a straight step soon leaves the floor."""

from typing import Any

import jax
import numpy as np

from mle_jax.likelihood import Objective
from mle_jax.results import Floats
from mle_jax.solvers.newton.driver import minimize, take, write
from mle_jax.solvers.newton.rule import NewtonState

_LEGS, _STEPS, _CORRECTING_STEPS = 20, 25, 10


def minimize_along_valley(
    objective: Objective, points: Floats, bases: Floats | None, **options: Any
) -> NewtonState:
    """Predict by twice the last leg's move, and let a few Newton steps correct to the floor.

    The moves grow until one overshoots. The next leg then begins at the best point itself.
    """
    best = jax.tree.map(np.copy, minimize(objective, points, bases, steps=_STEPS, **options))
    moves = np.zeros_like(points)
    for _ in range(_LEGS):
        if not len(fits := np.flatnonzero(best.running)):
            break
        running, before = objective.only(fits), take(best, fits)
        guesses = before.point + 2 * moves[fits]
        steps = _CORRECTING_STEPS if moves[fits].any(axis=1).all() else _STEPS
        leg = minimize(running, guesses, before.curvature.basis, steps=steps, **options)
        gains = leg.value < before.value
        is_kept, leg = gains | ~moves[fits].any(axis=1), leg._replace(running=leg.running & gains)
        moves[fits] = (leg.point - before.point) * is_kept[:, None]
        write(best, fits[is_kept], take(leg, is_kept))
    return best
