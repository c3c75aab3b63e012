"""Fits with too many parameters for a Hessian to pay: L-BFGS, and a first-order test."""

from functools import partial

import numpy as np

from mle_jax.lazy import optax
from mle_jax.likelihood import Objective, rounding
from mle_jax.results import Bools, Floats
from mle_jax.runtime import compiled
from mle_jax.solvers.monitor import Monitor
from mle_jax.solvers.quasi_newton.descent import CLEAR_GAIN, Direction, minimize_by_descent
from mle_jax.solvers.solution import LEVEL

# A fit with more coordinates than this approaches its maximum by L-BFGS.
LBFGS_ABOVE = 300

# The coordinates' lengths are measured again after this many steps.
_STEPS_A_SCALING = 200
# In lengths: the step over which a change of the gradient measures the curvature.
_PROBE = 1e-3
# `runs_away` looks `_REACH` times the search's last stretch either way. A value that rises
# `_ASYMMETRY` times as much behind as ahead shows a plateau.
_REACH, _ASYMMETRY = 3.0, 3.0


def lbfgs(
    objective: Objective, point: Floats, monitor: Monitor, steps: int
) -> tuple[Floats, Floats]:
    """Descend in units set by the curvature, which are measured afresh now and then.

    Returns the end, and the last point that was clearly short of it.
    """
    leg = partial(minimize_by_descent, objective, direction=_compiled_lbfgs(point), monitor=monitor)
    lengths, earlier = None, point
    for _ in range(-(-steps // _STEPS_A_SCALING)):
        lengths = equilibrated(objective, point, lengths)
        end = leg(point, lengths, steps=_STEPS_A_SCALING, least_gain=1e-3 * LEVEL)
        point, earlier = end.point, earlier if end.earlier is None else end.earlier
        if monitor.is_over or not end.values or end.values[0] - end.value < LEVEL:
            break
    return point, earlier


def runs_away(objective: Objective, point: Floats, earlier: Floats) -> Bools:
    """The coordinates that led onto a plateau, if the value does not rise alike on both sides.

    It looks along the last stretch of the search, and along each coordinate in its own units.
    """
    travel, lengths = point - earlier, equilibrated(objective, point)
    value, gradient = objective.value_and_grad(point[None])
    ahead, behind = objective.value(point + _REACH * np.array([travel, -travel])) - value
    if not behind < _ASYMMETRY * max(ahead, 0) + CLEAR_GAIN:
        return abs(travel) > 0.1 * abs(travel).max()
    moves = 30 * _PROBE * lengths * np.random.default_rng(0).choice([-1.0, 1.0], len(point))
    changes = (objective.value_and_grad(point + np.array([moves, -moves]))[1] - gradient) * lengths
    curvatures = np.nan_to_num(abs(changes.sum(axis=0)), nan=np.inf)
    return (curvatures > 1) & (curvatures >= 1e-3 * curvatures.max())


def is_stationary(objective: Objective, point: Floats) -> bool:
    """Whether the gradient is small in units of the curvature, and a descent gains nothing."""
    lengths, direction = equilibrated(objective, point), _compiled_lbfgs(point)
    end = minimize_by_descent(objective, point, lengths, steps=10, direction=direction)
    if not end.values or end.decrements[0] > 1e-2:
        return False
    return end.values[0] - end.value < 10 * (LEVEL + rounding(end.values[0]))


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
    """The L-BFGS direction of optax, compiled for points like this one."""
    plain = optax.scale_by_lbfgs(memory_size=20)
    init = compiled(plain.init, point)
    return Direction(init, compiled(plain.update, point, init(point), point))
