"""Fits with too many parameters for a Hessian to pay: L-BFGS, and a first-order test."""

from itertools import islice

import numpy as np

from mle_jax.lazy import optax
from mle_jax.likelihood import Objective, rounding
from mle_jax.results import Bools, Floats
from mle_jax.runtime import compiled
from mle_jax.solvers.monitor import Monitor
from mle_jax.solvers.quasi_newton.descent import Direction, descend

LBFGS_ABOVE = 300

_STEPS_A_SCALING = 200
_PROBE = 1e-3
_NEGLIGIBLE_GAIN = 1e-6
# In nats: a step that gains more is short of the maximum, by a small part of a standard error.
_CLEAR_GAIN = 1e-3
# In such steps: how far to look either way. Then how much more the value may rise on one side.
_REACH, _ASYMMETRY = 3.0, 3.0


def lbfgs(
    objective: Objective, point: Floats, monitor: Monitor, steps: int
) -> tuple[Floats, Floats]:
    """Descend in units set by the curvature, which are measured afresh now and then.

    Returns the end, and the last point that was clearly short of it.
    """
    direction, lengths, earlier = _compiled_lbfgs(point), None, point
    for _ in range(-(-steps // _STEPS_A_SCALING)):
        values: list[float] = []
        lengths = equilibrated(objective, point, lengths)
        for iterate in islice(descend(objective, point, lengths, direction), _STEPS_A_SCALING):
            if values and values[-1] - iterate.value > _CLEAR_GAIN:
                earlier = point
            monitor.step(point := iterate.point, iterate.value)
            values.append(iterate.value)
            if monitor.is_over:
                return point, earlier
            if len(values) > 10 and values[-10] - values[-1] < 1e-3 * _NEGLIGIBLE_GAIN:
                break
        if not values or values[0] - values[-1] < _NEGLIGIBLE_GAIN:
            break
    return point, earlier


def runs_away(objective: Objective, point: Floats, earlier: Floats) -> Bools:
    """The coordinates that led onto a plateau, if the value does not rise alike on both sides.

    It looks along the last stretch of the search, and along each coordinate in its own units.
    """
    travel, lengths = point - earlier, equilibrated(objective, point)
    value, gradient = objective.value_and_grad(point[None])
    ahead, behind = objective.value(point + _REACH * np.array([travel, -travel])) - value
    if not behind < _ASYMMETRY * max(ahead, 0) + _CLEAR_GAIN:
        return abs(travel) > 0.1 * abs(travel).max()
    moves = 30 * _PROBE * lengths * np.random.default_rng(0).choice([-1.0, 1.0], len(point))
    changes = (objective.value_and_grad(point + np.array([moves, -moves]))[1] - gradient) * lengths
    curvatures = np.nan_to_num(abs(changes.sum(axis=0)), nan=np.inf)
    return (curvatures > 1) & (curvatures >= 1e-3 * curvatures.max())


def is_stationary(objective: Objective, point: Floats) -> bool:
    """Whether the gradient is small in units of the curvature, and a descent gains nothing."""
    descent = descend(objective, point, equilibrated(objective, point), _compiled_lbfgs(point))
    iterates = list(islice(descent, 10))
    if not iterates or iterates[0].decrement > 1e-2:
        return False
    return iterates[0].value - iterates[-1].value < 10 * (
        _NEGLIGIBLE_GAIN + rounding(iterates[0].value)
    )


def equilibrated(objective: Objective, point: Floats, lengths: Floats | None = None) -> Floats:
    """A length for each coordinate that brings each row of the Hessian to about unit size.

    This is Ruiz's iteration, with row sizes taken from gradients a short random step away.
    """
    rng, gradient = np.random.default_rng(0), objective.value_and_grad(point[None])[1]
    sizes = np.where(objective.logarithmic | (point == 0), 1.0, abs(point))
    lengths = sizes / 100 if lengths is None else lengths
    for _ in range(12):
        moves = _PROBE * lengths * rng.choice([-1.0, 1.0], (3, len(point)))
        changes = (objective.value_and_grad(point + moves)[1] - gradient) * lengths / _PROBE
        rows = np.nan_to_num(np.sqrt(np.mean(changes**2, axis=0)), nan=np.inf)
        factors = np.where(rows > 0, rows.clip(1e-4, 1e8), 1.0) ** -0.5
        # Cap the length of a coordinate with almost no curvature, or its steps would be huge.
        longest = np.where(objective.logarithmic, 1.0, 1e6 * np.maximum(sizes, 1.0))
        lengths, before = np.minimum(lengths * factors, longest), lengths
        if (abs(np.log(lengths / before)) < 1.5).all():
            break
    return lengths


def _compiled_lbfgs(point: Floats) -> Direction:
    plain = optax.scale_by_lbfgs(memory_size=20)
    init = compiled(plain.init, point)
    return Direction(init, compiled(plain.update, point, init(point), point))
